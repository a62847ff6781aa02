"""The best linear store where each query sees its own memories: one solution, a key at a time."""

import copy
from collections.abc import Iterator

import numpy as np

from memtui.core.problem import Problem
from memtui.core.recall import Recall
from memtui.core.rows import Array, Stored
from memtui.progress import Progress
from memtui.stores.weighing import Block, by_solving
from memtui.stores.weighing.by_solving import Solution


def _solutions(
    keys: Array, values: Array, spans: Array, solution: Solution, held: Array
) -> Iterator[Solution]:
    """One for each of the ascending spans, from one that holds some rows that they all have.

    Taking a key out again is unstable. So where a window slides, each half of the spans goes on
    from a copy that holds what they all share, and a key is added only about log(window) times.
    """
    (first, shared_last), (shared_first, last) = spans[0], spans[-1]
    only_grows = first == shared_first
    new = np.arange(shared_first, (last if only_grows else shared_last) + 1)
    if len(held):
        new = new[(new < held.min()) | (new > held.max())]
    rows = np.concatenate([held, new])
    if only_grows:
        own_keys, own_values = keys[rows], values[rows]
        for count in (spans[:, 1] + 1 - first).tolist():
            solution.update(own_keys[:count], own_values[:count])
            yield solution
        return
    solution.update(keys[rows], values[rows])
    # The queries that a window has not yet left the start for need no halving.
    half = max(len(spans) // 2, int(np.count_nonzero(spans[:, 0] == first)))
    yield from _solutions(keys, values, spans[:half], copy.deepcopy(solution), rows)
    yield from _solutions(keys, values, spans[half:], solution, rows)


def recall(problem: Problem, threads: int | None, progress: Progress) -> Recall:
    assert problem.mask and problem.values
    keys, values = (rows.read(0, problem.memories) for rows in (problem.keys, problem.values))
    order, targets = np.argsort(problem.mask.last, kind="stable"), problem.targets
    own, outputs = np.empty(len(order)), np.empty((len(order), values.shape[1]))
    solutions = _solutions(keys, values, problem.mask.spans[order], Solution(threads), order[:0])
    for done, (query, solution) in enumerate(zip(order.tolist(), solutions, strict=True), 1):
        own[query], outputs[query] = solution.ask(problem.queries[query], keys[targets[query]])
        if done % 64 == 0:
            progress(done / len(order))
    own[~problem.mask.sees(targets)] = 0
    return Recall.of(problem, own, outputs - own[:, None] * values[targets])


def weights(problem: Problem, threads: int | None, progress: Progress) -> Iterator[Block]:
    """Of one query."""
    assert problem.mask
    [(first, last)] = problem.mask.spans.tolist()
    keys = Stored(problem.keys.read(first, last + 1))
    seen = problem.but(keys=keys, memories=last + 1 - first, mask=None)
    for block in by_solving.weights(seen, threads, progress):
        yield block._replace(start=first + block.start)
