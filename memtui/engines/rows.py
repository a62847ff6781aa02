"""Matrices of keys or values that are read a range of rows at a time, and may never exist whole."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from memtui_kernels import orthogonal
from memtui_kernels.draw import Stream, draw

Array = NDArray[Any]


class Rows(ABC):
    width: int
    run = 64  # rows that cost about as much to make together as one alone

    @abstractmethod
    def read(self, start: int, stop: int) -> Array:
        """These rows, as C-ordered float32."""

    def source(self, start: int, stop: int) -> Stream | Array:
        """These rows as the fused kernel takes them."""
        return self.read(start, stop)

    def take(self, indices: Array) -> Array:
        out = np.empty((len(indices), self.width), np.float32)
        runs = indices // self.run
        for run in set(runs.tolist()):
            wanted = indices[runs == run]
            first = int(wanted.min())
            out[runs == run] = self.read(first, int(wanted.max()) + 1)[wanted - first]
        return out


class Drawn(Rows):
    def __init__(self, stream: Stream, threads: int | None) -> None:
        self.width, self._stream, self._threads = stream.width, stream, threads

    def read(self, start: int, stop: int) -> Array:
        return draw(self._stream, start, stop, self._threads)

    def source(self, start: int, stop: int) -> Stream:
        return self._stream


class Orthogonal(Rows):
    """One random orthonormal basis after another."""

    def __init__(self, stream: Stream, threads: int | None) -> None:
        self.width = self.run = stream.width
        self._stream, self._threads = stream, threads

    def read(self, start: int, stop: int) -> Array:
        first = start - start % self.width
        rows = draw(self._stream, first, stop, self._threads)
        return orthogonal.bases(rows, self._threads)[start - first :]


class Stored(Rows):
    """The rows of an array, as they are or in a given order."""

    def __init__(self, array: Array, order: Array | None = None) -> None:
        self.width, self._array, self._order = array.shape[1], array, order

    def read(self, start: int, stop: int) -> Array:
        return (
            self._array[start:stop] if self._order is None else self._array[self._order[start:stop]]
        )
