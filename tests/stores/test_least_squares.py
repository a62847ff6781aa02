"""`measure`, `analyze` and `Memory` share one solve, whatever the keys' scales and rank."""

import numpy as np
import pytest

import memtui
from memtui.core import subspace, transforms
from memtui.core.problem import Problem
from memtui.core.rows import Stored
from memtui.stores.registry import STORES


def unit(rows):
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def hat_matrix(keys):
    """KK⁺, which no scaling of the columns changes."""
    keys = keys / np.linalg.norm(keys.astype(float), axis=0)
    keys = keys @ np.linalg.svd(keys, full_matrices=False)[2].T
    return keys @ np.linalg.pinv(keys, rcond=1e-6)


def expected_ratio(weights):
    own = np.diag(weights)
    return np.sqrt(np.square(weights - np.diag(own)).sum() / np.square(own).sum())


def keys_of(kind, memories, decades, width=24):
    rng = np.random.default_rng([memories, decades])
    rows = rng.standard_normal((memories, width))
    if kind == "centred":
        rows -= rows.mean(axis=1, keepdims=True)
    if kind == "repeated":
        rows[-3:] = rows[:3]
    return unit(rows * rng.permutation(np.logspace(0, -decades, width)))


def problem_of(keys):
    return Problem(Stored(keys), None, len(keys), keys, np.arange(len(keys)), is_unit=True)


@pytest.mark.parametrize("kind", ["independent", "centred", "repeated"])
@pytest.mark.parametrize("memories", [12, 23, 24, 60])
@pytest.mark.parametrize("decades", [0, 2, 5, 9, 20])
def test_every_door_gives_the_least_squares_weights(kind, memories, decades):
    keys = keys_of(kind, memories, decades)
    weights = hat_matrix(keys)
    ratio = pytest.approx(expected_ratio(weights), rel=1e-4, abs=1e-5)
    assert memtui.analyze(keys, "lstsq", exact=True)[0].ratio == ratio
    measured = memtui.measure("lstsq", keys=keys, memories=memories, value_dim=4096, trials=2)
    assert measured.ratio == pytest.approx(expected_ratio(weights), rel=0.03, abs=1e-5)
    memory = memtui.Memory("lstsq")
    memory.write(keys, np.eye(memories))
    np.testing.assert_allclose(memory.recall(keys), weights, atol=1e-5)
    white = transforms.whitened(problem_of(keys)).keys.read(0, memories)
    np.testing.assert_allclose(white @ white.T, weights, atol=1e-5)


@pytest.mark.parametrize("repeats", [0, 1, 30])
@pytest.mark.parametrize("decades", [1, 3, 4, 5, 6])
@pytest.mark.parametrize("width", [20, 40])
def test_a_key_that_nothing_disturbs_has_no_interference(width, decades, repeats):
    rng = np.random.default_rng(decades)
    left, right = (np.linalg.qr(rng.standard_normal((size, 20)))[0] for size in (20, width))
    keys = unit(left * np.logspace(0, -decades, 20) @ right.T)
    keys = np.vstack([keys, keys[:1].repeat(repeats, axis=0)])
    [recall] = STORES["lstsq"].recall_at(problem_of(keys), [len(keys)], None, lambda _: None)
    assert recall.ratios[1:20].max() < 1e-5


@pytest.mark.parametrize("kind", ["centred", "repeated"])
@pytest.mark.parametrize("memories", [12, 24, 300])
@pytest.mark.parametrize("decades", [0, 2])
def test_ordinary_dependent_keys_take_no_slow_pass(kind, memories, decades, monkeypatch):
    monkeypatch.delattr(subspace, "span")
    monkeypatch.delattr(subspace, "preconditioner")
    keys = keys_of(kind, memories, decades)
    memtui.analyze(keys, "lstsq", whiten=True)
    memory = memtui.Memory("lstsq")
    memory.write(keys, keys)
    np.testing.assert_allclose(memory.recall(keys), keys, atol=1e-5)
