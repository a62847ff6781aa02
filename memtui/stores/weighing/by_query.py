"""Many queries against stored keys. One pass over their scores serves any number of σ stores."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from memtui.core.problem import FEW_QUERIES, Problem, Sums, Survey
from memtui.core.recall import Recall
from memtui.core.rows import row_dots
from memtui.progress import Progress, parts
from memtui.sources.keyset import row_blocks
from memtui.stores.weighing.by_score import kernel_sigma, to_recall
from memtui.stores.weighing.weights import Weight
from memtui_kernels.many_queries import BINS, GROUP, QueryPass
from memtui_kernels.product import BLOCK
from memtui_kernels.runtime.threads import workers_for

BUDGET = 6e11  # the most operations in a pass that should take only seconds
_WORK_PER_CALL = 1e10
_MAX_SUMS = 2**21  # floats
_NARROWEST_MIRRORED = 128  # narrower keys' scores are as quick to compute as to transpose


def pair_cost(key_dim: int, value_dim: int, stores: int) -> int:
    return 2 * key_dim + 100 + stores * (2 * value_dim + 20)


def _is_symmetric(problem: Problem) -> bool:
    """Return whether the scores form a symmetric matrix, with keys wide enough to gain from it.

    The problem must have no mask, and each query i must equal key i and have key i as its target.
    """
    count, queries = problem.memories, problem.queries
    if problem.mask or problem.key_dim < _NARROWEST_MIRRORED or len(queries) != count:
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
    weights: Sequence[Weight],
    problem: Problem,
    threads: int | None,
    progress: Progress,
    valued: int,
    symmetric: bool,
    **more: Any,
) -> Iterator[tuple[Problem, QueryPass]]:
    """Yield each batch of queries as a Problem, with a QueryPass that has summed every key for it.

    Only the first `valued` of `weights` sum the values. `symmetric` is `_is_symmetric(problem)`,
    and `more` holds further arguments for QueryPass.
    """
    count, asked = problem.memories, len(problem.queries)
    keys, values = (rows and rows.read(0, count) for rows in (problem.keys, problem.values))
    width = problem.values.width if problem.values else 0
    sigmas = [kernel_sigma(weight, problem.is_unit)[0] for weight in weights]
    groups = min(_MAX_SUMS // (GROUP * (problem.key_dim + width * valued)), 64)
    size = GROUP * max(groups, 8, workers_for(threads, 1024))
    each_key = min(size, asked) * pair_cost(problem.key_dim, width, valued)
    step = max(1, int(_WORK_PER_CALL / each_key) // BLOCK) * BLOCK
    if symmetric:  # only pairs within a batch share their score
        size = max(size, min(4 * _MAX_SUMS // (GROUP * width * valued or 1), asked) * GROUP)
    spans = [(start, min(start + size, asked)) for start in range(0, asked, size)]
    shares = parts(progress, [stop - start for start, stop in spans])
    for (start, stop), share in zip(spans, shares, strict=True):
        batch = problem.asking(slice(start, stop))
        targets = batch.targets if len(batch.targets) else np.full(len(batch.queries), -1)
        queries = batch.queries
        if batch.mask:
            more.update(mask=batch.mask[:3], limit=batch.mask.limit)
        if batch.scoring:
            with np.errstate(over="ignore"):
                queries = queries * np.float32(batch.scoring.scale)
            more.update(softcap=batch.scoring.softcap)
        sums = QueryPass(
            sigmas, keys, values, queries, targets, valued=valued, threads=threads, **more
        )
        if symmetric:
            before, among, after = parts(share, [start, stop - start, count - stop])
            _add(sums, 0, start, step, before)
            for done in sums.add_symmetric(start):
                among(done)
            _add(sums, stop, count, step, after)
        else:
            _add(sums, 0, count, step, share)
        yield batch, sums


def _joined(batches: Sequence[Sequence[Any]]) -> list[Any]:
    if len(batches) == 1:
        return list(batches[0])
    return [np.concatenate(column) for column in zip(*batches, strict=True)]


def survey(
    weights: Sequence[Weight],
    problem: Problem,
    threads: int | None,
    progress: Progress,
    in_full: bool = False,
    unvalued: Sequence[Weight] = (),
) -> Survey:
    """Return a Survey of each query's sums for every σ, from one pass over the scores.

    `in_full` adds the nearest keys and the histogram of scores. Σ wᵢ² is summed if `in_full`, or if
    the problem has no values. The σ in `unvalued` get only that sum.
    """
    valued = list(dict.fromkeys(weights))
    every, symmetric = list(dict.fromkeys([*valued, *unvalued])), _is_symmetric(problem)
    squares = in_full or problem.values is None
    # Lengths are enough, unless rounding error must be added to the sum, or the sum is the output.
    keeps_vectors = problem.true_values is not None or not len(problem.targets)
    are_few = len(problem.queries) <= FEW_QUERIES
    with_values: dict[Weight, list[Sums]] = defaultdict(list)
    without_values: dict[Weight, list[Sums]] = defaultdict(list)
    own_scores, neighbours, histogram = [], [], np.zeros(BINS, np.int64)
    passes = _passes(
        every, problem, threads, progress, len(valued), symmetric, squares=squares, cosines=in_full
    )
    for batch, sums in passes:
        own = row_dots(batch.queries, batch.queries) if symmetric else batch.target_scores()
        own_scores.append(own)
        for index, weight in enumerate(every):
            shared = sums.peak(index), sums.mass(index), sums.rivals(index)
            if squares:
                without_values[weight].append(Sums(sums.squares(index), *shared))
            if problem.values and index < len(valued):
                is_whole = keeps_vectors or (problem.wants_outputs and (weight.in_logs or are_few))
                others = sums.vectors(index) if is_whole else sums.squared_lengths(index)
                with_values[weight].append(Sums(others, *shared))
        if in_full:
            neighbours.append(sums.nearest)
            histogram += sums.histogram
    found = Survey(
        np.concatenate(own_scores),
        {weight: Sums(*_joined(batches)) for weight, batches in with_values.items()},
        {weight: Sums(*_joined(batches)) for weight, batches in without_values.items()},
    )
    if not in_full:
        return found
    nearest, scores = _joined(neighbours)
    return found._replace(nearest=nearest, nearest_scores=scores, histogram=histogram)


def recall(weight: Weight, problem: Problem, threads: int | None, progress: Progress) -> Recall:
    """Return the Recall for σ `weight`, from `problem.survey` if it has that σ, or a new pass."""

    def sums_in(found: Survey) -> Mapping[Hashable, Sums]:
        return found.with_values if problem.values else found.without_values

    found = problem.survey
    if found is None or weight not in sums_in(found):
        found = survey([weight], problem, threads, progress)
    return to_recall(weight, problem, found.own_scores, sums_in(found)[weight])
