"""The weight functions σ, on strips. To add one, write it here and give it a line in `weigh`."""

import functools
from typing import NamedTuple

import numpy as np

from memtui_kernels.cpu.elementary import exp
from memtui_kernels.cpu.simd import (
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
    zeros_for,
)
from memtui_kernels.runtime.jit import inline, routine

KINDS = ("linear", "relu", "swiglu", "taylor", "exp")
LINEAR, RELU, SWIGLU, TAYLOR, EXP = range(len(KINDS))
NO_SCORE = -3e38  # below any score, yet finite, so that it can be subtracted from itself


class Sigma(NamedTuple):
    kind: str
    order: int = 1  # a ReLU's power, or a series' number of terms
    beta: float = 0.0
    bias: float = 0.0

    @functools.lru_cache(maxsize=64)  # noqa: B019 - a small tuple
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
    small = exp(0.0 - maximum(s, 0.0 - s), 1.0)  # e^−|s| cannot overflow
    return s * s * if_above(s, 0.0, 1.0, small) / (1.0 + small)


@inline
def _taylor(s: Strip, terms: int, beta: float) -> Strip:
    weight = splat(np.float32(1))
    for power in range(terms - 1, 0, -1):
        weight = fma(weight, s * (beta / power), 1.0)
    return weight


@routine
def weigh(scores: Pointer, strips: int, sigma: Pointer, peak: Strip) -> None:
    """Turn strips of scores into weights. Exponential weights are relative to that of `peak`."""
    kind, order, beta, bias = int(sigma[0]), int(sigma[1]), sigma[2], sigma[3]
    offsets = range(0, strips * LANES, LANES)
    if kind == EXP:
        for i in offsets:
            store(scores + i, exp(load(scores + i) - peak, beta))
    elif kind == RELU:
        for i in offsets:
            store(scores + i, _relu(load(scores + i), order, bias))
    elif kind == SWIGLU:
        for i in offsets:
            store(scores + i, _swiglu(load(scores + i)))
    elif kind == TAYLOR:
        for i in offsets:
            store(scores + i, _taylor(load(scores + i), order, beta))


@routine
def leave_out(panel: Pointer, count: int, targets: tuple[Pointer, int], by: float) -> None:
    """Overwrite each query's entry for its own memory, given (indices, the block's first index).

    Leaving it in and subtracting it later would cancel small sums away.
    """
    indices, first = targets
    for lane in range(LANES):
        if 0 <= indices[lane] - first < count:
            panel[(indices[lane] - first) * LANES + lane] = by


@inline
def _highest(scores: Pointer, count: int, peak: Strip) -> Strip:
    other = maximum(load(scores + (count - 1) * LANES), peak)  # two chains, to halve the latency
    for i in range(0, (count - 1) * LANES, 2 * LANES):
        peak, other = maximum(load(scores + i), peak), maximum(load(scores + (i + LANES)), other)
    return maximum(peak, other)


@inline
def _total(weights: Pointer, count: int) -> Strip:
    a = b = c = d = zeros_for(weights)
    for i in range(0, (count - 3) * LANES, 4 * LANES):
        a, b = a + load(weights + i), b + load(weights + (i + LANES))
        c, d = c + load(weights + (i + 2 * LANES)), d + load(weights + (i + 3 * LANES))
    for row in range(count - count % 4, count):
        a = a + load(weights + row * LANES)
    return (a + b) + (c + d)


@routine
def weigh_panel(
    scores: Pointer,
    count: int,
    sigma: Pointer,
    targets: tuple[Pointer, int],
    has_targets: bool,
    running: tuple[Pointer, int, Pointer, int],
) -> None:
    """Turn a panel of scores into weights, in place.

    Exponential weights follow a running peak, or they would overflow or vanish. `running` is
    what that rescales: (sums, their rows, mass, the distance from mass to peak).
    """
    sums, width, mass, to_peak = running
    peak = old_peak = load(mass + to_peak)
    if sigma[0] == EXP:
        if has_targets:
            leave_out(scores, count, targets, NO_SCORE)
        peak = _highest(scores, count, peak)
        if sum_lanes(peak - old_peak):
            shrink = exp(old_peak - peak, sigma[2])
            store(mass + to_peak, peak)
            store(mass, load(mass) * shrink)
            for i in range(0, width * LANES, LANES):
                store(sums + i, load(sums + i) * shrink)
    weigh(scores, count, sigma, peak)
    if has_targets:
        leave_out(scores, count, targets, 0.0)
    if sigma[0] == EXP:
        store(mass, load(mass) + _total(scores, count))
