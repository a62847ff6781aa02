"""Shared servers: awkward caches, threading layers, CPU limits and other vector widths."""

import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import memtui
from memtui_kernels.runtime import cache
from terminal import MEMTUI, Terminal, environment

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


@pytest.mark.slow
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


@pytest.mark.slow
def test_the_very_first_recall_compiles_no_kernel_for_its_chart(tmp_path):
    output_of(start([*MEMTUI, "recall"], MEMTUI_CACHE_DIR=tmp_path))
    assert {file.name.split(".")[1] for file in tmp_path.iterdir()} == {"draw", "recall"}


@pytest.mark.slow
def test_an_edit_to_a_callee_in_another_file_is_not_served_stale(tmp_path):
    copy = shutil.copytree(Path(cache.__file__).parents[1], tmp_path / "memtui_kernels")
    text = "from memtui_kernels.draw import *; print(draw(Stream(2, 0, 0, 0), 0, 1)[0, 0])"
    before = script(text, PYTHONPATH=tmp_path, MEMTUI_CACHE_DIR=tmp_path / "cache")
    callee = copy / "elementary.py"
    callee.write_text(
        callee.read_text("utf-8").replace(
            "return quarter_turns *", "return -1.0 * quarter_turns *"
        ),
        "utf-8",
    )
    assert float(script(text, PYTHONPATH=tmp_path, MEMTUI_CACHE_DIR=tmp_path / "cache")) == -float(
        before
    )


@pytest.mark.slow
def test_a_read_only_home_falls_back_to_a_private_temporary_folder(tmp_path):
    # A path through a file cannot be written, even by root. The install itself never is.
    (blocked := tmp_path / "file").touch()
    unset = dict.fromkeys(["MEMTUI_CACHE_DIR", "NUMBA_CACHE_DIR", "XDG_CACHE_HOME"])
    assert_right(start(RECALL, HOME=blocked, TMPDIR=tmp_path, **unset))
    [fallback] = tmp_path.glob("memtui-*")
    assert fallback.stat().st_mode & 0o777 == 0o700
    assert list(fallback.iterdir())


@pytest.mark.slow
def test_with_nowhere_to_write_it_compiles_in_memory():
    text = (
        "from memtui_kernels import draw; from memtui_kernels.runtime import cache;"
        " cache.folder = lambda: None;"
        " print(draw.draw(draw.Stream(1, 0, 0, 0), 0, 1)[0, 0])"
    )
    assert abs(float(script(text))) == pytest.approx(1)


@pytest.mark.slow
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
                pinned + "import memtui.cli.main; memtui.cli.main.main()",
                *RECALL[3:],
                "--threads",
                "64",
            ]
        )
    )


def test_fewer_threads_than_the_pool_has():
    assert_right(start([*RECALL, "--threads", "2"], NUMBA_NUM_THREADS=5))


OWN_PARALLEL_CODE = """
import multiprocessing, numba, os, warnings
warnings.filterwarnings("ignore", "This process")
@numba.njit(parallel=True)
def own(count):
    total = 0
    for i in numba.prange(count):
        total += i
    return total
def ratio(_):
    import memtui
    return memtui.measure(**{small}).ratio
{before}
own(100)
with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map_async(ratio, [0]).get(120))
"""


@pytest.mark.slow
@linux_only
@pytest.mark.parametrize("before", ["", "import memtui_kernels.runtime.threads"])
def test_a_fork_after_the_users_own_parallel_code(before):
    text = OWN_PARALLEL_CODE.format(small=SMALL, before=before)
    assert float(script(text)) == memtui.measure(**SMALL).ratio


def test_a_process_that_is_no_fork_keeps_its_threads():
    text = (
        "import numba; numba.get_num_threads(); from memtui_kernels.runtime import threads;"
        " threads.thread_count = lambda _: 3; print(threads.allowed())"
    )
    assert script(text, NUMBA_NUM_THREADS=3) == "3\n"


