"""Find by simulation the M at which a store's ratio reaches 1. The theory plays no part in it."""

import math
from typing import Literal

from memtui import theory
from memtui.engines import engine_for, whitening
from memtui.experiments import ratio
from memtui.experiments.setup import MAX_ORTHOGONAL
from memtui.progress import Progress, part, silent
from memtui.results import Capacity, Measurement
from memtui.settings import Settings

# Budgets count operations, not seconds, so that a run repeats exactly on any machine.
_BUDGET = 4e11  # for one store: a few seconds
_SPARE_BUDGET = 1.2e10  # a cheap store gets extra trials until it has used this
_MOST_EXTRA_TRIALS = 128
_NOT_EXACT = 1e-4  # a smaller ratio is rounding error, and has no slope
_NEAR = 1.25  # a simulation within this factor of the capacity has measured it

Method = Literal["measured", "extrapolated", "not reached"]


def affordable(settings: Settings, budget: float = _BUDGET) -> int:
    """The largest M whose trials fit the budget and the store's own limits."""
    most = settings.most_memories
    if settings.store == "lstsq" and settings.key_dim > whitening.MAX_RANK:
        most = min(most, whitening.MAX_RANK)
    if settings.key_family == "orthogonal" and settings.key_dim > MAX_ORTHOGONAL:
        most = min(most, MAX_ORTHOGONAL)
    each = max(
        ratio.cost(settings.supposing(memories=2**20)) / 2**20, engine_for(settings).cost(settings)
    )
    return min(most, max(2, int(budget / settings.trials / each)))


def _measure(settings: Settings, sizes: list[int], progress: Progress) -> list[Measurement]:
    spare = int(_SPARE_BUDGET / ratio.cost(settings.but(memories=sizes[-1])))
    trials = max(settings.trials, min(spare, _MOST_EXTRA_TRIALS))
    return ratio.measure_all([settings.but(memories=m, trials=trials) for m in sizes], progress)


def _glance(settings: Settings, memories: int, trials: int, progress: Progress) -> Measurement:
    return ratio.measure_all([settings.but(memories=memories, trials=trials)], progress)[0]


def from_slope(memories: int, measured: float) -> float:
    """ratio² grows in proportion to M − 1, so one measurement gives the whole line."""
    return 1 + (memories - 1) / measured / measured if measured else math.inf


def _result(
    settings: Settings,
    last: Measurement,
    method: Method,
    capacity: float | None = None,
    error: float | None = None,
) -> Capacity:
    return Capacity(
        store=settings.store,
        key_dim=settings.key_dim,
        capacity=capacity,
        capacity_se=error,
        method=method,
        theory=last.capacity_theory,
        rule_of_thumb=theory.rule_of_thumb(settings),
        simulated_memories=last.memories,
        undersampled=last.undersampled,
        beta=settings.base_beta if settings.uses("beta") else None,
        beta_rule=last.beta_rule,
        similarity=settings.similarity,
        trials=last.trials,
        _settings=settings,
    )


def _by_slope(settings: Settings, limit: int, fallback: int, progress: Progress) -> Capacity:
    """Estimate the capacity from small stores, then simulate a store of that size."""

    def estimate(measurement: Measurement) -> float:
        return from_slope(measurement.memories, measurement.ratio)

    def size_for(guess: float) -> int:
        return fallback if guess > limit * _NEAR else max(2, min(round(guess), limit))

    if settings.keys is not None:  # all of them: a subset would miss most of the near twins
        [last] = ratio.measure_all([settings.but(memories=limit)], progress)
        reached = estimate(last) <= limit
    else:
        guess = math.inf
        for pilot in (256, 16_384):
            size = min(size_for(guess), pilot)
            guess = estimate(_glance(settings, size, 8, part(progress, 0, 0.02)))
        for _ in range(3):
            [last] = _measure(settings, [size_for(guess)], progress)
            guess = estimate(last)
            reached = (
                max(guess, 2) <= last.memories * _NEAR and last.memories <= max(guess, 2) * _NEAR
            )
            if reached or size_for(guess) == last.memories:
                break
    capacity = estimate(last)
    if capacity == math.inf:
        return _result(settings, last, "not reached")
    error = None if last.ratio_se is None else 2 * (capacity - 1) * last.ratio_se / last.ratio
    return _result(settings, last, "measured" if reached else "extrapolated", capacity, error)


