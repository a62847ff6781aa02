"""Random unit vectors, each a pure function of (seed, trial, role, index), and bases of them.

The generator is Philox4x32-10 (Salmon, Moraes, Dror and Shaw, 2011). Its counter is (index,
group of eight coordinates, trial, role) and its key is the seed. Each 32-bit word becomes two
normal deviates by Box-Muller, 16 bits for the radius and 16 for the angle.
"""

import functools
import math
from dataclasses import dataclass
from typing import Any

import numba
import numpy as np

from memtui_kernels.cpu.elementary import minus_log2, sin_cos
from memtui_kernels.cpu.simd import (
    LANES,
    Array,
    Pointer,
    Scalar,
    Strip,
    address,
    bits_of,
    fma,
    from_bits,
    lane_numbers,
    load,
    multiply_high,
    splat,
    sqrt,
    store,
    sum_lanes,
    to_float,
    zeros_for,
)
from memtui_kernels.cpu.tile import BLOCK
from memtui_kernels.rounding import Rounding
from memtui_kernels.runtime.jit import Kernel, code_of, inline, routine
from memtui_kernels.runtime.numba_internals import call_at

_GROUP = 8  # coordinates from one Philox call
_ROWS_A_TASK = 4 * BLOCK
_DOUBLES = LANES // 2  # in a strip
_EXACT = Rounding()


@dataclass(frozen=True)
class Stream:
    """An endless matrix of random unit rows, which kernels draw as they go."""

    width: int
    seed: int
    trial: int
    role: int
    mean_cosine: float = 0.0  # above 0, every row leans toward the first axis
    rounding: Rounding = _EXACT

    def encoded(self) -> Array:
        low, high = self.seed & 0xFFFFFFFF, self.seed >> 32
        rounding = self.rounding.encoded(self.width)
        return np.array([low, high, self.trial, self.role, self.mean_cosine, *rounding], np.float64)

    @property
    def code(self) -> tuple[Any, Any]:
        """For `draw_block`: the routines that draw and round, which all kernels share."""
        return _compiled(), self.rounding.code


@inline
def philox(
    a: Strip, b: Strip, c: Strip, d: Strip, key_0: Scalar, key_1: Scalar
) -> tuple[Strip, ...]:
    for _ in range(10):
        a, b, c, d = (
            multiply_high(c, 0xCD9E8D57) ^ (b ^ key_0),
            c * 0xCD9E8D57,
            multiply_high(a, 0xD2511F53) ^ (d ^ key_1),
            a * 0xD2511F53,
        )
        key_0 += 0x9E3779B9
        key_1 += 0xBB67AE85
    return a, b, c, d


@inline
def _normal_pair(word: Strip) -> tuple[Strip, Strip]:
    """Two normal deviates, up to a constant factor that normalising removes."""
    radius = sqrt(minus_log2(fma(to_float(word >> 16), 2.0**-16, 2.0**-17)))
    sine, cosine = sin_cos(fma(to_float(word & 0xFFFE), 2.0**-15, 2.0**-15 - 1))
    other_half_circle = word << 31
    return radius * sine, from_bits(bits_of(radius * cosine) ^ other_half_circle)


def block_size(width: int) -> int:
    """The floats that `draw_block` needs."""
    return (width + _GROUP) * BLOCK


