"""A first run, with an empty kernel cache, over a second one. The two take turns.

The floor is what Numba itself takes to compile anything: a kernel that only stores a number.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time

from benchmarks import report
from benchmarks.responsiveness import MEASURED, cpu_seconds, until
from terminal import Terminal

_ROUNDS = 3
_TRIVIAL = """
import numpy as np
from memtui_kernels.runtime.kernel import Kernel

def task(number, buffer, job):
    buffer[0] = 1

Kernel(task).run(1, (np.zeros(1),), 1, 1)
"""


def _children_seconds():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])


def _python(*arguments):
    def timed(cache):
        start, used = time.perf_counter(), _children_seconds()
        variables = os.environ | {"MEMTUI_CACHE_DIR": cache}
        done = subprocess.run(
            [sys.executable, *arguments], env=variables, capture_output=True, check=True
        )
        return time.perf_counter() - start, _children_seconds() - used, done.stdout

    return timed


def _explorer(cache):
    with Terminal(MEMTUI_CACHE_DIR=cache) as terminal:
        found = until(terminal, MEASURED) - terminal.started, cpu_seconds(terminal), None
        terminal.wait_for("8 trials")
        return found


def _compare(work, timed, wanted=None):
    cold, warm = [], []
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            cold.append(timed(cache))
            warm.append(timed(cache))
    assert len({output for *_, output in cold + warm}) == 1, "the figures differ"
    best = [[min(run[clock] for run in runs) for runs in (cold, warm)] for clock in (0, 1)]
    cells = [f"{first:.2f} / {second:.2f} s = {first / second:.1f}×" for first, second in best]
    first, second = best[0]
    verdict = "met" if wanted and first <= wanted * second else "**missed**"
    report.row(work, *cells, *([f"{wanted}×", verdict] if wanted else ["", ""]))


def run():
    report.table(f"first run over second, best of {_ROUNDS}", "waited", "CPU time", "target", "")
    _compare("`memtui recall`", _python("-m", "memtui", "recall"), 5)
    _compare("the explorer's first measured frame", _explorer, 2.5)
    _compare("`memtui recall -s softmax`", _python("-m", "memtui", "recall", "-s", "softmax"))
    large = "recall", "-s", "softmax", "-M", "100k"
    _compare("the same with `-M 100k`, on threads", _python("-m", "memtui", *large))
    _compare("the floor: a kernel that does nothing", _python("-c", _TRIVIAL))
