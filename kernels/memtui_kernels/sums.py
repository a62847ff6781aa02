"""Running sums of weighted values, and how a span's float32 sums join the float64 total.

Threads sum whole spans of memories. The spans are fixed and are added up in order, so a result
has the same bits on any number of threads, and does not drift however many memories there are.

Both kinds of sum are laid out as panels of vectors, then each query's mass, then its peak score.
Mass and peak are kept for exponential weights only, which are relative to that of the peak.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import overload

from memtui_kernels.cpu.elementary import exp
from memtui_kernels.cpu.simd import (
    LANES,
    Array,
    Pointer,
    Strip,
    address,
    fma,
    load,
    load_double,
    store,
    sum_lanes,
    to_double,
)
from memtui_kernels.runtime.jit import INLINE_FLAGS, inline, routine, scratch_row
from memtui_kernels.sigma import EXP, NO_SCORE


def _in_float64(old_peak: Any, peak: Any, beta: Any) -> Any:
    return np.exp(beta * (np.float64(old_peak) - peak))


def _on_strips(old_peak: Any, peak: Any, beta: Any) -> Any:
    return exp(old_peak - peak, beta)


def rescale(old_peak: Any, peak: Any, beta: Any) -> Any:
    """The factor that moves exponential weights from `old_peak` up to `peak`: strips or numbers."""
    return (_in_float64 if np.isscalar(peak) else _on_strips)(old_peak, peak, beta)


@overload(rescale, jit_options=INLINE_FLAGS)
def _compiled_rescale(old_peak: Any, peak: Any, beta: Any) -> Any:
    return _in_float64 if isinstance(peak, types.Float) else _on_strips


@inline
def follow_peak(peak: Strip, beta: float, running: tuple[Pointer, int, Pointer, int]) -> None:
    """Move a panel's sums to a peak that may have risen, or weights would overflow or vanish.

    `running` is (sums, their rows, mass, the distance from mass to peak).
    """
    sums, width, mass, to_peak = running
    old_peak = load(mass + to_peak)
    if sum_lanes(peak - old_peak):
        shrink = rescale(old_peak, peak, beta)
        store(mass + to_peak, peak)
        store(mass, load(mass) * shrink)
        for i in range(0, width * LANES, LANES):
            store(sums + i, load(sums + i) * shrink)


def empty_total(slots: int, width: int) -> Array:
    total = np.zeros(slots * (width + 2))
    total[-slots:] = NO_SCORE
    return total


@routine
def clear(sums: Pointer, slots: int, width: int) -> None:
    for i in range(slots * (width + 1)):
        sums[i] = 0
    for i in range(slots * (width + 1), slots * (width + 2)):
        sums[i] = NO_SCORE


@routine
def merge(total: Array, spans: Array, sigma: Array, width: int) -> None:
    slots = len(total) // (width + 2)
    mass, peak, beta = slots * width, slots * (width + 1), sigma[2]
    for task in range(len(spans)):
        span = scratch_row(spans, task)
        for slot in range(slots):
            old = new = np.float32(1)
            if sigma[0] == EXP:
                highest = max(total[peak + slot], span[peak + slot])
                old = np.float32(rescale(total[peak + slot], highest, beta))
                new = np.float32(rescale(np.float64(span[peak + slot]), highest, beta))
                total[peak + slot] = highest
                total[mass + slot] = old * total[mass + slot] + new * span[mass + slot]
            span[mass + slot], span[peak + slot] = old, new  # those places are free now
        for slot in range(0, slots, LANES):
            olds, news = load(span + (mass + slot)), load(span + (peak + slot))
            for i in range(slot * width, (slot + LANES) * width, LANES):
                added = to_double(news) * to_double(load(span + i))
                store(
                    address(total) + i, fma(to_double(olds), load_double(address(total) + i), added)
                )
