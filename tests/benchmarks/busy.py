"""Whole commands while other processes keep every core busy, over the same on one thread; and on
an idle machine, over the same with threads that spin for as long as their runtimes would have them.

The ways take turns. This downloads distilgpt2. MEMTUI_BUSY=sweep,heads times only those commands.
"""

import contextlib
import importlib.util
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import report
from memtui_kernels.allowance import cpus
from terminal import MEMTUI

_ALLOWED, _ROUNDS = 1.3, 3
_MODEL = "hf:distilbert/distilgpt2"
_COMMANDS = [
    "recall -s softmax -M 100k",
    "recall -s lstsq -M 2048 -d 1024",
    "sweep -M 16:4096",
    "capacity",
    "size -s delta --bytes 100kB",
    "analyze keys.npy",
]
_ON_A_MODEL = [
    f"heads {_MODEL}",
    f"ask {_MODEL} 'She lives in Spain and speaks fluent'",
    f"cache {_MODEL} --engine llama.cpp",
]
# The runtimes' own defaults. OpenBLAS takes 0 for its own.
_SPINNING = {"GOMP_SPINCOUNT": "300000", "KMP_BLOCKTIME": "200", "OPENBLAS_THREAD_TIMEOUT": "0"}
# It ends by itself if this process is killed.
_SPINNER = f"import os\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"


@contextlib.contextmanager
def _every_core_busy():
    with contextlib.ExitStack() as stack:
        for _ in range(cpus()):
            spinner = stack.enter_context(subprocess.Popen([sys.executable, "-c", _SPINNER]))
            stack.callback(spinner.kill)
        yield


def _seconds(command, variables, folder):
    start, arguments = time.perf_counter(), [*MEMTUI, *shlex.split(command)]
    subprocess.run(
        arguments, cwd=folder, env=os.environ | variables, capture_output=True, check=True
    )
    return time.perf_counter() - start


def _best(folder, *ways):
    return np.min([[_seconds(*way, folder) for way in ways] for _ in range(_ROUNDS)], axis=0)


def _compare(command, folder):
    ours = command, {}
    _seconds(*ours, folder)  # to compile and to download
    idle = _best(folder, ours, (command, _SPINNING))
    with _every_core_busy():
        busy = _best(folder, ours, (f"{command} --threads 1", {}))
    cells = [f"{mine:.2f} / {other:.2f} s = {mine / other:.2f}×" for mine, other in (idle, busy)]
    verdict = "met" if busy[0] <= _ALLOWED * busy[1] else "**missed**"
    report.row(f"`{command}`", *cells, f"{_ALLOWED}×", verdict)


def run():
    commands = _COMMANDS + (_ON_A_MODEL if importlib.util.find_spec("transformers") else [])
    if chosen := os.environ.get("MEMTUI_BUSY"):
        commands = [each for each in commands if each.split()[0] in chosen.split(",")]
    ratios = "idle, over the runtimes' spinning", "busy, over one thread"
    report.table(f"best of {_ROUNDS}", *ratios, "target when busy", "")
    with tempfile.TemporaryDirectory() as folder:
        keys = np.random.default_rng(0).standard_normal((5000, 768), np.float32)
        np.save(Path(folder, "keys.npy"), keys)
        for command in commands:
            _compare(command, folder)
