"""Each set of keys in the source, loaded one at a time, and the verdict on them all."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from memtui.commands import gates
from memtui.commands.analyze import Analysis, AnalyzeQuestion, Listed, WorstKey, report
from memtui.core.answer import Answer
from memtui.errors import InputError, printable
from memtui.experiments.grids import SOURCE_OPTIONS
from memtui.progress import Progress, part, parts
from memtui.sources import selection
from memtui.sources.files.tensor import describe_shape
from memtui.sources.keyset import Changes, KeySet, Queries, aimed
from memtui.sources.selection import Selection


def _place(row: Mapping[str, Any]) -> Hashable:
    """For two files of one kind: a plain matrix is named after its file, and prefixes vary."""
    name = str(row["tensor"])
    indices = name.rpartition("[")[2] if name.endswith("]") else ""
    return row["store"], row.get("layer"), row.get("expert"), indices


def _listing(question: AnalyzeQuestion) -> Answer[Listed]:
    tensors = selection.list_tensors(question.source, question.column, question.key_axis)
    rows = [
        Listed(
            tensor=tensor.name,
            shape=describe_shape(tensor.shape).replace(" × ", "x"),
            dtype=tensor.stored_as or tensor.dtype,
        )
        for tensor in tensors
    ]
    return Answer(rows)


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


def _key_sets(
    question: AnalyzeQuestion, progress: Progress
) -> Iterator[tuple[KeySet, Queries | None, Progress]]:
    """Each with its real queries, if there are any, and its share of the progress."""
    if isinstance(question.source, KeySet):
        yield question.source, None, progress
        return
    picks = {name: getattr(question, name) for name in (*SOURCE_OPTIONS, "values", "values_tensor")}
    selections, queries = selection.select(question.source, **picks), []
    if question.has_real_queries:
        holder = question.source if question.query_file is None else question.query_file
        layout = question.column, question.key_axis, question.head, question.label_column
        queries = selection.select_queries(holder, question.query_tensor, *layout, selections[0])
    elif question.targets is not None:
        raise InputError("--targets says what real queries are after; add --query-file SOURCE.")
    askers, full = _queries_for(selections, queries), selection.without_empty_heads(selections)
    for (i, chosen), share in zip(full.items(), parts(progress, [1] * len(full)), strict=True):
        keys, asking = chosen.load(part(share, 0, 0.5)), askers[i]
        real = aimed(keys, asking.load(), question.targets) if asking else None
        yield keys, real, part(share, 0.5, 1) if chosen.keys.fetch else share  # after a download


def _analysed(
    question: AnalyzeQuestion, progress: Progress
) -> tuple[list[Analysis], list[WorstKey]]:
    """Centring and whitening are shown beside the figures, but made outright for the worst keys."""
    changes = Changes(question.truncate)
    if question.worst:
        changes = Changes(question.truncate, question.center, question.whiten)
    rows, worst = [], []
    for keys, real, share in _key_sets(question, progress):
        keys, real = changes.apply(keys, real, question.threads)
        from memtui.commands.analyze.analysis import analyse  # now, so that bad input fails fast

        found = analyse(question, keys, real, share)
        rows += found.rows
        worst += found.worst
    return rows, worst


def answer(question: AnalyzeQuestion, progress: Progress) -> Answer[Any]:
    if question.worst and question.baseline is not None:
        raise InputError("a baseline compares stores' figures, not keys; drop it, or --worst.")
    baseline = gates.Baseline(
        question, "analyze", lambda row: (row["tensor"], row["store"]), _place
    )
    if question.list:
        return _listing(question)
    rows, worst = _analysed(question, progress)
    rows = baseline.beside(rows)
    tensors = report.by_tensor(rows)
    judged = rows
    if len(tensors) > 1 and question.store is None:  # one store speaks for a whole model
        judged = [row for row in rows if row.store == report.main_row(tensors[0]).store]
    named = {f"{row.store} on {printable(row.tensor)}": row for row in judged}
    stores = [str(store) for store in question.store or dict.fromkeys(row.store for row in rows)]
    return Answer(
        worst or rows,
        gates.too_high(question.max_ratio, named) + baseline.failures(named),
        partial(report.worst_chart, worst) if worst else partial(report.chart, judged),
        partial(report.of_worst, worst) if worst else partial(report.report, judged),
        notes=[report.reading(own[0]) for own in tensors],
        extras={"keys": [own[0].geometry.as_dict() for own in tensors]},
        settings={"store": stores},
    )
