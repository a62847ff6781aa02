"""This version's time over an earlier one's, on work from every suite. The two take turns.

    git worktree add ../earlier COMMIT
    MEMTUI_EARLIER=../earlier python tests/benchmarks earlier

Only the released interface is used, so any two versions can be compared.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import parquet
from safetensors.numpy import save_file

from benchmarks import report
from benchmarks.responsiveness import FRAME_END, MEASURED, press, until
from terminal import LEFT, MEMTUI, RIGHT, Terminal, environment

_ALLOWED = 1.05
_SERVER = """
import sys, time, memtui, numpy as np

keys, values = np.load("keys.npy"), np.load("values.npy")
cube = memtui.Store("cube", lambda s: abs(s) ** 3)
memories = {name: memtui.Memory(name) for name in ("relu2", "softmax", "lstsq")}
narrow = keys.reshape(-1, 64)
for memory in memories.values():
    memory.write(narrow, narrow)
for line in sys.stdin:
    work, best, end = compile(line, "", "eval"), 1e9, time.perf_counter() + 0.15
    while (start := time.perf_counter()) < end:
        eval(work)
        best = min(best, time.perf_counter() - start)
    print(best, flush=True)
"""
_CALLS = [
    ("recall", "memories['softmax'].recall(narrow[0])"),
    ("recall", "memories['relu2'].recall(narrow[:256])"),
    (
        "memory",
        "memories['lstsq'].write(narrow[0], narrow[1]), memories['lstsq'].recall(narrow[0])",
    ),
    ("experiments", "memtui.measure()"),
    ("experiments", "memtui.measure('softmax', memories=2**20, trials=1)"),
    ("experiments", "memtui.sweep(memories='16:1024')"),
    ("experiments", "memtui.capacity('outer,relu2,lstsq', key_dim=32)"),
    ("experiments", "memtui.size(memories='100k')"),
    ("analyze", "memtui.analyze(keys, 'relu2')"),
    ("analyze", "memtui.analyze(keys, values=values)"),
    ("files", "memtui.analyze('keys.csv', 'outer')"),
    ("files", "memtui.analyze('keys.parquet', 'outer')"),
    ("heads", "memtui.heads('capture')"),
    ("cache", "memtui.cache('capture', engine='llama.cpp')"),
    ("sigmas", "memtui.measure(cube, memories=2**18, trials=1)"),
    ("rounding", "memtui.measure('softmax', memories=2**18, trials=1, key_format='q4_0')"),
]
_COMMANDS = ["--help", "recall --help", "size -M 100k", "recall"]


def _write_inputs():
    rng, positions = np.random.default_rng(0), np.arange(1024)
    keys, values = rng.standard_normal((2, 4000, 384), np.float32)
    np.save("keys.npy", keys)
    np.save("values.npy", values)
    np.savetxt("keys.csv", keys, "%.5f", ",")
    parquet.write_table(pa.table({"key": list(keys)}), "keys.parquet")
    tensors = {"positions": positions, "targets": positions // 2}
    for layer in range(4):
        for name, heads in (("queries", 12), ("keys", 4), ("values", 4)):
            tensors[f"layers.{layer}.{name}"] = rng.standard_normal((heads, 1024, 64), np.float32)
    save_file(tensors, "capture", {"memtui_capture": "1", "model_type": "llama"})


def _compare(suite, work, versions, timed, rounds):
    """The median of the rounds' ratios, which a slow spell of the machine moves least."""
    times = []
    for number in range(-1, rounds):  # the first warms them up
        order = slice(None, None, -1 if number % 2 else 1)
        times.append([timed(version) for version in versions[order]][order])
    ratio = statistics.median(now / then for now, then in times[1:])
    best = (report.ms(min(column)) for column in zip(*times[1:], strict=True))
    report.row(suite, work, *best, f"{ratio:.2f}", "met" if ratio <= _ALLOWED else "**missed**")


def _calls(versions):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    servers = [
        subprocess.Popen([sys.executable, "-c", _SERVER], env=environment(**each), **pipes)
        for each in versions
    ]
    for suite, call in _CALLS:

        def timed(server, call=call):
            time.sleep(0.05)  # for the other's threads to stop spinning
            print(call, file=server.stdin, flush=True)
            return float(server.stdout.readline())

        _compare(suite, f"`{call}`", servers, timed, 15)
    for server in servers:
        server.communicate()


def _command(words, variables):
    start = time.perf_counter()
    subprocess.run(
        [*MEMTUI, *words.split()], env=environment(**variables), capture_output=True, check=True
    )
    return time.perf_counter() - start


def _first_run(variables):
    with tempfile.TemporaryDirectory() as empty:
        return _command("recall", variables | {"MEMTUI_CACHE_DIR": empty})


def _start(pattern, variables):
    with Terminal(**variables) as terminal:
        return until(terminal, pattern) - terminal.started


def _repaint(variables):
    with Terminal(**variables) as terminal:
        terminal.wait_for("8 trials")
        terminal.settle()
        return statistics.median(press(terminal, key, 0.1)[0] for key in [RIGHT] * 8 + [LEFT] * 8)


def run():
    if not (earlier := os.environ.get("MEMTUI_EARLIER")):
        print("\nSet MEMTUI_EARLIER to a checkout of another version, to compare with it.")
        return
    folders, here = [Path(__file__).resolve().parents[2], Path(earlier).resolve()], Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        _write_inputs()
        versions = [
            {
                "PYTHONPATH": f"{folder}:{folder}/kernels",
                "PYTHONDONTWRITEBYTECODE": None,
                "MEMTUI_CACHE_DIR": f"{scratch}/{number}",
            }
            for number, folder in enumerate(folders)
        ]
        report.table("suite", "work", "now", "earlier", "ratio", f"within {_ALLOWED}")
        _calls(versions)
        for words in _COMMANDS:
            _compare("responsiveness", f"`memtui {words}`", versions, partial(_command, words), 21)
        _compare("responsiveness", "first frame", versions, partial(_start, FRAME_END), 21)
        _compare("responsiveness", "first measured frame", versions, partial(_start, MEASURED), 15)
        _compare("responsiveness", "key to repaint", versions, _repaint, 7)
        _compare("first_run", "`memtui recall`, compiling", versions, _first_run, 5)
        os.chdir(here)
