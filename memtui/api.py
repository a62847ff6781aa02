"""The library's functions. Their options are the command line's, with underscores.

Each imports its experiment when called, so that `size` never loads Numba.
"""

from collections.abc import Iterable
from typing import Any

from memtui.errors import InputError
from memtui.experiments import grids
from memtui.options.parsing import Choice, OrNone, Real, Whole
from memtui.progress import Progress, parts, silent
from memtui.results import Analysis, Capacity, Measurement, Size
from memtui.settings import ACCEPTED, MAX_MEMORIES, Settings, check_names, flag, parse_lists
from memtui.stores import ANALYSABLE, means_all

Stores = str | Iterable[str] | None

DEFAULT_MAX_RATIO = 0.1
parse_max_ratio = Real(0, 1e6)


def measure(store: str = "outer", *, progress: Progress = silent, **options: Any) -> Measurement:
    """The interference of one store at one setting.

    `progress` is called with the share of the work done; raise from it to stop.
    """
    from memtui.experiments.ratio import measure_all

    check_names(options, ACCEPTED["recall"])
    return measure_all([grids.one({"store": store, **options})], progress)[0]


def sweep(
    store: Stores = None, *, progress: Progress = silent, **options: Any
) -> list[Measurement]:
    """`measure` for every combination of the options that are given as lists.

    By default it covers the ladder of stores, each to just past its capacity.
    """
    from memtui.experiments.ratio import measure_all

    check_names(options, ACCEPTED["sweep"])
    return measure_all(grids.sweep({"store": store, **options}), progress)


def capacity(
    store: Stores = None,
    *,
    max_memories: int | str | None = None,
    progress: Progress = silent,
    **options: Any,
) -> list[Capacity]:
    """Each store's measured capacity, beside the theory and the rule of thumb.

    A capacity above `max_memories` (by default, what a few seconds allow) is extrapolated.
    """
    from memtui.experiments.capacity import expected_cost, find

    check_names(options, ACCEPTED["capacity"])
    limit = OrNone(Whole(2, MAX_MEMORIES), "auto")("max memories", max_memories)
    points = grids.each_store({"store": store, **options})
    shares = parts(progress, [expected_cost(point, limit) for point in points])
    return [find(point, limit, share) for point, share in zip(points, shares, strict=True)]


def size(
    store: Stores = None,
    *,
    max_ratio: float | str = DEFAULT_MAX_RATIO,
    solve: str = "key_dim",
    **options: Any,
) -> list[Size]:
    """The smallest `key_dim` or `beta` that keeps random keys' ratio at most `max_ratio`."""
    from memtui.experiments.sizing import has_answer, smallest

    check_names(options, ACCEPTED["size"])
    target = parse_max_ratio("max ratio", max_ratio)
    chosen = Choice(("key-dim", "beta"))("quantity to solve for", str(solve).replace("_", "-"))
    unknown = chosen.replace("-", "_")
    if options.get(unknown) is not None:
        other = "beta" if unknown == "key_dim" else "key-dim"
        raise InputError(
            f"{flag(unknown)} is what is being solved for; leave it out, or add --solve {other}."
        )
    points = grids.each_store({"store": store, **options})
    for point in points:
        if store is not None and not means_all(store) and not has_answer(point, unknown):
            fault = "has no theory for these settings" if point.uses(unknown) else "has no β"
            raise InputError(f"{point.store} {fault}; choose another store, such as softmax.")
    return [smallest(point, unknown, target) for point in points if has_answer(point, unknown)]


def analyze(
    source: Any,
    store: Stores = None,
    *,
    tensor: str | None = None,
    layer: int | str | None = None,
    head: int | None = None,
    transpose: bool = False,
    values: Any = None,
    values_tensor: str | None = None,
    center: bool = False,
    whiten: bool = False,
    exact: bool = False,
    progress: Progress = silent,
    **options: Any,
) -> list[Analysis]:
    """How much these keys can hold: a row for each store, and for each layer or head.

    `source` and `values` are each an array, a file, a model's folder or "hf:owner/name".
    """
    from memtui.problems import formats

    check_names(options, ACCEPTED["analyze"])
    settings = Settings(**options)
    chosen = ANALYSABLE if means_all(store) else store
    names = None if store is None else parse_lists({"store": chosen})["store"]
    selections = formats.select(source, tensor, layer, head, transpose, values, values_tensor)
    rows = []
    for selection, share in zip(selections, parts(progress, [1] * len(selections)), strict=True):
        keys = selection.load()
        from memtui.experiments.analysis import analyse  # only now, so that bad input fails fast

        with_keys = settings.but(keys=keys, memories=len(keys), key_dim=keys.key_dim)
        rows += analyse(with_keys, names, center=center, whiten=whiten, exact=exact, progress=share)
    return rows