def _unit_vectors(out: Pointer, stream: Pointer, first: int, count: int, width: int) -> None:
    key_0, key_1 = np.int64(stream[0]), np.int64(stream[1])
    trial, role = splat(np.uint32(stream[2])), splat(np.uint32(stream[3]))
    lean = stream[4]
    for lane in range(0, count, LANES):
        column = out + lane
        index = lane_numbers() + (first + lane)
        # Short loops, one after another, overlap their iterations better than one long one.
        for row in range(0, width, _GROUP):
            a, b, c, d = philox(index, splat(np.uint32(row // _GROUP)), trial, role, key_0, key_1)
            store(column + row * BLOCK, from_bits(a))
            store(column + (row + 2) * BLOCK, from_bits(b))
            store(column + (row + 4) * BLOCK, from_bits(c))
            store(column + (row + 6) * BLOCK, from_bits(d))
        for row in range(0, width, 2):
            x, y = _normal_pair(bits_of(load(column + row * BLOCK)))
            store(column + row * BLOCK, x)
            store(column + (row + 1) * BLOCK, y)
        free = 1 if lean > 0 else 0  # the first coordinate that stays random
        length = zeros_for(out)
        for row in range(free, width):
            x = load(column + row * BLOCK)
            length = fma(x, x, length)
        scale = math.sqrt(1 - lean) / sqrt(length)
        for row in range(free, width):
            store(column + row * BLOCK, load(column + row * BLOCK) * scale)
        if free:
            store(column, splat(np.float32(math.sqrt(lean))))


@functools.cache
def _compiled() -> Any:
    pointers = map(numba.types.CPointer, (numba.float32, numba.float64))
    return code_of(_unit_vectors, (*pointers, *[numba.int64] * 3))


@inline
def draw_block(
    out: Pointer, stream: Pointer, first: int, count: int, width: int, drawer: Any, rounder: Any
) -> None:
    """Write vectors `first` onward as the columns of a (width, BLOCK) matrix.

    `drawer` and `rounder` are the stream's `code`.
    """
    call_at(drawer, (out, stream, first, count, width))
    if stream[5]:
        call_at(rounder, (out, count, width, np.int64(stream[5]), np.int64(stream[6])))


def _draw_rows(task: int, buffer: Pointer, job: tuple[Array, int, Array, Any, Any]) -> None:
    stream, first, out, drawer, rounder = job
    rows, width = out.shape
    for start in range(task * _ROWS_A_TASK, min(rows, (task + 1) * _ROWS_A_TASK), BLOCK):
        count = min(BLOCK, rows - start)
        draw_block(buffer, address(stream), first + start, count, width, drawer, rounder)
        for row in range(count):
            at = address(out) + (start + row) * width
            for column in range(width):
                at[column] = buffer[column * BLOCK + row]


_DRAW = Kernel(_draw_rows)


def draw(stream: Stream, start: int, stop: int, threads: int | None = None) -> Array:
    """Rows `start` to `stop` of a stream, as float32: the bits that the fused kernels use."""
    out = np.empty((stop - start, stream.width), np.float32)
    job = (stream.encoded(), int(start), out, *stream.code)
    _DRAW.run(-(-len(out) // _ROWS_A_TASK), job, block_size(stream.width), threads)
    return out


@routine
def _dot(a: Pointer, b: Pointer, width: int) -> float:
    total = zeros_for(a)
    for i in range(0, width, _DOUBLES):
        total = fma(load(a + i), load(b + i), total)
    return sum_lanes(total)


def _orthonormalise(task: int, _: Pointer, job: tuple[Array, int]) -> None:
    rows, size = job
    width = rows.shape[1]
    end = min((task + 1) * size, len(rows))
    for done in range(task * size, end):
        unit = address(rows) + done * width
        scale = 1 / math.sqrt(_dot(unit, unit, width))
        for i in range(0, width, _DOUBLES):
            store(unit + i, load(unit + i) * scale)
        for later in range(done + 1, end):
            row = address(rows) + later * width
            overlap = _dot(row, unit, width)
            for i in range(0, width, _DOUBLES):
                store(row + i, fma(-overlap, load(unit + i), load(row + i)))


_ORTHONORMALISE = Kernel(_orthonormalise)


def orthonormal_bases(rows: Array, threads: int | None = None) -> Array:
    """Turn each run of `width` random rows into an orthonormal basis; the last may be partial.

    It is by Gram-Schmidt, so a row depends only on the rows before it.
    """
    count, width = rows.shape
    padded = np.zeros((count, -(-width // _DOUBLES) * _DOUBLES))
    padded[:, :width] = rows
    _ORTHONORMALISE.run(-(-count // width), (padded, width), 0, threads)
    return padded[:, :width].astype(np.float32)
