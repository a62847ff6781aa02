"""`analyze` on each set of keys in a source, loading one at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from memtui.errors import InputError
from memtui.experiments.settings import Settings
from memtui.progress import Progress, part, parts
from memtui.results import Analysis, WorstKey
from memtui.sources.keyset import Changes, aimed
from memtui.sources.selection import Selection, without_empty_heads
from memtui.stores.base import BaseStore

if TYPE_CHECKING:
    from memtui.experiments.analysis import Findings


def _queries_for(keys: Sequence[Selection], queries: Sequence[Selection]) -> list[Selection | None]:
    """One matrix of queries serves all the keys; several go with theirs, head by head."""
    if len(queries) == len(keys):
        return list(queries)
    if len(queries) > 1:
        raise InputError(
            f"there are {len(queries):,} sets of queries for {len(keys):,} of keys; give one set,"
            " or one for each."
        )
    return [queries[0] if queries else None] * len(keys)


def analyse_each(
    settings: Settings,
    selections: Sequence[Selection],
    queries: Sequence[Selection],
    targets: Any,
    stores: Sequence[BaseStore] | None,
    changes: Changes,
    exact: bool,
    worst: int | None,
    progress: Progress,
) -> tuple[list[Analysis], list[WorstKey]]:
    """Centring and whitening are shown beside the figures, but made outright for the worst keys."""
    if targets is not None and not queries:
        raise InputError("--targets says what real queries are after; add --query-file SOURCE.")
    outright = changes if worst else replace(changes, center=False, whiten=False)
    beside = Changes() if worst else changes
    found: list[Findings] = []
    askers, full = list(_queries_for(selections, queries)), without_empty_heads(selections)
    for (i, selection), share in zip(full.items(), parts(progress, [1] * len(full)), strict=True):
        asking = askers[i]
        keys = selection.load(part(share, 0, 0.5))
        share = part(share, 0.5 * bool(selection.keys.fetch), 1)  # the first half is a download
        real = aimed(keys, asking.load(), targets) if asking else None
        keys, real = outright.apply(keys, real, settings.sampling.threads)
        from memtui.experiments.analysis import Question, analyse  # now, so bad input fails fast

        question = Question(stores, (), real, beside.center, beside.whiten, exact, worst)
        point = settings.but(keys=keys, memories=len(keys), key_dim=keys.key_dim)
        found.append(analyse(point, question, share))
    return [row for each in found for row in each.rows], [k for each in found for k in each.worst]
