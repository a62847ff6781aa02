"""The weight functions σ, on strips. To add one, write it here and give it a line in `weigh`."""

from typing import NamedTuple

import numpy as np

from memtui_kernels.elementary import LOG2_E, exp2
from memtui_kernels.jit import inline, routine
from memtui_kernels.simd import (
    LANES,
    Array,
    Pointer,
    Strip,
    fma,
    if_above,
    load,
    maximum,
    splat,
    store,
    sum_lanes,
)

KINDS = ("linear", "relu", "swiglu", "taylor", "exp")
LINEAR, RELU, SWIGLU, TAYLOR, EXP = range(len(KINDS))
NO_SCORE = -3e38  # below any score, yet finite, so that it can be subtracted from itself


class Sigma(NamedTuple):
    kind: str
    order: int = 1  # a ReLU's power, or a series' number of terms
    beta: float = 0.0
    bias: float = 0.0

    def encoded(self) -> Array:
        return np.array([KINDS.index(self.kind), self.order, self.beta, self.bias], np.float64)


@inline
def _relu(s: Strip, power: int, bias: float) -> Strip:
    weight = rectified = maximum(s - bias, 0.0)
    if power == 2:
        return rectified * rectified
    for _ in range(power - 1):
        weight = weight * rectified
    return weight


@inline
def _swiglu(s: Strip) -> Strip:
    small = exp2(maximum(s, 0.0 - s) * -LOG2_E)  # e^−|s| cannot overflow
    return s * s * if_above(s, 0.0, 1.0, small) / (1.0 + small)


@inline
def _taylor(s: Strip, terms: int, beta: float) -> Strip:
    weight = splat(np.float32(1))
    for power in range(terms - 1, 0, -1):
        weight = fma(weight, s * (beta / power), 1.0)
    return weight


@routine
def weigh(out: Pointer, scores: Pointer, strips: int, sigma: Pointer, peak: Strip) -> None:
    """Turn strips of scores into weights. Exponential weights are relative to that of `peak`."""
    kind, order, beta, bias = int(sigma[0]), int(sigma[1]), sigma[2], sigma[3]
    offsets = range(0, strips * LANES, LANES)
    if kind == EXP:
        for i in offsets:
            store(out + i, exp2((load(scores + i) - peak) * (beta * LOG2_E)))
    elif kind == RELU:
        for i in offsets:
            store(out + i, _relu(load(scores + i), order, bias))
    elif kind == SWIGLU:
        for i in offsets:
            store(out + i, _swiglu(load(scores + i)))
    elif kind == TAYLOR:
        for i in offsets:
            store(out + i, _taylor(load(scores + i), order, beta))
    else:
        for i in offsets:
            store(out + i, load(scores + i))


@routine
def leave_out(panel: Pointer, count: int, targets: tuple[Pointer, int], by: float) -> None:
    """Overwrite each query's entry for its own memory, given (indices, the block's first index).

    Leaving it in and subtracting it later would cancel small sums away.
    """
    indices, first = targets
    for lane in range(LANES):
        if 0 <= indices[lane] - first < count:
            panel[(indices[lane] - first) * LANES + lane] = by


@routine
def weigh_panel(
    scores: Pointer,
    count: int,
    sigma: Pointer,
    targets: tuple[Pointer, int],
    running: tuple[Pointer, int, Pointer, int],
) -> None:
    """Turn a panel of scores into weights, in place.

    Exponential weights follow a running peak, or they would overflow or vanish. `running` is
    what that rescales: (sums, their rows, mass, the distance from mass to peak).
    """
    sums, width, mass, to_peak = running
    peak = old_peak = load(mass + to_peak)
    if sigma[0] != EXP:
        weigh(scores, scores, count, sigma, peak)
        leave_out(scores, count, targets, 0.0)
        return
    leave_out(scores, count, targets, NO_SCORE)
    for i in range(0, count * LANES, LANES):
        peak = maximum(load(scores + i), peak)
    weigh(scores, scores, count, sigma, peak)
    leave_out(scores, count, targets, 0.0)
    added = load(scores)
    for i in range(LANES, count * LANES, LANES):
        added = added + load(scores + i)
    shrink = exp2((old_peak - peak) * (sigma[2] * LOG2_E))
    store(mass, fma(load(mass), shrink, added))
    if sum_lanes(if_above(peak, old_peak, 1.0, 0.0)):
        store(mass + to_peak, peak)
        for i in range(0, width * LANES, LANES):
            store(sums + i, load(sums + i) * shrink)