def _beyond(settings: Settings, last: Measurement, progress: Progress) -> Capacity:
    """Extend the last stretch of ratio², if it is a rising line. Under a β rule it is not."""
    if settings.beta_varies or last.ratio < _NOT_EXACT or last.memories < 8:
        return _result(settings, last, "not reached")
    near, far = _measure(settings, [last.memories * 3 // 4, last.memories], progress)
    slope = (far.ratio**2 - near.ratio**2) / (far.memories - near.memories)
    if near.ratio < _NOT_EXACT or slope <= 0:
        return _result(settings, far, "not reached")
    steps = (1 - far.ratio**2) / slope / (far.memories - near.memories)
    error = None
    if near.ratio_se is not None and far.ratio_se is not None:
        # As if the two runs were independent, which overstates it.
        error = (
            2
            * math.hypot((1 + steps) * far.ratio * far.ratio_se, steps * near.ratio * near.ratio_se)
            / slope
        )
    return _result(settings, far, "extrapolated", far.memories + (1 - far.ratio**2) / slope, error)


def _by_search(settings: Settings, limit: int, progress: Progress) -> Capacity:
    """Double M until the ratio passes 1, close in, then interpolate between two careful runs."""
    low, high = 1, 2
    while True:
        trials = 4 if high < 1024 else 1
        last = _glance(settings, high, trials, part(progress, low / limit / 2, high / limit / 2))
        if last.ratio >= 1:
            break
        if high >= limit:
            return _beyond(settings, last, part(progress, 0.5, 1))
        low, high = high, min(2 * high, limit)
    while high > max(low * 1.1, low + 1):
        middle = (low + high) // 2
        is_full = _glance(settings, middle, trials, part(progress, 0.5, 0.5)).ratio >= 1
        low, high = (low, middle) if is_full else (middle, high)
    for _ in range(8):  # the glances were noisy, so the crossing may lie just outside
        below, above = _measure(settings, [low, high], part(progress, 0.5, 1))
        if below.ratio > 1 and low > 1:
            low, high = max(1, 2 * low - high), low
        elif above.ratio < 1 and high < limit:
            low, high = high, min(2 * high - low, limit)
        else:
            break
    if not below.ratio <= 1 <= above.ratio or below.ratio == above.ratio:
        return _result(settings, above, "not reached")
    slope = (above.ratio * above.ratio - below.ratio**2) / (high - low)
    share = (1 - below.ratio**2) / slope / (high - low)
    error = None
    if below.ratio_se is not None and above.ratio_se is not None:
        # The two runs share their memories, so their errors add rather than average out.
        error = (
            2
            * ((1 - share) * below.ratio * below.ratio_se + share * above.ratio * above.ratio_se)
            / slope
        )
    return _result(settings, above, "measured", low + share * (high - low), error)


def find(
    settings: Settings, max_memories: int | None = None, progress: Progress = silent
) -> Capacity:
    settings = settings.but(age=None, top1=False)
    if max_memories is not None:
        limit = fallback = min(max_memories, affordable(settings, 1e30))
    elif settings.keys is not None and settings.grows_steadily:
        limit = fallback = len(settings.keys)
    else:
        limit, fallback = affordable(settings), affordable(settings, _BUDGET / 8)
    if settings.grows_steadily:
        return _by_slope(settings, limit, fallback, progress)
    return _by_search(settings, limit, progress)


def expected_cost(settings: Settings, max_memories: int | None) -> float:
    """For sharing out a progress bar."""
    size = min(
        theory.capacity(settings) or 4 * settings.key_dim, max_memories or affordable(settings)
    )
    return max(_SPARE_BUDGET, settings.trials * ratio.cost(settings.supposing(memories=size)))
