"""The one matrix product behind every kernel, and the layouts that it works in.

Queries go in the lanes. A *panel* is a (rows, LANES) matrix that holds one strip of queries, so
Q·Kᵀ and W·V are both "any matrix times a panel", and neither keys nor values are ever repacked.
"""

from typing import NamedTuple

import numpy as np

from memtui_kernels.cpu.simd import (
    CACHE_LINE,
    LANES,
    Array,
    Pointer,
    Scalar,
    Strip,
    fma,
    lanes_of,
    load,
    prefetch,
    store,
    zeros_for,
)
from memtui_kernels.runtime.jit import inline, routine, scratch

BLOCK = 64  # memories handled at a time, so that their keys, values and scores stay in cache
_TILE_ROWS = 6
SET, ADD = np.False_, np.True_  # Numba would compile a routine once for each of False and True


class Matrix(NamedTuple):
    """Element (i, j) is `at[i * down + j * across]`."""

    at: Pointer
    rows: int
    columns: int
    down: Scalar
    across: Scalar


@inline
def transposed(matrix: Matrix) -> Matrix:
    return Matrix(matrix.at, matrix.columns, matrix.rows, matrix.across, matrix.down)


def to_panels(matrix: Array, dtype: type = np.float32) -> Array:
    """(queries, width) as (panels, width, lanes), with zeros in the spare lanes."""
    count, width = matrix.shape
    lanes = LANES * 4 // np.dtype(dtype).itemsize
    whole, spare = divmod(count, lanes)
    size = (whole + bool(spare)) * width * lanes
    [room] = scratch(1, size, dtype)
    panels = np.ndarray(
        (whole + bool(spare), width, lanes), dtype, room, -room.ctypes.data % CACHE_LINE
    )
    panels[:whole] = matrix[: whole * lanes].reshape(whole, lanes, width).transpose(0, 2, 1)
    if spare:
        panels[whole] = 0
        panels[whole, :, :spare] = matrix[whole * lanes :].T
    return panels


def from_panels(panels: Array, count: int) -> Array:
    return panels.transpose(0, 2, 1).reshape(len(panels) * panels.shape[2], -1)[:count]


@inline
def _finish(at: Pointer, product: Strip, add: bool) -> None:
    store(at, product + load(at) if add else product)


@inline
def _tile(out: Pointer, add: bool, matrix: Matrix, row: int, panel: Pointer) -> None:
    """Up to six rows of the product, summed in registers."""
    lanes, down, last = lanes_of(panel), matrix.down, matrix.rows - row - 1
    # Past the last row, read the last row again and drop the result.
    a0 = matrix.at + row * down
    a1, a2, a3 = a0 + min(1, last) * down, a0 + min(2, last) * down, a0 + min(3, last) * down
    s0 = s1 = s2 = s3 = s4 = s5 = zeros_for(panel)
    if last < 4:
        for k in range(matrix.columns):
            b, i = load(panel + k * lanes), k * matrix.across
            s0, s1 = fma(a0[i], b, s0), fma(a1[i], b, s1)
            s2, s3 = fma(a2[i], b, s2), fma(a3[i], b, s3)
    else:
        a4, a5 = a0 + 4 * down, a0 + min(5, last) * down
        for k in range(matrix.columns):
            b, i = load(panel + k * lanes), k * matrix.across
            s0, s1, s2 = fma(a0[i], b, s0), fma(a1[i], b, s1), fma(a2[i], b, s2)
            s3, s4, s5 = fma(a3[i], b, s3), fma(a4[i], b, s4), fma(a5[i], b, s5)
    _finish(out, s0, add)
    if last >= 1:
        _finish(out + lanes, s1, add)
    if last >= 2:
        _finish(out + 2 * lanes, s2, add)
    if last >= 3:
        _finish(out + 3 * lanes, s3, add)
    if last >= 4:
        _finish(out + 4 * lanes, s4, add)
    if last >= 5:
        _finish(out + 5 * lanes, s5, add)


@routine
def multiply(
    out: Pointer,
    add: Scalar,
    matrix: Matrix,
    panels: Pointer,
    count: Scalar,
    upcoming: tuple[Pointer, Scalar],
) -> None:
    """Set `count` panels to matrix · panels, or add that to them.

    The `upcoming` floats are prefetched a little with each tile, to arrive during the arithmetic.
    """
    lanes = lanes_of(panels)
    ahead, size = upcoming
    tiles = count * ((matrix.rows + _TILE_ROWS - 1) // _TILE_ROWS)
    lines = (size // 16 + tiles - 1) // max(tiles, 1)
    for panel in range(count):
        for row in range(0, matrix.rows, _TILE_ROWS):
            for _ in range(lines):
                prefetch(ahead)
                ahead = ahead + 16
            target = out + (panel * matrix.rows + row) * lanes
            _tile(target, add, matrix, row, panels + panel * matrix.columns * lanes)
