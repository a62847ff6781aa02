"""One trial's Problem, from a recipe and a seed. Drawn rows are streamed, and never held."""

import math
from dataclasses import dataclass

import numpy as np

from memtui.core.limits import check_orthogonal
from memtui.core.problem import Problem
from memtui.core.rounding import rounded
from memtui.core.rows import Array, Rows, Stored, row_dots
from memtui.sources.keyset import KeySet
from memtui.sources.recipe import Recipe
from memtui_kernels.draw import Stream, draw, orthonormal_bases

_KEYS, _VALUES, _NOISE, _TARGETS, _ORDER = range(5)


class Drawn(Rows):
    is_streamed = True

    def __init__(self, stream: Stream, threads: int | None) -> None:
        self.width, self._stream, self._threads = stream.width, stream, threads

    def read(self, start: int, stop: int) -> Array:
        return draw(self._stream, start, stop, self._threads)

    def source(self, start: int, stop: int) -> Stream:
        return self._stream

    def lengths(self, indices: Array) -> Array:
        return np.ones(len(indices))


class Orthogonal(Rows):
    """One random orthonormal basis after another."""

    def __init__(self, stream: Stream, threads: int | None) -> None:
        self.width = self.run = stream.width
        self._stream, self._threads = stream, threads

    def read(self, start: int, stop: int) -> Array:
        first = start - start % self.width
        rows = draw(self._stream, first, stop, self._threads)
        return orthonormal_bases(rows, self._threads)[start - first :]


@dataclass(frozen=True)
class Draw:
    """Everything random about one trial."""

    recipe: Recipe
    seed: int
    trial: int
    threads: int | None = None

    def _generator(self, role: int) -> np.random.Generator:
        return np.random.default_rng([role, self.trial, self.seed])

    def order_of_keys(self, count: int | None = None) -> Array:
        """A user's keys are shuffled, so that the first M are a fair sample of them."""
        return self._generator(_ORDER).permutation(count or self.recipe.most_memories)

    def keys(self) -> Rows:
        recipe = self.recipe
        if recipe.keys is not None:
            return Stored(recipe.keys.unit, self.order_of_keys())
        stream = Stream(recipe.key_dim, self.seed, self.trial, _KEYS, recipe.lean)
        if not recipe.is_orthogonal:
            return Drawn(stream, self.threads)
        check_orthogonal(recipe.memories, recipe.key_dim)
        return Orthogonal(stream, self.threads)

    def key_set(self) -> KeySet:
        """The drawn keys, held as if they were a user's."""
        rows = self.keys().read(0, self.recipe.memories)
        return KeySet(f"{self.recipe.key_family} keys", rows, np.arange(len(rows)), 0)

    def values(self) -> Rows:
        return Drawn(Stream(self.recipe.value_dim, self.seed, self.trial, _VALUES), self.threads)

    def _queries(self, own: Array) -> Array:
        """x = ρk + √(1 − ρ²) n, with n a random unit vector at right angles to the target's key."""
        rho, width = self.recipe.similarity, own.shape[1]
        if rho == 1:
            return own
        stream = Stream(width, self.seed, self.trial, _NOISE)
        noise = draw(stream, 0, len(own), self.threads).astype(np.float64)
        overlap = row_dots(noise, own)
        for row in np.flatnonzero(np.abs(overlap) > 0.99):  # in few dimensions, along the key
            noise[row] = 0
            noise[row, np.abs(own[row]).argmin()] = math.copysign(1, overlap[row])
            overlap[row] = noise[row] @ own[row]
        noise -= overlap[:, None] * own
        noise *= np.sqrt((1 - rho**2) / row_dots(noise, noise))[:, None]
        return (rho * own + noise).astype(np.float32)

    def problem(self, targets: Array, with_values: bool = True) -> Problem:
        keys, values = self.keys(), self.values() if with_values else None
        queries = self._queries(keys.take(targets))
        return self.as_stored(
            Problem(keys, values, self.recipe.memories, queries, targets, is_unit=True)
        )

    def as_stored(self, problem: Problem) -> Problem:
        """In the recipe's number formats."""
        recipe = self.recipe
        return rounded(problem, recipe.key_format, recipe.value_format, recipe.rotate, self.threads)

    def spread_targets(self, queries: int, by_age: bool) -> tuple[Array, Array]:
        """One target from each stretch of the memories, and how many memories each stands for.

        In a store that forgets, the newest memories have nearly all the signal, so there the
        stretches grow with age.
        """
        count = self.recipe.memories
        if count <= queries:
            return np.arange(count), np.ones(count)
        if by_age:
            growing = np.geomspace(1, count - queries + 1, queries + 1).round() - 1
            edges = growing.astype(np.int64) + np.arange(queries + 1)
        else:
            edges = np.arange(queries + 1) * count // queries
        ages = self._generator(_TARGETS).integers(edges[:-1], edges[1:])
        return count - 1 - ages, np.diff(edges).astype(float)
