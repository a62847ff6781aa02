"""Several stores on one problem of a user's keys, sharing what passes they can."""

from collections.abc import Sequence
from typing import NamedTuple

from memtui.core import transforms
from memtui.core.problem import Problem, Survey
from memtui.core.recall import Recall
from memtui.progress import Progress, part, parts
from memtui.stores.base import BaseStore
from memtui.stores.scored import Scored, surveyed


class Study(NamedTuple):
    """Each store's recall of one problem: under random values, and under the given ones."""

    expected: dict[BaseStore, Recall]
    given: dict[BaseStore, Recall]
    survey: Survey
    are_orthogonal: bool


def study(
    stores: Sequence[BaseStore],
    problem: Problem,
    threads: int | None,
    progress: Progress,
    unvalued: Sequence[Scored] = (),
) -> Study:
    """Of the `unvalued` stores, only the recall under random values is wanted."""
    others = [store for store in stores if not store.adds_up]
    together, alone = parts(progress, [len(problem.queries), 3 * problem.key_dim * len(others)])
    problem = surveyed(problem, stores, threads, together, unvalued)
    assert problem.survey
    found = Study({}, {}, problem.survey, transforms.are_orthogonal(problem))
    every = list(dict.fromkeys([*stores, *unvalued]))
    for store, share in zip(every, parts(alone, [store in others for store in every]), strict=True):
        found.expected[store] = store.recall(problem.but(values=None), threads, part(share, 0, 0.5))
        if problem.values and store in stores:
            found.given[store] = store.recall(problem, threads, part(share, 0.5, 1))
    return found
