"""The stores that stay small: window, topk and outer with a decay."""

import numpy as np
import pytest

import memtui
import naive
from memtui.core import rows
from memtui.experiments.settings import Settings
from memtui.experiments.trials import draw_of

CASES = [
    ("window", {"window": 7, "sinks": 0}),
    ("window", {"window": 200, "sinks": 70}),
    ("window", {"window": 5000, "sinks": 3}),
    ("topk", {"top_k": 1}),
    ("topk", {"top_k": 9}),
    ("topk", {"top_k": 1000}),
    ("outer", {"decay": 0.99}),
    ("outer", {"decay": 0.2}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("store", "options"), CASES, ids=str)
@pytest.mark.parametrize("with_values", [True, False])
def test_each_querys_recall_matches_the_reference(store, options, with_values, monkeypatch):
    monkeypatch.setattr(rows, "PIECE_FLOATS", 1)  # many pieces
    settings = Settings.of(store, memories=400, key_dim=13, value_dim=5, similarity=0.7, **options)
    targets = np.arange(0, 400, 3)
    problem = draw_of(settings, 0).problem(targets, with_values)
    keys, values = problem.keys.read(0, 400), problem.values and problem.values.read(0, 400)
    expected = naive.signal_and_noise(store, keys, values, problem.queries, targets, **options)
    recall = settings.store.recall(problem)
    np.testing.assert_allclose(
        [recall.signal, recall.interference], expected, rtol=2e-5, atol=1e-12
    )
    memory, weights = memtui.Memory(store, **options), naive.weights(store, keys, keys, **options)
    memory.write(keys, keys)
    assert naive.relative_error(memory.recall(keys), weights @ keys) < 1e-5
    assert naive.relative_error(memory.weights(keys[-1]), weights[-1]) < 1e-5


@pytest.mark.slow
def test_a_window_is_full_at_twice_what_it_keeps_and_its_bytes_stay():
    [row] = memtui.capacity("window", window=20, sinks=4)
    assert (row.capacity, row.horizon) == (pytest.approx(48), 20)
    far = memtui.measure("window", window=20, sinks=4, memories=2**32)
    assert far.state_bytes == row.state_bytes == 24 * 128 * 4
    assert far.failed_share > 0.99


def test_top_1_fails_exactly_where_the_nearest_neighbour_is_wrong():
    row = memtui.measure("topk", memories=64, key_dim=8, similarity=0.7, trials=1)
    problem = draw_of(Settings.of(memories=64, key_dim=8, similarity=0.7), 0).problem(np.arange(64))
    nearest = (problem.queries @ problem.keys.read(0, 64).T).argmax(axis=1)
    assert 0 < row.failed_share == np.mean(nearest != np.arange(64))


def test_a_decay_gives_outer_the_horizon_that_its_weights_imply():
    """At age a, ratio² = (Σ γ^2j − γ^2a) / (d γ^2a), which is 1 at a = 11.9."""
    [row] = memtui.capacity("outer", decay=0.9)
    assert (row.theory, row.horizon in (12, 13)) == (None, True)


def test_every_setting_that_varies_is_in_the_rows():
    found = memtui.sweep("delta,outer", memories=9, lr=[0.5, 1], decay="0.9,1", value_dim=[4, 8])
    assert len({(row.store, row.lr, row.decay, row.value_dim) for row in found}) == len(found) == 12
    assert {row.state_bytes for row in found} == {64 * 4 * 4, 64 * 8 * 4}


def test_one_unlucky_trial_does_not_make_the_median_infinite():
    row = memtui.measure("window", memories=70)
    assert row.failed_share < 0.5
    assert row.ratio_median < 1
