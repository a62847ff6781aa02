"""The smallest d_k or β that holds M memories under a ratio, and the most that bytes can hold."""

import functools
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from memtui.commands.size import Size, SizeQuestion, report
from memtui.core.answer import Answer
from memtui.core.chart import Chart
from memtui.core.limits import MAX_DIM, MAX_MEMORIES
from memtui.core.number_formats import FORMATS
from memtui.experiments import theory
from memtui.experiments.grids import cost
from memtui.experiments.rows import Measurement
from memtui.experiments.settings import Settings
from memtui.experiments.wording import curves_of
from memtui.progress import Progress, parts, silent
from memtui.stores.attention import MAX_BETA
from memtui.stores.base import first_where

_BUDGET = 3e10  # operations in one measurement; a search makes a few dozen
_USUAL_SEARCH = 4 * _BUDGET
_FOR_A_SLOPE = 4096  # memories
_BEYOND_ANY_MACHINE = 2**40


class _Ratios:
    """A store's ratio at any M and d_k, for the searches. These are the theory's."""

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


class _MeasuredRatios(_Ratios):
    """Where signals are uneven, any one figure can flatter a store, so it gives the worst."""

    method, widest, most_memories = "measured", MAX_DIM, MAX_MEMORIES

    def __init__(self, settings: Settings, progress: Progress) -> None:
        super().__init__(settings)
        self._progress, self._spent = progress, 0.0
        self._is_line = settings.grows_steadily
        self._measure = functools.cache(self._measure_anew)

    def _point(self, memories: int, key_dim: int) -> Settings:
        return self.settings.but(
            memories=min(memories, _FOR_A_SLOPE) if self._is_line else memories, key_dim=key_dim
        )

    def _measure_anew(self, point: Settings) -> Measurement:
        from memtui.experiments.trials import measure  # the theory never waits for Numba

        trials = max(2, min(point.sampling.trials, int(_BUDGET / cost(point))))
        before, each = self._spent, trials * cost(point)
        self._spent += each

        def on_progress(done: float) -> None:
            # A search's length is not known in advance, so the share only ever nears 1.
            self._progress(1 - _USUAL_SEARCH / (_USUAL_SEARCH + before + done * each))

        return measure(point.but(trials=trials), on_progress)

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


def _ratios_of(settings: Settings, progress: Progress) -> _Ratios:
    has_theory = theory.ratio(settings) is not None
    return _Ratios(settings) if has_theory else _MeasuredRatios(settings, progress)


_TIE = 1 + 1e-12  # `outer` can meet a round target exactly, and rounding must not cost a dimension


def _step(settings: Settings) -> int:
    """What d_k must be a multiple of."""
    return max(FORMATS[settings.recipe.key_format].block, 2 if settings.in_use("rotate") else 1)


