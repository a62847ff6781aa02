"""All of a user's keys."""

from os import PathLike

from memtui.api.arguments import Number, Numbers, Source, Stores
from memtui.core.limits import MAX_MEMORIES
from memtui.errors import InputError
from memtui.experiments import grids
from memtui.experiments.baseline import Baseline
from memtui.experiments.settings import OPTIONS, Settings
from memtui.options.parsing import OrNone, Whole
from memtui.options.signatures import given, named_options
from memtui.progress import Progress, silent
from memtui.results import Analysis, Table, WorstKey
from memtui.stores import ANALYSABLE, means_all


@named_options
def analyze(
    source: Source,
    store: Stores = None,
    *,
    tensor: str | None = None,
    layer: Numbers = None,
    stack: str | None = None,
    expert: Numbers = None,
    head: int | str | None = None,
    transpose: bool = False,
    column: str | None = None,
    key_axis: Number = None,
    values: Source = None,
    values_tensor: str | None = None,
    query_file: Source = None,
    query_tensor: str | None = None,
    targets: Source = None,
    truncate: Number = None,
    center: bool = False,
    whiten: bool = False,
    worst: Number = None,
    exact: bool = False,
    baseline: str | PathLike[str] | None = None,
    beta: Number = None,
    beta_rule: str | None = None,
    ref_length: Number = None,
    bias: Number = None,
    top_k: Number = None,
    key_format: str | None = None,
    value_format: str | None = None,
    rotate: bool = False,
    seed: Number = None,
    threads: Number = None,
    progress: Progress = silent,
) -> list[Analysis] | list[WorstKey]:
    """How much these keys can hold: a row for each store, and for each layer or head.

    Args:
        source: An array, a file, a model's folder or "hf:owner/name".
        store: By default, every store on the ladder that does not forget.
        values: Also give the ratio under these values, from a source of the same kinds.
        values_tensor: The tensor of values, in `values` or else in `source`.
        query_file: Real queries, from a source of the same kinds. Query i is after key i.
        query_tensor: The tensor of queries, in `query_file` or else in `source`.
        targets: The row of the key that each query is after, or a file with one a line.
        center: Also give the figures with the mean key subtracted.
        whiten: Also give them with the keys whitened.
        worst: Give this many of each store's worst keys, or "all", in place of its figures.
            They are then centred or whitened outright, if that is asked.
        baseline: A file that `analyze --json` wrote, for each row's `ratio_before`.
        exact: Use every key as a query, however long it takes.

    The other arguments are those of `measure`.
    """
    settings = Settings.of(**given(locals(), tuple(OPTIONS.keys() - {"store"})))
    count = (
        None
        if worst is None
        else OrNone(Whole(1, MAX_MEMORIES), "all")("worst", worst) or MAX_MEMORIES
    )
    if count and baseline is not None:
        raise InputError("a baseline compares stores' figures, not keys; drop it, or --worst.")
    before = None if baseline is None else Baseline(baseline, "analyze")
    from memtui.experiments.key_sets import analyse_each
    from memtui.sources import selection
    from memtui.sources.keyset import Changes

    chosen = ANALYSABLE if means_all(store) else store
    stores = None if store is None else grids.parse_lists({"store": chosen})["store"]
    selections = selection.select(
        source,
        tensor,
        layer,
        head,
        transpose,
        values,
        values_tensor,
        stack=stack,
        expert=expert,
        column=column,
        key_axis=key_axis,
    )
    queries = []
    if query_file is not None or query_tensor is not None:
        holder = source if query_file is None else query_file
        queries = selection.select_queries(holder, query_tensor, column, key_axis, head, transpose)
    changes = Changes(truncate, center, whiten)
    rows, keys = analyse_each(
        settings, selections, queries, targets, stores, changes, exact, count, progress
    )
    return Table(keys) if count else Table(before.beside(rows) if before else rows)
