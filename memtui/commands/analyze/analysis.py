"""How much a user's keys can hold in each store, and why.

With no values given, the interference is its expectation over random ones, Σ wᵢ², so nothing is
drawn and the figures are deterministic. Only what rounding does to a value is drawn.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from memtui.commands.analyze import Analysis, AnalyzeQuestion, KeyGeometry, WorstKey, geometry
from memtui.commands.analyze.geometry import worst_keys
from memtui.core import least_squares, summary, transforms
from memtui.core.limits import check_rank
from memtui.core.number_formats import UNROUNDED, rotation_for
from memtui.core.problem import Problem, Survey
from memtui.core.recall import Recall
from memtui.core.rows import Array
from memtui.errors import InputError
from memtui.experiments import theory
from memtui.experiments.settings import OPTIONS, Settings
from memtui.experiments.trials import ValueRounding, draw_of
from memtui.progress import Progress, part, parts
from memtui.sources.keyset import KeySet, Queries
from memtui.stores import ANALYSED, NEAREST, STORES, TYPICAL
from memtui.stores.attention import MAX_BETA
from memtui.stores.base import BaseStore, TheoryCase
from memtui.stores.linear import OUTER
from memtui.stores.scored import surveyed
from memtui.stores.weighing import by_query

_SAMPLE_SIZES = (256, 2048)
_PATIENCE_FOR_THE_WORST = 20  # a sample would miss them, so ask every key for a minute or two
_SLOW = 2.5e12  # operations: a store that needs more runs only if it is asked for


class _Recalls(NamedTuple):
    """Each store's recall of one problem: under random values, and under the given ones."""

    expected: dict[BaseStore, Recall]
    given: dict[BaseStore, Recall]
    survey: Survey
    are_orthogonal: bool


def _recalls(
    stores: Sequence[BaseStore],
    problem: Problem,
    threads: int | None,
    progress: Progress,
    without_values: Sequence[BaseStore] = (),
) -> _Recalls:
    every = list(dict.fromkeys([*stores, *without_values]))
    costs = [0 if store.adds_up else 3 * problem.key_dim for store in every]
    together, *alone = parts(progress, [len(problem.queries), *costs])
    problem = surveyed(problem, stores, threads, together, without_values)
    assert problem.survey
    found = _Recalls({}, {}, problem.survey, transforms.are_orthogonal(problem))
    for store, share in zip(every, alone, strict=True):
        found.expected[store] = store.recall(problem.but(values=None), threads, part(share, 0, 0.5))
        if problem.values and store in stores:
            found.given[store] = store.recall(problem, threads, part(share, 0.5, 1))
    return found


class Findings(NamedTuple):
    rows: list[Analysis]
    worst: list[WorstKey]


def _sample(
    settings: Settings, among: int, stores: int, exact: bool = False, worst: int = 0
) -> Array | None:
    """Which of the queries to ask, unless all of them take only seconds."""
    keys = settings.recipe.keys
    assert keys is not None
    value_dim = 0 if keys.values is None else keys.values.shape[1]
    each_query = len(keys) * by_query.pair_cost(keys.key_dim, value_dim, stores)
    budget = by_query.BUDGET * (_PATIENCE_FOR_THE_WORST if worst else 1)
    affordable = max(int(budget / each_query), _SAMPLE_SIZES[0])
    if exact or among <= max(affordable, worst):
        return None
    order = draw_of(settings, 0).order_of_keys(among)
    return np.sort(order[: min(affordable, _SAMPLE_SIZES[1])])


def _usual_stores(keys: KeySet, exact: bool) -> tuple[list[BaseStore], list[str]]:
    """The ladder, but for the stores that are out of reach at this size, and notes on those."""
    stores, notes = [], []
    for store in (STORES[name] for name in ANALYSED):
        cost = len(keys) * store.cost(min(keys.unit.shape), 0, 0) * max(keys.key_dim / len(keys), 1)
        if len(keys) > store.most_memories(keys.key_dim) or (cost > _SLOW and not exact):
            notes.append(
                f"left out {store}, which is slow at this size; ask for it with -s {store}"
            )
        else:
            stores.append(store)
    return stores, notes


def _effective_rank(problem: Problem, found: _Recalls) -> float:
    if solved := least_squares.known(problem.keys, problem.memories):
        return float(np.trace(solved.gram) ** 2 / (solved.gram**2).sum())
    # Σλ² is the sum of all squared cosines, which the linear store has added up.
    return problem.memories / (1 + summary.of(found.expected[OUTER]).interference ** 2)


def _points(
    settings: Settings, keys: KeySet, question: AnalyzeQuestion
) -> tuple[list[Settings], list[str]]:
    """An experiment for each store, and notes on any that were left out."""
    stores, notes = question.store, list[str]()
    if stores is None and question.worst:  # a list of keys is long enough for one store
        stores = [NEAREST if question.has_real_queries else TYPICAL]
    elif stores is None:
        stores, notes = _usual_stores(keys, question.exact)
        if question.has_real_queries:
            stores.append(NEAREST)
    points = list(dict.fromkeys(settings.but(store=store).without_unused() for store in stores))
    if forgetting := [point.store.name for point in points if point.store.forgets]:
        raise InputError(
            f"{forgetting[0]} depends on the order of writing; measure it with recall --keys."
        )
    if question.whiten or any(len(keys) > p.store.most_memories(keys.key_dim) for p in points):
        check_rank(len(keys), keys.key_dim)
    return points, notes


