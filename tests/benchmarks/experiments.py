"""Streamed experiments: speed, scaling and memory."""

import functools
import subprocess
import sys

import numpy as np

import memtui
import naive
from benchmarks import peers, report
from memtui.commands.recall.answer import recall_character
from memtui.experiments.settings import Settings
from memtui_kernels.draw import Stream, draw
from memtui_kernels.recall import SPAN, RunningSums
from memtui_kernels.sigma import Sigma
from terminal import MEMTUI

# A child's peak memory starts from its parent's, so a small process does the launching.
_LAUNCHER = (
    "import resource, subprocess, sys, time; start = time.perf_counter();"
    "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL);"
    "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


def command(arguments, repeats=1):
    """A whole command's best time, and its peak memory in MB."""
    launch = [sys.executable, "-c", _LAUNCHER, *MEMTUI, *arguments.split()]
    runs = [subprocess.check_output(launch).split() for _ in range(repeats)]
    seconds, peak = min((float(seconds), int(peak)) for seconds, peak in runs)
    return seconds, peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def trial(store, **options):
    return functools.partial(memtui.measure, store, **{"memories": 2**20, "trials": 1} | options)


def _against_numpy():
    for store in ("softmax", "relu2"):
        peer = functools.partial(peers.numpy_experiment, store, 2**20, 64, 64, 8.0)
        assert abs(peer() / trial(store)().ratio - 1) < 0.2  # other draws: each is off by up to 5%
        ours, alone, theirs = report.best_times(
            trial(store), trial(store, threads=1), peer, seconds=6
        )
        report.target(
            f"{store} trial, M = 2²⁰, against blocked NumPy",
            f"{report.ms(ours)}, {theirs / ours:.1f}×",
            "15×",
            theirs / ours >= 15,
        )
        report.target(
            "the same, two threads against one", f"{alone / ours:.2f}×", "1.7×", alone / ours >= 1.7
        )


def _extras():
    stores = [Settings.of(store, memories=2048) for store in ("outer", "relu", "relu2", "softmax")]
    [frame] = report.best_times(lambda: [recall_character(settings, "A") for settings in stores])
    report.target("a Character frame, M = 2,048", report.ms(frame), "30 ms", frame < 0.03)
    for memories in (2048, 2**17):
        clean, noisy = report.best_times(
            *(trial("softmax", memories=memories, trials=8, similarity=rho) for rho in (1, 0.9)),
            seconds=4,
            rounds=20,  # the difference is smaller than a shared machine's drift
        )
        report.target(
            f"noisy against clean queries, M = {memories:,}",
            f"{noisy / clean - 1:+.0%}",
            "+10%",
            noisy <= 1.1 * clean,
        )
    # At its usual rate delta stops early, once nothing older can matter. A tiny one prevents that.
    for name, flags, options in (
        ("delta", "-s delta --lr 1e-6", {"store": "delta", "lr": 1e-6}),
        ("top-1", "--top1", {"store": "outer", "top1": True}),
    ):
        small, large = report.best_times(
            *(trial(**options, memories=m) for m in (10**5, 10**6)), seconds=4
        )
        report.target(
            f"{name}, time at M = 10⁶ against 10⁵",
            f"{large / small:.1f}×",
            "about 10×",
            large / small < 11,
        )
        less, more = (
            command(f"recall {flags} -M {m} --trials 1 --json")[1] for m in ("1e6", "1e7")
        )
        report.target(
            f"{name}, peak memory at M = 10⁶ and 10⁷",
            f"{less:.0f} and {more:.0f} MB",
            "flat",
            more < 1.1 * less,
        )


def _drift():
    """The fused sum over 10⁹ memories, against the float64 reference on the same draws."""
    keys, values, total, step = Stream(4, 0, 0, 0), Stream(2, 0, 0, 1), 10**9, 128 * SPAN
    query = draw(keys, 0, 1)
    sums, expected = RunningSums(Sigma("exp", beta=8.0), query, 2, np.array([0])), np.zeros(2)
    for start in range(0, total, step):
        stop = min(start + step, total)
        sums.add(keys, values, start, stop)
        weights = naive.weights("softmax", draw(keys, start, stop), query, 8.0, normalise=False)[0]
        weights[: start == 0] = 0
        expected += weights @ draw(values, start, stop).astype(float)
    error = naive.relative_error(sums.vectors[0] * np.exp(8 * (sums.peak - 1)), expected)
    report.target(
        "error against float64 at M = 10⁹ (softmax, d_k = 4)", f"{error:.1e}", "1e-4", error < 1e-4
    )


def run():
    report.targets()
    _against_numpy()
    seconds, _ = command("capacity", repeats=3)
    report.target("`memtui capacity`", f"{seconds:.1f} s", "5 s", seconds <= 5)
    less, more = (command(f"recall -s softmax -M {m} --trials 1")[1] for m in ("1e6", "1e8"))
    report.target(
        "peak memory at M = 10⁶ and 10⁸",
        f"{less:.0f} and {more:.0f} MB",
        "+10%, 400 MB",
        more <= min(1.1 * less, 400),
    )
    _extras()
    _drift()
