"""A store's σ as the kernels take it, and their sums as a Recall."""

import functools
import math

import numpy as np

from memtui.core.problem import Problem, Sums
from memtui.core.recall import Recall
from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.stores.weighing import Weight
from memtui_kernels.sigma import Sigma

# Weights of cosines are scaled by a power of two, which changes no digit, so that the largest is
# near 2^90. That leaves float32 room to sum 2^32 of them, and to hold one 2^200 times smaller.
_LARGEST, _RANGE = 90, 200


@functools.lru_cache(maxsize=256)
def kernel_sigma(weight: Weight, is_unit: bool) -> tuple[Sigma, float]:
    """Also the factor by which the kernels' weights are too large."""
    sigma = Sigma(weight.kind, weight.order, weight.beta, weight.bias)
    if weight.compiled:
        sigma = sigma._replace(code=weight.compiled.code)
    if not is_unit or weight.kind not in ("relu", "custom"):
        return sigma, 1.0
    largest = np.abs(weight(np.linspace(-1, 1, 4001))).max() or 1.0
    gain = 2.0 ** min(math.floor((_LARGEST - math.log2(largest)) / weight.order), 900)
    return sigma._replace(gain=gain), gain**weight.order


def refuse_nan(weight: Weight, numbers: Array) -> None:
    if weight.compiled and np.isnan(numbers).any():
        raise InputError(
            f"the σ of {quoted(weight.name)} gives NaN or overflows for some of these scores; make"
            " it finite wherever they lie, which can be a little beyond ±1."
        )


def to_recall(weight: Weight, problem: Problem, own_scores: Array, sums: Sums) -> Recall:
    others, peak, mass, rival = sums
    has_targets, unseen = len(problem.targets) > 0, -np.inf if weight.in_logs else 0.0
    own = weight(own_scores) if has_targets else np.full(len(problem.queries), unseen)
    if problem.mask and has_targets:
        own = np.where(problem.mask.sees(problem.targets), own, unseen)
    if weight.in_logs:  # kept as logarithms to the end: real heads' weights span e^±1000
        total = own
        if weight.sink is not None or not has_targets:
            with np.errstate(divide="ignore"):
                total = np.logaddexp(own, weight.beta * peak + np.log(mass))
        if weight.sink is not None:
            total = np.logaddexp(total, weight.sink)
        return Recall.of(problem, np.exp(own - total), others, weight.beta * peak - total, rival)
    _, factor = kernel_sigma(weight, problem.is_unit)
    refuse_nan(weight, own)
    refuse_nan(weight, others)
    if weight.compiled and 0 < np.abs(own).max() * factor < 2.0 ** (_LARGEST - _RANGE):
        raise InputError(
            f"the σ of {quoted(weight.name)} spans more than float32 can sum at this similarity;"
            " soften it."
        )
    if factor != 1:
        others = others / factor if others.ndim == 2 else others / factor / factor
    return Recall.of(problem, own, others, rival=rival)
