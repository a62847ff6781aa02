"""The smallest d_k, or β, that holds M memories under a ratio. Theory alone: no kernel runs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from memtui.errors import InputError
from memtui.experiments import grids, theory
from memtui.experiments.accepted import parse_max_ratio
from memtui.experiments.settings import Settings
from memtui.options.declaring import flag
from memtui.options.parsing import Choice
from memtui.results import Size
from memtui.stores import means_all
from memtui.stores.base import first_where
from memtui.stores.sharpness import MAX_BETA

WIDEST = 2**40
_TIE = 1 + 1e-12  # `outer` can meet a round target exactly, and rounding must not cost a dimension


def _ratio(settings: Settings, **sizes: int) -> float:
    predicted = theory.ratio(settings, **sizes)
    assert predicted is not None
    return predicted


def _smallest_key_dim(settings: Settings, target: float) -> int:
    found = first_where(lambda d: _ratio(settings, key_dim=d) <= target * _TIE, 2, WIDEST)
    if found is not None:
        return found
    # Out of reach. The ratio has usually levelled off, so find where more width stops paying.
    best = _ratio(settings, key_dim=WIDEST)
    return first_where(lambda d: _ratio(settings, key_dim=d) <= best * 1.001, 2, WIDEST) or WIDEST


def _smallest_beta(ratio_at: Callable[[float], float], target: float) -> float:
    """Scan, then zoom: on the first β that meets the target or, while none does, on the best."""
    betas = np.geomspace(1e-6, MAX_BETA, 41)
    for _ in range(14):
        ratios = np.array([ratio_at(beta) for beta in betas.tolist()])
        reached = bool((ratios <= target).any())
        best = int(np.argmax(ratios <= target) if reached else np.argmin(ratios))
        answer = float(betas[best])
        betas = np.linspace(
            betas[max(best - 1, 0)], betas[min(best + (not reached), len(betas) - 1)], 5
        )
    return answer


def has_answer(settings: Settings, solve: str) -> bool:
    return theory.ratio(settings) is not None and settings.uses(solve)


def smallest(settings: Settings, solve: str, target: float) -> Size:
    key_dim, memories = settings.key_dim, settings.memories
    if solve == "beta":
        asked = settings
        settings = asked.but(beta=_smallest_beta(lambda beta: _ratio(asked.but(beta=beta)), target))
    else:
        key_dim = _smallest_key_dim(settings, target)
    store, ratio = settings.store, _ratio(settings, key_dim=key_dim)
    state = store.state(memories, key_dim, settings.recipe.value_dim)
    beta = store.beta_at(memories, key_dim)
    return Size(
        store=store.name,
        memories=memories,
        key_dim=key_dim,
        beta=store.base_beta(key_dim),
        theory=ratio,
        reached=ratio <= target * _TIE,
        state_bytes=state.bytes,
        state=state.kind,
        scale_unit=beta,
        scale_rms=beta and beta / key_dim,
        beta_rule=settings.in_use("beta_rule"),
        similarity=settings.recipe.similarity,
    )


def _size_all(
    points: Sequence[Settings], solve: str, target: float, by_name: bool
) -> dict[Settings, Size]:
    """A store that has no answer is left out or, if it was asked for by name, refused."""
    for point in points:
        if by_name and not has_answer(point, solve):
            fault = "has no theory for these settings" if point.uses(solve) else "has no β"
            raise InputError(f"{point.store.name} {fault}; choose another store, such as softmax.")
    return {point: smallest(point, solve, target) for point in points if has_answer(point, solve)}


def size(options: Mapping[str, Any], solve: Any, max_ratio: Any) -> dict[Settings, Size]:
    target = parse_max_ratio("max ratio", max_ratio)
    chosen = Choice(("key-dim", "beta"))("quantity to solve for", str(solve).replace("_", "-"))
    unknown = chosen.replace("-", "_")
    if options.get(unknown) is not None:
        other = "beta" if unknown == "key_dim" else "key-dim"
        raise InputError(
            f"{flag(unknown)} is what is being solved for; leave it out, or add --solve {other}."
        )
    by_name = options.get("store") is not None and not means_all(options["store"])
    return _size_all(grids.each_store(options), unknown, target, by_name)
