"""A trial whose keys and values are both rounded, beside the same trial unrounded."""

import functools

import memtui
from benchmarks import report
from memtui.core.number_formats import FORMATS


def run():
    report.targets()
    trial = functools.partial(memtui.measure, "relu2", memories=2**17, trials=1)
    for rotate in (False, True):
        contenders = [
            functools.partial(trial, key_format=name, value_format=name, rotate=rotate)
            for name in FORMATS
        ]
        plain, *times = report.best_times(*contenders, seconds=5)
        report.target(
            f"relu2, M = 2¹⁷, each format{', rotated' * rotate}, of the unrounded time",
            f"{min(times) / plain:.2f}× to {max(times) / plain:.2f}×",
            "at most 2×",
            max(times) <= 2 * plain,
        )