@pytest.mark.slow
def test_an_old_tbb_is_passed_over_in_silence():
    old_tbb = (
        "from numba.np.ufunc import parallel; from unittest.mock import Mock;"
        " parallel.CDLL = lambda _: Mock(TBB_runtime_interface_version=lambda: 12050);"
    )
    _, warning = start([sys.executable, "-c", old_tbb + "parallel.get_num_threads()"]).communicate()
    assert "12050" in warning
    text = old_tbb + "import memtui.cli.main; memtui.cli.main.main()"
    assert_right(start([sys.executable, "-c", text, *RECALL[3:]]))


@linux_only
def test_no_semaphore_is_left_under_the_start_method_of_python_3_14():
    text = (
        "import memtui.cli.main, memtui.experiments.trials, multiprocessing, sys;"
        " from unittest.mock import Mock; multiprocessing.set_start_method('forkserver');"
        " memtui.cli.main.sys = Mock(wraps=sys, argv=sys.argv, version_info=(3, 14));"
        " memtui.cli.main.main()"
    )
    assert_right(start([sys.executable, "-c", text, *RECALL[3:]]))


@pytest.mark.parametrize(
    ("variables", "flag"),
    [({"SLURM_CPUS_PER_TASK": 1}, []), ({"OMP_NUM_THREADS": 64}, ["--threads", "1"])],
)
def test_a_command_passes_its_threads_on_to_other_libraries(variables, flag):
    text = """
import memtui.cli.main, sys, types
def report(_):
    import numpy, pyarrow, threadpoolctl
    from memtui_kernels.runtime import threads
    [blas] = threadpoolctl.ThreadpoolController().select(user_api="blas").info()
    print(blas["num_threads"], pyarrow.cpu_count(), threads.allowed())
    return 0
sys.modules["memtui.cli.output"] = types.SimpleNamespace(run=report)
memtui.cli.main.main()
"""
    assert output_of(start([sys.executable, "-c", text, "size", *flag], **variables)) == "1 1 1\n"


WAITING = ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT", "KMP_BLOCKTIME", "OPENBLAS_THREAD_TIMEOUT")


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({}, "None 1000 0 20"),
        ({"OMP_WAIT_POLICY": "active"}, "active None None 20"),
        ({"GOMP_SPINCOUNT": 7, "KMP_BLOCKTIME": 8, "OPENBLAS_THREAD_TIMEOUT": 9}, "None 7 8 9"),
    ],
)
def test_idle_threads_soon_sleep_unless_the_user_says_otherwise(own, expected):
    text = f"""
import memtui.cli.main, os, sys, types
def report(_):
    assert not {{"numpy", "numba", "torch"}} & set(sys.modules), "too late for their runtimes"
    print(*map(os.environ.get, {WAITING}))
    return 0
sys.modules["memtui.cli.output"] = types.SimpleNamespace(run=report)
memtui.cli.main.main()
"""
    process = start([sys.executable, "-c", text, "recall"], **dict.fromkeys(WAITING) | own)
    assert output_of(process).strip() == expected


# The libraries come first, as they choose by `sys.platform`, which cannot be simulated.
AS_ON_WINDOWS = """
import locale, os, select, signal, numba, numpy.random, rich.progress
for module, names in {
    os: "getuid sysconf register_at_fork sched_getaffinity nice fork",
    signal: "SIGPIPE SIGHUP SIGTSTP",
    select: "poll",
    locale: "nl_langinfo CODESET",
}.items():
    for name in names.split():
        vars(module).pop(name, None)
import memtui.cli.main
memtui.cli.main.main()
"""


@pytest.mark.slow
def test_without_the_names_that_windows_lacks(tmp_path):
    command = [sys.executable, "-c", AS_ON_WINDOWS]
    np.save(keys := tmp_path / "keys.npy", np.eye(8))
    assert "recall" in output_of(start([*command, "--help"]))
    assert "relu2" in output_of(start([*command, "analyze", keys, "-s", "relu2"]))
    assert "outer" in output_of(start(command))  # one frame
    with Terminal(command=command) as terminal:
        assert terminal.wait_for_exit() == 2
        terminal.wait_for("memtui: the explorer needs a Unix terminal; run it in WSL")


@pytest.mark.slow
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
