"""A store's σ as the kernels take it, and their sums as a Recall."""

import functools
import math
from typing import NamedTuple

import numpy as np

from memtui.errors import InputError, quoted
from memtui.problems.problem import Problem
from memtui.problems.rows import Array
from memtui.stores.recall import Recall
from memtui.stores.scored import Scored, Weight
from memtui_kernels.sigma import Sigma

# Weights of cosines are scaled by a power of two, which changes no digit, so that the largest is
# near 2^90. That leaves float32 room to sum 2^32 of them, and to hold one 2^200 times smaller.
_LARGEST, _RANGE = 90, 200


class Sums(NamedTuple):
    """What a kernel found over every memory but each query's target."""

    others: Array  # Σ wᵢvᵢ, or its squared length
    peak: Array  # the score that exponential weights are relative to
    mass: Array  # their sum
    rival: Array | None = None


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


def refuse_nan(store: Scored, weight: Weight, numbers: Array) -> None:
    if weight.compiled and np.isnan(numbers).any():
        raise InputError(
            f"the σ of {quoted(store.name)} gives NaN or overflows for some of these scores; make"
            " it finite wherever they lie, which can be a little beyond ±1."
        )


def to_recall(store: Scored, problem: Problem, own_scores: Array, sums: Sums) -> Recall:
    others, peak, mass, rival = sums
    weight = store.weight(problem.memories, problem.key_dim)
    own = weight(own_scores)
    if problem.sight:
        own = np.where(problem.sight.sees(problem.targets), own, -np.inf if weight.in_logs else 0)
    if weight.in_logs:  # kept as logarithms to the end: real heads' weights span e^±1000
        with np.errstate(divide="ignore"):
            total = store.log_total(np.logaddexp(own, weight.beta * peak + np.log(mass)))
        total = own if total is None else total
        return Recall.of(problem, np.exp(own - total), others, weight.beta * peak - total, rival)
    _, factor = kernel_sigma(weight, problem.is_unit)
    refuse_nan(store, weight, own)
    refuse_nan(store, weight, others)
    if weight.compiled and 0 < np.abs(own).max() * factor < 2.0 ** (_LARGEST - _RANGE):
        raise InputError(
            f"the σ of {quoted(store.name)} spans more than float32 can sum at this similarity;"
            " soften it."
        )
    if factor != 1:
        others = others / factor if others.ndim == 2 else others / factor / factor
    return Recall.of(problem, own, others, rival=rival)
