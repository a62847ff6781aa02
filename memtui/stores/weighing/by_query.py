"""Many queries against stored keys. One pass over their scores serves any number of σ stores."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from memtui.problems.keyset import row_blocks
from memtui.problems.problem import NO_TARGETS, Problem
from memtui.problems.rows import Array, row_dots
from memtui.progress import Progress, parts, silent
from memtui.stores.recall import Recall
from memtui.stores.scored import Scored
from memtui.stores.weighing.sigmas import Sums, kernel_sigma, to_recall
from memtui_kernels.cpu.tile import BLOCK
from memtui_kernels.many_queries import BINS, GROUP, QueryPass
from memtui_kernels.runtime.threads import workers_for

BUDGET = 6e11  # operations in a pass that counts as taking seconds
_WORK_A_CALL = 1e10
_SUMS_IN_HAND = 2**21  # floats
_NARROWEST_MIRRORED = 128  # narrower keys' scores are as quick to compute as to transpose


def pair_cost(key_dim: int, value_dim: int, stores: int) -> int:
    return 2 * key_dim + 100 + stores * (2 * value_dim + 20)


@dataclass
class Survey:
    """A recall for each store and, if they were asked for, the scores' own statistics."""

    recalls: list[Recall]
    expected: list[Recall]  # of random values, in place of the problem's
    nearest: Array | None = None
    nearest_scores: Array | None = None
    histogram: Array = field(default_factory=lambda: np.zeros(BINS, np.int64))


def _is_symmetric(problem: Problem) -> bool:
    """Whether the queries are the keys, in order, and it pays to score each pair once."""
    count, queries = problem.memories, problem.queries
    if problem.sight or problem.key_dim < _NARROWEST_MIRRORED or len(queries) != count:
        return False
    keys = problem.keys.read(0, count)
    return np.array_equal(problem.targets, np.arange(count)) and (
        keys.__array_interface__ == queries.__array_interface__
        or all(np.array_equal(keys[block], queries[block]) for block in row_blocks(keys))
    )


def _add(sums: QueryPass, start: int, stop: int, step: int, progress: Progress) -> None:
    for first in range(start, stop, step):
        sums.add(first, min(first + step, stop))
        progress(min(1, (first + step - start) / (stop - start)))


def _passes(
    stores: Sequence[Scored],
    problem: Problem,
    threads: int | None,
    progress: Progress,
    valued: int = 1,
    symmetric: bool = False,
    **more: Any,
) -> Iterator[tuple[Problem, QueryPass]]:
    """The kernel's sums for one batch of queries after another."""
    count, asked = problem.memories, len(problem.queries)
    keys, values = (rows and rows.read(0, count) for rows in (problem.keys, problem.values))
    width = problem.values.width if problem.values else 0
    weights = [store.weight(count, problem.key_dim) for store in stores]
    sigmas = [kernel_sigma(weight, problem.is_unit)[0] for weight in weights]
    [more["softcap"]] = {weight.softcap for weight in weights} or {0.0}  # scores are shared
    groups = min(_SUMS_IN_HAND // (GROUP * (problem.key_dim + width * valued)), 64)
    size = GROUP * max(groups, 8, workers_for(threads, 1024))
    each_key = min(size, asked) * pair_cost(problem.key_dim, width, valued)
    step = max(1, int(_WORK_A_CALL / each_key) // BLOCK) * BLOCK
    if symmetric:  # only pairs within a batch share their score
        size = max(size, min(4 * _SUMS_IN_HAND // (GROUP * width * valued or 1), asked) * GROUP)
    spans = [(start, min(start + size, asked)) for start in range(0, asked, size)]
    shares = parts(progress, [stop - start for start, stop in spans])
    for (start, stop), share in zip(spans, shares, strict=True):
        batch = problem.asking(slice(start, stop))
        targets = batch.targets if len(batch.targets) else np.full(len(batch.queries), -1)
        more.update(sight=batch.sight, valued=valued, threads=threads)
        sums = QueryPass(sigmas, keys, values, batch.queries, targets, **more)
        if symmetric:
            before, among, after = parts(share, [start, stop - start, count - stop])
            _add(sums, 0, start, step, before)
            for done in sums.add_own(start):
                among(done)
            _add(sums, stop, count, step, after)
        else:
            _add(sums, 0, count, step, share)
        yield batch, sums


def survey(
    stores: Sequence[Scored],
    problem: Problem,
    threads: int | None,
    progress: Progress,
    in_full: bool = False,
    unvalued: Sequence[Scored] = (),
) -> Survey:
    """`in_full` adds the nearest keys, the histogram and what random values would give.

    The `unvalued` stores follow the others in `expected`, and are spared the problem's values.
    """
    valued, stores, symmetric = len(stores), [*stores, *unvalued], _is_symmetric(problem)
    squares = in_full or problem.values is None
    given: list[list[Recall]] = [[] for _ in stores]
    expected: list[list[Recall]] = [[] for _ in stores]
    found, neighbours = Survey([], []), []
    for batch, sums in _passes(
        stores, problem, threads, progress, valued, symmetric, squares=squares, cosines=in_full
    ):
        own = row_dots(batch.queries, batch.queries) if symmetric else batch.target_scores()
        bare = batch.but(values=None)
        for index, store in enumerate(stores):
            shared = sums.peak(index), sums.mass(index), sums.rivals(index)
            if squares:
                expected[index].append(
                    to_recall(store, bare, own, Sums(sums.squares(index), *shared))
                )
            if problem.values and index < valued:
                # A rounded value's error joins the others' sum before its length is taken.
                others = (sums.vectors if problem.true_values else sums.squared_lengths)(index)
                given[index].append(to_recall(store, batch, own, Sums(others, *shared)))
        if in_full:
            neighbours.append(sums.nearest)
            found.histogram += sums.histogram
    if in_full:
        found.nearest, found.nearest_scores = map(np.concatenate, zip(*neighbours, strict=True))
    found.expected = [Recall.joined(batches) for batches in expected if batches]
    found.recalls = [Recall.joined(batches) for batches in given if batches] or found.expected
    return found


def outputs(store: Scored, problem: Problem, threads: int | None) -> Array:
    weight, batches = store.weight(problem.memories, problem.key_dim), []
    for _, sums in _passes(
        [store], problem.but(targets=NO_TARGETS, is_unit=False), threads, silent
    ):
        batches.append(vectors := sums.vectors(0))
        if weight.in_logs:
            log_peak = weight.beta * sums.peak(0)
            log_sum = log_peak + np.log(sums.mass(0))
            total = store.log_total(log_sum)
            vectors *= np.exp(log_peak - (log_sum if total is None else total))[:, None]
    return np.concatenate(batches)
