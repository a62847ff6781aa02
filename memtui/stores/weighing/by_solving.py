"""The best linear store: `outer`, asked with the query (KᵀK)⁺x. It runs in float64 throughout."""

from collections.abc import Iterator, Sequence

import numpy as np

from memtui.core import whitening
from memtui.core.limits import check_rank
from memtui.core.problem import Problem
from memtui.core.recall import Recall
from memtui.core.rows import Array, Rows, pieces, row_dots
from memtui.core.subspace import Blocks
from memtui.core.whitening import Whitening
from memtui.progress import Progress, part, parts
from memtui.stores.weighing import Block
from memtui.stores.weighing.by_blocks import running_totals
from memtui_kernels.product import product

_GRAIN = 2048
_CANCELLED = 1e-4  # a difference this far below its terms may be mostly the solve's error
_PRECISE = 1e4  # a squared condition number at which that error is a ratio of about 1e-6


def weights_of(
    white: Array, keys: Blocks, solved: Whitening, threads: int | None
) -> Iterator[Block]:
    """What white queries give the keys."""
    queries = product(white, solved.root.T, threads)
    for start, stop in pieces(keys.count, keys.rows.width):
        mapped = solved.mapped(keys.rows.read(start, stop), threads)
        yield Block(start, product(mapped, queries.T, threads).T)


def _streamed_solutions(
    problem: Problem, values: Rows, counts: Sequence[int], threads: int | None, progress: Progress
) -> Iterator[tuple[Blocks, Whitening, Array]]:
    """T and (KT)ᵀV at each count, from one pass that sums KᵀK and KᵀV side by side."""
    width = problem.key_dim

    def add(total: Array, start: int, stop: int) -> None:
        block = problem.keys.read(start, stop)
        total += product(block.T, np.hstack([block, values.read(start, stop)]), threads)

    empty = np.zeros((width, width + values.width))
    totals = running_totals(empty, add, counts, _GRAIN, _GRAIN, progress)
    for count, total in zip(counts, totals, strict=True):
        keys = Blocks(problem.keys, count)
        solved = whitening.solve(keys, total[:, :width], threads, problem.is_unit)
        if solved.basis is None:
            yield keys, solved, product(solved.root.T, total[:, width:], threads)
        else:
            yield keys, solved, solved.outer(keys, values, threads)


def _is_precise(solved: Whitening) -> bool:
    condition = solved.gram.diagonal().max() * row_dots(solved.root, solved.root).sum()
    return solved.basis is None and condition < _PRECISE


def _recall(
    problem: Problem, keys: Blocks, solved: Whitening, outer: Array | None, threads: int | None
) -> Recall:
    own_keys = problem.keys.take(problem.targets)
    white = solved.white(problem.queries, threads)
    own = every = row_dots(white, white)
    if not (are_keys := np.array_equal(own_keys, problem.queries)):
        own = row_dots(white, solved.white(own_keys, threads))
    if problem.values is not None:
        signals = own[:, None] * problem.values.take(problem.targets)
        return Recall.of(problem, own, product(white, outer, threads) - signals)
    if are_keys and white.shape[1] == keys.count and own.all():  # independent keys: KK⁺ = I
        return Recall.of(problem, own, np.zeros_like(own))
    others = every - own**2  # in white coordinates Σ wᵢ² = |x|², with no pass over the keys
    lost = np.flatnonzero(others < _CANCELLED * every)
    if len(lost) and not _is_precise(solved):
        others[lost] = 0
        for start, block, _ in weights_of(white[lost], keys, solved, threads):
            block[problem.targets[lost, None] == start + np.arange(block.shape[1])] = 0
            others[lost] += row_dots(block, block)
    return Recall.of(problem, own, np.maximum(others, 0))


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
        keys = Blocks(problem.keys, count)
        solved = whitening.of(problem, count, threads, part(share, 0, 0.4))
        outer = solved.outer(keys, values, threads, part(share, 0.4, 0.7)) if values else None
        batches = []
        for start, stop in pieces(len(problem.queries), problem.key_dim):
            batch = problem.asking(slice(start, stop))
            batches.append(_recall(batch, keys, solved, outer, threads))
            share(0.7 + 0.3 * stop / len(problem.queries))
        yield Recall.joined(batches)
    if values and large:
        for keys, solved, outer in _streamed_solutions(problem, values, large, threads, last):
            yield _recall(problem, keys, solved, outer, threads)


def weights(problem: Problem, threads: int | None, progress: Progress) -> Iterator[Block]:
    keys = Blocks(problem.keys, problem.memories)
    solved = whitening.of(problem, keys.count, threads, part(progress, 0, 0.7))
    for block in weights_of(solved.white(problem.queries, threads), keys, solved, threads):
        yield block
        progress(0.7 + 0.3 * (block.start + block.weights.shape[1]) / keys.count)
