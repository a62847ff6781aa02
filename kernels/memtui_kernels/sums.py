"""Running sums of weighted values, and how a span's float32 sums join the float64 total.

Threads sum whole spans of memories. The spans are fixed and are added up in order, so a result
has the same bits on any number of threads, and does not drift however many memories there are.

Both kinds of sum are laid out as panels of vectors, then each query's mass, then its peak score.
Mass and peak are kept for exponential weights only, which are relative to that of the peak.
"""

import math

import numpy as np

from memtui_kernels.jit import routine
from memtui_kernels.sigma import EXP, NO_SCORE
from memtui_kernels.simd import Array, Pointer, address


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
def merge(total: Array, spans: Array, sigma: Array, lanes: int, width: int) -> None:
    slots = len(total) // (width + 2)
    mass, peak, beta = slots * width, slots * (width + 1), sigma[2]
    for task in range(len(spans)):
        span = address(spans) + task * spans.shape[1]
        if sigma[0] != EXP:
            for i in range(mass):
                total[i] += span[i]
            continue
        for slot in range(slots):
            highest = max(total[peak + slot], span[peak + slot])
            old = math.exp(beta * (total[peak + slot] - highest))
            new = math.exp(beta * (span[peak + slot] - highest))
            total[peak + slot] = highest
            total[mass + slot] = old * total[mass + slot] + new * span[mass + slot]
            first = slot // lanes * lanes * width + slot % lanes
            for i in range(first, first + width * lanes, lanes):
                total[i] = old * total[i] + new * span[i]
