"""Refusing work that this machine's memory cannot hold."""

import os
from pathlib import Path

from memtui.errors import InputError

_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def memory_bytes() -> int:
    physical = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    try:
        return min(physical, int(_CONTAINER_LIMIT.read_text()))
    except (OSError, ValueError):
        return physical


def check_memory(needed: float, what: str, fix: str) -> None:
    if needed > (there := memory_bytes()):
        raise InputError(
            f"{what} needs about {needed / 1e9:,.1f} GB of memory, and this machine has"
            f" {there / 1e9:,.1f}; {fix}."
        )
