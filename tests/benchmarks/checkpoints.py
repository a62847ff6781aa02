"""Comparing two random checkpoints of 1.1B parameters. It needs Linux and 5 GB of disk."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.large_models import SMALL, write_safetensors
from memtui.commands.analyze.question import AnalyzeQuestion
from memtui.commands.analyze.tensors import TensorGate
from memtui.progress import silent
from memtui.sources import selection


def _whole_command(new, old):
    """Return its seconds and its peak resident memory in GB."""
    words = ["-m", "memtui", "analyze", new, "--baseline", old, "--max-change", "2", "--json"]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, *words], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9


def _read_and_widen(*folders):
    """With the safetensors package, a tensor at a time."""
    from safetensors import safe_open

    for file in (file for folder in folders for file in folder.glob("*.safetensors")):
        with safe_open(file, "np") as opened:
            for name in opened.offset_keys():
                opened.get_tensor(name).astype(np.float32)


def _read_and_widen_in_chunks(*checkpoints):
    """With memtui's own reader, whose chunks stay in the CPU's cache."""
    for tensor in (tensor for each in checkpoints for tensor in each.tensors.values()):
        for chunk in tensor.chunks():
            chunk.astype(np.float32)


def run():
    report.targets()
    with tempfile.TemporaryDirectory() as new, tempfile.TemporaryDirectory() as old:
        folders = Path(new), Path(old)
        if not (writer := os.fork()):  # a child's peak memory would count PyTorch's in this one
            for seed, folder in enumerate(folders):
                write_safetensors(folder, SMALL, seed)
            os._exit(0)
        os.waitpid(writer, 0)
        seconds, memory = _whole_command(new, old)
        work = "analyze --max-change, two 1.1B checkpoints"
        report.target(work, f"{memory:.2f} GB, {seconds:.0f} s", "1 GB", memory <= 1)
        opened = [selection.checkpoint(folder) for folder in folders]
        gate = TensorGate(AnalyzeQuestion(source=new, baseline=old, max_change=2), *opened)
        ours, *plain = report.best_times(
            lambda: gate.run(silent),
            lambda: _read_and_widen_in_chunks(*opened),
            lambda: _read_and_widen(*folders),
            rounds=3,
        )
        for how, theirs in zip(("in chunks", "with safetensors"), plain, strict=True):
            report.target(
                f"the tensors' pass, against reading and widening {how}",
                f"{ours:.2f} s against {theirs:.2f} s, {ours / theirs:.2f}×",
                "1.5×",
                ours <= 1.5 * theirs,
            )
