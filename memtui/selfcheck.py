"""Does this install, on this machine, give right answers?"""

import math
import platform
from collections.abc import Callable
from importlib import metadata
from typing import Any

import numba
import numpy as np

from memtui import __version__, api
from memtui.errors import printable
from memtui.memory import Memory
from memtui.problems.rows import Array
from memtui.progress import Progress, silent
from memtui.results import Check
from memtui.stores import LADDER, STORES
from memtui.stores.delta import Delta
from memtui.stores.linear import LeastSquares
from memtui.stores.scored import Scored
from memtui_kernels.cpu import simd
from memtui_kernels.draw import Stream, draw
from memtui_kernels.runtime import cache, threads

_TOLERANCE = 1e-4
_TRIALS, _STANDARD_ERRORS = 32, 4.5  # a right answer strays this far once in 10,000 seeds
_BETA = 5.0
# Philox4x32-10's published answer for a counter and a key of zeros.
_KNOWN_WORDS = (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)

Verdict = tuple[bool, str]


def _unit_rows(seed: int, count: int, width: int) -> Array:
    rows = np.random.default_rng(seed).standard_normal((count, width))
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def _delta_rule(keys: Array, queries: Array) -> Array:
    by_memory = np.zeros((keys.shape[1], len(keys)))  # the matrix, with one-hot values
    for index, key in enumerate(keys):
        by_memory -= np.outer(key, key @ by_memory)
        by_memory[:, index] += key
    return queries @ by_memory


_IN_NUMPY: dict[type, Callable[[Array, Array], Array]] = {
    LeastSquares: lambda keys, queries: queries @ np.linalg.pinv(keys),
    Delta: _delta_rule,
}


def _numpy_weights(name: str, keys: Array, queries: Array) -> Array:
    store = STORES[name].taking({"beta": _BETA})
    if not isinstance(store, Scored):
        return _IN_NUMPY[type(store)](keys, queries)
    weight = store.weight(*keys.shape)
    weights = weight(queries @ keys.T)
    return np.exp(weights) / np.exp(weights).sum(axis=1)[:, None] if weight.in_logs else weights


def _close(*pairs: tuple[Any, Any]) -> Verdict:
    error = np.max([np.linalg.norm(got - wanted) / np.linalg.norm(wanted) for got, wanted in pairs])
    return bool(error < _TOLERANCE), f"relative error {error:.1e}, limit {_TOLERANCE:.0e}"


def _recall(store: str, most_threads: int | None) -> Verdict:
    keys, values = _unit_rows(0, 1100, 37), _unit_rows(1, 1100, 21)
    memory = Memory(store, beta=_BETA, threads=most_threads)
    memory.write(keys, values)
    weights = _numpy_weights(store, keys, keys[-70:])
    return _close(
        (memory.recall(keys[-70:]), weights @ values),
        (memory.recall(keys[-1]), weights[-1] @ values),
        (memory.weights(keys[-1]), weights[-1]),
    )


def _own_keys(most_threads: int | None) -> Verdict:
    keys = _unit_rows(2, 300, 37)
    weights = np.maximum(keys @ keys.T, 0) ** 2 - np.eye(len(keys))
    [row] = api.analyze(keys, "relu2", threads=most_threads)
    return _close((row.ratio, math.sqrt((weights**2).sum() / len(keys))))


def _generator() -> Verdict:
    words = np.array(_KNOWN_WORDS)
    radius = np.sqrt(-np.log(((words >> 16) + 0.5) / 2**16))
    angle = math.pi * (((words & 0xFFFE) + 1) / 2**16 - 0.5)
    vector = np.ravel([radius * np.sin(angle), radius * np.cos(angle) * (-1) ** words], order="F")
    return _close((draw(Stream(8, 0, 0, 0), 0, 1)[0], vector / np.linalg.norm(vector)))


def _repeatable(most_threads: int | None) -> Verdict:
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


def run(most_threads: int | None = None, progress: Progress = silent) -> list[Check]:
    checks: list[tuple[str, Callable[..., Verdict], tuple[Any, ...]]] = [
        ("generator = known answer", _generator, ()),
        *(
            (f"{name} kernels = NumPy", _recall, (name, most_threads))
            for name in LADDER
            if isinstance(STORES[name], (Scored, *_IN_NUMPY))
        ),
        ("analyze kernel = NumPy", _own_keys, (most_threads,)),
        ("same bits on any threads", _repeatable, (most_threads,)),
        *(
            (f"{store} ratio = theory", _theory, (store, most_threads))
            for store in LADDER
            if STORES[store].adds_up
        ),
    ]
    results = []
    for name, check, arguments in checks:
        try:
            passed, detail = check(*arguments)
        except Exception as error:  # a broken install is what this is here to report
            passed, detail = False, printable(f"{type(error).__name__}: {error}")[:200]
        results.append(Check(name=name, passed=bool(passed), detail=detail))
        progress(len(results) / len(checks))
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
        "threads": threads.workers_for(most_threads, threads.allowed()),
        "threading_layer": layer,
        "vector_bits": simd.REGISTER_BITS,
        "lanes": simd.LANES,
        "cache_folder": folder and str(folder),
    }
