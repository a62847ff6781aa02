"""Weights and recall for one query or a few, over stored memories.

Too few queries cannot fill the lanes, so here the lanes run along each vector instead. The work
is then bound by memory bandwidth, and reads keys and values once, in order.
"""

import numpy as np

from memtui_kernels.cpu.simd import (
    LANES,
    Array,
    Pointer,
    Scalar,
    address,
    fma,
    load,
    load_first,
    prefetch,
    splat,
    store,
    sum_lanes,
    zeros_for,
)
from memtui_kernels.cpu.tile import BLOCK
from memtui_kernels.runtime.jit import Kernel, inline, routine, scratch, scratch_row
from memtui_kernels.sigma import EXP, NO_SCORE, Sigma, weigh
from memtui_kernels.sums import clear, empty_total, merge, rescale

MAX_QUERIES = LANES // 4  # past this, a panel with idle lanes is faster
_WEIGHTS_A_TASK = 2048
_AHEAD = 512  # floats: how far ahead of each read to prefetch
_FLOATS_A_TASK = 2**17  # at least, or waking a thread costs more than it saves


@inline
def _dot(key: Pointer, query: Pointer, width: int) -> float:
    total = zeros_for(key)
    whole = width // LANES * LANES
    for i in range(0, whole, LANES):
        prefetch(key + (i + _AHEAD))
        total = fma(load(key + i), load(query + i), total)
    if whole < width:
        rest = width - whole
        total = fma(load_first(key + whole, rest), load_first(query + whole, rest), total)
    return sum_lanes(total)


@routine
def _weigh_rows(
    out: Pointer, keys: Array, start: int, count: int, query: Pointer, sigma: Pointer, peak: Scalar
) -> float:
    """Write `count` weights, then zeros to the end of the strip. Returns the new peak score."""
    width = keys.shape[1]
    strips = (count + LANES - 1) // LANES
    store(out + (strips - 1) * LANES, zeros_for(out))  # or a user's σ would meet stale memory
    for row in range(count):
        out[row] = score = _dot(address(keys) + (start + row) * width, query, width)
        peak = max(peak, score)
    weigh(out, strips, sigma, splat(peak))
    for row in range(count, strips * LANES):
        out[row] = 0
    return peak


@routine
def _add_rows(sums: Pointer, weights: Pointer, values: Array, start: int, count: int) -> None:
    """sums += weights · values, four rows at a time. Spare rows repeat the last, at weight 0."""
    width = values.shape[1]
    whole = width // LANES * LANES
    for row in range(0, count, 4):
        last = count - row - 1
        a = address(values) + (start + row) * width
        b, c, d = a + min(1, last) * width, a + min(2, last) * width, a + min(3, last) * width
        wa, wb, wc, wd = weights[row], weights[row + 1], weights[row + 2], weights[row + 3]
        for i in range(0, whole, LANES):
            for line in range(0, 4 * LANES, 16):
                prefetch(a + (4 * i + line + max(_AHEAD, 4 * width)))
            added = fma(wa, load(a + i), wb * load(b + i)) + fma(wc, load(c + i), wd * load(d + i))
            store(sums + i, load(sums + i) + added)
        if whole < width:
            i, rest = whole, width - whole
            added = fma(wa, load_first(a + i, rest), wb * load_first(b + i, rest))
            added = added + fma(wc, load_first(c + i, rest), wd * load_first(d + i, rest))
            store(sums + i, load(sums + i) + added)


def _sum_span(task: int, weights: Pointer, job: tuple[Array, ...]) -> None:
    sigma, spans, _, width, keys, values, queries, span = job
    slots = len(queries)
    sums = scratch_row(spans, task)
    mass, peaks = sums + slots * width, sums + slots * (width + 1)
    clear(sums, slots, width)
    end = min((task + 1) * span, len(keys))
    for start in range(task * span, end, BLOCK):
        count = min(BLOCK, end - start)
        for slot in range(slots):
            query, own = address(queries) + slot * queries.shape[1], sums + slot * width
            peak = _weigh_rows(weights, keys, start, count, query, address(sigma), peaks[slot])
            if sigma[0] == EXP:
                if peak > peaks[slot]:
                    shrink = rescale(np.float64(peaks[slot]), np.float64(peak), sigma[2])
                    peaks[slot] = peak
                    mass[slot] *= shrink
                    for i in range(0, width, LANES):
                        store(own + i, load(own + i) * shrink)
                for i in range(0, count, LANES):
                    mass[slot] += sum_lanes(load(weights + i))
            _add_rows(own, weights, values, start, count)


def _merge_spans(job: tuple[Array, ...]) -> None:
    sigma, spans, total, width = job[:4]
    merge(total, spans, sigma, False, width)


def _weigh_span(task: int, _: Pointer, job: tuple[Array, ...]) -> None:
    sigma, keys, query, out, peaks = job
    start = task * _WEIGHTS_A_TASK
    count = min(_WEIGHTS_A_TASK, len(keys) - start)
    lowest = np.float32(NO_SCORE)
    peaks[task] = _weigh_rows(
        address(out) + start, keys, start, count, address(query), address(sigma), lowest
    )


_RECALL = Kernel(_sum_span, _merge_spans)
_WEIGH = Kernel(_weigh_span)


def recall(
    sigma: Sigma, keys: Array, values: Array, queries: Array, span: int, threads: int | None
) -> tuple[Array, Array]:
    """Each query's Σ wᵢvᵢ and, for exponential weights, its Σ wᵢ. Takes C-ordered float32."""
    count, width = len(queries), -(-values.shape[1] // LANES) * LANES
    total = empty_total(count, width)
    span = max(span, _FLOATS_A_TASK // (keys.shape[1] + width))
    spans = scratch(-(-len(keys) // span), len(total))
    job = (sigma.encoded(), spans, total, width, keys, values, queries, span)
    _RECALL.run(len(spans), job, BLOCK, threads)
    vectors = total[: count * width].reshape(count, width)[:, : values.shape[1]]
    return vectors, total[count * width : -count]


def weights(
    sigma: Sigma, keys: Array, query: Array, threads: int | None = None
) -> tuple[Array, float]:
    """One query's weights, and its peak score. Exponential weights are relative to the peak's."""
    tasks = -(-len(keys) // _WEIGHTS_A_TASK)
    out, peaks = np.zeros((tasks, _WEIGHTS_A_TASK), np.float32), np.empty(tasks)
    _WEIGH.run(tasks, (sigma.encoded(), keys, query, out, peaks), 0, threads)
    peak = float(peaks.max())
    scales = rescale(peaks, peak, sigma.beta) if sigma.kind == "exp" else np.ones(tasks)
    return (out * scales[:, None]).ravel()[: len(keys)], peak
