"""The best linear store: `outer`, asked with the query (KᵀK)⁺x. It runs in float64 throughout."""

from collections.abc import Iterator, Sequence

import numpy as np

from memtui.core import whitening
from memtui.core.limits import check_rank
from memtui.core.problem import Problem
from memtui.core.recall import Recall
from memtui.core.rows import Array, Rows, pieces, row_dots
from memtui.progress import Progress, part, parts
from memtui.stores.weighing import Block
from memtui.stores.weighing.by_blocks import running_totals
from memtui_kernels.product import product

_GRAIN = 2048


def _solved(queries: Array, whitener: Array, threads: int | None) -> Array:
    return product(product(queries, whitener, threads), whitener.T, threads)


def _solution(
    problem: Problem, count: int, threads: int | None, progress: Progress
) -> tuple[Array, Array | None]:
    """The whitener T, and (KT)ᵀV."""
    keys, values = problem.keys, problem.values
    whitener = whitening.of(keys, count, threads, part(progress, 0, 0.6)).whitener
    if values is None:
        return whitener, None
    outer = np.zeros((keys.width, values.width))
    for start, stop in pieces(count, keys.width):
        outer += product(keys.read(start, stop).T, values.read(start, stop), threads)
        progress(0.6 + 0.4 * stop / count)
    return whitener, product(whitener.T, outer, threads)


def _streamed_solutions(
    keys: Rows, values: Rows, counts: Sequence[int], threads: int | None, progress: Progress
) -> Iterator[tuple[Array, Array]]:
    """The same at each count, from one pass that sums KᵀK and KᵀV side by side."""

    def add(total: Array, start: int, stop: int) -> None:
        block = keys.read(start, stop)
        total += product(block.T, np.hstack([block, values.read(start, stop)]), threads)

    empty = np.zeros((keys.width, keys.width + values.width))
    for total in running_totals(empty, add, counts, _GRAIN, _GRAIN, progress):
        whitener = whitening.from_gram(total[:, : keys.width], threads)
        yield whitener, product(whitener.T, total[:, keys.width :], threads)


def _recall(problem: Problem, whitener: Array, outer: Array | None, threads: int | None) -> Recall:
    own_keys = problem.keys.take(problem.targets)
    white = product(problem.queries, whitener, threads)
    own = every = row_dots(white, white)
    if not np.array_equal(own_keys, problem.queries):
        own = row_dots(white, product(own_keys, whitener, threads))
    if problem.values is None:  # in white coordinates Σ wᵢ² = |x|², with no pass over the keys
        return Recall.of(problem, own, np.maximum(every - own**2, 0))
    signals = own[:, None] * problem.values.take(problem.targets)
    return Recall.of(problem, own, product(white, outer, threads) - signals)


def recall_at(
    problem: Problem, counts: Sequence[int], threads: int | None, progress: Progress
) -> Iterator[Recall]:
    assert problem.mask is None, "one matrix serves every query"
    check_rank(counts[-1], problem.key_dim)
    values = problem.values
    streams = values is not None and values.is_streamed
    large = [count for count in counts if streams and count >= problem.key_dim]
    *shares, last = parts(progress, [*counts[: len(counts) - len(large)], max(large, default=0)])
    for count, share in zip(counts, shares, strict=False):
        whitener, outer = _solution(problem, count, threads, part(share, 0, 0.7))
        batches = []
        for start, stop in pieces(len(problem.queries), problem.key_dim):
            batches.append(_recall(problem.asking(slice(start, stop)), whitener, outer, threads))
            share(0.7 + 0.3 * stop / len(problem.queries))
        yield Recall.joined(batches)
    if values and large:
        for whitener, outer in _streamed_solutions(problem.keys, values, large, threads, last):
            yield _recall(problem, whitener, outer, threads)


def weights(problem: Problem, threads: int | None, progress: Progress) -> Iterator[Block]:
    keys, count = problem.keys, problem.memories
    whitener = whitening.of(keys, count, threads, part(progress, 0, 0.7)).whitener
    solved = _solved(problem.queries, whitener, threads)
    for start, stop in pieces(count, keys.width):
        yield Block(start, product(keys.read(start, stop), solved.T, threads).T)
        progress(0.7 + 0.3 * stop / count)
