"""The smallest d_k, or β, that holds M memories under a ratio. Theory alone: no kernel runs."""

import math
from collections.abc import Callable

import numpy as np

from memtui import theory
from memtui.results import Size
from memtui.settings import MAX_BETA, Settings

WIDEST = 2**40
_TIE = 1 + 1e-12  # `outer` can meet a round target exactly, and rounding must not cost a dimension
_FLOAT_BYTES = 4


def _ratio(settings: Settings, **changes: float) -> float:
    predicted = theory.ratio(settings.supposing(**changes))
    assert predicted is not None
    return predicted


def _smallest_key_dim(settings: Settings, target: float) -> int:
    found = theory.first_where(lambda d: _ratio(settings, key_dim=d) <= target * _TIE, 2, WIDEST)
    if found is not None:
        return found
    # Out of reach. The ratio has usually levelled off, so find where more width stops paying.
    best = _ratio(settings, key_dim=WIDEST)
    return (
        theory.first_where(lambda d: _ratio(settings, key_dim=d) <= best * 1.001, 2, WIDEST)
        or WIDEST
    )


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


def _state(settings: Settings) -> tuple[int, str]:
    """A polynomial store can keep a fixed matrix instead of its memories, if that is smaller."""
    listed = settings.memories * (settings.key_dim + settings.value_dim)
    features = settings.kind.features
    matrix = features(settings.key_dim) * settings.value_dim if features else math.inf
    is_linear = matrix == settings.key_dim * settings.value_dim
    if is_linear or matrix <= listed:
        return int(matrix) * _FLOAT_BYTES, "matrix"
    return listed * _FLOAT_BYTES, "keys and values"


def has_answer(settings: Settings, solve: str) -> bool:
    return theory.ratio(settings) is not None and settings.uses(solve)


def smallest(settings: Settings, solve: str, target: float) -> Size:
    if solve == "beta":
        found = settings.supposing(
            beta=_smallest_beta(lambda beta: _ratio(settings, beta=beta), target)
        )
    else:
        found = settings.supposing(key_dim=_smallest_key_dim(settings, target))
    state_bytes, state = _state(found)
    sharp = found.uses("beta")
    return Size(
        store=found.store,
        memories=found.memories,
        key_dim=found.key_dim,
        beta=found.base_beta if sharp else None,
        theory=_ratio(found),
        reached=_ratio(found) <= target * _TIE,
        state_bytes=state_bytes,
        state=state,
        scale_unit=found.beta_in_force if sharp else None,
        scale_rms=found.beta_in_force / found.key_dim if sharp else None,
        beta_rule=found.in_use("beta_rule"),
        similarity=found.similarity,
        _settings=found,
    )
