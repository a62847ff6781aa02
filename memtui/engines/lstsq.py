"""The best linear store: `outer`, asked with the query (KᵀK)⁺x. It runs in float64 throughout."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from memtui.engines import whitening
from memtui.engines.base import Bank, Probe, Readout, pieces, row_dots, running_totals
from memtui.engines.rows import Array, Rows, Stored
from memtui.progress import Progress, part, silent
from memtui.settings import Settings
from memtui_kernels.product import product

_GRAIN = 2048


def cost(settings: Settings) -> float:
    return (5 * settings.key_dim + 300) * (settings.key_dim + settings.value_dim)


def _solved(queries: Array, whitener: Array, threads: int | None) -> Array:
    return product(product(queries, whitener, threads), whitener.T, threads)


def _solutions(
    bank: Bank, counts: Sequence[int], threads: int | None, progress: Progress
) -> Iterator[tuple[Array, Array]]:
    """The whitener and KᵀV at each count. One pass sums KᵀK and KᵀV side by side."""
    key_dim = bank.keys.width
    whitening.check_size(counts[-1], key_dim)

    def add(total: Array, start: int, stop: int) -> None:
        keys = bank.keys.read(start, stop)
        total += product(keys.T, np.hstack([keys, bank.values.read(start, stop)]), threads)

    for count in (count for count in counts if count < key_dim):
        gram = whitening.gram_of(bank.keys, count, threads)
        outer = product(bank.keys.read(0, count).T, bank.values.read(0, count), threads)
        progress(count / counts[-1])
        yield whitening.whitener(bank.keys, gram, threads), outer
    if large := [count for count in counts if count >= key_dim]:
        empty = np.zeros((key_dim, key_dim + bank.values.width))
        for total in running_totals(empty, add, large, _GRAIN, _GRAIN, progress):
            yield whitening.from_gram(total[:, :key_dim], threads), total[:, key_dim:]


def read(
    settings: Settings, bank: Bank, probe: Probe, counts: Sequence[int], progress: Progress
) -> Iterator[Readout]:
    own_values = bank.values.take(probe.targets)
    for whitener, outer in _solutions(bank, counts, settings.threads, progress):
        solved = _solved(probe.queries, whitener, settings.threads)
        signal = row_dots(solved, probe.keys)
        yield Readout(
            signal, product(solved, outer, settings.threads) - signal[:, None] * own_values
        )


def weights(
    settings: Settings, keys: Rows, query: Array, progress: Progress
) -> Iterator[tuple[int, Array, float]]:
    count, threads = settings.memories, settings.threads
    gram = whitening.gram_of(keys, count, threads, part(progress, 0, 0.7))
    solved = _solved(query[None], whitening.whitener(keys, gram, threads), threads)
    for start, stop in pieces(count, keys.width):
        yield start, product(keys.read(start, stop), solved.T, threads)[:, 0], 0.0
        progress(0.7 + 0.3 * stop / count)


def recaller(settings: Settings, keys: Array, values: Array) -> Callable[[Array], Array]:
    threads = settings.threads
    [(whitener, outer)] = _solutions(
        Bank(Stored(keys), Stored(values)), [len(keys)], threads, silent
    )
    matrix = _solved(outer.T, whitener, threads).T
    return lambda queries: product(queries, matrix, threads)
