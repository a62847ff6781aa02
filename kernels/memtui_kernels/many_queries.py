"""Many queries against stored keys: one pass over the scores, which serves every σ at once.

A task takes one group of queries through the keys, so no matrix of scores is ever held.
"""

import math
from collections.abc import Sequence

import numpy as np

from memtui_kernels.cpu.simd import CACHE_LINE, LANES, Array, Pointer, address, load, store
from memtui_kernels.cpu.tile import ADD, BLOCK, SET, Matrix, multiply, transposed
from memtui_kernels.panels import (
    BINS,
    add_squares,
    cap,
    hide,
    sum_rows,
    tally,
    track_best,
)
from memtui_kernels.runtime.jit import Kernel, routine
from memtui_kernels.sigma import EXP, NO_SCORE, Sigma, weigh
from memtui_kernels.sums import follow_peak, rescale

__all__ = ["BINS", "GROUP", "QueryPass"]

GROUP = 64  # queries for each task
_PANELS = GROUP // LANES
_LINE = CACHE_LINE // 4
_WIDEST_IN_PLACE = 128  # wider values are staggered


@routine
def _staggered(out: Pointer, rows: Pointer, count: int, width: int) -> Matrix:
    """The rows, copied if they are wide to lie an odd number of cache lines apart.

    Rows as wide as 768 fall in the same few cache sets, and evict each other down a column.
    """
    if width <= _WIDEST_IN_PLACE:
        return Matrix(rows, count, width, width, np.int64(1))
    stride = ((width + _LINE - 1) // _LINE | 1) * _LINE
    for row in range(count):
        source, target = rows + row * width, out + row * stride
        for column in range(width):
            target[column] = source[column]
    return Matrix(out, count, width, stride, np.int64(1))


@routine
def _gather(panels: Pointer, queries: Pointer, rows: Pointer, width: int) -> None:
    for slot in range(GROUP):
        source = queries + rows[slot] * width
        target = panels + (slot // LANES * LANES * width + slot % LANES)
        for column in range(width):
            target[column * LANES] = source[column]


@routine
def _look(
    bounds: Pointer, last: Pointer, targets: Pointer, start: int, count: int, sight: tuple[int, int]
) -> tuple[bool, bool]:
    """Whether a group sees any of a block, and whether it misses any. Writes `hide`'s bounds."""
    window, sinks = sight
    if start >= sinks and start + count - 1 <= last[0] - window:  # `last` is sorted
        return False, True
    sees = misses = False
    for slot in range(GROUP):
        newest, target = last[slot] - start, targets[slot] - start
        after, own = newest - window, bounds + (slot // LANES * 2 * LANES + slot)
        own[0], own[LANES], own[2 * LANES] = after, newest, target
        sees |= (newest >= 0) & ((start < sinks) | (after < count - 1))
        misses |= (newest < count - 1) | ((after >= 0) & (start + count > sinks))
        misses |= (target >= 0) & (target < count)
    return sees, misses


@routine
def _rescale_squares(squares: Pointer, old_peaks: Pointer, peaks: Pointer, beta: float) -> None:
    for lane in range(LANES):
        if peaks[lane] > old_peaks[lane]:
            squares[lane] *= rescale(np.float64(old_peaks[lane]), np.float64(peaks[lane]), 2 * beta)


def _pass_group(task: int, scores: Pointer, job: tuple[Array, ...]) -> None:
    sigmas, keys, values, queries, rows, targets, last, window, all_sinks, softcap = job[:10]
    ranks_scores, nearest, top, histograms, rivals, running, squares, sums = job[10:18]
    schedule, first, stop = job[18:]
    key_dim, width, slots = keys.shape[1], values.shape[1], len(rows)
    group, panels = schedule[task], np.int64(_PANELS)
    base = group * GROUP
    copies = scores + GROUP * BLOCK
    bounds = copies + GROUP * BLOCK
    spare = bounds + 3 * GROUP
    own_queries = spare + GROUP
    staging = own_queries + GROUP * key_dim
    _gather(own_queries, address(queries), address(rows) + base, key_dim)
    end = min(stop, last[base + GROUP - 1] + 1)
    for start in range(first, end, BLOCK):
        count, sinks = min(BLOCK, end - start), all_sinks - start
        sees, misses = _look(
            bounds, address(last) + base, address(targets) + base, start, count, (window, all_sinks)
        )
        if not sees:
            continue
        key_block = Matrix(address(keys) + start * key_dim, count, key_dim, key_dim, np.int64(1))
        own_values = address(values) + start * width
        next_keys = (key_block.at + count * key_dim, BLOCK * key_dim)
        upcoming = (own_values, count * width) if width else next_keys
        multiply(scores, SET, key_block, own_queries, panels, upcoming)
        if softcap:
            cap(scores, count * _PANELS, softcap)
        for lane in range(0, GROUP if ranks_scores else 0, LANES):
            panel, slot = scores + lane * count, base + lane
            if misses:
                hide(panel, count, bounds + 3 * lane, sinks, NO_SCORE)
            best = (address(top) + slot, address(nearest) + slot)
            track_best(panel, count, start, np.False_, best, spare)
            if len(histograms):
                histogram = address(histograms) + group * (BINS + 1)
                tally(panel, count, min(LANES, len(queries) - slot), histogram, copies)
        value_block = transposed(_staggered(staging, own_values, count, width))
        for kind in range(len(sigmas)):
            sigma = address(sigmas) + kind * sigmas.shape[1]
            own_sums = address(sums) + (kind * slots + base) * width
            weights = scores  # the last σ may overwrite them
            if kind < len(sigmas) - 1:
                weights = copies
                for i in range(0, GROUP * count, LANES):
                    store(weights + i, load(scores + i))
            for lane in range(0, GROUP, LANES):
                panel, slot = weights + lane * count, kind * slots + base + lane
                mass = address(running) + (kind * slots + slot)
                own_squares, tops = address(squares) + slot, address(top) + (base + lane)
                if sigma[0] == EXP:
                    if len(squares):
                        _rescale_squares(own_squares, mass + slots, tops, sigma[2])
                    follow_peak(load(tops), sigma[2], (own_sums + lane * width, width, mass, slots))
                elif misses:
                    hide(
                        panel, count, bounds + 3 * lane, sinks, 0.0
                    )  # a user's σ meets no NO_SCORE
                weigh(panel, count, sigma, load(tops))
                if misses:
                    hide(panel, count, bounds + 3 * lane, sinks, 0.0)
                if sigma[0] == EXP:
                    store(mass, load(mass) + sum_rows(panel, count))
                else:
                    best = (mass + slots, address(rivals) + slot)
                    track_best(panel, count, start, np.True_, best, spare)
                if len(squares):
                    add_squares(panel, count, own_squares)
            multiply(own_sums, ADD, value_block, weights, panels, next_keys)
            next_keys = (weights, np.int64(0))  # they are on their way


_PASS = Kernel(_pass_group)


def _floats(matrix: Array) -> Array:
    """Always read-only, or a mapped file would be another type, and be compiled for again."""
    view = np.ascontiguousarray(matrix, np.float32).view()
    view.flags.writeable = False
    return view


def _aligned_zeros(size: int) -> Array:
    room = np.zeros(size + _LINE, np.float32)
    return room[-room.ctypes.data % CACHE_LINE // 4 :][:size]


class QueryPass:
    """Sums for each query and each σ, over the keys that the query sees other than its target.

    `targets` names the memory that each query leaves out, or is −1. With `sight` as
    (last, window, sinks), query i sees key j if j ≤ last[i], and either the window is 0,
    j > last[i] − window or j < sinks. A `softcap` c turns each score s into c · tanh(s / c), and
    every result, `peak` too, is of the capped scores. `add` takes the keys a range at a time.
    """

    def __init__(
        self,
        sigmas: Sequence[Sigma],
        keys: Array,
        values: Array | None,
        queries: Array,
        targets: Array,
        *,
        sight: tuple[Array, int, int] | None = None,
        softcap: float = 0.0,
        squares: bool = False,
        cosines: bool = False,
        threads: int | None = None,
    ) -> None:
        count, kinds = len(queries), len(sigmas)
        values = np.empty((len(keys), 0)) if values is None else values
        last, window, sinks = sight or (np.full(count, len(keys) - 1), 0, 0)
        if queries.shape[1] != keys.shape[1] or len(values) != len(keys):
            raise ValueError("keys need the width of the queries, and a value each")
        if not len(targets) == len(last) == count:
            raise ValueError("each query needs one target, and one last key")
        if not (0 <= softcap < math.inf and window >= 0 and sinks >= 0):
            raise ValueError("a soft cap, a window and sinks are finite, and at least 0")
        # Queries that see the same keys share a group. Spare slots repeat the final query.
        last = np.asarray(last, np.int64)
        order = np.argsort(last, kind="stable")
        rows = np.concatenate([order, order[-1:].repeat(-count % GROUP)])
        slots, self._slot_of = len(rows), np.argsort(order)
        self._last, self._threads = last[rows], threads
        self._window, self._sinks = int(window or last.max(initial=0) + 1), int(sinks)
        self._keys, self._width = _floats(keys), values.shape[1]
        self._is_exp = [sigma.kind == "exp" for sigma in sigmas]
        self._has_squares, self._has_cosines = squares, cosines
        self._nearest = np.full(slots, -1, np.int64)
        self._top = np.full(slots, NO_SCORE, np.float32)
        self._histograms = np.zeros((slots // GROUP if cosines else 0, BINS + 1), np.int64)
        self._rivals = np.full((kinds, slots), -1, np.int64)
        # Mass and peak, or for a σ that is not exponential, nothing and the largest |weight|.
        self._running = np.zeros((kinds, 2, slots), np.float32)
        self._running[self._is_exp, 1] = NO_SCORE
        self._squares = np.zeros((kinds if squares else 0, slots))
        self._sums = _aligned_zeros(kinds * slots * self._width)
        encoded = np.array([sigma.encoded() for sigma in sigmas]).reshape(-1, len(Sigma._fields))
        job: tuple[Array, ...]
        job = (encoded, self._keys, _floats(values), _floats(queries), rows)
        job += (np.asarray(targets, np.int64)[rows], self._last, self._window, self._sinks)
        job += (float(softcap), bool(cosines) or any(self._is_exp), self._nearest, self._top)
        job += (self._histograms, self._rivals, self._running, self._squares, self._sums)
        self._job = job

    def add(self, start: int, stop: int) -> None:
        """Add keys `start` to `stop`."""
        if not 0 <= start <= stop <= len(self._keys):
            raise ValueError(f"keys {start} to {stop} are not among the {len(self._keys)}")
        ends = np.clip(self._last[GROUP - 1 :: GROUP] + 1, start, stop)
        begins = np.clip(self._last[::GROUP] + 1 - self._window, start, ends)
        work = ends - begins + np.clip(self._sinks, start, begins) - start
        # Heavy tasks go first, so that the threads finish together.
        schedule = np.argsort(-work, kind="stable")[: np.count_nonzero(work)]
        room = GROUP * (2 * BLOCK + 4 + self._keys.shape[1]) + BLOCK * (self._width + 2 * _LINE)
        _PASS.run(len(schedule), (*self._job, schedule, int(start), int(stop)), room, self._threads)

    def vectors(self, kind: int) -> Array:
        """Σ wᵢvᵢ for σ number `kind`, as (queries, value width)."""
        shape = (len(self._is_exp), len(self._last) // LANES, self._width, LANES)
        panel, lane = np.divmod(self._slot_of, LANES)
        return self._sums.reshape(shape)[kind][panel, :, lane].astype(np.float64)

    def squared_lengths(self, kind: int) -> Array:
        """Those of `vectors`, in a third of the time that it takes to lay them out."""
        panels = self._sums.reshape(len(self._is_exp), len(self._last) // LANES, self._width, LANES)
        squares = np.einsum("pwl,pwl->pl", panels[kind], panels[kind], dtype=np.float64)
        return squares.ravel()[self._slot_of]

    def squares(self, kind: int) -> Array:
        """Σ wᵢ²: the squared interference expected of random unit values."""
        if not self._has_squares:
            raise ValueError("squares are summed only with squares=True")
        return self._squares[kind, self._slot_of]

    def mass(self, kind: int) -> Array:
        """Σ wᵢ for an exponential σ, and 0 for any other."""
        return self._running[kind, 0, self._slot_of].astype(np.float64)

    def peak(self, kind: int) -> Array:
        """The score whose exponential weight is 1. NO_SCORE with no keys, or for any other σ."""
        found = self._is_exp[kind] & (self._nearest >= 0)
        return np.where(found, self._top.astype(np.float64), NO_SCORE)[self._slot_of]

    def rivals(self, kind: int) -> Array:
        """The key of the largest |weight|, or −1 if there is none or all weights are 0."""
        return (self._nearest if self._is_exp[kind] else self._rivals[kind])[self._slot_of]

    @property
    def nearest(self) -> tuple[Array, Array]:
        """The key of each query's highest score, and that score."""
        self._need_cosines()
        return self._nearest[self._slot_of], self._top[self._slot_of].astype(np.float64)

    @property
    def histogram(self) -> Array:
        """Counts of all scores, in BINS from −1 to 1. The end bins take those beyond."""
        self._need_cosines()
        return self._histograms[:, :BINS].sum(axis=0)

    def _need_cosines(self) -> None:
        if not self._has_cosines:
            raise ValueError("scores are surveyed only with cosines=True")
