"""A float64 matrix product, with the same bits on any number of threads."""

import numpy as np

from memtui_kernels.cpu.simd import Array, Pointer, address
from memtui_kernels.cpu.tile import ADD, Matrix, multiply, to_panels
from memtui_kernels.runtime.jit import Kernel

_ROWS = 36  # of the left matrix, for each task
_DEPTH = 256  # terms summed at a time, so that a panel's share stays in the first-level cache


def _multiply_rows(task: int, packed: Pointer, job: tuple[Array, ...]) -> None:
    left, down, across, right, depths, lower_only, out = job
    panels, depth, lanes = right.shape
    first = task * _ROWS
    rows = min(_ROWS, len(out) - first)
    if lower_only:
        panels = (first + rows + lanes - 1) // lanes
    sums = packed + _ROWS * _DEPTH
    for i in range(panels * rows * lanes):
        sums[i] = 0
    for start in range(0, depth, _DEPTH):
        for k in range(min(_DEPTH, depth - start)):
            for row in range(rows):
                packed[k * _ROWS + row] = left[(first + row) * down + (start + k) * across]
        for panel in range(panels):
            count = min(_DEPTH, depths[panel] - start)
            if count > 0:
                block = Matrix(packed, rows, count, np.int64(1), np.int64(_ROWS))
                source = address(right) + (panel * depth + start) * lanes
                multiply(sums + panel * rows * lanes, ADD, block, source, 1, (packed, np.int64(0)))
    for row in range(rows):
        for panel in range(panels):
            for lane in range(min(lanes, out.shape[1] - panel * lanes)):
                out[first + row, panel * lanes + lane] = sums[(panel * rows + row) * lanes + lane]


_PRODUCT = Kernel(_multiply_rows, dtype=np.float64)


def _depths(panels: Array) -> Array:
    """Where each panel's last non-zero term ends. For a triangular matrix that halves the work."""
    count, depth, lanes = panels.shape
    depths = np.full(count, depth, np.int64)
    if panels.size and not panels[0, -1].any():
        depths -= (panels.reshape(count, -1)[:, ::-1] != 0).argmax(axis=1) // lanes
    return depths


def _product(left: Array, right: Array, lower_only: bool, threads: int | None) -> Array:
    rows, depth = left.shape
    transposed = abs(left.strides[0]) < abs(left.strides[1])
    flat = np.array(left.T if transposed else left, np.float64, order="C").ravel()
    panels = to_panels(right.T, np.float64)
    out = np.empty((rows, right.shape[1]))
    job = (flat, *((1, rows) if transposed else (depth, 1)), panels, _depths(panels))
    room = _ROWS * (_DEPTH + len(panels) * panels.shape[2])
    _PRODUCT.run(-(-rows // _ROWS), (*job, lower_only, out), room, threads)
    return out


def product(left: Array, right: Array, threads: int | None = None) -> Array:
    """left · right in float64, whatever the operands' type and order."""
    return _product(left, right, False, threads)


def self_product(rows: Array, threads: int | None = None) -> Array:
    """rowsᵀ · rows, for half the work."""
    lower = _product(rows.T, rows, True, threads)
    return np.where(np.tri(len(lower), dtype=bool), lower, lower.T)
