import math

import numpy as np
import pytest
from scipy import stats

import memtui
import naive
from memtui.commands.recall.answer import profile, recall_character
from memtui.experiments.settings import Settings
from memtui.experiments.trials import draw_of
from memtui.sources.pictures import GLYPHS


def agrees(measured, error, expected, trials):
    """Within the interval that a right answer leaves once in 2,000 times."""
    return abs(measured - expected) <= stats.t.isf(0.00025, trials - 1) * error


def drawn(settings, trial, targets):
    problem, count = draw_of(settings, trial).problem(targets), settings.memories
    return problem.keys.read(0, count), problem.values.read(0, count), problem.queries


@pytest.mark.parametrize(
    "options",
    [
        *({"store": store} for store in naive.STORES if store != "window"),
        {"store": "window", "memories": 30},
        {"store": "softmax", "beta": 40, "key_dim": 64},  # a ratio below 1e-6
        {"store": "softmax", "beta": 500, "key_dim": 2},
        {"store": "softmax", "memories": 5000, "similarity": 0.8},
        {"store": "lstsq", "memories": 5000},
        {"store": "lstsq", "memories": 10, "similarity": 0.8},
        {"store": "relu2", "key_family": "orthogonal"},
        {"store": "outer", "key_family": "correlated"},
    ],
    ids=str,
)
def test_figures_match_the_reference_on_the_same_draws(options):
    options = {"memories": 50, "key_dim": 21, "value_dim": 13, "trials": 3, "top1": True} | options
    settings, lengths, hits = Settings.of(**options), [], []
    for trial in range(3):
        targets = np.arange(min(settings.memories, 64))
        keys, values, queries = drawn(settings, trial, targets)
        lengths.append(
            naive.signal_and_noise(
                settings.store.name, keys, values, queries, targets, beta=settings.beta
            )
        )
        recalls = naive.weights(settings.store.name, keys, queries, settings.beta) @ values
        hits.append(np.mean(np.argmax(recalls @ values.T, axis=1) == targets))
    result = memtui.measure(**options)
    assert result.ratio == pytest.approx(naive.pooled(*np.hstack(lengths)), rel=1e-4, abs=0)
    assert result.ratio_median == pytest.approx(
        np.mean([np.median(n / s) for s, n in lengths]), rel=1e-4, abs=0
    )
    assert result.top1 == pytest.approx(np.mean(hits))
    assert result.failed_share == pytest.approx(np.mean([n >= s for s, n in lengths]))


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"store": store}
            for store in ("outer", "relu", "relu2", "relu3", "swiglu", "taylor3", "softmax")
        ),
        {"store": "relu", "bias": 0.2},
        {"store": "softmax", "similarity": 0.7},
        {"store": "softmax", "beta_rule": "yarn", "ref_length": 100},
        {"store": "softmax", "key_dim": 2, "beta": 500},
        {"store": "relu2", "key_dim": 2, "similarity": 0.9},
        {"store": "outer", "key_family": "orthogonal", "memories": 65},
        {"store": "softmax", "key_family": "orthogonal", "memories": 150},
    ],
    ids=str,
)
def test_measurements_agree_with_the_theory(options):
    result = memtui.measure(**{"memories": 700, "trials": 48} | options)
    assert agrees(result.ratio, result.ratio_se, result.theory, result.trials)
    assert result.ratio_se < 0.03 * result.ratio
    assert not result.undersampled


def test_the_standard_error_matches_the_spread_between_seeds():
    runs = [memtui.measure("taylor2", memories=100, seed=seed) for seed in range(100)]
    spread = np.var([run.ratio for run in runs], ddof=1) / np.mean(
        [run.ratio_se**2 for run in runs]
    )
    assert stats.f.ppf(0.001, 99, 700) < spread < stats.f.isf(0.001, 99, 700)


@pytest.mark.parametrize("store", ["softmax", "lstsq", "delta"])
def test_the_same_bits_alone_in_a_sweep_and_on_any_threads(store):
    alone = memtui.measure(store, memories=5000, trials=2, threads=1)
    assert memtui.sweep(store, memories=[30, 2500, 5000, 9000], trials=2, threads=2)[2] == alone
    assert memtui.measure(store, memories=5000, trials=2, seed=1).ratio != alone.ratio


