"""`cache --engine llama.cpp` beside the real llama-perplexity, which must be on the PATH."""

import inspect
import os
import re
import shutil
import statistics
import subprocess
import tempfile
import textwrap
import time
from pathlib import Path

import numpy as np

import memtui
from benchmarks import report
from benchmarks.experiments import command
from memtui.commands.cache.answer import PASSAGE
from memtui.commands.cache.plans import ENGINES
from memtui.commands.check import answer as selfcheck
from memtui.progress import silent
from memtui.sources.models.folder import Folder

MODEL, TOKENS = "hf:HuggingFaceTB/SmolLM2-135M-Instruct", 1024
SETTINGS = [("q5_1", True), ("q5_0", True), ("q4_1", True), ("q4_0", True), ("q4_0", False)]
TEXTS = {"the passage": PASSAGE.read_text(), "Python's textwrap.py": inspect.getsource(textwrap)}


def _perplexity(folder, flags, environment=None):
    """What it printed, and how long it took."""
    files = ["-m", "model.gguf", "-f", "text.txt", "--kl-divergence-base", "base"]
    sizes = f"-c {TOKENS} -b {TOKENS} --chunks 1 -t {selfcheck.machine()['threads']} --no-warmup"
    start = time.perf_counter()
    printed = subprocess.check_output(
        ["llama-perplexity", *files, *sizes.split(), *flags.split()],
        cwd=folder,
        env=os.environ | dict([environment.split("=")] if environment else []),
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )
    return printed, time.perf_counter() - start


def _against_the_engine(folder, name):
    """The seconds of each of its runs."""
    (folder / "text.txt").write_text(TEXTS[name] * 2)  # it wants twice the tokens that it uses
    times = [_perplexity(folder, "-fa on")[1]]
    # Its file of logits starts with a mark of 8 bytes, three sizes, and the ids that it used.
    ids = np.fromfile(folder / "base", np.int32, TOKENS, offset=20)
    for kind, rotate in SETTINGS:
        [row] = memtui.cache(
            MODEL, engine="llama.cpp", ids=ids, key_format=kind, value_format=kind, rotate=rotate
        )
        printed, seconds = _perplexity(folder, f"--kl-divergence {row.flags}", row.environment)
        kl, se = map(float, re.search(r"Mean\s+KLD:\s+(\S+) ±\s+(\S+)", printed).groups())
        report.target(
            f"KL of {kind}{'' if rotate else ', not rotated'}, on {name}",
            f"{row.kl:.4f} ± {row.kl_se:.4f} against {kl:.4f} ± {se:.4f}, {row.kl / kl - 1:+.0%}",
            "20%",
            abs(row.kl / kl - 1) <= 0.2,
        )
        times.append(seconds)
    return times


def _speed(seconds_a_setting):
    plans = len(ENGINES["llama.cpp"].pairs)
    seconds, peak = command(f"cache {MODEL} --engine llama.cpp --json")
    gain = plans * seconds_a_setting / seconds
    report.target(
        f"{plans} plans, verified, against {plans} times its median {seconds_a_setting:.1f} s",
        f"{seconds:.1f} s, {gain:.1f}×",
        "5×",
        gain >= 5,
    )
    _, bare = command(f"heads {MODEL} --text {PASSAGE} --tokens {TOKENS} --layer 0 --json")
    report.row("peak memory, beside one plain run's", f"{peak:.0f} MB, {bare:.0f} MB", "", "")


def run():
    if not shutil.which("llama-perplexity"):
        print("\nNo llama-perplexity on the PATH; conda-forge's llama.cpp has it.")
        return
    from benchmarks import gguf_writer

    model = Folder(MODEL, silent)
    model.fetch_weights(silent)
    report.targets()
    with tempfile.TemporaryDirectory() as name:
        gguf_writer.write(model.path, Path(name, "model.gguf"))
        times = [seconds for text in TEXTS for seconds in _against_the_engine(Path(name), text)]
    _speed(statistics.median(times))
