"""The smallest d_k or β that holds M memories under a ratio, and the most that bytes can hold."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from memtui.core.number_formats import FORMATS
from memtui.errors import InputError
from memtui.experiments import grids, theory
from memtui.experiments.accepted import parse_max_ratio
from memtui.experiments.gauge import Gauge, gauge_for
from memtui.experiments.settings import Settings
from memtui.options.declaring import flag
from memtui.options.parsing import Choice, byte_count
from memtui.progress import Progress, parts, silent
from memtui.results import Size
from memtui.stores import means_all
from memtui.stores.attention import MAX_BETA
from memtui.stores.base import first_where

_TIE = 1 + 1e-12  # `outer` can meet a round target exactly, and rounding must not cost a dimension


def _step(settings: Settings) -> int:
    """What d_k must be a multiple of."""
    return max(FORMATS[settings.recipe.key_format].block, 2 if settings.in_use("rotate") else 1)


def _first_key_dim(gauge: Gauge, holds: Callable[[int], bool]) -> int | None:
    step = _step(gauge.settings)
    found = first_where(lambda n: holds(n * step), -(-2 // step), gauge.widest // step)
    return found and found * step


def _smallest_key_dim(gauge: Gauge, memories: int, target: float) -> int:
    def within(limit: float) -> int:
        def settles(d: int) -> bool:
            return not gauge.can_tell(memories, d) or gauge.ratio(memories, d) <= limit

        found = _first_key_dim(gauge, settles) or gauge.widest
        step = _step(gauge.settings)
        return found if gauge.can_tell(memories, found) else max(found - step, step, 2)

    found = within(target * _TIE)
    if (best := gauge.ratio(memories, found)) <= target * _TIE:
        return found
    if best == math.inf and gauge.method != "theory":  # no width helps
        return gauge.settings.key_dim
    # Out of reach. The ratio has usually levelled off, so find where more width stops paying.
    return within(best * 1.001) if gauge.method == "theory" else found


def _smallest_beta(ratio_at: Callable[[float], float], target: float, is_exact: bool) -> float:
    """Scan, then zoom: on the first β that meets the target or, while none does, on the best."""
    betas = np.geomspace(1e-6, MAX_BETA, 41) if is_exact else np.geomspace(0.1, MAX_BETA, 11)
    for _ in range(14 if is_exact else 5):
        ratios = np.array([ratio_at(beta) for beta in betas.tolist()])
        reached = bool((ratios <= target).any())
        best = int(np.argmax(ratios <= target) if reached else np.argmin(ratios))
        answer = float(betas[best])
        betas = np.linspace(
            betas[max(best - 1, 0)], betas[min(best + (not reached), len(betas) - 1)], 5
        )
    return answer


def _row(gauge: Gauge, memories: int, key_dim: int, target: float, at_limit: bool) -> Size:
    settings, store, judged = gauge.settings, gauge.settings.store, max(memories, 1)
    ratio, state = gauge.ratio(judged, key_dim), settings.state(memories, key_dim)
    beta = store.beta_at(judged, key_dim)
    return Size(
        store=store.name,
        memories=memories,
        key_dim=key_dim,
        beta=store.base_beta(key_dim),
        theory=ratio if gauge.method == "theory" else None,
        reached=memories > 0 and ratio <= target * _TIE,
        state_bytes=state.bytes,
        state=state.kind,
        scale_unit=beta,
        scale_rms=beta and beta / key_dim,
        beta_rule=settings.in_use("beta_rule"),
        similarity=settings.recipe.similarity,
        ratio=ratio if gauge.can_tell(judged, key_dim) else None,
        method=gauge.method_at(memories),
        undersampled=gauge.is_undersampled(judged, key_dim),
        at_limit=at_limit,
        **settings.varied(),
    )


def smallest(settings: Settings, solve: str, target: float, progress: Progress = silent) -> Size:
    memories, key_dim = settings.memories, settings.key_dim
    if solve == "beta":

        def ratio_at(beta: float) -> float:
            return gauge_for(asked.but(beta=beta), progress).ratio(memories, key_dim)

        asked = settings
        settings = asked.but(beta=_smallest_beta(ratio_at, target, theory.ratio(asked) is not None))
    gauge = gauge_for(settings, progress)
    if solve != "beta":
        key_dim = _smallest_key_dim(gauge, memories, target)
    falls_short = target * _TIE < gauge.ratio(memories, key_dim) < math.inf
    at_limit = gauge.method != "theory" and (falls_short or not gauge.can_tell(memories, key_dim))
    return _row(gauge, memories, key_dim, target, at_limit and solve != "beta")


def most_within(
    settings: Settings,
    budget: int,
    target: float,
    is_key_dim_fixed: bool = False,
    progress: Progress = silent,
) -> Size:
    """Wider keys tell more memories apart, and leave room for fewer: find where those meet."""
    gauge = gauge_for(settings, progress)

    def most(holds: Callable[[int], bool], limit: int) -> int:
        first_not = first_where(lambda memories: not holds(memories), 1, limit) if limit else 1
        return limit if first_not is None else first_not - 1

    def room(d: int) -> int:
        return most(lambda m: settings.state(m, d).bytes <= budget, gauge.most_memories)

    def is_clean(memories: int, d: int) -> bool:
        return gauge.ratio(memories, d) <= target * _TIE

    def runs_out_of_room(d: int) -> bool:
        memories = room(d)
        return memories == 0 or (memories < gauge.most_memories and is_clean(memories, d))

    def held(d: int) -> int:
        return room(d) if runs_out_of_room(d) else most(lambda m: is_clean(m, d), room(d))

    widths, wide = [settings.key_dim], None
    if not is_key_dim_fixed:
        wide = _first_key_dim(gauge, runs_out_of_room)
        widths = [d for d in (wide - _step(settings), wide) if d >= 2] if wide else [gauge.widest]
    key_dim, memories = max(((d, held(d)) for d in widths), key=lambda found: found[1])
    is_cut_short = memories < room(key_dim) and not gauge.can_tell(memories + 1, key_dim)
    gains_by_width = not (wide or is_key_dim_fixed) and held(key_dim // 2) < 0.9 * memories
    return _row(gauge, memories, key_dim, target, is_cut_short or gains_by_width)


def _unknown(options: Mapping[str, Any], solve: Any, budget: Any) -> str:
    chosen = Choice(("key-dim", "beta"))("quantity to solve for", str(solve).replace("_", "-"))
    unknown = chosen.replace("-", "_")
    if budget is not None:
        if unknown == "beta" or options.get("memories") is not None:
            raise InputError("--bytes solves for M and d_k; give it without -M or --solve beta.")
        return "memories"
    if options.get(unknown) is not None:
        other = "beta" if unknown == "key_dim" else "key-dim"
        raise InputError(
            f"{flag(unknown)} is what is being solved for; leave it out, or add --solve {other}."
        )
    return unknown


def size(
    options: Mapping[str, Any], solve: Any, max_ratio: Any, budget: Any, progress: Progress
) -> dict[Settings, Size]:
    target, unknown = parse_max_ratio("max ratio", max_ratio), _unknown(options, solve, budget)
    budget = budget if budget is None else byte_count("bytes", budget)
    points = grids.each_store(options)
    if options.get("store") is None or means_all(options["store"]):
        points = [point for point in points if point.uses(unknown)]
        if unknown != "memories":  # the theory answers at once, so measure only if it must be
            points = [point for point in points if theory.ratio(point) is not None] or points
    for point in (point for point in points if not point.uses(unknown)):
        raise InputError(f"{point.store.name} has no β; choose another store, such as softmax.")
    shares = parts(progress, [1 if theory.ratio(point) is None else 0.01 for point in points])
    return {
        point: smallest(point, unknown, target, share)
        if budget is None
        else most_within(point, budget, target, "key_dim" in options, share)
        for point, share in zip(points, shares, strict=True)
    }
