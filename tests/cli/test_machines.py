"""Shared servers: awkward caches, threading layers, CPU limits and other vector widths."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import memtui
from memtui_kernels.runtime import cache, threads
from terminal import MEMTUI, environment

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses Linux's scheduler calls")
SMALL = {"store": "softmax", "memories": 5000, "trials": 2}
RECALL = [*MEMTUI, "recall", "-s", "softmax", "-M", "5000", "--trials", "2", "--json"]


def start(command, **variables):
    return subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=environment(**variables),
    )


def output_of(process):
    out, err = process.communicate()
    assert (process.returncode, err) == (0, "")
    return out


def assert_right(process):
    assert json.loads(output_of(process))["rows"][0]["ratio"] == memtui.measure(**SMALL).ratio


def script(text, **variables):
    return output_of(start([sys.executable, "-c", text], **variables))


def test_two_first_runs_at_once_and_then_a_damaged_cache(tmp_path):
    for process in [start(RECALL, MEMTUI_CACHE_DIR=tmp_path) for _ in range(2)]:
        assert_right(process)
    files = sorted(tmp_path.iterdir())
    assert {file.suffix for file in files} == {".kernel"}
    written = [file.stat().st_mtime_ns for file in files]
    assert_right(start(RECALL, MEMTUI_CACHE_DIR=tmp_path))
    assert [file.stat().st_mtime_ns for file in files] == written  # loaded, not compiled again
    for index, file in enumerate(files):
        data = file.read_bytes()
        middle = len(data) // 2
        file.write_bytes(data[:middle] + (b"" if index % 2 else bytes(64) + data[middle + 64 :]))
    assert_right(start(RECALL, MEMTUI_CACHE_DIR=tmp_path))


def test_an_edit_to_a_callee_in_another_file_is_not_served_stale(tmp_path):
    copy = shutil.copytree(Path(cache.__file__).parents[1], tmp_path / "memtui_kernels")
    text = "from memtui_kernels.draw import *; print(draw(Stream(2, 0, 0, 0), 0, 1)[0, 0])"
    before = script(text, PYTHONPATH=tmp_path, MEMTUI_CACHE_DIR=tmp_path / "cache")
    callee = copy / "cpu" / "elementary.py"
    callee.write_text(
        callee.read_text("utf-8").replace(
            "return quarter_turns *", "return -1.0 * quarter_turns *"
        ),
        "utf-8",
    )
    assert float(script(text, PYTHONPATH=tmp_path, MEMTUI_CACHE_DIR=tmp_path / "cache")) == -float(
        before
    )


def test_a_read_only_home_falls_back_to_a_private_temporary_folder(tmp_path):
    # A path through a file cannot be written, even by root. The install itself never is.
    (blocked := tmp_path / "file").touch()
    unset = dict.fromkeys(["MEMTUI_CACHE_DIR", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME"])
    assert_right(start(RECALL, HOME=blocked, TMPDIR=tmp_path, **unset))
    [fallback] = tmp_path.glob("memtui-*")
    assert fallback.stat().st_mode & 0o777 == 0o700
    assert list(fallback.iterdir())


def test_with_nowhere_to_write_it_compiles_in_memory():
    text = (
        "from memtui_kernels import draw; from memtui_kernels.runtime import cache;"
        " cache.folder = lambda: None;"
        " print(draw.draw(draw.Stream(1, 0, 0, 0), 0, 1)[0, 0])"
    )
    assert abs(float(script(text))) == pytest.approx(1)


@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_library_calls_from_several_threads_and_from_forks(layer):
    text = f"""
import memtui, multiprocessing, warnings
from concurrent.futures import ThreadPoolExecutor
warnings.filterwarnings("ignore", "This process")  # Python's own note on fork with threads
def ratios(_):
    return memtui.measure(**{SMALL}).ratio, memtui.measure("lstsq", memories=300).ratio
with ThreadPoolExecutor(6) as pool:
    results = list(pool.map(ratios, range(24)))
with multiprocessing.get_context("fork").Pool(2) as pool:
    results += pool.map_async(ratios, range(2)).get(120)
print(*set(results))
"""
    expected = memtui.measure(**SMALL).ratio, memtui.measure("lstsq", memories=300).ratio
    assert script(text, NUMBA_THREADING_LAYER=layer).strip() == str(expected)


@linux_only
def test_one_allowed_core_and_too_many_threads():
    pinned = f"import os, sys; os.sched_setaffinity(0, {{{min(os.sched_getaffinity(0))}}}); "
    assert (
        script(pinned + "from memtui_kernels.runtime import threads; print(threads.allowed())")
        == "1\n"
    )
    assert_right(
        start(
            [
                sys.executable,
                "-c",
                pinned + "import memtui.cli; memtui.cli.main()",
                *RECALL[3:],
                "--threads",
                "64",
            ]
        )
    )


def test_fewer_threads_than_the_pool_has():
    assert_right(start([*RECALL, "--threads", "2"], NUMBA_NUM_THREADS=5))


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "max 100000"}, float("inf")),
        ({"cpu.max": "100000 100000"}, 1),
        ({"job/cpu.max": "150000 100000", "job/step/cpu.max": "max 100000"}, 1.5),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, float("inf")),
        (
            {"cpu/job/step/cpu.cfs_quota_us": "50000", "cpu/job/step/cpu.cfs_period_us": "100000"},
            0.5,
        ),
    ],
)
def test_cgroup_quotas(tmp_path, files, cores):
    for name, text in {
        "proc/self/cgroup": "0::/job/step",
        **{f"sys/fs/cgroup/{k}": v for k, v in files.items()},
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads.cgroup_quota(tmp_path) == cores


def test_a_quota_limits_the_threads(monkeypatch):
    monkeypatch.setattr(threads, "cgroup_quota", lambda: 0.5)
    assert threads.allowed.__wrapped__() == 1


def test_other_vector_widths_pass_the_check():
    """The AVX-512 tile shape runs anywhere, and plain x86-64 has neither AVX nor fused multiply."""
    builds = [{"MEMTUI_LANES": 64}]
    if platform.machine() == "x86_64":
        builds.append({"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"})
    wide, *plain = (
        json.loads(output_of(run))["machine"]
        for run in [start([*MEMTUI, "check", "--json"], **build) for build in builds]
    )
    assert wide["lanes"] == 64
    assert all(machine["vector_bits"] == 128 for machine in plain)
