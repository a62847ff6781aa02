"""Random orthonormal bases, by Gram-Schmidt: a row depends only on the rows before it."""

import math

import numpy as np

from memtui_kernels.cpu.simd import (
    LANES,
    Array,
    Pointer,
    address,
    fma,
    load,
    store,
    sum_lanes,
    zeros_for,
)
from memtui_kernels.runtime.jit import Kernel, routine

_LANES = LANES // 2


@routine
def _dot(a: Pointer, b: Pointer, width: int) -> float:
    total = zeros_for(a)
    for i in range(0, width, _LANES):
        total = fma(load(a + i), load(b + i), total)
    return sum_lanes(total)


def _orthonormalise(task: int, _: Pointer, job: tuple[Array, int]) -> None:
    rows, size = job
    width = rows.shape[1]
    end = min((task + 1) * size, len(rows))
    for done in range(task * size, end):
        unit = address(rows) + done * width
        scale = 1 / math.sqrt(_dot(unit, unit, width))
        for i in range(0, width, _LANES):
            store(unit + i, load(unit + i) * scale)
        for later in range(done + 1, end):
            row = address(rows) + later * width
            overlap = _dot(row, unit, width)
            for i in range(0, width, _LANES):
                store(row + i, fma(-overlap, load(unit + i), load(row + i)))


_ORTHONORMALISE = Kernel(_orthonormalise)


def bases(rows: Array, threads: int | None = None) -> Array:
    """Turn each run of `width` random rows into an orthonormal basis; the last may be partial."""
    count, width = rows.shape
    padded = np.zeros((count, -(-width // _LANES) * _LANES))
    padded[:, :width] = rows
    _ORTHONORMALISE.run(-(-count // width), (padded, width), 0, threads)
    return padded[:, :width].astype(np.float32)
