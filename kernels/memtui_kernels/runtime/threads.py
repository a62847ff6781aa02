"""How many threads a kernel gets, and the lock that lets one kernel in at a time."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

# Numba's workqueue layer aborts the process if two threads enter parallel code at once.
_lock = threading.Lock()
_launched = False
_forked = False


def _after_fork() -> None:
    """GNU OpenMP kills a child that uses its parent's pool, so children go serial."""
    global _lock, _forked
    _lock, _forked = threading.Lock(), _launched


os.register_at_fork(after_in_child=_after_fork)


def cgroup_quota(root: Path = Path("/")) -> float:
    """The tightest CPU quota, in cores, of this process's cgroups (v1 or v2) and their parents."""
    groups = {Path()}
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            group = Path(line.split(":", 2)[-1].lstrip("/"))
            groups.update([group, *group.parents])
    mount = root / "sys/fs/cgroup"
    quotas = [math.inf]
    for group in groups:
        version_1 = [mount / "cpu" / group / f"cpu.cfs_{part}_us" for part in ("quota", "period")]
        for files in ([mount / group / "cpu.max"], version_1):
            with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                quota, period = map(int, " ".join(file.read_text() for file in files).split())
                if quota > 0:
                    quotas.append(quota / period)
    return min(quotas)


@functools.cache
def allowed() -> int:
    """The CPUs that this process may use. `os.cpu_count` ignores affinity and quotas."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cpus = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return math.ceil(min(cpus, cgroup_quota(), numba.config.NUMBA_NUM_THREADS))


def workers_for(threads: int | None, tasks: int) -> int:
    """How many threads to put on `tasks` pieces of work, given the user's wish."""
    return 1 if _forked else max(1, min(threads or allowed(), allowed(), tasks))


def launch(parallel: Callable[[int, Any], None], workers: int, arguments: Any) -> bool:
    """False, with nothing done, if another thread's kernel has the pool. That may take seconds."""
    global _launched
    if not _lock.acquire(blocking=False):
        return False
    try:
        _launched = True
        if workers == numba.config.NUMBA_NUM_THREADS:
            parallel(workers, arguments)
            return True
        callers = numba.get_num_threads()
        numba.set_num_threads(workers)  # or the rest would wake, spin and eat the quota
        try:
            parallel(workers, arguments)
        finally:
            numba.set_num_threads(callers)
        return True
    finally:
        _lock.release()
