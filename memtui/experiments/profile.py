"""The weights of one recall, relative to its target's, reduced to what a chart can show."""

import numpy as np

from memtui.experiments.ratio import draw_of
from memtui.experiments.settings import Settings
from memtui.progress import Progress, silent
from memtui.results import Profile

_BINS = 1024
_TARGET = 8  # the same memory at every M, so that raising M only adds bars


def one_target(settings: Settings) -> int:
    """The memory that is shown when only one can be."""
    last = settings.memories - 1
    if settings.store.forgets:
        return last - (min(_TARGET, last) if settings.recipe.age is None else settings.recipe.age)
    return min(_TARGET, last)


def profile(settings: Settings, progress: Progress = silent) -> Profile:
    count, target = settings.memories, one_target(settings)
    problem = draw_of(settings, 0).problem(np.array([target]))
    bins = min(count, _BINS)
    firsts = -(-np.arange(bins) * count // bins)
    # Kept as ln of the size, above and below zero: exponential weights have no common scale yet.
    extremes = np.full((2, bins), -np.inf)
    own, own_log_factor = 0.0, 0.0
    with np.errstate(divide="ignore", over="ignore"):
        blocks = settings.store.weights(problem, settings.sampling.threads, progress)
        for start, [weights], log_factor in blocks:
            if 0 <= target - start < len(weights):
                own, own_log_factor = weights[target - start], log_factor
                weights[target - start] = 0
            touched = slice(start * bins // count, (start + len(weights) - 1) * bins // count + 1)
            cuts = np.maximum(firsts[touched] - start, 0)
            for side, signed in zip(extremes, (weights, -weights), strict=True):
                largest = np.maximum(np.maximum.reduceat(signed, cuts), 0)
                side[touched] = np.maximum(side[touched], np.log(largest) + log_factor)
        log_own = np.log(abs(own)) + own_log_factor if own else max(extremes.max(), -700)
        above, below = np.exp(np.minimum(extremes - log_own, 69))[:: -1 if own < 0 else 1]
    return Profile(count, target, tuple((-below).tolist()), tuple(above.tolist()), bool(own))