def _first_key_dim(ratios: _Ratios, holds: Callable[[int], bool]) -> int | None:
    step = _step(ratios.settings)
    found = first_where(lambda n: holds(n * step), -(-2 // step), ratios.widest // step)
    return found and found * step


def _smallest_key_dim(ratios: _Ratios, memories: int, target: float) -> int:
    def within(limit: float) -> int:
        def settles(d: int) -> bool:
            return not ratios.can_tell(memories, d) or ratios.ratio(memories, d) <= limit

        found = _first_key_dim(ratios, settles) or ratios.widest
        step = _step(ratios.settings)
        return found if ratios.can_tell(memories, found) else max(found - step, step, 2)

    found = within(target * _TIE)
    if (best := ratios.ratio(memories, found)) <= target * _TIE:
        return found
    if best == math.inf and ratios.method != "theory":  # no width helps
        return ratios.settings.key_dim
    # Out of reach. The ratio has usually levelled off, so find where more width stops paying.
    return within(best * 1.001) if ratios.method == "theory" else found


def _smallest_beta(ratio_at: Callable[[float], float], target: float, is_exact: bool) -> float:
    """Scan, then zoom: on the first β that meets the target or, while none does, on the best."""
    betas = np.geomspace(1e-6, MAX_BETA, 41) if is_exact else np.geomspace(0.1, MAX_BETA, 11)
    for _ in range(14 if is_exact else 5):
        found = np.array([ratio_at(beta) for beta in betas.tolist()])
        reached = bool((found <= target).any())
        best = int(np.argmax(found <= target) if reached else np.argmin(found))
        answer = float(betas[best])
        betas = np.linspace(
            betas[max(best - 1, 0)], betas[min(best if reached else best + 1, len(betas) - 1)], 5
        )
    return answer


def _row(ratios: _Ratios, memories: int, key_dim: int, target: float, at_limit: bool) -> Size:
    settings, store, judged = ratios.settings, ratios.settings.store, max(memories, 1)
    ratio, state = ratios.ratio(judged, key_dim), settings.footprint(memories, key_dim)
    beta = store.beta_at(judged, key_dim)
    return Size(
        store=store.name,
        memories=memories,
        key_dim=key_dim,
        beta=store.base_beta(key_dim),
        theory=ratio if ratios.method == "theory" else None,
        reached=memories > 0 and ratio <= target * _TIE,
        state_bytes=state.bytes,
        state=state.kind,
        scale_unit=beta,
        scale_rms=beta and beta / key_dim,
        beta_rule=settings.in_use("beta_rule"),
        similarity=settings.recipe.similarity,
        ratio=ratio if ratios.can_tell(judged, key_dim) else None,
        method=ratios.method_at(memories),
        undersampled=ratios.is_undersampled(judged, key_dim),
        at_limit=at_limit,
        **settings.varied(),
    )


def _smallest(settings: Settings, solve: str, target: float, progress: Progress) -> Size:
    memories, key_dim = settings.memories, settings.key_dim
    if solve == "beta":

        def ratio_at(beta: float) -> float:
            return _ratios_of(asked.but(beta=beta), progress).ratio(memories, key_dim)

        asked = settings
        settings = asked.but(beta=_smallest_beta(ratio_at, target, theory.ratio(asked) is not None))
    ratios = _ratios_of(settings, progress)
    if solve != "beta":
        key_dim = _smallest_key_dim(ratios, memories, target)
    falls_short = target * _TIE < ratios.ratio(memories, key_dim) < math.inf
    at_limit = ratios.method != "theory" and (falls_short or not ratios.can_tell(memories, key_dim))
    return _row(ratios, memories, key_dim, target, at_limit and solve != "beta")


def most_within(
    settings: Settings,
    budget: int,
    target: float,
    is_key_dim_fixed: bool = False,
    progress: Progress = silent,
) -> Size:
    """Wider keys tell more memories apart, and leave room for fewer: find where those meet."""
    ratios = _ratios_of(settings, progress)

    def most(holds: Callable[[int], bool], limit: int) -> int:
        first_not = first_where(lambda memories: not holds(memories), 1, limit) if limit else 1
        return limit if first_not is None else first_not - 1

    def room(d: int) -> int:
        return most(lambda m: settings.footprint(m, d).bytes <= budget, ratios.most_memories)

    def is_clean(memories: int, d: int) -> bool:
        return ratios.ratio(memories, d) <= target * _TIE

    def runs_out_of_room(d: int) -> bool:
        memories = room(d)
        return memories == 0 or (memories < ratios.most_memories and is_clean(memories, d))

    def held(d: int) -> int:
        return room(d) if runs_out_of_room(d) else most(lambda m: is_clean(m, d), room(d))

    widths, wide = [settings.key_dim], None
    if not is_key_dim_fixed:
        wide = _first_key_dim(ratios, runs_out_of_room)
        widths = [d for d in (wide - _step(settings), wide) if d >= 2] if wide else [ratios.widest]
    key_dim, memories = max(((d, held(d)) for d in widths), key=lambda found: found[1])
    is_cut_short = memories < room(key_dim) and not ratios.can_tell(memories + 1, key_dim)
    gains_by_width = not (wide or is_key_dim_fixed) and held(key_dim // 2) < 0.9 * memories
    return _row(ratios, memories, key_dim, target, is_cut_short or gains_by_width)


def answer(question: SizeQuestion, progress: Progress) -> Answer[Size]:
    points, target, found = question.points, question.max_ratio, {}
    shares = parts(progress, [1 if theory.ratio(point) is None else 0.01 for point in points])
    for point, share in zip(points, shares, strict=True):
        if question.bytes is None:
            found[point] = _smallest(point, question.solved, target, share)
        else:
            is_key_dim_fixed = "key_dim" in question.given
            found[point] = most_within(point, question.bytes, target, is_key_dim_fixed, share)
    rows = list(found.values())
    is_reached = any(row.reached for row in rows)

    def chart() -> Chart:
        return report.chart(curves_of(found, "memories"), question.bytes is not None)

    return Answer(
        rows,
        [] if is_reached else [f"no store reaches a ratio of {target:g}"],
        chart if is_reached else None,
        partial(report.report, question, found),
        cases=points,
    )
