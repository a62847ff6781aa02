"""A user's own σ. The kernels call it by its address, so those on disk serve any function."""

import ctypes
import inspect
import math
import warnings
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba import types
from numba.extending import is_jitted

from memtui_kernels.cpu import JIT
from memtui_kernels.cpu.interpreted import ON_FLOATS
from memtui_kernels.cpu.simd import Array

_REAL = (types.Float, types.Integer, types.Boolean)
_WEIGH = types.void(types.CPointer(types.float32), types.int64, types.float64)


def _jit(function: Any) -> Any:
    return numba.njit(error_model="numpy", forceinline=True, boundscheck=True)(function)


def _cause(error: Exception) -> str:
    """The line that matters of Numba's long message."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    lines = [line for line in lines if not line.startswith("Failed in ")]
    if len(lines) > 1 and lines[0].startswith("No implementation of function"):
        return f"Numba has no {lines[1].removeprefix('>>> ')}"
    return lines[0] if lines else type(error).__name__


def _on_scalars(function: Any) -> Any:
    """`function`, compiled to take a float64 and return a real number."""
    if is_jitted(function):
        function = function.py_func  # its own options may raise on a division by zero
    inner = _jit(function) if inspect.isfunction(function) else function
    called = _jit(lambda s: inner(s))
    try:
        called.compile((types.float64,))
    except Exception as error:  # Numba's errors share no base class
        raise ValueError(f"it cannot be compiled for one number: {_cause(error)}") from None
    result = called.nopython_signatures[0].return_type
    if isinstance(result, types.Array) and result.ndim == 0 and isinstance(result.dtype, _REAL):
        return _jit(lambda s: called(s).item())  # as np.where returns
    if not isinstance(result, _REAL):
        raise ValueError(f"it must return a real number, not {result}")
    return called


class Compiled:
    """A function of one score, as machine code. Where it raises, its weight is NaN.

    `code` is for `Sigma("custom", code=...)`. Keep this object for as long as that is in use.
    """

    def __init__(self, function: Callable[[float], Any]) -> None:
        if not callable(function):
            raise ValueError(f"it must be a function, not {type(function).__name__}")
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaWarning)
            scalar = _on_scalars(function) if JIT else function

        @_jit
        def weight(score: float) -> Any:
            try:
                return np.float64(scalar(score))
            except Exception:
                return math.nan

        def weigh(scores: Any, count: int, gain: float) -> None:
            for i in range(count):
                scores[i] = weight(np.float64(scores[i])) * gain

        def evaluate(scores: Array) -> None:
            for i in range(len(scores)):
                scores[i] = weight(scores[i])

        self._evaluate = numba.njit(nogil=True)(evaluate)
        as_c: Any = numba.cfunc(_WEIGH, error_model="numpy") if JIT else ON_FLOATS
        self._weigh: Any = as_c(weigh)
        pointer = ctypes.cast(self._weigh.address if JIT else self._weigh, ctypes.c_void_p)
        self.code: int = pointer.value or 0

    def evaluate(self, scores: Array) -> Array:
        """The function at each of `scores`, in float64 and in their shape."""
        weights = np.array(scores, np.float64, order="C")
        self._evaluate(weights.reshape(-1))
        return weights
