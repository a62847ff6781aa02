"""A store's ratio at any M and d_k, for the searches: the theory's, or else measured."""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

from memtui.core.limits import MAX_DIM, MAX_MEMORIES
from memtui.experiments import theory
from memtui.experiments.grids import cost
from memtui.experiments.rows import Measurement
from memtui.experiments.settings import Settings
from memtui.progress import Progress

_BUDGET = 3e10  # operations in one measurement of a first search, which makes a few dozen
_PATIENCE = 3e11  # a search that has spent this is not made again
_MORE = 3  # times as many trials, each time that it is
_MOST_TRIALS, _ENOUGH_FOR_AN_ERROR = 100_000, 8
_SURE = 4  # standard errors
_FOR_A_SLOPE = 4096  # memories
_BEYOND_ANY_MACHINE = 2**40


class Bounded(NamedTuple):
    """A ratio, between bounds that it is all but sure to lie within."""

    value: float
    low: float
    high: float
    trials: float = math.inf

    @property
    def error(self) -> float:
        return (self.high - self.low) / (2 * _SURE) if self.high < math.inf else 0.0

    def is_clear_of(self, target: float) -> bool:
        return self.trials >= _ENOUGH_FOR_AN_ERROR and not self.low <= target <= self.high


IMPOSSIBLE = Bounded(math.inf, math.inf, math.inf)


def _bounded(value: float, error: float | None, trials: int) -> Bounded:
    margin = _SURE * error if error and value < math.inf else 0
    return Bounded(value, value - margin, value + margin, trials)


def _can_miss(point: Settings) -> bool:
    """A search cannot, if each query is the very key that it stores."""
    is_exact = point.recipe.similarity == 1 and not point.recipe.is_rounded
    return point.store.has_uneven_signals and not (point.store.forgets or is_exact)


