"""Stored recall, cell by cell, beside the best peer and the machine's limit."""

import functools
import importlib.util
import itertools
import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

import naive
from benchmarks import peers, report
from memtui import Memory
from memtui_kernels.draw import Stream, draw
from memtui_kernels.runtime import threads

SMALL = 4096
LARGE = {16: 2**20, 64: 2**20, 100: 2**20, 768: 2**17}
STORES, COUNTS = ("relu2", "softmax"), (1, 64, 256)
# Vector operations that a weight takes on AVX-512, beside the 2d multiply-adds that sgemm's rate
# counts. They run on the same units. Softmax's are 1 for the peak, 12 for exp and 1 for the sum.
WEIGHING = {"relu2": 3, "softmax": 14}


@functools.cache
def _operands():
    rng = np.random.default_rng(0)
    return (
        rng.random((1536, 1536), np.float32),
        rng.random((2**18, 1024), np.float32),
        ThreadPoolExecutor(),
    )


def yardstick(memories, dim, count):
    """Work that runs at the machine's limit, and the cell's own work as a share of it.

    That is a large sgemm or, for one query, reading 1 GB on every thread. It is timed along with
    each cell, because a shared machine's speed drifts.
    """
    square, tall, pool = _operands()
    if count > 1:
        return lambda: square @ square, 4 * memories * dim * count / (2 * len(square) ** 3)
    parts = np.array_split(tall, threads.allowed())
    return lambda: list(pool.map(np.max, parts)), 8 * memories * dim / tall.nbytes


class Cell(NamedTuple):
    store: str
    dim: int
    memories: int
    count: int
    ours: float
    limit: float
    theirs: float
    peer: str

    @property
    def speed_up(self):
        return self.theirs / self.ours

    @property
    def of_limit(self):
        return self.limit / self.ours

    @property
    def ceiling(self):
        """An estimate: the products' share of all the operations."""
        return 2 * self.dim / (2 * self.dim + WEIGHING[self.store])


def _peers(store, keys, values, queries):
    blocks, beta = sorted({min(block, len(keys)) for block in peers.BLOCKS}), keys.shape[1] ** 0.5
    for name, recall in (("NumPy", peers.numpy_recall), ("PyTorch", peers.torch_recall)):
        if importlib.util.find_spec(name.lower().removeprefix("py")):
            for block in blocks[:1] if (name, store) == ("PyTorch", "softmax") else blocks:
                yield name, functools.partial(recall, store, keys, values, queries, beta, block)


def _trial(contender):
    """A rough time, by which to choose the peers worth timing well."""
    [seconds] = report.best_times(contender, seconds=0.02, rounds=1, pause=0)
    return seconds


def cells(store, keys, values, counts=COUNTS):
    """For each number of queries: our time, the time at the limit, and the best peer's."""
    memory = Memory(store)
    memory.write(keys, values)
    expected = naive.weights(store, keys[:SMALL], keys[:2]) @ values[:SMALL]
    for count in counts:
        queries = keys[:count].copy()
        ours = functools.partial(memory.recall, queries)
        # A peer is checked against float64 on the first memories, and we against it on them all.
        for name, peer in _peers(store, keys[:SMALL], values[:SMALL], queries):
            assert naive.relative_error(peer()[:2], expected[:count]) < 1e-4, name
        rivals = _fastest(store, keys, values, queries)
        assert naive.relative_error(ours(), rivals[0][1]()) < 1e-4
        at_limit, share = yardstick(*keys.shape, count)
        is_long = count > 1 and len(keys) > SMALL
        mine, limit, *theirs = report.best_times(
            ours, at_limit, *(run for _, run in rivals), seconds=0.4, rounds=2 if is_long else 3
        )
        best = min(zip(theirs, (name for name, _ in rivals), strict=True))
        yield Cell(store, keys.shape[1], len(keys), count, mine, limit * share, *best)


def _fastest(store, keys, values, queries):
    """Each library at its best block size, found on all the memories or, for many queries, some."""
    some = len(keys) if len(queries) == 1 else max(2 * max(peers.BLOCKS), len(keys) // 8)
    best = {}
    trials = _peers(store, keys[:some], values[:some], queries)
    for (name, trial), (_, whole) in zip(trials, _peers(store, keys, values, queries), strict=True):
        if name not in best:
            time.sleep(0.1)  # for the other library's threads to stop spinning
        if (seconds := _trial(trial)) < best.get(name, (math.inf,))[0]:
            best[name] = seconds, whole
    return [(name, whole) for name, (_, whole) in best.items()]


def _range(numbers, style):
    low, high = format(min(numbers), style), format(max(numbers), style)
    return low if low == high else f"{low} to {high}"


def summarise(grid):
    print("\nSpeed-ups over the best peer, across both stores and both sizes:")
    report.table("d", *(f"{count} quer{'y' if count == 1 else 'ies'}" for count in COUNTS))
    for dim in LARGE:
        groups = ([c for c in grid if (c.dim, c.count) == (dim, count)] for count in COUNTS)
        report.row(dim, *(_range([c.speed_up for c in group], ".2f") + "×" for group in groups))
    print(
        "\nMany queries on many memories, as shares of sgemm's rate, which counts no weighing. Each"
        "\nceiling is estimated by counting operations, and takes sgemm's rate for the CPU's peak:"
    )
    report.table("d", *(f"{store}{part}" for store in STORES for part in ("", "'s ceiling")))
    for dim, memories in LARGE.items():
        shares = []
        for store in STORES:
            group = [c for c in grid if c[:3] == (store, dim, memories) and c.count > 1]
            shares += [_range([c.of_limit for c in group], ".0%"), f"{group[0].ceiling:.0%}"]
        report.row(dim, *shares)
    speed_ups = [c.speed_up for c in grid]
    worst = min(grid, key=lambda c: c.speed_up)
    flops = [4 * c.memories * c.dim * c.count / c.limit for c in grid if c.count > 1]
    bandwidths = [8 * c.memories * c.dim / c.limit for c in grid if c.count == 1]
    print(
        f"\nThe speed-up's median is {statistics.median(speed_ups):.2f}×, and its geometric mean"
        f" {statistics.geometric_mean(speed_ups):.2f}×. The least is {worst.speed_up:.2f}×:"
        f" {worst.store}, d = {worst.dim}, M = {worst.memories:,}, Q = {worst.count}."
        f"\nThe limits' medians: sgemm {statistics.median(flops) / 1e9:.0f} GFLOP/s,"
        f" memory {statistics.median(bandwidths) / 1e9:.0f} GB/s."
    )


def run():
    report.table("store", "d", "M", "queries", "memtui", "best peer", "speed-up", "of the limit")
    grid = []
    for dim, large in LARGE.items():
        keys, values = (draw(Stream(dim, 0, 0, role), 0, large) for role in (0, 1))
        for memories, store in itertools.product((SMALL, large), STORES):
            for cell in cells(store, keys[:memories], values[:memories]):
                grid.append(cell)
                report.row(
                    store,
                    dim,
                    f"{memories:,}",
                    cell.count,
                    report.ms(cell.ours),
                    f"{report.ms(cell.theirs)} {cell.peer}",
                    f"{cell.speed_up:.2f}×",
                    f"{cell.of_limit:.0%}",
                )
    summarise(grid)
