import functools
import math
import os

import numpy as np
import pytest

import memtui
from memtui.core import limits
from memtui.errors import InputError
from memtui_kernels import allowance

V2, V1 = "0::/job/step", "4:cpu,cpuacct:/job/step\n3:memory:/job/step\n2:pids:/other"


def tree(root, groups, files):
    named = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in {"proc/self/cgroup": groups, **named}.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{text}\n")
    return root


@pytest.mark.parametrize(
    ("groups", "files", "cores"),
    [
        (V2, {"cpu.max": "max 100000"}, math.inf),
        (V2, {"cpu.max": "100000 100000"}, 1),
        (V2, {"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"}, 1.5),
        (V1, {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, math.inf),
        (V1, {"cpu/job/cpu.cfs_quota_us": 50000, "cpu/job/cpu.cfs_period_us": 100000}, 0.5),
    ],
)
def test_cpu_quotas(tmp_path, groups, files, cores):
    assert allowance.cgroup_quota(tree(tmp_path, groups, files)) == cores


@pytest.mark.parametrize(
    ("groups", "files", "limit"),
    [
        (V2, {"job/step/memory.max": "max"}, math.inf),
        (V2, {"memory.max": 500}, 500),
        (V2, {"job/memory.max": 500, "job/step/memory.max": 900}, 500),
        (V1, {"memory/memory.limit_in_bytes": 500}, 500),
        (V1, {"memory/job/memory.limit_in_bytes": 500, "memory/memory.limit_in_bytes": 2**63}, 500),
        (V1, {"memory/other/memory.limit_in_bytes": 500}, math.inf),  # another controller's group
    ],
)
def test_memory_limits(tmp_path, groups, files, limit):
    assert allowance.cgroup_memory(tree(tmp_path, groups, files)) == limit


def test_a_file_too_large_for_the_container_is_refused(tmp_path, monkeypatch):
    root = tree(tmp_path, V2, {"job/memory.max": 1000})
    monkeypatch.setattr(limits, "cgroup_memory", functools.partial(allowance.cgroup_memory, root))
    monkeypatch.setattr(limits, "memory_bytes", limits.memory_bytes.__wrapped__)
    np.save(tmp_path / "keys.npy", np.eye(64))
    with pytest.raises(InputError, match="this container or job may use"):
        memtui.analyze(tmp_path / "keys.npy")


def test_a_quota_limits_the_cpus(monkeypatch):
    monkeypatch.setattr(allowance, "cgroup_quota", lambda: 0.5)
    assert allowance.cpus.__wrapped__() == 1


@pytest.mark.parametrize(
    ("variables", "wish", "count"),
    [
        ({}, None, 16),
        ({}, 64, 16),
        ({"SLURM_CPUS_PER_TASK": "4"}, None, 4),
        ({"SLURM_CPUS_PER_TASK": "4"}, 8, 8),
        ({"SLURM_CPUS_PER_TASK": "4", "OMP_NUM_THREADS": "3,2"}, None, 3),
        ({"NSLOTS": "64"}, None, 16),
        ({"OMP_NUM_THREADS": "0", "NCPUS": "many", "NSLOTS": "", "PBS_NUM_PPN": "-1"}, None, 16),
    ],
)
def test_the_wish_then_the_environment_then_the_cpus(monkeypatch, variables, wish, count):
    monkeypatch.setattr(os, "environ", variables)
    monkeypatch.setattr(allowance, "cpus", lambda: 16)
    monkeypatch.setattr(allowance, "_set_by_environment", allowance._set_by_environment.__wrapped__)
    assert allowance.thread_count(wish) == count
