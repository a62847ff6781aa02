from fractions import Fraction

import numpy as np
import pytest

import naive
from memtui import Memory
from memtui.stores.weighing.by_solving import Solution

exactly = np.vectorize(lambda number: Fraction(float(number)), otypes=[object])


def reduced(rows):
    """The non-zero rows of the reduced echelon form."""
    rows, rank = rows.copy(), 0
    for column in range(rows.shape[1]):
        if len(found := np.flatnonzero(rows[rank:, column])):
            rows[[rank, rank + found[0]]] = rows[[rank + found[0], rank]]
            pivot = rows[rank] / rows[rank, column]
            rows -= np.outer(rows[:, column], pivot)
            rows[rank], rank = pivot, rank + 1
    return rows[:rank]


def exact_weights(keys, queries):
    """queries · K⁺, in rational numbers."""
    keys = exactly(keys)
    span = reduced(keys)
    inner = keys @ span.T
    inverse = reduced(np.hstack([inner.T @ inner, inner.T]))[:, len(span) :]
    return (exactly(queries) @ span.T @ inverse).astype(float)


def written(keys, values, stepwise):
    memory = Memory("lstsq")
    for rows in range(len(keys)) if stepwise else [slice(None)]:
        memory.write(keys[rows], values[rows])
        memory.recall(keys[0])
    return memory


def assert_exact(keys, stepwise):
    keys = np.asarray(keys, np.float32)
    rng = np.random.default_rng(0)
    values = rng.standard_normal((len(keys), 3)).astype(np.float32)
    queries = np.vstack([keys, rng.standard_normal((2, keys.shape[1]))]).astype(np.float32)
    memory = written(keys, values, stepwise)
    for query, weights in zip(queries, exact_weights(keys, queries), strict=True):
        assert naive.relative_error(memory.recall(query), weights @ values) < 1e-5
        assert naive.relative_error(memory.weights(query), weights) < 1e-5


@pytest.mark.slow
@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize("memories", [4, 7, 18])
@pytest.mark.parametrize("decades", [3, 5, 7, 14, 30])
@pytest.mark.parametrize("scaled", ["rows", "columns", "both", "one row", "one column"])
def test_no_direction_is_dropped_for_its_scale(scaled, decades, memories, stepwise):
    rng = np.random.default_rng([decades, memories])
    keys = rng.standard_normal((memories, 7))
    if scaled in ("rows", "both"):
        keys *= rng.permutation(np.logspace(-decades / 2, decades / 2, memories))[:, None]
    if scaled in ("columns", "both"):
        keys *= rng.permutation(np.logspace(-decades / 2, decades / 2, 7))
    if scaled.startswith("one"):
        (keys if scaled == "one row" else keys.T)[-1] *= 10.0**decades
    assert_exact(keys, stepwise)


@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize(
    "keys",
    [
        np.diag([1e20, 1, 1e-20]),
        [[1e20, 1, 0], [1e20, 2, 0], [0, 1, 1]],
        [[1, 0, 0], [2, 0, 0], [3, 0, 0], [1, 1e-12, 0], [0, 0, 0]],
        [[3e20, 1e20, 7e20], [1, 2, 3], [3e20, 1e20, 7e20], [2, -1, 1]],
        [[1e15, 1e15, 1, 2], [3e15, 3e15, -1, 1], [-2e15, -2e15, 5, 1], [1e15, 1e15, 0, 3]],
        [
            [0, -4e-10, 0, 0],
            [0, 3e-9, -2e8, 0],
            [1e-13, -4e-8, 0, 1e-2],
            [0, -4e-10, 0, 0],
            [2e-14, 0, 2e8, 2e-2],
        ],
        [
            [0, 0, -2e-10, -8e-4, 0, -2e-11],
            [-2e-11, -6e14, 0, 0, 0, 0],
            [0, 2e14, 5e-9, 1e-3, 0.6, 0],
            [0, 0, -2e-10, -8e-4, 0, -2e-11],
            [9e-12, -4e14, -2e-9, 0, 0, 3e-12],
            [-2e-11, 4e14, 0, 0, 0, 0],
        ],
        [
            [0, 0, -1e-25, 0, 2e-23, 0],
            [0, 9e23, 0.25, 0, 0, -0.2],
            [0, 1e27, 0, 0, 0, -84],
            [0, 0, 3e-21, 6e4, -8e-18, 0],
            [0, 3e5, 0, 9e5, -4e-17, 5e-20],
        ],
        [[0, 0], [0, 0], [0, 0], [1, 2], [2, 4], [1, 0]],
    ],
)
def test_zeros_and_repeats_among_scaled_keys(keys, stepwise):
    assert_exact(keys, stepwise)


def test_short_keys_count_among_thousands_of_long_ones():
    rng = np.random.default_rng(0)
    directions = rng.standard_normal((4, 4)).astype(np.float32)
    directions[:2] *= 1e18
    which = rng.permutation([0, 1] * 1500 + [2, 3])
    values = rng.standard_normal((len(which), 2)).astype(np.float32)
    means = [values[which == index].mean(axis=0, dtype=float) for index in range(4)]
    recalled = written(directions[which], values, False).recall(directions)
    np.testing.assert_allclose(recalled, means, atol=1e-8)


@pytest.mark.parametrize("stepwise", [False, True])
@pytest.mark.parametrize("memories", [6, 40])
@pytest.mark.parametrize(("rows", "columns"), [(0, 0), (2, 0), (0, 14), (2, 30)])
def test_rounded_dependent_keys_stay_dependent(rows, columns, memories, stepwise):
    rng = np.random.default_rng(memories)
    mixes = rng.standard_normal((memories, 4)) * np.logspace(0, rows, memories)[:, None]
    keys = mixes @ rng.standard_normal((4, 16)) * np.logspace(0, columns, 16)
    values = rng.standard_normal((memories, 3))
    expected = mixes @ np.linalg.pinv(mixes) @ values
    assert naive.relative_error(written(keys, values, stepwise).recall(keys), expected) < 1e-4


@pytest.mark.parametrize(("rank", "decades"), [(24, 0), (5, 0), (24, 20), (5, 20)])
def test_single_writes_seldom_take_a_full_solve(rank, decades, monkeypatch):
    rng, solves, solve = np.random.default_rng(0), [], Solution._solve
    monkeypatch.setattr(Solution, "_solve", lambda *given: solves.append(solve(*given)))
    mixes, values = rng.standard_normal((500, rank)), rng.standard_normal((500, 3))
    keys = mixes @ rng.standard_normal((rank, 24)) * np.logspace(0, decades, 24)
    recalled = written(keys, values, True).recall(keys)
    assert naive.relative_error(recalled, mixes @ np.linalg.pinv(mixes) @ values) < 1e-4
    assert len(solves) <= 15 + (rank if decades else 0)  # nine of them for the doublings
