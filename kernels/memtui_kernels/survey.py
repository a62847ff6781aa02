"""Unit keys against each other: one similarity pass that serves every σ at once."""

import math
from collections.abc import Sequence

import numpy as np

from memtui_kernels.cpu.simd import (
    CACHE_LINE,
    LANES,
    Array,
    Pointer,
    address,
    fma,
    load,
    store,
    to_double,
    zeros_for,
)
from memtui_kernels.cpu.tile import (
    ADD,
    BLOCK,
    SET,
    Matrix,
    from_panels,
    multiply,
    to_panels,
    transposed,
)
from memtui_kernels.runtime.jit import Kernel, routine
from memtui_kernels.sigma import EXP, NO_SCORE, Sigma, weigh_panel

BINS = 512  # of the histogram of cosines, from −1 to 1
GROUP = 64  # queries for each task
_PANELS = GROUP // LANES
_LINE = CACHE_LINE // 4


@routine
def _tally(
    scores: Pointer,
    start: int,
    count: int,
    rows: Pointer,
    nearest: Pointer,
    cosines: Pointer,
    histogram: Pointer,
) -> None:
    """Count one panel's cosines and keep each query's nearest other key."""
    for lane in range(LANES):
        own, best = rows[lane] - start, cosines[lane]
        for row in range(count if rows[lane] >= 0 else 0):
            if row != own:
                cosine = scores[row * LANES + lane]
                histogram[min(max(int((cosine + 1) * (BINS // 2)), 0), BINS - 1)] += 1
                if cosine > best:
                    cosines[lane] = best = cosine
                    nearest[lane] = start + row


@routine
def _add_squares(weights: Pointer, count: int, spare: Pointer, energy: Pointer) -> None:
    """In float64, because small weights underflow float32 when squared."""
    total = to_double(zeros_for(weights))
    for i in range(0, count * LANES, LANES):
        weight = to_double(load(weights + i))
        total = fma(weight, weight, total)
    store(spare, total)
    for lane in range(LANES):
        energy[lane] += spare[lane]


@routine
def _staggered(out: Pointer, rows: Pointer, count: int, width: int) -> Matrix:
    """A copy whose rows are an odd number of cache lines apart.

    Rows as wide as 768 fall in the same few cache sets, and evict each other down a column.
    """
    stride = ((width + _LINE - 1) // _LINE | 1) * _LINE
    for row in range(count):
        source, target = rows + row * width, out + row * stride
        for column in range(width):
            target[column] = source[column]
    return Matrix(out, count, width, stride, np.int64(1))


def _survey_group(task: int, scores: Pointer, job: tuple[Array, ...]) -> None:
    sigmas, keys, values, first, stop, queries, rows, nearest, cosines, histograms = job[:10]
    energies, spares, running, sums = job[10:]
    key_dim, width, base = keys.shape[1], values.shape[1], task * GROUP
    weights, staging = scores + GROUP * BLOCK, scores + 2 * GROUP * BLOCK
    own_queries, spare = address(queries) + base * key_dim, address(spares) + base
    for start in range(first, stop, BLOCK):
        count = min(BLOCK, stop - start)
        key_block = Matrix(address(keys) + start * key_dim, count, key_dim, key_dim, np.int64(1))
        value_block = _staggered(staging, address(values) + start * width, count, width)
        following = (key_block.at + count * key_dim, BLOCK * key_dim)
        multiply(scores, SET, key_block, own_queries, np.int64(_PANELS), following)
        for lane in range(0, GROUP, LANES):
            slot = base + lane
            _tally(
                scores + lane * count, start, count, address(rows) + slot, address(nearest) + slot,
                address(cosines) + slot, address(histograms) + task * BINS,
            )  # fmt: skip
        for kind in range(len(sigmas)):
            sigma = address(sigmas) + kind * sigmas.shape[1]
            own_sums = address(sums) + (kind * sums.shape[1] + base * width)
            for i in range(0, GROUP * count, LANES):
                store(weights + i, load(scores + i))
            for lane in range(0, GROUP, LANES):
                slot = base + lane
                energy = address(energies) + (kind * len(rows) + slot)
                if sigma[0] == EXP:
                    for i in range(LANES):
                        rise = max(cosines[slot + i], running[kind, 1, slot + i]) - np.float64(
                            running[kind, 1, slot + i]
                        )
                        energy[i] *= math.exp(-2 * sigma[2] * rise)
                mass = address(running) + (2 * kind * len(rows) + slot)
                state = (own_sums + lane * width, width, mass, len(rows))
                weigh_panel(
                    weights + lane * count, count, sigma, (address(rows) + slot, start), True, state
                )
                _add_squares(weights + lane * count, count, spare, energy)
            multiply(
                own_sums,
                ADD,
                transposed(value_block),
                weights,
                np.int64(_PANELS),
                (weights, np.int64(0)),
            )


_SURVEY = Kernel(_survey_group)


class Survey:
    """Each of `rows` as a query against all other keys, which `add` takes a range at a time.

    Exponential weights are relative to that of the query's nearest key.
    """

    def __init__(
        self,
        sigmas: Sequence[Sigma],
        keys: Array,
        values: Array | None,
        rows: Array,
        threads: int | None = None,
    ) -> None:
        self._keys, self._count, self._threads = keys, len(rows), threads
        self._values = np.empty((len(keys), 0), np.float32) if values is None else values
        self._sigmas = np.array([sigma.encoded() for sigma in sigmas]).reshape(-1, 4)
        slots = -(-len(rows) // GROUP) * GROUP
        self._rows = np.full(slots, -1, np.int64)
        self._rows[: len(rows)] = rows
        self._queries = to_panels(keys[self._rows])
        self._nearest = np.full(slots, -1, np.int64)
        self._cosines = np.full(slots, NO_SCORE, np.float32)
        self._histograms = np.zeros((slots // GROUP, BINS), np.int64)
        self._energies = np.zeros((len(sigmas), slots))
        self._running = np.zeros((len(sigmas), 2, slots), np.float32)  # mass and peak
        self._running[:, 1] = NO_SCORE
        self._sums = np.zeros((len(sigmas), slots * self._values.shape[1]), np.float32)

    def add(self, start: int, stop: int) -> None:
        job: tuple[Array, ...]
        job = (self._sigmas, self._keys, self._values, start, stop, self._queries, self._rows)
        job += (self._nearest, self._cosines, self._histograms, self._energies)
        job += (np.empty(len(self._rows)), self._running, self._sums)
        room = (2 * GROUP + self._values.shape[1] + 2 * _LINE) * BLOCK
        _SURVEY.run(len(self._histograms), job, room, self._threads)

    @property
    def nearest(self) -> tuple[Array, Array]:
        """Each query's nearest other key, and their cosine."""
        return self._nearest[: self._count], self._cosines[: self._count].astype(np.float64)

    @property
    def histogram(self) -> Array:
        return self._histograms.sum(axis=0)

    def squared_weights(self, kind: int) -> Array:
        """Σ wᵢ² over the other keys: the interference expected of random unit values."""
        return self._energies[kind, : self._count]

    def interference(self, kind: int) -> Array:
        """Σ wᵢvᵢ over the other keys."""
        panels = self._sums[kind].reshape(len(self._queries), self._values.shape[1], LANES)
        return from_panels(panels, self._count)
