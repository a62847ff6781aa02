"""Steps on a panel of scores or weights: a row for each memory, and a lane for each query."""

import numpy as np

from memtui_kernels.cpu.elementary import tanh
from memtui_kernels.cpu.simd import (
    LANES,
    Pointer,
    Scalar,
    Strip,
    bits_of,
    fma,
    from_bits,
    if_above,
    load,
    load_double,
    maximum,
    splat,
    store,
    to_double,
    zeros_for,
)
from memtui_kernels.runtime.jit import inline, routine
from memtui_kernels.sigma import NO_SCORE

BINS = 512  # of the histogram of cosines, from −1 to 1
_ROUNDER = 1.5 * 2**23  # adding it rounds a float32 to an integer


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
def highest(scores: Pointer, count: int, peak: Strip) -> Strip:
    other = maximum(load(scores + (count - 1) * LANES), peak)  # two chains, to halve the latency
    for i in range(0, (count - 1) * LANES, 2 * LANES):
        peak, other = maximum(load(scores + i), peak), maximum(load(scores + (i + LANES)), other)
    return maximum(peak, other)


@inline
def sum_rows(weights: Pointer, count: int) -> Strip:
    a = b = c = d = zeros_for(weights)
    for i in range(0, (count - 3) * LANES, 4 * LANES):
        a, b = a + load(weights + i), b + load(weights + (i + LANES))
        c, d = c + load(weights + (i + 2 * LANES)), d + load(weights + (i + 3 * LANES))
    for row in range(count - count % 4, count):
        a = a + load(weights + row * LANES)
    return (a + b) + (c + d)


@inline
def add_squares(weights: Pointer, count: int, squares: Pointer) -> None:
    """In float64, because small weights underflow float32 when squared."""
    total = to_double(zeros_for(weights))
    for i in range(0, count * LANES, LANES):
        weight = to_double(load(weights + i))
        total = fma(weight, weight, total)
    store(squares, load_double(squares) + total)


@routine
def cap(scores: Pointer, count: int, limit: float) -> None:
    for i in range(0, count * LANES, LANES):
        store(scores + i, tanh(load(scores + i) * (1 / limit)) * limit)


@routine
def hide(panel: Pointer, count: int, bounds: Pointer, sinks: int, by: float) -> None:
    """Overwrite what does not count. `bounds` is three strips of rows: after, last and target.

    A query sees up to its last row, but only those past its `after` or among the first `sinks`.
    """
    after, last, target = load(bounds), load(bounds + LANES), load(bounds + 2 * LANES)
    for row in range(count):
        entries = if_above(row, last, by, load(panel + row * LANES))
        entries = if_above(row, target, entries, if_above(target, row, entries, by))
        store(panel + row * LANES, entries if row < sinks else if_above(row, after, entries, by))


@routine
def track_best(
    panel: Pointer,
    count: int,
    first: int,
    by_size: Scalar,
    best: tuple[Pointer, Pointer],
    spare: Pointer,
) -> None:
    """Keep each lane's (highest entry, its index), where row 0 has the index `first`.

    With `by_size`, signs are ignored. The earliest wins a tie, and a NaN never wins.
    """
    entries, indices = best
    top, rows = load(entries), splat(np.float32(-1))
    for row in range(count):
        entry = load(panel + row * LANES)
        if by_size:
            entry = from_bits(bits_of(entry) & 0x7FFFFFFF)
        top, rows = maximum(entry, top), if_above(entry, top, row, rows)
    store(entries, top)
    store(spare, rows)
    for lane in range(LANES):
        indices[lane] = indices[lane] if spare[lane] < 0 else first + np.int64(spare[lane])


@routine
def tally(cosines: Pointer, count: int, lanes: int, histogram: Pointer, spare: Pointer) -> None:
    """Count the cosines of the first `lanes` queries. NO_SCORE goes in an extra bin at the end."""
    for i in range(0, count * LANES, LANES):
        cosine = load(cosines + i)
        place = maximum(if_above(cosine, 1 - 1 / BINS, 1 - 1 / BINS, cosine), -1.0) * (BINS / 2)
        nearest = (place + _ROUNDER) - _ROUNDER
        bins = if_above(nearest, place, nearest - 1.0, nearest) + BINS / 2
        store(spare + i, if_above(cosine, NO_SCORE, bins, BINS))
    for row in range(count):
        for lane in range(lanes):
            histogram[np.int64(spare[row * LANES + lane])] += 1
