"""Refusing work that this machine's memory, or this container's or job's, cannot hold."""

import functools
import math
import os

from memtui.errors import InputError
from memtui_kernels.runtime.allowance import cgroup_memory


@functools.cache
def memory_bytes() -> float:
    if not hasattr(os, "sysconf"):  # Windows, which refuses an allocation that it cannot hold
        return math.inf
    return min(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), cgroup_memory())


def check_memory(needed: float, what: str, fix: str) -> None:
    if needed > (there := memory_bytes()):
        holder = "this container or job may use" if there == cgroup_memory() else "this machine has"
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and {holder}"
            f" {there / 1e9:,.1f}; {fix}."
        )
