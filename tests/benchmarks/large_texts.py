"""What the first 256 tokens of a 200 MB file cost, beside those of a 1 MB file."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import report
from memtui.commands.cache.trial import PASSAGE

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
_TURNS = [("user", "Tell me a story."), ("assistant", PASSAGE.read_text()[:600])]
_CHAT = json.dumps({"messages": [{"role": role, "content": text} for role, text in _TURNS]})
# Each file is a start, a part that repeats, and an end.
KINDS = {
    "prose": ("", PASSAGE.read_text(), ""),
    "JSON Lines": ("", _CHAT + "\n", ""),
    "one JSON list": ("[", _CHAT + ",", _CHAT + "]"),
}


def _cost(path):
    """Return the whole command's seconds and its peak resident memory in MB."""
    words = ["-m", "memtui", "cache", MODEL, "--text", path, "--tokens", "256", "--no-verify"]
    start = time.perf_counter()
    process = subprocess.Popen(
        [sys.executable, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss / 1000


def _write(path, parts, size):
    start, middle, end = parts
    with path.open("w") as file:
        file.writelines([start, *[middle] * (size // len(middle)), end])
    return path


def run():
    report.targets()
    with tempfile.TemporaryDirectory() as folder:
        for kind, parts in KINDS.items():
            paths = [_write(Path(folder, str(mb)), parts, mb * 10**6) for mb in (1, 200)]
            small, large = np.min([list(map(_cost, paths)) for _ in range(3)], axis=0)
            seconds, memory = large / small
            report.target(
                f"256 tokens of 200 MB of {kind}, against 1 MB",
                f"{large[0]:.1f} s, {seconds:.2f}×; {large[1]:,.0f} MB, {memory:.2f}×",
                "1.2×",
                max(seconds, memory) <= 1.2,
            )
