"""The number formats in plain NumPy, to check the rounding kernel against."""

import functools
from collections.abc import Callable

import ml_dtypes
import numpy as np

from memtui.commands.check.kernels import Verdict, close, unit_rows
from memtui.core.number_formats import FORMATS, UNROUNDED
from memtui.core.rounding import round_rows
from memtui.core.rows import Array
from memtui_kernels.draw import Stream, draw
from memtui_kernels.rounding import Rounding

_BLOCK = 32
_E2M1 = np.array([0, 0.5, 1, 1.5, 2, 3, 4, 6])


def _through(dtype: type, rows: Array) -> Array:
    return rows.astype(dtype).astype(np.float32)


_half = functools.partial(_through, np.float16)


def _eight_bits(rows: Array) -> Array:
    step = np.abs(rows).max(axis=1, keepdims=True) / 127
    return np.round(rows / step) * _half(step)


def _about_zero(levels: int, rows: Array) -> Array:
    step = np.take_along_axis(rows, np.abs(rows).argmax(axis=1)[:, None], 1) / -levels
    return np.minimum(np.round(rows / step), levels - 1) * _half(step)


def _from_lowest(steps: int, rows: Array) -> Array:
    lowest, step = rows.min(axis=1, keepdims=True), np.ptp(rows, axis=1, keepdims=True) / steps
    return np.round((rows - lowest) / step) * _half(step) + _half(lowest)


def _microscaled(rows: Array) -> Array:
    scale = 2 ** (np.floor(np.log2(np.abs(rows).max(axis=1, keepdims=True))) - 2)
    nearest = np.abs(np.abs(rows / scale)[..., None] - _E2M1).argmin(axis=-1)
    return np.copysign(_E2M1[nearest] * scale, rows)


# Each row is one block.
_IN_NUMPY: dict[str, Callable[[Array], Array]] = {
    UNROUNDED: lambda rows: rows,
    "f16": _half,
    "bf16": functools.partial(_through, ml_dtypes.bfloat16),
    "fp8_e4m3": functools.partial(_through, ml_dtypes.float8_e4m3fn),
    "fp8_e5m2": functools.partial(_through, ml_dtypes.float8_e5m2),
    "q8_0": _eight_bits,
    "q5_1": functools.partial(_from_lowest, 31),
    "q5_0": functools.partial(_about_zero, 16),
    "q4_1": functools.partial(_from_lowest, 15),
    "q4_0": functools.partial(_about_zero, 8),
    "mxfp4": _microscaled,
    "sign": lambda rows: np.copysign(_half(np.abs(rows).mean(axis=1, keepdims=True)), rows),
}


def rounding(threads: int | None) -> Verdict:
    rows = unit_rows(3, 70, _BLOCK).astype(np.float32)
    return close(*((round_rows(rows, n, 0, threads), _IN_NUMPY[n](rows)) for n in FORMATS))


def rotated_rounding(threads: int | None) -> Verdict:
    """Of stored rows, and of rows that are rounded as they are drawn."""
    turn = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 5) / _BLOCK**0.5
    rows = draw(Stream(_BLOCK, 0, 0, 0), 0, 70, threads)
    wanted = _IN_NUMPY["q4_0"](rows @ turn) @ turn
    drawn = draw(Stream(_BLOCK, 0, 0, 0, rounding=Rounding("q4_0", _BLOCK)), 0, 70, threads)
    return close((round_rows(rows, "q4_0", _BLOCK, threads), wanted), (drawn, wanted))