@pytest.mark.parametrize("store", naive.STORES)
def test_one_memory_has_no_interference(store):
    result = memtui.measure(store, memories=1, key_dim=2, beta=500, top1=True)
    assert result.ratio < 1e-12
    assert result.top1 == 1


def test_exact_stores_are_exact_up_to_the_key_dimension():
    *held, over = memtui.sweep("lstsq", memories=[2, 63, 64, 66])
    assert max(row.ratio for row in held) < 1e-9 < 0.1 < over.ratio
    assert memtui.measure("outer", memories=64, key_family="orthogonal").ratio < 1e-6


def test_correlation_sinks_outer_but_not_lstsq():
    outer, lstsq = memtui.sweep(
        "outer,lstsq", memories=48, key_family="correlated", mean_cosine=0.5
    )
    assert outer.ratio > 3
    assert lstsq.ratio < 1e-9
    assert outer.theory is None


def test_lstsq_amplifies_noise_most_at_the_key_dimension():
    below, at, above = memtui.sweep("lstsq", memories=[32, 64, 128], similarity=0.9)
    assert at.ratio > 2 * max(below.ratio, above.ratio)


def test_a_sample_that_misses_the_rare_neighbours_says_so():
    result = memtui.measure("softmax", memories=100, beta=40)
    assert result.undersampled
    assert result.ratio < result.theory


@pytest.mark.parametrize(("memories", "expected"), [(256, 0.76), (512, 0.33)])
def test_top1_outlives_ratio_one(memories, expected):
    result = memtui.measure("outer", memories=memories, top1=True, trials=64)
    assert result.ratio > 1.9
    assert abs(result.top1 - expected) < 3.5 * result.top1_se + 0.005


def delta_signal_power(age, d):
    """E[w²] at η = γ = 1. Each write projects out a random direction, and Σ w² = 1."""
    along, length = 1.0, 1.0
    for _ in range(age):
        along = along * (1 - 2 / d) + (length + 2 * along) / (d * (d + 2))
        length *= 1 - 1 / d
    return along


@pytest.mark.slow
def test_delta_forgets_as_its_second_moments_say():
    newest, *older = memtui.sweep("delta", memories=600, age=[0, 8, 23, 32], trials=16)
    assert newest.ratio < 1e-6
    for row in older:
        assert agrees(
            row.ratio, row.ratio_se, math.sqrt(1 / delta_signal_power(row.age, 64) - 1), 16
        )


@pytest.mark.slow
def test_delta_without_an_age_weighs_all_ages_evenly():
    result = memtui.measure("delta", memories=2000, trials=32)
    power = sum(delta_signal_power(age, 64) for age in range(2000)) / 2000
    assert agrees(result.ratio, result.ratio_se, math.sqrt(1 / power - 1), 32)


@pytest.mark.parametrize(
    ("rule", "memories", "ref_length", "beta"),
    [
        ("fixed", 4096, 64, 10),
        ("su", 8, 64, 5),  # the one rule that also lowers β
        ("su", 4096, 64, 20),
        ("logn", 1, 64, 10),
        ("logn", 8, 64, 10),
        ("logn", 64, 64, 10),
        ("logn", 4096, 64, 20),
        ("yarn", 8, 64, 10),
        ("yarn", 64, 64, 10),
        ("yarn", 1, 2**30, 10),  # 0.1 ln(M/L) + 1 is below −1, so its square is above 1
        ("yarn", 4096, 64, 20.0474),
    ],
)
def test_beta_rules_and_their_clamps(rule, memories, ref_length, beta):
    result = memtui.measure(
        "softmax", memories=memories, beta=10, beta_rule=rule, ref_length=ref_length, trials=1
    )
    assert result.beta == pytest.approx(beta, abs=5e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rule", "beta", "published", "digit"),
    [
        ("fixed", 8, 1.25, 0.01),
        ("su", 16.8, 0.0037, 0.0001),  # and logn, which is the same past the reference length
        ("yarn", 24.85, 0.00006, 0.00001),
    ],
)
def test_beta_rules_reproduce_the_published_medians(rule, beta, published, digit):
    """A published figure is one trial, rounded. It must lie where 99% of single trials do."""
    runs = [
        memtui.measure("softmax", memories=2**21, beta_rule=rule, trials=1, seed=seed)
        for seed in range(8)
    ]
    assert runs[0].beta == pytest.approx(beta, abs=0.005)
    medians = [run.ratio_median for run in runs]
    error = np.std(medians, ddof=1) * math.sqrt(1 + 1 / len(runs))
    assert error < 0.05 * published  # or a noisy estimator would widen its own tolerance
    assert abs(np.mean(medians) - published) < digit / 2 + stats.t.isf(0.005, len(runs) - 1) * error


