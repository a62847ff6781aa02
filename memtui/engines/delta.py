"""A linear store written by the gated delta rule. Its weights come from a backward pass."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from memtui.engines.base import Bank, Probe, Readout
from memtui.engines.rows import Array, Rows, Stored
from memtui.progress import Progress, parts, silent
from memtui.settings import Settings
from memtui_kernels.delta import BackwardPass
from memtui_kernels.product import product

_STEP = 1024
# Older memories are skipped once their weights are too small to change a sum. Until the oldest
# target is reached, that means too small for float64 to square.
_NEGLIGIBLE, _VANISHED = 1e-12, 1e-150


def cost(settings: Settings) -> float:
    stores = 1 if settings.age is None else 8
    return stores * (12 * max(settings.queries, 16) + 200) * (settings.key_dim + settings.value_dim)


def _blocks(
    settings: Settings, keys: Rows, count: int, queries: Array, oldest: int, progress: Progress
) -> Iterator[tuple[int, Array]]:
    """(first index, weights of each query) from the newest memories back."""
    walk = BackwardPass(queries, settings.lr, settings.decay, settings.threads)
    size = walk.remaining
    for stop in range(count, 0, -_STEP):
        start = max(stop - _STEP, 0)
        yield start, walk.weights(keys.read(start, stop))
        progress(1 - start / count)
        if walk.remaining <= size * (_NEGLIGIBLE if start <= oldest else _VANISHED):
            return


def read(
    settings: Settings, bank: Bank, probe: Probe, counts: Sequence[int], progress: Progress
) -> Iterator[Readout]:
    targets = probe.targets
    for count, share in zip(counts, parts(progress, counts), strict=True):
        signal, interference = np.zeros(len(targets)), np.zeros((len(targets), bank.values.width))
        for start, block in _blocks(
            settings, bank.keys, count, probe.queries, targets.min(), share
        ):
            stop = start + block.shape[1]
            here = np.flatnonzero((start <= targets) & (targets < stop))
            signal[here] = block[here, targets[here] - start]
            block[here, targets[here] - start] = 0
            interference += product(block, bank.values.read(start, stop), settings.threads)
        yield Readout(signal, interference)


def weights(
    settings: Settings, keys: Rows, query: Array, progress: Progress
) -> Iterator[tuple[int, Array, float]]:
    for start, block in _blocks(settings, keys, settings.memories, query[None], 0, progress):
        yield start, block[0], 0.0


def recaller(settings: Settings, keys: Array, values: Array) -> Callable[[Array], Array]:
    def recall(queries: Array) -> Array:
        total = np.zeros((len(queries), values.shape[1]))
        for start, block in _blocks(settings, Stored(keys), len(keys), queries, 0, silent):
            total += product(block, values[start : start + block.shape[1]], settings.threads)
        return total

    return recall