class Trials:
    """Those of one search. Each point's are kept, so that a steadier search only adds to them."""

    def __init__(self, target: float, are_fixed: bool, progress: Progress) -> None:
        self.target, self.are_fixed, self._progress = target, are_fixed, progress
        self._factor, self._spent = 1, 0.0
        self._running: dict[Settings, Iterator[Callable[[], dict[Settings, Measurement]]]] = {}
        self._latest: dict[Settings, Measurement] = {}

    def take_more(self) -> bool:
        """From now on, unless that would take too long."""
        if self.are_fixed or self._spent > _PATIENCE or self._factor > _MOST_TRIALS:
            return False
        self._factor *= _MORE
        return True

    def counts(self, point: Settings) -> list[int]:
        """The trials to take, in stages. A ratio far from the target needs only the first."""
        first = max(2, min(point.sampling.trials, int(_BUDGET / cost(point))))
        most = min(first * self._factor, _MOST_TRIALS)
        return sorted({max(first, most // share) for share in (16, 8, 4, 2, 1)})

    def measured(self, point: Settings, trials: int) -> Measurement:
        """In at least so many trials."""
        from memtui.experiments.trials import refine  # the theory never waits for Numba

        done = self._latest[point].trials if point in self._latest else 0
        if point not in self._running:
            self._running[point] = refine([point.but(trials=_MOST_TRIALS)], self._report)
        each = cost(point)
        for count in range(done + 1, trials + 1):
            pooled = next(self._running[point])
            self._spent += each
            if count == trials:
                [self._latest[point]] = pooled().values()
        return self._latest[point]

    def _report(self, _: float) -> None:
        # A search's length is not known in advance, so the share only ever nears 1.
        self._progress(self._spent / (self._spent + _PATIENCE / 2))


class Ratios:
    """The theory's."""

    method = "theory"
    widest = most_memories = _BEYOND_ANY_MACHINE
    resolution = 0.0  # the share of its answer within which a search may stop

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def bounded(self, memories: int, key_dim: int) -> Bounded:
        predicted = theory.ratio(self.settings, memories=memories, key_dim=key_dim)
        assert predicted is not None
        return Bounded(predicted, predicted, predicted)

    def ratio(self, memories: int, key_dim: int) -> float:
        return self.bounded(memories, key_dim).value

    def can_tell(self, memories: int, key_dim: int) -> bool:
        return True

    def method_at(self, memories: int) -> str:
        return self.method

    def is_undersampled(self, memories: int, key_dim: int) -> bool:
        return False


class _MeasuredRatios(Ratios):
    method, widest, most_memories = "measured", MAX_DIM, MAX_MEMORIES

    def __init__(self, settings: Settings, trials: Trials) -> None:
        super().__init__(settings)
        self._trials, self._is_line = trials, settings.grows_steadily
        self.resolution = 0.0 if trials.are_fixed else 0.01

    def _point(self, memories: int, key_dim: int) -> Settings:
        simulated = min(memories, _FOR_A_SLOPE) if self._is_line else memories
        return self.settings.but(memories=simulated, key_dim=key_dim)

    def can_tell(self, memories: int, key_dim: int) -> bool:
        if memories > min(MAX_MEMORIES, self.settings.store.most_memories(key_dim)):
            return False
        return cost(self._point(memories, key_dim)) <= 2 * _BUDGET

    def _at(self, point: Settings, trials: int) -> Bounded:
        """Where signals are uneven, any one figure can flatter a store, so it gives the worst."""
        row = self._trials.measured(point, trials)
        figures = [_bounded(row.ratio, row.ratio_se, row.trials)]
        if point.store.has_uneven_signals:  # each of these is 1 at the capacity
            figures.append(_bounded(row.ratio_median, row.ratio_median_se, row.trials))
            failed, error = 2 * row.failed_share, 2 * (row.failed_share_se or 0)
            figures.append(_bounded(failed, error, row.trials))
        if _can_miss(point):
            # It fails seldom and wholly, so a few failures that were not met could carry the ratio.
            unseen = _SURE / (row.trials * min(point.memories, point.sampling.queries))
            figures.append(figures[0]._replace(high=math.sqrt(figures[0].high ** 2 + unseen)))
        return Bounded(*map(max, zip(*figures, strict=True)))

    def _extrapolated(self, point: Settings, trials: int, memories: int) -> Bounded:
        """ratio² is a line in M, which starts above 0 if a memory's own value is rounded."""

        def along(alone: float, ratio: float) -> float:
            alone, ratio = max(alone, 0), max(ratio, 0)
            rise = max(ratio * ratio - alone * alone, ratio * ratio / 1e4)
            return math.sqrt(alone * alone + rise * (memories - 1) / (point.memories - 1))

        one, many = self._at(point.but(memories=1), trials), self._at(point, trials)
        low, high = along(one.high, many.low), along(one.low, many.high)
        return Bounded(along(one.value, many.value), low, high, many.trials)

    def bounded(self, memories: int, key_dim: int) -> Bounded:
        """Infinite where it is out of reach, so that no search claims what was not measured."""
        if not self.can_tell(memories, key_dim):
            return IMPOSSIBLE
        point = self._point(memories, key_dim)
        for trials in self._trials.counts(point):
            if point.memories == memories:
                found = self._at(point, trials)
            else:
                found = self._extrapolated(point, trials, memories)
            if found.is_clear_of(self._trials.target):
                break
        return found

    def method_at(self, memories: int) -> str:
        return "extrapolated" if self._is_line and memories > _FOR_A_SLOPE else "measured"

    def is_undersampled(self, memories: int, key_dim: int) -> bool:
        if not self.can_tell(memories, key_dim):
            return False
        return self._trials.measured(self._point(memories, key_dim), 2).undersampled


def ratios_of(settings: Settings, trials: Trials) -> Ratios:
    has_theory = theory.ratio(settings) is not None
    return Ratios(settings) if has_theory else _MeasuredRatios(settings, trials)