@pytest.mark.slow
def test_the_ladder_is_measured_and_matches_the_theory():
    rows = memtui.capacity()
    assert {row.method for row in rows} == {"measured"}
    assert {row.store for row in rows if row.theory is None} == {"delta"}
    for row in rows:
        assert row.capacity_se <= 0.04 * row.capacity
        assert row.simulated_memories == pytest.approx(row.capacity, rel=0.25)
        if row.theory:
            assert abs(row.capacity - row.theory) <= max(3 * row.capacity_se, 0.02 * row.theory)


@pytest.mark.slow
def test_a_capacity_out_of_reach_is_labelled():
    [far] = memtui.capacity("softmax", key_dim=128, max_memories=20_000)
    assert (far.method, far.simulated_memories) == ("extrapolated", 20_000)
    assert agrees(far.capacity, far.capacity_se, 9.36e8, far.trials)
    [bent] = memtui.capacity("relu2", key_family="orthogonal", key_dim=32, max_memories=256)
    assert bent.method == "extrapolated"
    assert agrees(bent.capacity, bent.capacity_se, bent.theory, bent.trials)
    [never] = memtui.capacity("softmax", beta_rule="su", max_memories=5000)
    assert (never.method, never.capacity) == ("not reached", None)


def test_a_capacity_found_by_search_agrees_with_its_theory():
    [row] = memtui.capacity("relu", key_family="orthogonal", key_dim=16)
    assert agrees(row.capacity, row.capacity_se, row.theory, row.trials)


def test_progress_rises_to_one_and_can_cancel():
    seen = []
    memtui.sweep("outer,lstsq,delta", memories=[10, 5000], top1=True, progress=seen.append)
    assert np.diff(seen).min() > -1e-12
    assert seen[-1] == pytest.approx(1)
    assert any(0.01 < share < 0.99 for share in seen)
    with pytest.raises(ZeroDivisionError):
        memtui.measure(memories=2**32, progress=lambda _: 1 / 0)


@pytest.mark.parametrize("store", ["outer", "softmax", "lstsq"])
@pytest.mark.parametrize("memories", [5, 40_000])
def test_a_profile_keeps_each_bins_extremes(store, memories):
    settings = Settings.of(store, memories=memories)
    result = profile(settings)
    keys, _, query = drawn(settings, 0, np.array([result.target]))
    weights = naive.weights(store, keys, query)[0]
    weights /= weights[result.target]
    weights[result.target] = 0
    bins = np.arange(memories) * len(result.highs) // memories
    highs, lows = np.zeros((2, len(result.highs)))
    np.maximum.at(highs, bins, weights)
    np.minimum.at(lows, bins, weights)
    np.testing.assert_allclose([result.lows, result.highs], [lows, highs], rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("store", ["outer", "softmax", "lstsq", "delta"])
def test_a_characters_picture_is_the_real_recall(store):
    settings, ink = Settings.of(store, memories=200, value_dim=63), np.ravel(GLYPHS["R"])
    target = np.array([profile(settings).target])
    keys, values, query = drawn(settings, 0, target)
    length = np.linalg.norm(ink - ink.mean())
    values[target] = (ink - ink.mean()) / length
    weights = naive.weights(store, keys, query)[0]
    result = recall_character(settings, "R")
    np.testing.assert_allclose(
        np.ravel(result.picture),
        weights @ values / weights[target] * length + ink.mean(),
        atol=1e-4,
    )
    assert result.ratio == pytest.approx(
        naive.pooled(*naive.signal_and_noise(store, keys, values, query, target)), rel=1e-4
    )


def test_a_pair_of_keys_that_are_both_queries_counts_once():
    assert memtui.measure("relu2", memories=10).undersampled
    assert not memtui.measure("relu2", memories=10, trials=16).undersampled
