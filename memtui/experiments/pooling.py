"""From queries to a trial's totals, and from independent trials to a figure with its error."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from memtui import theory
from memtui.engines.rows import Array
from memtui.results import Measurement
from memtui.settings import Settings

_ENOUGH_EVENTS = 25  # with fewer, the ratio's true error is above 10%


class Answers(NamedTuple):
    """For each query: the lengths of its signal and interference, and what it stands for."""

    signal: Array
    noise: Array
    stands_for: Array
    correct: Array | None = None


class Trial(NamedTuple):
    signal: float  # root mean square, as is the noise
    noise: float
    median: float
    top1: float | None
    queries: int
    largest_share: float  # of the squared noise, in one query


def root_mean_square(lengths: Array, weights: Array | None = None) -> float:
    """Scaled first: the square of a ratio of 1e-200 is not a float64."""
    largest = float(np.max(lengths))
    if not 0 < largest < math.inf:
        return largest
    return largest * math.sqrt(np.average((lengths / largest) ** 2, weights=weights))


def each_ratio(signal: Array, noise: Array) -> Array:
    with np.errstate(all="ignore"):
        return np.where(noise == 0, 0.0, noise / signal)


def _median(ratios: Array, weights: Array) -> float:
    order = np.argsort(ratios)
    reached = np.cumsum(weights[order])
    sides = [np.searchsorted(reached, reached[-1] / 2, side) for side in ("left", "right")]
    return float(sum(ratios[order[sides]] / 2))


def summarise(answers: Answers) -> Trial:
    signal, noise, weights, correct = answers
    pooled = root_mean_square(noise, weights)
    shares = (
        weights / weights.sum() * (noise / pooled) ** 2 if 0 < pooled < math.inf else np.zeros(1)
    )
    return Trial(
        signal=root_mean_square(signal, weights),
        noise=pooled,
        median=_median(each_ratio(signal, noise), weights),
        top1=None if correct is None else float(np.average(correct, weights=weights)),
        queries=len(signal),
        largest_share=float(shares.max()),
    )


def pooled_ratio(signal: Array, noise: Array) -> tuple[float, float | None]:
    """√(Σ noise² / Σ signal²) over independent samples, and its error by the delta method."""
    typical_signal, typical_noise = root_mean_square(signal), root_mean_square(noise)
    if typical_signal == 0:
        return math.inf, None
    ratio, count = typical_noise / typical_signal, len(signal)
    if count < 2 or ratio == math.inf:
        return ratio, None
    if ratio == 0:
        return 0.0, 0.0
    residuals = (noise / typical_noise) ** 2 - (signal / typical_signal) ** 2
    return ratio, ratio / 2 * float(np.std(residuals, ddof=1)) / math.sqrt(count)


def dominated_by_one(largest_share: float, queries: int) -> bool:
    """Without a theory, one query that carries much of the noise is the sign of a heavy tail."""
    return queries >= 64 and largest_share > 0.25


def _undersampled(settings: Settings, trials: Sequence[Trial], ratio: float) -> bool:
    queries = sum(trial.queries for trial in trials)
    if not settings.kind.weight or settings.memories == 1 or theory.ratio(settings) == 0:
        return False
    if (needed := theory.pairs_for_one_event(settings)) is not None:
        pairs = queries * (settings.memories - 1)
        if settings.similarity == 1:
            pairs -= sum(math.comb(trial.queries, 2) for trial in trials)  # met from both sides
        return needed > 10 and pairs < _ENOUGH_EVENTS * needed
    if not 0 < ratio < math.inf:
        return False
    noise = root_mean_square(np.array([trial.noise for trial in trials]))
    share = max(trial.largest_share * (trial.noise / noise) ** 2 for trial in trials) / len(trials)
    return dominated_by_one(share, queries)


def pool(settings: Settings, trials: Sequence[Trial], exhaustive: bool = False) -> Measurement:
    """`exhaustive` trials asked for every key and drew nothing, so they have no error."""
    signal, noise = np.array([(trial.signal, trial.noise) for trial in trials]).T
    ratio, error = pooled_ratio(signal, noise)
    top1 = [trial.top1 for trial in trials if trial.top1 is not None]
    return Measurement(
        store=settings.store,
        memories=settings.memories,
        key_dim=settings.key_dim,
        ratio=ratio,
        ratio_se=0.0 if exhaustive else error,
        ratio_median=sum(trial.median / len(trials) for trial in trials),
        theory=theory.ratio(settings),
        top1=float(np.mean(top1)) if top1 else None,
        top1_se=float(np.std(top1, ddof=1)) / math.sqrt(len(top1)) if len(top1) > 1 else None,
        undersampled=not exhaustive and _undersampled(settings, trials, ratio),
        capacity_theory=theory.capacity(settings),
        capacity_rule_of_thumb=theory.rule_of_thumb(settings),
        beta=settings.beta_in_force if settings.uses("beta") else None,
        beta_rule=settings.in_use("beta_rule"),
        similarity=settings.similarity,
        age=settings.in_use("age"),
        trials=len(trials),
        _settings=settings,
    )
