"""Least squares under a causal mask, by updating one solution a key at a time."""

import copy
from collections.abc import Iterator

import numpy as np

from memtui.core.problem import Problem
from memtui.core.recall import Recall
from memtui.core.rows import Array, Stored
from memtui.progress import Progress
from memtui.stores.weighing import by_solving
from memtui.stores.weighing.by_solving import Solution
from memtui.stores.weighing.weights import Block

_QUERIES_AT_ONCE = 1024


def _growing(
    keys: Array, values: Array, spans: Array, solution: Solution, held: Array
) -> Iterator[tuple[Solution, Array, Array]]:
    """Yield (solution, rows, counts) for each run of queries that share their first visible key.

    `spans` holds each query's (first, last) visible key, in ascending order. A run continues from
    its solution by adding `rows` in order, and its query i is answered after `counts[i]` of them.
    The given `solution` holds the rows `held`, which every query sees, and is updated in place.

    Removing a key is numerically unstable. So where a window slides, each half of the queries
    continues from a copy that holds their shared keys, and a key is added about log(window) times.
    """
    (first, shared_last), (shared_first, last) = spans[0], spans[-1]
    only_grows = first == shared_first
    new = np.arange(shared_first, (last if only_grows else shared_last) + 1)
    if len(held):
        new = new[(new < held.min()) | (new > held.max())]
    rows = np.concatenate([held, new])
    if only_grows:
        yield solution, rows, spans[:, 1] + 1 - first
        return
    solution.update(keys[rows], values[rows])
    # Queries whose windows still start at the first key need no halving.
    half = max(len(spans) // 2, int(np.count_nonzero(spans[:, 0] == first)))
    yield from _growing(keys, values, spans[:half], copy.deepcopy(solution), rows)
    yield from _growing(keys, values, spans[half:], solution, rows)


def recall(problem: Problem, threads: int | None, progress: Progress) -> Recall:
    assert problem.mask and problem.values
    keys, values = (rows.read(0, problem.memories) for rows in (problem.keys, problem.values))
    order, targets = np.argsort(problem.mask.last, kind="stable"), problem.targets
    own, outputs = np.empty(len(order)), np.empty((len(order), values.shape[1]))
    pairs, done = np.stack([problem.queries, keys[targets]], axis=1)[order], 0
    runs = _growing(keys, values, problem.mask.spans[order], Solution(threads), order[:0])
    for solution, rows, counts in runs:
        held = keys[rows], values[rows]
        while len(counts):
            found = solution.ask(*held, counts[:_QUERIES_AT_ONCE], pairs[done:])
            asked = order[done : done + len(found[0])]
            own[asked], outputs[asked] = found
            counts, done = counts[len(asked) :], done + len(asked)
            progress(done / len(order))
    own[~problem.mask.sees(targets)] = 0
    return Recall.of(problem, own, outputs - own[:, None] * values[targets])


def weights(problem: Problem, threads: int | None, progress: Progress) -> Iterator[Block]:
    """Yield the least-squares weights of a problem's only query, over the keys that it sees."""
    assert problem.mask
    [(first, last)] = problem.mask.spans.tolist()
    keys = Stored(problem.keys.read(first, last + 1))
    seen = problem.but(keys=keys, memories=last + 1 - first, mask=None)
    for block in by_solving.weights(seen, threads, progress):
        yield block._replace(start=first + block.start)
