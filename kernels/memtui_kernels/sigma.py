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
    call_on_floats,
    fma,
    if_above,
    load,
    maximum,
    splat,
    store,
)
from memtui_kernels.runtime.jit import inline, routine

KINDS = ("linear", "relu", "swiglu", "taylor", "exp", "custom")
LINEAR, RELU, SWIGLU, TAYLOR, EXP, CUSTOM = range(len(KINDS))
NO_SCORE = -3e38  # below any score, yet finite, so that it can be subtracted from itself


class Sigma(NamedTuple):
    kind: str
    order: int = 1  # a ReLU's power, or a series' number of terms
    beta: float = 0.0
    bias: float = 0.0
    gain: float = 1.0  # against underflow: scales a ReLU before its power, or a custom weight
    code: int = 0  # a custom σ's `Compiled.code`

    @functools.lru_cache(maxsize=64)  # noqa: B019 - a small tuple
    def encoded(self) -> Array:
        """The fields as float64, which holds any address exactly."""
        if self.kind not in KINDS:
            raise ValueError(f"unknown σ {self.kind!r}; the kernels have {', '.join(KINDS)}")
        if self.kind == "custom" and not self.code:
            raise ValueError("a custom σ needs the address of its compiled code")
        return np.array([KINDS.index(self.kind), *self[1:]], np.float64)


@inline
def _relu(s: Strip, power: int, bias: float, gain: float) -> Strip:
    weight = rectified = maximum(0.0, fma(s, gain, -bias * gain))  # in this order, NaN stays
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
    kind, order, beta, bias, gain = int(sigma[0]), int(sigma[1]), sigma[2], sigma[3], sigma[4]
    offsets = range(0, strips * LANES, LANES)
    if kind == EXP:
        for i in offsets:
            store(scores + i, exp(load(scores + i) - peak, beta))
    elif kind == RELU:
        for i in offsets:
            store(scores + i, _relu(load(scores + i), order, bias, gain))
    elif kind == SWIGLU:
        for i in offsets:
            store(scores + i, _swiglu(load(scores + i)))
    elif kind == TAYLOR:
        for i in offsets:
            store(scores + i, _taylor(load(scores + i), order, beta))
    elif kind == CUSTOM:
        call_on_floats(int(sigma[5]), scores, strips * LANES, gain)
    elif kind != LINEAR:  # named in KINDS, but given no branch here
        for i in offsets:
            store(scores + i, splat(np.float32(np.nan)))
