"""Stored recall, cell by cell, beside the best peer and the machine's limit."""

import functools
import importlib.util
import itertools
import math
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import naive
from benchmarks import peers, report
from memtui import Memory
from memtui_kernels.draw import Stream, draw
from memtui_kernels.runtime import threads

SMALL = 4096
LARGE = {16: 2**20, 64: 2**20, 100: 2**20, 768: 2**17}


@functools.cache
def _operands():
    rng = np.random.default_rng(0)
    return (
        rng.random((2048, 2048), np.float32),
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


def cell(store, keys, values, count):
    """Our time, the time at the limit, and the best peer's time and name."""
    queries, beta = keys[:count].copy(), math.sqrt(keys.shape[1])
    memory = Memory(store)
    memory.write(keys, values)
    contenders = [("memtui", lambda: memory.recall(queries))]
    blocks = sorted({min(block, len(keys)) for block in peers.BLOCKS})
    for name, recall in (("NumPy", peers.numpy_recall), ("PyTorch", peers.torch_recall)):
        if importlib.util.find_spec(name.lower().removeprefix("py")):
            for block in blocks[:1] if (name, store) == ("PyTorch", "softmax") else blocks:
                contenders.append(
                    (name, functools.partial(recall, store, keys, values, queries, beta, block))
                )
    expected = naive.weights(store, keys, queries[:2]) @ values
    first = {}
    for name, contender in contenders:
        start = time.perf_counter()
        assert naive.relative_error(contender()[:2], expected) < 1e-4, name
        first[name, contender] = time.perf_counter() - start
    # On long cells, a peer that is already far behind the others is not timed again.
    cutoff = 0.05 + 1.5 * min(list(first.values())[1:])
    rivals = [rival for rival in contenders[1:] if first[rival] <= cutoff]
    at_limit, share = yardstick(*keys.shape, count)
    ours, limit, *theirs = report.best_times(
        contenders[0][1], at_limit, *(run for _, run in rivals), seconds=1
    )
    return ours, limit * share, *min(zip(theirs, (name for name, _ in rivals), strict=True))


def run():
    report.table("store", "d", "M", "queries", "memtui", "best peer", "speed-up", "of the limit")
    cells, ceilings, rates = {}, [], ([], [])
    for dim in LARGE:
        keys, values = (draw(Stream(dim, 0, 0, role), 0, LARGE[dim]) for role in (0, 1))
        for memories, store, count in itertools.product(
            (SMALL, LARGE[dim]), ("relu2", "softmax"), (1, 64, 256)
        ):
            ours, limit, theirs, peer = cell(store, keys[:memories], values[:memories], count)
            ceilings.append(theirs / min(limit, ours))
            rates[count > 1].append(memories * dim * (4 * count if count > 1 else 8) / limit / 1e9)
            cells[store, dim, memories, count] = theirs / ours, limit / ours
            report.row(
                store,
                dim,
                f"{memories:,}",
                count,
                report.ms(ours),
                f"{report.ms(theirs)} {peer}",
                f"{theirs / ours:.2f}×",
                f"{limit / ours:.0%}",
            )
    speed_ups = [speed_up for speed_up, _ in cells.values()]
    bandwidth, flops = map(statistics.median, rates)
    print(f"\nThe limits' medians: sgemm {flops:.0f} GFLOP/s, memory {bandwidth:.0f} GB/s.")
    print(
        "With every cell at its limit, the mean would be"
        f" {statistics.geometric_mean(ceilings):.2f}×."
    )
    report.targets()
    report.target(
        "slowest cell against its best peer", f"{min(speed_ups):.2f}×", "1×", min(speed_ups) >= 1
    )
    mean = statistics.geometric_mean(speed_ups)
    report.target("geometric mean", f"{mean:.2f}×", "1.8×", mean >= 1.8)
    for count, wanted in ((64, 2), (256, 1.4)):
        speed_up, _ = cells["softmax", 64, 2**20, count]
        report.target(
            f"softmax, d = 64, M = 2²⁰, {count} queries",
            f"{speed_up:.2f}×",
            f"{wanted}×",
            speed_up >= wanted,
        )
    for store in ("relu2", "softmax"):
        _, share = cells[store, 64, 2**20, 256]
        report.target(
            f"{store}, d = 64, M = 2²⁰, 256 queries, of sgemm's rate",
            f"{share:.0%}",
            "85%",
            share >= 0.85,
        )
