"""Several stores on one problem of a user's keys, sharing what passes they can."""

from collections.abc import Sequence
from typing import NamedTuple

from memtui.problems import transforms
from memtui.problems.problem import Problem
from memtui.progress import Progress, part, parts
from memtui.stores.base import BaseStore
from memtui.stores.recall import Recall
from memtui.stores.scored import Scored
from memtui.stores.weighing import by_query


class Study(NamedTuple):
    """Each store's recall of one problem: under random values, and under the given ones."""

    expected: dict[BaseStore, Recall]
    given: dict[BaseStore, Recall]
    survey: by_query.Survey
    are_orthogonal: bool


def study(
    stores: Sequence[BaseStore],
    problem: Problem,
    threads: int | None,
    progress: Progress,
    unvalued: Sequence[Scored] = (),
) -> Study:
    """Of the `unvalued` stores, only the recall under random values is wanted."""
    unvalued = [store for store in unvalued if store not in stores]
    scored = [store for store in stores if isinstance(store, Scored) and store.adds_up]
    others = [store for store in stores if store not in scored]
    together, *alone = parts(progress, [len(problem.queries), *[3 * problem.key_dim] * len(others)])
    survey = by_query.survey(scored, problem, threads, together, in_full=True, unvalued=unvalued)
    found = Study(
        dict(zip([*scored, *unvalued], survey.expected, strict=True)),
        {},
        survey,
        transforms.are_orthogonal(problem),
    )
    if problem.values and scored:
        found.given.update(zip(scored, survey.recalls, strict=True))
    for store, share in zip(others, alone, strict=True):
        found.expected[store] = store.recall(problem.but(values=None), threads, part(share, 0, 0.5))
        if problem.values:
            found.given[store] = store.recall(problem, threads, part(share, 0.5, 1))
    return found
