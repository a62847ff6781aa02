"""The CPUs and memory that this process may use. This module does not load Numba."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_THREAD_VARIABLES = (
    "SLURM_CPUS_PER_TASK",
    "NCPUS",  # PBS
    "PBS_NUM_PPN",  # Torque
    "NSLOTS",  # Grid Engine
    "LSB_DJOB_NUMPROC",  # LSF
    "OMP_NUM_THREADS",
    "OMP_THREAD_LIMIT",
)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield every folder that may hold this process's cgroups or their parents (v1 and v2)."""
    groups = {Path()}  # a container sees its own group as the top one
    with contextlib.suppress(OSError):
        for line in (root / "proc/self/cgroup").read_text().splitlines():
            _, controllers, name = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                group = Path(name.lstrip("/"))
                groups.update([group, *group.parents])
    mount = root / "sys/fs/cgroup"
    return (top / group for top in (mount, mount / controller) for group in groups)


def _numbers(folder: Path, *names: str) -> list[int]:
    try:
        return [int(word) for name in names for word in (folder / name).read_text().split()]
    except (OSError, ValueError):  # absent, or "max"
        return []


def cgroup_quota(root: Path = Path("/")) -> float:
    """Return the tightest CPU quota of this process's cgroups, in cores, or infinity."""
    found = (
        _numbers(folder, "cpu.max") or _numbers(folder, "cpu.cfs_quota_us", "cpu.cfs_period_us")
        for folder in _cgroups(root, "cpu")
    )
    return min((pair[0] / pair[1] for pair in found if pair and pair[0] > 0), default=math.inf)


def cgroup_memory(root: Path = Path("/")) -> float:
    """Return the tightest memory limit of this process's cgroups, in bytes, or infinity."""
    found = (
        _numbers(folder, "memory.max") or _numbers(folder, "memory.limit_in_bytes")
        for folder in _cgroups(root, "memory")
    )
    return min((limit for limits in found for limit in limits), default=math.inf)


@functools.cache
def cpus() -> int:
    """Return the number of usable CPUs. Unlike `os.cpu_count`, this obeys affinity and quotas."""
    has_affinity = hasattr(os, "sched_getaffinity")
    count = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return math.ceil(min(count, cgroup_quota()))


@functools.cache
def _set_by_environment() -> int | None:
    # OpenMP takes a list, with a count for each level of nesting.
    words = (os.environ.get(name, "").partition(",")[0].strip() for name in _THREAD_VARIABLES)
    return min((int(word) for word in words if word.isdecimal() and int(word)), default=None)


def thread_count(wish: int | None = None) -> int:
    """Return `wish`, else the environment's thread limit, else all CPUs; never more than `cpus`."""
    return min(wish or _set_by_environment() or cpus(), cpus())
