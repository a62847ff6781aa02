"""A store's ratio at any M and d_k, for searches: from its theory, or else by measuring."""

import functools
import math

from memtui.core.limits import MAX_DIM, MAX_MEMORIES
from memtui.experiments import theory
from memtui.experiments.costs import cost
from memtui.experiments.settings import Settings
from memtui.progress import Progress
from memtui.results import Measurement

_BUDGET = 3e10  # operations in one measurement; a search makes a few dozen
_USUAL_SEARCH = 4 * _BUDGET
_FOR_A_SLOPE = 4096  # memories
_BEYOND_ANY_MACHINE = 2**40


class Gauge:
    """By the theory."""

    method = "theory"
    widest = most_memories = _BEYOND_ANY_MACHINE

    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    def ratio(self, memories: int, key_dim: int) -> float:
        predicted = theory.ratio(self.settings, memories=memories, key_dim=key_dim)
        assert predicted is not None
        return predicted

    def can_tell(self, memories: int, key_dim: int) -> bool:
        return True

    def method_at(self, memories: int) -> str:
        return self.method

    def is_undersampled(self, memories: int, key_dim: int) -> bool:
        return False


class MeasuringGauge(Gauge):
    """Where signals are uneven, any one figure can flatter a store, so it gives the worst."""

    method, widest, most_memories = "measured", MAX_DIM, MAX_MEMORIES

    def __init__(self, settings: Settings, progress: Progress) -> None:
        super().__init__(settings)
        self._progress, self._spent = progress, 0.0
        self._is_line = settings.grows_steadily
        self._measure = functools.cache(self._measure_anew)

    def _point(self, memories: int, key_dim: int) -> Settings:
        is_line = self._is_line
        return self.settings.but(
            memories=min(memories, _FOR_A_SLOPE) if is_line else memories, key_dim=key_dim
        )

    def _measure_anew(self, point: Settings) -> Measurement:
        from memtui.experiments import ratio

        trials = max(2, min(point.sampling.trials, int(_BUDGET / cost(point))))
        before, each = self._spent, trials * cost(point)
        self._spent += each

        def report(done: float) -> None:
            # A search's length is not known in advance, so the share only ever nears 1.
            self._progress(1 - _USUAL_SEARCH / (_USUAL_SEARCH + before + done * each))

        return ratio.measure(point.but(trials=trials), report)

    def can_tell(self, memories: int, key_dim: int) -> bool:

        if memories > min(MAX_MEMORIES, self.settings.store.most_memories(key_dim)):
            return False
        return cost(self._point(memories, key_dim)) <= 2 * _BUDGET

    def ratio(self, memories: int, key_dim: int) -> float:
        """Infinite where it is out of reach, so that no search claims what was not measured."""
        if not self.can_tell(memories, key_dim):
            return math.inf
        row = self._measure(self._point(memories, key_dim))
        if row.memories == memories:
            others = (row.ratio_median, 2 * row.failed_share)  # each is 1 at the capacity
            return max(row.ratio, *others) if self.settings.store.has_uneven_signals else row.ratio
        # ratio² is a line in M, which starts above 0 if a memory's own value is rounded.
        alone = self._measure(self._point(1, key_dim)).ratio
        rise = max(row.ratio * row.ratio - alone * alone, row.ratio * row.ratio / 1e4)
        return math.sqrt(alone * alone + rise * (memories - 1) / (row.memories - 1))

    def method_at(self, memories: int) -> str:
        return "extrapolated" if self._is_line and memories > _FOR_A_SLOPE else "measured"

    def is_undersampled(self, memories: int, key_dim: int) -> bool:
        return (
            self.can_tell(memories, key_dim)
            and self._measure(self._point(memories, key_dim)).undersampled
        )


def gauge_for(settings: Settings, progress: Progress) -> Gauge:
    has_theory = theory.ratio(settings) is not None
    return Gauge(settings) if has_theory else MeasuringGauge(settings, progress)
