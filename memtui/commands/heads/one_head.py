"""One head up close: a query's real weights, and the tokens that its interference comes from."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from memtui.core.problem import Problem
from memtui.core.rows import Array
from memtui.progress import Progress, part, silent
from memtui.sources.captures import Capture, Layer
from memtui.stores.attention import AttentionHead

NEAR = 3  # tokens
ORIGINS = ("first token", "near target", "near query", "the rest")
_SAMPLE = 256  # queries
_MOST_GROUPS, _LEAST_IN_A_GROUP = 8, 16


class Origin(NamedTuple):
    """Some of the tokens that are not the target. Parts are vectors, so ratios do not add up."""

    name: str
    weight: float
    ratio: float  # the length of their part of the output, over the signal


class LengthGroup(NamedTuple):
    """Queries that see about the same number of tokens."""

    memories: float  # the median number
    queries: int
    ratio_median: float


@dataclass(frozen=True, eq=False)
class HeadDetail:
    """A head, over all its queries."""

    window: int
    has_sink: bool
    ratios: Array
    origins: tuple[Origin, ...]  # medians over `sampled` evenly spaced queries
    sampled: int
    by_length: tuple[LengthGroup, ...]

    @functools.cached_property
    def worst_first(self) -> list[int]:
        return [int(query) for query in np.argsort(-self.ratios, kind="stable")]

    @property
    def typical(self) -> int:
        return self.worst_first[len(self.ratios) // 2]


@dataclass(frozen=True, eq=False)
class Query:
    position: int
    target: int
    ratio: float
    weights: Array  # of tokens 0 to `position`
    origins: tuple[Origin, ...]
    sink: float | None  # the weight that goes to no token, in a layer that has a sink


def _origins(problem: Problem, weights: Array) -> list[tuple[float, float]]:
    """Each one's weight and ratio, for a problem of one query. A token counts for the first that
    it fits."""
    assert problem.values and problem.mask
    values, token = problem.values.read(0, problem.memories), np.arange(problem.memories)
    target, position = problem.targets[0], problem.mask.last[0]
    signal = weights[target] * problem.values.lengths(problem.targets)[0]
    left, found = token != target, []
    for fits in (token == 0, abs(token - target) <= NEAR, token >= position - NEAR, np.True_):
        share = np.where(left & fits, weights, 0.0)
        left &= ~fits
        total = float(share.sum())
        # Scaled first, as a weight of 1e-200 is no float32, and its square no float64.
        mean = (share / (total or 1)).astype(np.float32) @ values
        noise = total * np.linalg.norm(mean.astype(np.float64))
        with np.errstate(all="ignore"):
            found.append((total, float(noise / signal) if noise else 0.0))
    return found


def _named(found: Sequence[Sequence[float]]) -> tuple[Origin, ...]:
    return tuple(Origin(name, *pair) for name, pair in zip(ORIGINS, found, strict=True))


def detail_of(
    capture: Capture, layer: Layer, head: int, threads: int | None, progress: Progress = silent
) -> HeadDetail:
    store, problem = AttentionHead.of(layer, head), capture.problem(layer, head)
    assert problem.mask
    recall, seen = store.recall(problem, threads, part(progress, 0, 0.5)), problem.mask.last + 1
    count, ratios = len(seen), recall.ratios
    groups = max(1, min(_MOST_GROUPS, count // _LEAST_IN_A_GROUP))
    by_length = tuple(
        LengthGroup(float(np.median(seen[group])), len(group), float(np.median(ratios[group])))
        for group in np.array_split(np.argsort(seen, kind="stable"), groups)
    )
    sample, found = np.linspace(0, count - 1, min(count, _SAMPLE)).round().astype(int), []
    for index in sample:
        asked = problem.asking(slice(index, index + 1))
        found.append(_origins(asked, store.shares(asked, threads)))
        progress(0.5 + len(found) / len(sample) / 2)
    origins, has_sink = _named(np.median(found, axis=0).tolist()), layer.sink_scores is not None
    return HeadDetail(layer.window, has_sink, ratios, origins, len(sample), by_length)


def one_query(capture: Capture, layer: Layer, head: int, index: int, threads: int | None) -> Query:
    """`index` counts the queries that have a target, from 0."""
    store = AttentionHead.of(layer, head)
    problem = capture.problem(layer, head).asking(slice(index, index + 1))
    assert problem.mask
    weights, position = store.shares(problem, threads), int(problem.mask.last[0])
    return Query(
        position,
        int(problem.targets[0]),
        float(store.recall(problem, threads).ratios[0]),
        weights[: position + 1],
        _named(_origins(problem, weights)),
        None if layer.sink_scores is None else max(0.0, 1 - float(weights.sum())),
    )
