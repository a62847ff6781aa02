"""A float64 matrix product, with the same bits on any number of threads."""

import numpy as np

from memtui_kernels.jit import Kernel
from memtui_kernels.simd import Array, Pointer, address
from memtui_kernels.tile import ADD, Matrix, multiply, to_panels

_ROWS = 36  # of the left matrix, for each task
_DEPTH = 256  # terms summed at a time, so that a panel's share stays in the first-level cache


def _multiply_rows(task: int, packed: Pointer, job: tuple[Array, ...]) -> None:
    left, down, across, right, out = job
    panels, depth, lanes = right.shape
    first = task * _ROWS
    rows = min(_ROWS, out.shape[1] - first)
    for start in range(0, depth, _DEPTH):
        count = min(_DEPTH, depth - start)
        for k in range(count):
            for row in range(rows):
                packed[k * _ROWS + row] = left[(first + row) * down + (start + k) * across]
        block = Matrix(packed, rows, count, np.int64(1), np.int64(_ROWS))
        for panel in range(panels):
            target = address(out) + (panel * out.shape[1] + first) * lanes
            source = address(right) + (panel * depth + start) * lanes
            multiply(target, ADD, block, source, 1, (packed, np.int64(0)))


_PRODUCT = Kernel(_multiply_rows, dtype=np.float64)


def product(left: Array, right: Array, threads: int | None = None) -> Array:
    """left · right in float64, whatever the operands' type and order."""
    rows, depth = left.shape
    transposed = abs(left.strides[0]) < abs(left.strides[1])
    flat = np.array(left.T if transposed else left, np.float64, order="C").ravel()
    panels = to_panels(right.T, np.float64)
    out = np.zeros((len(panels), rows, panels.shape[2]))
    job = (flat, *((1, rows) if transposed else (depth, 1)), panels, out)
    _PRODUCT.run(-(-rows // _ROWS), job, _ROWS * _DEPTH, threads)
    return out.transpose(1, 0, 2).reshape(rows, len(panels) * panels.shape[2])[:, : right.shape[1]]
