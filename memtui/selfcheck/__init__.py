"""Does this install, on this machine, give right answers?"""

import functools
import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numba

from memtui import __version__, api, extras
from memtui.errors import printable
from memtui.progress import Progress, silent
from memtui.results import Check
from memtui.selfcheck import formats, kernels
from memtui.selfcheck.comparing import Verdict
from memtui.stores import LADDER, STORES
from memtui_kernels.cpu import simd
from memtui_kernels.runtime import cache, threads

_TRIALS, _STANDARD_ERRORS = 32, 4.5  # a right answer strays this far once in 10,000 seeds


def _repeatable(most_threads: int | None) -> Verdict:
    if threads.workers_for(most_threads, 10) == 1:
        return True, "does not apply: there is one thread"
    one, many = (
        api.measure("softmax", memories=20_000, trials=2, threads=n).ratio
        for n in (1, most_threads)
    )
    return (
        one == many,
        f"1 thread and {threads.workers_for(most_threads, 10)} differ by {abs(one - many):.2g}",
    )


def _theory(store: str, most_threads: int | None) -> Verdict:
    row = api.measure(store, memories=1000, trials=_TRIALS, threads=most_threads)
    assert row.theory and row.ratio_se
    off = abs(row.ratio - row.theory) / row.ratio_se
    return (
        off < _STANDARD_ERRORS,
        (
            f"{row.ratio:.4g} against {row.theory:.4g}: {off:.1f} errors off, limit"
            f" {_STANDARD_ERRORS}"
        ),
    )


CHECKS: dict[str, Callable[[int | None], Verdict]] = {
    "generator = known answer": kernels.generator,
    **{f"{n} kernels = NumPy": functools.partial(kernels.recall, n) for n in kernels.CHECKED},
    "decay = NumPy": kernels.decay,
    "your own sigma = NumPy": kernels.own_sigma,
    "lstsq update = NumPy": kernels.one_more_row,
    "analyze kernel = NumPy": kernels.own_keys,
    "masks, soft cap = NumPy": kernels.masked_attention,
    "orthogonal keys = NumPy": kernels.orthogonal_keys,
    "number formats = NumPy": formats.rounding,
    "rotated rounding = NumPy": formats.rotated_rounding,
    "same bits on any threads": _repeatable,
    **{f"{n} ratio = theory": functools.partial(_theory, n) for n in LADDER if STORES[n].adds_up},
}


def run(most_threads: int | None = None, progress: Progress = silent) -> list[Check]:
    results = []
    for name, check in CHECKS.items():
        try:
            passed, detail = check(most_threads)
        except Exception as error:  # a broken install is what this is here to report
            passed, detail = False, printable(f"{type(error).__name__}: {error}")[:200]
        results.append(Check(name=name, passed=bool(passed), detail=detail))
        progress(len(results) / len(CHECKS))
    return results


def machine(most_threads: int | None = None) -> dict[str, Any]:
    try:
        layer = numba.threading_layer()
    except ValueError:  # no parallel kernel has run
        layer = None
    folder = cache.folder()
    libraries = ("numpy", "numba", "llvmlite", "textual", "plotext")
    return {
        "versions": (
            {"memtui": __version__, "python": platform.python_version()}
            | {name: metadata.version(name) for name in libraries}
        ),
        "cpu": f"{platform.machine()} {numba.config.CPU_NAME or simd.HOST_CPU}",
        "threads": threads.allowed(most_threads),
        "threading_layer": layer,
        "vector_bits": simd.REGISTER_BITS,
        "lanes": simd.LANES,
        "cache_folder": folder and str(folder),
        "extras": extras.installed(),
    }
