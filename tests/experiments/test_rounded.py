"""Rounded stores against the naive ones, by every route to a figure."""

import pickle

import numpy as np
import pytest

import memtui
import naive
from explorer.keyboard import opened
from memtui.commands.recall.answer import recall_character
from memtui.core.rounding import round_rows, rounded
from memtui.core.rows import Stored
from memtui.errors import InputError
from memtui.experiments.settings import Settings
from memtui.experiments.trials import draw_of
from memtui.explorer.editing import stepped
from memtui.progress import silent
from memtui.sources.pictures import GLYPHS

SMALL = {"key_format": "q4_0", "value_format": "sign", "rotate": True}
KEYS = naive.unit_rows(0, 150, 64).astype(np.float32)
VALUES = 3 * naive.unit_rows(1, 150, 96).astype(np.float32)


def by_hand(store, keys, values, queries, targets):
    """Each query's signal, interference and output."""
    stored = round_rows(values, "sign", values.shape[1] & -values.shape[1])
    weights = naive.weights(store, round_rows(keys, "q4_0", 64), queries, normalise=False)
    if store == "softmax":
        weights /= weights[np.arange(len(targets)), targets][:, None]
    outputs, signal = weights @ stored, weights[np.arange(len(targets)), targets, None]
    signal = signal * values[targets]
    return np.linalg.norm(signal, axis=1), np.linalg.norm(outputs - signal, axis=1), outputs


@pytest.mark.parametrize("are_drawn", [True, False])
@pytest.mark.parametrize("store", ["outer", "relu2", "softmax", "lstsq", "delta", "window", "topk"])
def test_the_signal_is_of_the_true_value(store, are_drawn):
    settings, targets = Settings.of(store, memories=150), np.array([100, 140, 149])
    plain = draw_of(settings, 0).problem(targets)
    keys, values = plain.keys.read(0, 150), plain.values.read(0, 150)
    if are_drawn:
        problem = draw_of(settings.but(**SMALL), 0).problem(targets)
    else:
        values = VALUES
        problem = rounded(plain.but(keys=Stored(keys), values=Stored(values)), **SMALL)
    recall = settings.store.recall(problem, None, silent)
    signal, noise, outputs = by_hand(store, keys, values, keys[targets], targets)
    np.testing.assert_allclose(recall.signal, signal, rtol=1e-4)
    np.testing.assert_allclose(recall.interference, noise, rtol=1e-4)
    assert naive.relative_error(recall.outputs(values[targets]), outputs) < 1e-4


def test_top1_picks_among_the_true_values():
    options = {"memories": 60, "value_dim": 4, "queries": 60, "trials": 1}
    plain = draw_of(Settings.of(**options), 0).problem(targets := np.arange(60))
    keys, values = plain.keys.read(0, 60), plain.values.read(0, 60)
    *_, outputs = by_hand("softmax", keys, values, keys, targets)
    right = np.mean((outputs @ values.T).argmax(axis=1) == targets)
    assert 0.1 < right < 0.9
    assert memtui.measure("softmax", top1=True, **options, **SMALL).top1 == pytest.approx(right)


@pytest.mark.parametrize("source", [{}, {"keys": KEYS}])
@pytest.mark.parametrize("store", ["outer", "softmax"])
def test_one_memory_has_its_formats_error_and_no_theory(store, source):
    row = memtui.measure(store, memories=1, value_format="q4_0", trials=200, **source)
    assert row.ratio == pytest.approx(0.0859, abs=4 * row.ratio_se)
    assert row.theory is None


def test_sign_keys_hold_42_where_65_were_held():
    plain, signs = memtui.capacity("outer", key_format="f32,sign")
    assert plain.theory == 65 and signs.theory is None
    assert signs.capacity == pytest.approx(42, abs=0.5 + 4 * signs.capacity_se)


@pytest.mark.parametrize("store", ["outer", "relu3", "lstsq"])
def test_analyze(store):
    [plain], [row] = (memtui.analyze(KEYS, store, values=VALUES, **more) for more in ({}, SMALL))
    signal, noise, _ = by_hand(store, KEYS, VALUES / np.abs(VALUES).max(), KEYS, np.arange(150))
    assert row.ratio_values == pytest.approx(naive.pooled(signal, noise), rel=1e-4)
    drawn = memtui.measure(store, keys=KEYS, value_dim=96, trials=32, **SMALL)
    assert row.ratio == pytest.approx(drawn.ratio, abs=4 * drawn.ratio_se + 1e-3)
    assert row.geometry.cosine_histogram == plain.geometry.cosine_histogram
    assert row.effective_rank == pytest.approx(plain.effective_rank)
    assert row.capacity_random is None


def test_a_values_own_error_is_not_extrapolated_as_crowding():
    [plain], [row] = (memtui.analyze(KEYS, "softmax", value_format=f) for f in ("f32", "q4_0"))
    assert row.ratio > 5 * plain.ratio
    assert row.capacity == pytest.approx(plain.capacity, rel=0.02)


def test_a_users_keys_are_rounded_as_in_analyze():
    [plain], [row] = (memtui.analyze(KEYS, "outer", key_format=f) for f in ("f32", "sign"))
    assert row.ratio > 1.2 * plain.ratio
    assert memtui.measure(keys=KEYS, key_format="sign").ratio == pytest.approx(row.ratio)


def test_a_lone_character_comes_back_as_it_was_rounded():
    ink = np.ravel(GLYPHS["A"])
    length = np.linalg.norm(ink - ink.mean())
    value = np.append(ink - ink.mean(), 0) / length
    stored = round_rows(value, "q4_0", 64)
    found = recall_character(Settings.of(memories=1, value_format="q4_0", rotate=True), "A")
    assert found.ratio == pytest.approx(np.linalg.norm(stored - value), rel=1e-4)
    np.testing.assert_allclose(
        np.ravel(found.picture), stored[:63] * length + ink.mean(), atol=1e-5
    )


def test_a_memory_rounds_once_even_if_it_is_pickled():
    memory = memtui.Memory("relu2", **SMALL)
    memory.write(KEYS[:100], VALUES[:100])
    memory = pickle.loads(pickle.dumps(memory))
    memory.write(KEYS[100:], VALUES[100:])
    *_, outputs = by_hand("relu2", KEYS, VALUES, KEYS[98:102], np.arange(98, 102))
    assert naive.relative_error(memory.recall(KEYS[98:102]), outputs) < 1e-5


def test_what_a_format_cannot_hold_is_refused():
    memory = memtui.Memory(key_format="q8_0", value_format="f16")
    with pytest.raises(InputError, match="nearest that fits is 32"):
        memory.write(np.ones(40), [1])
    with pytest.raises(InputError, match="values overflow f16"):
        memory.write(np.ones(32), [1e5])
    assert len(memory) == 0


def test_the_explorer_steps_past_what_does_not_fit():
    assert stepped(opened(key_format="q4_0").view, "key_dim", -1).settings.key_dim == 32
    with pytest.raises(InputError, match="multiple of 32"):
        stepped(opened(key_format="q4_0", key_dim=32).view, "key_dim", -1)
    narrow = opened(key_dim=48, key_format="fp8_e5m2").view
    assert stepped(narrow, "key_format", 1).value("key_format") == "sign"