def _variants(
    settings: Settings, changes: Collection[str], bare: Problem, repeats: Array
) -> Iterator[tuple[str, Problem]]:
    """The problem with its keys changed, one at a time, as each holds a copy of them."""
    recipe, threads = settings.recipe, settings.sampling.threads
    if "center" in changes:
        yield "centered", transforms.unit_length(transforms.centred(bare))
    if "whiten" in changes:
        white = transforms.unit_length(transforms.whitened(bare, threads))
        rotation_for(recipe.key_format, white.key_dim, "the whitened keys' rank", recipe.rotate)
        yield "whitened", white
    if repeats.any() and (~repeats[bare.targets]).sum() > 1:
        yield "distinct", transforms.without(bare, repeats)


def analyse(
    question: AnalyzeQuestion, keys: KeySet, real: Queries | None, progress: Progress
) -> Findings:
    shared = {
        name: question.given[name] for name in OPTIONS.keys() & question.given.keys() - {"store"}
    }
    settings = Settings.of(**shared, keys=keys, memories=len(keys), key_dim=keys.key_dim)
    threads = settings.sampling.threads
    if keys.values is not None and settings.recipe.value_format != UNROUNDED:
        settings = settings.but(value_dim=keys.values.shape[1])
    points, notes = _points(settings, keys, question)
    chosen, as_stored = [point.store for point in points], draw_of(settings, 0).as_stored
    needed = list(dict.fromkeys([*chosen, OUTER]))
    sample = _sample(settings, len(real or keys), len(needed), question.exact, question.worst or 0)
    problem = real.problem(keys, sample) if real else keys.problem(sample)
    bare = own = problem.but(values=None)
    changes = [
        name for name in ("center", "whiten") if name in question.given and not question.worst
    ]
    main, surveying, changing = parts(
        progress, [1 if keys.values is None else 6, bool(real), len(changes)]
    )
    found = as_given = _recalls(chosen, stored := as_stored(problem), threads, main, [OUTER])
    if real:  # the geometry is that of the keys themselves, among themselves
        own = keys.problem(_sample(settings, len(keys), 1)).but(values=None)
    if real or settings.recipe.key_format != UNROUNDED:
        as_given = _recalls([OUTER], own, threads, surveying)
    notes += real.notes if real else ()
    rank = _effective_rank(own, as_given)
    described, repeats = geometry.describe(keys, own.targets, as_given.survey, rank, notes)
    variants, shares = {}, iter([*parts(changing, [1] * len(changes)), part(changing, 1, 1)])
    droppable = np.zeros_like(repeats) if real else repeats  # a real query may be after any of them
    for name, changed in _variants(settings, changes, bare, droppable):
        variants[name] = _recalls(chosen, as_stored(changed), threads, next(shares))
    rounding = ValueRounding.of(settings)
    rows = [_row(point, found, variants, described, rounding, real) for point in points]
    asked = real.row_numbers[slice(None) if sample is None else sample] if real else None
    worst = []
    if question.worst:
        for store, row in zip(chosen, rows, strict=True):
            recall = rounding.expected(found.expected[store])
            worst += worst_keys(store, stored, recall, keys, asked, question.worst, row, threads)
    return Findings(rows, worst)


def _capacity(
    settings: Settings, recalls: _Recalls, rounding: ValueRounding, fewer: int = 0
) -> float | None:
    if recalls.are_orthogonal:
        return None
    found = summary.of(recalls.expected[settings.store])
    return settings.store.extrapolate(
        settings.memories - fewer,
        settings.key_dim,
        *map(rounding.fullness, (found.ratio, found.median)),
    )


def _random_capacity(settings: Settings) -> float | None:
    """At the sharpness that is in force for these keys, whatever rule it came from."""
    if settings.recipe.is_rounded:
        return None
    if settings.store.changes_with_size:
        settings = settings.but(beta=min(settings.beta or 0, MAX_BETA), beta_rule="fixed")
    return theory.capacity_of(settings.store, TheoryCase(1, settings.key_dim))


def _row(
    settings: Settings,
    found: _Recalls,
    variants: dict[str, _Recalls],
    described: KeyGeometry,
    rounding: ValueRounding,
    real: Queries | None,
) -> Analysis:
    store, keys = settings.store, settings.recipe.keys
    assert keys is not None
    recall, count = rounding.expected(found.expected[store]), len(real or keys)
    sampled = len(recall.signal) < count
    ratio, whole = summary.sampled_ratio(recall, count), summary.of(recall)
    extras: dict[str, Any] = {}
    if store in found.given:
        with_values = summary.sampled_ratio(found.given[store], count)
        extras["ratio_values"], extras["ratio_values_se"] = with_values
    for variant, changed in variants.items():
        if variant == "distinct":
            fewer = described.repeated_rows
            extras["capacity_distinct"] = _capacity(settings, changed, rounding, fewer)
            continue
        extras[f"ratio_{variant}"] = summary.of(rounding.expected(changed.expected[store])).ratio
        extras[f"capacity_{variant}"] = _capacity(settings, changed, rounding)
    return Analysis(
        tensor=described.tensor,
        layer=keys.layer,
        store=store.name,
        memories=len(keys),
        key_dim=settings.key_dim,
        ratio=ratio.value,
        ratio_se=ratio.error,
        ratio_median=whole.median,
        failed_share=whole.failed_share,
        capacity=_capacity(settings, found, rounding),
        capacity_random=_random_capacity(settings),
        mean_cosine=described.mean_cosine,
        max_cosine=described.max_cosine,
        effective_rank=described.effective_rank,
        dropped_rows=described.dropped_rows,
        duplicate_rows=described.duplicate_rows,
        sampled=sampled,
        queries=whole.queries,
        undersampled=sampled and summary.dominated_by_one([whole]),
        beta=settings.beta,
        stack=keys.stack,
        expert=keys.expert,
        head=keys.head,
        real_queries=real is not None,
        geometry=described,
        **extras,
    )
