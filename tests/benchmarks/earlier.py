"""This version's time over an earlier one's, on work from every suite. The two take turns.

    git worktree add ../earlier COMMIT
    MEMTUI_EARLIER=../earlier python tests/benchmarks earlier earlier_explorer

If that version needs another release of a library, add `pip install --target ../earlier NAME==X`.

Only the released interface is used, so any two versions can be compared.
"""

import contextlib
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
from terminal import MEMTUI, environment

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


def compare(suite, work, versions, timed, rounds, allowed=_ALLOWED, shown=report.ms):
    """The median of the rounds' ratios, which a slow spell of the machine moves least."""
    times = []
    for number in range(-1, rounds):  # the first warms them up
        order = slice(None, None, -1 if number % 2 else 1)
        times.append([timed(version) for version in versions[order]][order])
    ratio = statistics.median(now / then for now, then in times[1:])
    best = (shown(min(column)) for column in zip(*times[1:], strict=True))
    report.row(suite, work, *best, f"{ratio:.2f}", "met" if ratio <= allowed else "**missed**")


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

        compare(suite, f"`{call}`", servers, timed, 15)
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


@contextlib.contextmanager
def both_versions(allowed):
    """Start the table, and give each version's variables, in a folder of scratch files."""
    folders = [Path(__file__).resolve().parents[2], Path(os.environ["MEMTUI_EARLIER"]).resolve()]
    here = Path.cwd()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        report.table("suite", "work", "now", "earlier", "ratio", f"within {allowed}")
        yield [
            {
                "PYTHONPATH": f"{folder}:{folder}/kernels",
                "PYTHONDONTWRITEBYTECODE": None,
                "MEMTUI_CACHE_DIR": f"{scratch}/{number}",
            }
            for number, folder in enumerate(folders)
        ]
        os.chdir(here)


def has_an_earlier_version():
    if "MEMTUI_EARLIER" not in os.environ:
        print("\nSet MEMTUI_EARLIER to a checkout of another version, to compare with it.")
    return "MEMTUI_EARLIER" in os.environ


def run():
    if not has_an_earlier_version():
        return
    with both_versions(_ALLOWED) as versions:
        _write_inputs()
        _calls(versions)
        for words in _COMMANDS:
            compare("responsiveness", f"`memtui {words}`", versions, partial(_command, words), 21)
        compare("first_run", "`memtui recall`, compiling", versions, _first_run, 5)
