"""Which of a user's keys fail, and to which rivals."""

import numpy as np

from memtui.core.problem import Problem
from memtui.core.recall import Recall
from memtui.core.rows import Array, row_dots
from memtui.results import Analysis, WorstKey
from memtui.sources.keyset import KeySet
from memtui.stores.base import BaseStore


def worst_keys(
    store: BaseStore,
    problem: Problem,
    recall: Recall,
    keys: KeySet,
    query_rows: Array | None,
    count: int,
    analysis: Analysis,
    threads: int | None,
) -> list[WorstKey]:
    """`query_rows` are the queries' rows in their own source, if they are not the keys."""
    ratios = recall.ratios
    closeness = np.zeros(
        len(ratios)
    )  # which parts equal ratios, as all of topk's are 0 or infinite
    if recall.rival is not None:
        closeness = (
            row_dots(problem.queries, problem.keys.take(recall.rival)) - problem.target_scores()
        )
    order = np.lexsort((-closeness, -ratios))[:count]
    rivals = (
        store.rivals(problem.asking(order), threads)
        if recall.rival is None
        else recall.rival[order]
    )
    cosines = np.clip(row_dots(problem.queries[order], keys.unit[rivals]), -1, 1)

    def label(index: int) -> str | None:
        return problem.labels[index] if problem.labels is not None and index >= 0 else None

    found = zip(order.tolist(), problem.targets[order].tolist(), rivals.tolist(), strict=True)
    return [
        WorstKey(
            tensor=keys.name,
            store=store.name,
            row=int(keys.row_numbers[target]),
            label=label(target),
            ratio=float(ratios[query]),
            rival=int(keys.row_numbers[rival]) if rival >= 0 else None,
            rival_label=label(rival),
            rival_cosine=float(cosine) if rival >= 0 else None,
            query=None if query_rows is None else int(query_rows[query]),
            analysis=analysis,
        )
        for (query, target, rival), cosine in zip(found, cosines, strict=True)
    ]
