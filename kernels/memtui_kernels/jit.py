"""How kernels are compiled and spread over threads, in one place.

There is no fast-math: the vectors are explicit, so every sum runs in the order written.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numba
import numpy as np

from memtui_kernels.cache import KernelCache
from memtui_kernels.simd import Array, address, take_ticket
from memtui_kernels.threads import launch, workers_for

Function = TypeVar("Function", bound=Callable[..., Any])

_CACHE_LINE = 64
_FLAGS = {"error_model": "numpy", "no_cfunc_wrapper": True}
# Parallelise the loops marked prange, and nothing else.
_PRANGE_ONLY = dict.fromkeys(
    ["comprehension", "reduction", "inplace_binop", "setitem", "numpy", "stencil", "fusion"], False
)


def routine(function: Function) -> Function:
    """Serial code that only kernels call. It allocates nothing, so it counts no references."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, **_FLAGS)(function)


def inline(function: Function) -> Function:
    """A routine that must be inlined to keep its strips in registers."""
    return numba.njit(no_cpython_wrapper=True, _nrt=False, forceinline=True, **_FLAGS)(function)


def scratch(rows: int, size: int, dtype: type = np.float32) -> Array:
    """An uninitialised (rows, at least size) array with every row on a cache line of its own."""
    item = np.dtype(dtype).itemsize
    row_bytes = -(-size * item // _CACHE_LINE) * _CACHE_LINE
    raw = np.empty(rows * row_bytes + _CACHE_LINE, np.uint8)
    skip = -raw.ctypes.data % _CACHE_LINE
    return np.ndarray((rows, row_bytes // item), dtype, raw, skip)


@routine
def _nothing(_: Any) -> None:
    pass


class Kernel:
    """Runs `task(number, buffer, job)` for each task number, in parallel, then `finish(job)`.

    `job` is a flat tuple of arrays and numbers, and `buffer` points to the thread's own scratch
    memory. A kernel is compiled on first use and kept on disk.
    """

    def __init__(self, task: Any, finish: Any = _nothing, dtype: type = np.float32) -> None:
        @routine
        def drain(ticket: Array, tasks: int, buffer: Array, job: Any) -> None:
            while True:
                number = take_ticket(address(ticket))
                if number >= tasks:
                    return
                task(number, address(buffer), job)

        def driver(workers: int, ticket: Array, tasks: int, buffers: Array, job: Any) -> None:
            if workers == 1:
                drain(ticket, tasks, buffers[0], job)
            else:
                for worker in numba.prange(workers):
                    drain(ticket, tasks, buffers[worker], job)
            finish(job)

        # Compiled code is linked by name, so each kernel's functions need names of their own.
        name = f"{task.__module__}.{task.__name__}"
        drain.py_func.__qualname__, driver.__qualname__ = f"{name}.drain", f"{name}.driver"  # type: ignore[attr-defined]
        self._driver = numba.njit(parallel=dict(_PRANGE_ONLY), nogil=True, **_FLAGS)(driver)
        self._driver._cache = KernelCache(name)
        self._dtype = dtype

    def run(self, tasks: int, job: tuple[Any, ...], buffer_size: int, threads: int | None) -> None:
        workers = workers_for(threads, tasks)
        buffers = scratch(workers, buffer_size, self._dtype)
        launch(self._driver, workers, np.zeros(1, np.int64), tasks, buffers, job)
