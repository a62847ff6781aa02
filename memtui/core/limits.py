"""Size limits, and checks that refuse work too large for this machine, container or job."""

import ctypes
import functools
import math
import os
import platform

from memtui.errors import InputError
from memtui_kernels.allowance import cgroup_memory

MAX_MEMORIES = 2**32  # the generator's counter has 32 bits for a memory's index
MAX_DIM = 16_384
MAX_ORTHOGONAL = 2048  # Gram-Schmidt takes time in the square of a basis's rows
MAX_RANK = 8192  # the largest min(M, d_k) for whitening or least squares
WORTH_A_WARNING = 60  # seconds; work that may take longer says so first
ROUNDING_ERROR = 1e-5  # a smaller ratio is float32 noise, unless the weights are exponential


@functools.cache
def memory_bytes() -> float:
    if not hasattr(os, "sysconf"):  # Windows, which refuses an allocation that it cannot hold
        return math.inf
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), cgroup_memory())


def release_freed_memory() -> None:
    """Give freed heap pages back to the system. glibc keeps those that lie between live blocks."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def check_memory(needed: float, what: str, fix: str) -> None:
    if needed > (there := memory_bytes()):
        holder = "this container or job may use" if there == cgroup_memory() else "this machine has"
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {holder}"
            f" {there / 1e9:,.1f}; {fix}."
        )


def _check_either(what: str, memories: int, key_dim: int, most: int) -> None:
    if min(memories, key_dim) > most:
        raise InputError(f"{what} need M or d_k to be at most {most:,}; lower one of them.")


def check_orthogonal(memories: int, key_dim: int) -> None:
    _check_either("orthogonal keys", memories, key_dim, MAX_ORTHOGONAL)


def check_rank(memories: int, key_dim: int) -> None:
    _check_either("least squares and whitening", memories, key_dim, MAX_RANK)
    # A Gram matrix, its factor and that factor's inverse, in float64.
    check_memory(3 * 8 * min(memories, key_dim) ** 2, "solving for these keys", "lower M or d_k")
