"""Stores that weigh each memory by a function of its own score: every MLP, and attention."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from memtui.engines.base import (
    FLOATS_IN_HAND,
    Bank,
    Probe,
    Readout,
    pieces,
    row_dots,
    running_totals,
)
from memtui.engines.rows import Array, Drawn, Rows
from memtui.progress import Progress
from memtui.settings import Settings
from memtui_kernels import narrow
from memtui_kernels.recall import SPAN, Recall
from memtui_kernels.runtime.threads import workers_for
from memtui_kernels.sigma import Sigma

_WORK_A_CALL = 2e9  # for each thread: some 20 ms, so that work can be dropped between calls
_QUERIES_A_PASS = 256


def kernel_sigma(settings: Settings) -> Sigma:
    weight = settings.kind.weight
    assert weight
    return Sigma(weight.kernel, weight.order, settings.beta_in_force, settings.bias)


def cost(settings: Settings) -> float:
    drawing = 40
    return (2 * max(settings.queries, 16) + drawing) * (settings.key_dim + settings.value_dim)


def signal_of(settings: Settings, own_scores: Array, peaks: Array) -> tuple[Array, Array | float]:
    """The targets' weights, and ln of the factor that puts the kernel's weights on their scale.

    Softmax is left relative to its target. Normalising scales a query's signal and interference
    alike, and would only discount the worst queries when they are pooled.
    """
    weight = settings.kind.weight
    assert weight
    beta = settings.beta_in_force
    signal = weight.function(own_scores, beta, settings.bias)
    return (np.ones_like(signal), beta * peaks - signal) if weight.in_logs else (signal, 0.0)


def sums_at(
    sigma: Sigma,
    settings: Settings,
    bank: Bank,
    queries: Array,
    targets: Array,
    counts: Sequence[int],
    progress: Progress,
) -> Iterator[Recall]:
    """The kernel's sums over every memory but each query's target, at each count."""

    def add(total: Recall, start: int, stop: int) -> None:
        total.add(bank.keys.source(start, stop), bank.values.source(start, stop), start, stop)

    spans = int(_WORK_A_CALL / cost(settings)) // SPAN
    if not isinstance(bank.keys, Drawn):
        spans = min(spans, FLOATS_IN_HAND // bank.keys.width // SPAN // 2)
    step = max(spans, 1) * SPAN * workers_for(settings.threads, 64)
    total = Recall(sigma, queries, bank.values.width, targets, settings.threads)
    return running_totals(total, add, counts, SPAN, step, progress)


def read(
    settings: Settings, bank: Bank, probe: Probe, counts: Sequence[int], progress: Progress
) -> Iterator[Readout]:
    own_scores = row_dots(probe.queries, probe.keys)
    sigma = kernel_sigma(settings)
    for sums in sums_at(sigma, settings, bank, probe.queries, probe.targets, counts, progress):
        signal, log_scale = signal_of(settings, own_scores, sums.peak)
        yield Readout(signal, sums.vectors, log_scale)


def weights(
    settings: Settings, keys: Rows, query: Array, progress: Progress
) -> Iterator[tuple[int, Array, float]]:
    sigma = kernel_sigma(settings)
    for start, stop in pieces(settings.memories, keys.width):
        piece, peak = narrow.weights(sigma, keys.read(start, stop), query, settings.threads)
        yield start, piece, sigma.beta * peak if sigma.kind == "exp" else 0.0
        progress(stop / settings.memories)


def recaller(settings: Settings, keys: Array, values: Array) -> Callable[[Array], Array]:
    sigma, threads, count = kernel_sigma(settings), settings.threads, len(keys)
    span = max(1024, -(-count // (64 * 64)) * 64)  # at most 64 spans, whatever the threads

    def recall(queries: Array) -> Array:
        if len(queries) > _QUERIES_A_PASS:
            starts = range(0, len(queries), _QUERIES_A_PASS)
            return np.concatenate([recall(queries[i : i + _QUERIES_A_PASS]) for i in starts])
        if len(queries) <= narrow.MAX_QUERIES:
            vectors, mass = narrow.recall(sigma, keys, values, queries, span, threads)
        else:
            sums = Recall(sigma, queries, values.shape[1], threads=threads)
            sums.add(keys, values, 0, count, span)
            vectors, mass = sums.vectors, sums.mass
        return vectors / mass[:, None] if sigma.kind == "exp" else vectors

    return recall
