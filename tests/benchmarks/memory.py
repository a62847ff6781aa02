"""A write and then a recall, against a bare recall."""

import time

import numpy as np

import naive
from benchmarks.report import ms, target, targets
from memtui import Memory

MEMORIES, DIM, STEPS = 200_000, 64, 200


def run():
    keys, values = (naive.unit_rows(seed, MEMORIES + STEPS, DIM) for seed in (0, 1))
    targets()
    for store in ("outer", "softmax", "lstsq", "delta"):
        memory = Memory(store)
        memory.write(keys[:MEMORIES], values[:MEMORIES])
        memory.recall(keys[0])
        times = []
        for key, value in zip(keys[MEMORIES:], values[MEMORIES:], strict=True):
            start = time.perf_counter()
            memory.write(key, value)
            memory.recall(key)
            middle = time.perf_counter()
            memory.recall(key)
            times.append((middle - start, time.perf_counter() - middle))
        step, bare = np.median(times, axis=0)
        target(
            f"`{store}`, median write + recall at {MEMORIES:,} × {DIM}",
            f"{ms(step)}, {step / bare:.2f}× a recall's {ms(bare)}",
            "≤ 2×",
            step <= 2 * bare,
        )
