"""What the engines share: their interface, their result, and the walk through the memories."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np

from memtui.engines.rows import Array, Rows
from memtui.progress import Progress
from memtui.settings import Settings

FLOATS_IN_HAND = 2**20  # how much of a matrix is made at a time


class Bank(NamedTuple):
    """The memories of one store, in the order written."""

    keys: Rows
    values: Rows


class Probe(NamedTuple):
    """Queries, with the index and the key of the memory that each one is after."""

    queries: Array
    targets: Array
    keys: Array


@dataclass(frozen=True)
class Readout:
    """For each query, recall ∝ signal · its own value + e^log_scale · interference."""

    signal: Array
    interference: Array
    log_scale: Array | float = 0.0

    def noise(self) -> Array:
        """The length of the interference, on the signal's scale."""
        length = np.linalg.norm(self.interference, axis=1)
        with np.errstate(over="ignore", divide="ignore"):
            return np.exp(np.log(length) + self.log_scale)

    def recall(self, own_values: Array) -> Array:
        # Beyond e^200 the signal is lost either way, and the product stays finite.
        scale = np.exp(np.minimum(self.log_scale, 200.0)) * np.ones_like(self.signal)
        return self.signal[:, None] * own_values + scale[:, None] * self.interference


class Engine(Protocol):
    def cost(self, settings: Settings) -> float:
        """Roughly the float32 operations that one trial spends on each memory."""

    def read(
        self,
        settings: Settings,
        bank: Bank,
        probe: Probe,
        counts: Sequence[int],
        progress: Progress,
    ) -> Iterator[Readout]:
        """What the probe finds when the store holds each of the ascending `counts` of memories."""

    def weights(
        self, settings: Settings, keys: Rows, query: Array, progress: Progress
    ) -> Iterator[tuple[int, Array, float]]:
        """One query's weights in pieces: (first index, weights, ln of their factor).

        Pieces may come in any order, and weights too small to matter may be left out.
        """

    def recaller(self, settings: Settings, keys: Array, values: Array) -> Callable[[Array], Array]:
        """f, for these stored memories."""


def pieces(count: int, width: int) -> Iterator[tuple[int, int]]:
    step = max(FLOATS_IN_HAND // width, 64)
    return ((start, min(start + step, count)) for start in range(0, count, step))


def running_totals(
    total: Any,
    add: Callable[[Any, int, int], object],
    counts: Sequence[int],
    grain: int,
    step: int,
    progress: Progress,
) -> Iterator[Any]:
    """`total` at each count, from one pass of `add(total, start, stop)`, `step` memories a call.

    The running total only ever takes whole grains. What is left over goes into a copy, so that a
    figure has the same bits whichever other counts were asked for.
    """
    done = 0
    for count in counts:
        whole = count - count % grain
        for start in range(done, whole, step):
            done = min(start + step, whole)
            add(total, start, done)
            progress(done / counts[-1])
        snapshot = total.copy()
        if whole < count:
            add(snapshot, whole, count)
        progress(count / counts[-1])
        yield snapshot


def row_dots(a: Array, b: Array) -> Array:
    return np.einsum("ij,ij->i", a, b, dtype=np.float64)
