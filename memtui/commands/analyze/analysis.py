"""How much a user's keys can hold in each store, and why.

With no values given, the interference is its expectation over random ones, Σ wᵢ², so nothing is
drawn and the figures are deterministic. Only what rounding does to a value is drawn.
"""

import itertools
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from memtui.commands.analyze import (
    Analysis,
    AnalyzeQuestion,
    KeyGeometry,
    WorstKey,
    geometry,
    storing,
)
from memtui.commands.analyze.geometry import worst_keys
from memtui.core import least_squares, summary, transforms
from memtui.core.limits import check_rank
from memtui.core.number_formats import FORMATS, UNROUNDED, rotation_for
from memtui.core.problem import Problem, Survey
from memtui.core.recall import Recall
from memtui.core.rows import Array
from memtui.errors import InputError
from memtui.experiments import theory
from memtui.experiments.settings import OPTIONS, Settings
from memtui.experiments.trials import ValueRounding, draw_of
from memtui.progress import Progress, part, parts
from memtui.sources.keyset import Changes, KeySet, Queries
from memtui.stores import ANALYSED, NEAREST, STORES, TYPICAL
from memtui.stores.attention import MAX_BETA
from memtui.stores.base import BaseStore, TheoryCase
from memtui.stores.linear import OUTER
from memtui.stores.scored import surveyed
from memtui.stores.sparse import searched
from memtui.stores.weighing import by_query

_SAMPLE_SIZES = (256, 2048)
_GEOMETRY_OF_A_GRID = 128  # queries
_PATIENCE_FOR_THE_WORST = 20  # a sample would miss them, so ask every key for a minute or two
_SLOW = 2.5e12  # operations: a store that needs more runs only if it is asked for


class _Recalls(NamedTuple):
    """Each store's recall of one problem: under random values, and under the given ones."""

    expected: dict[BaseStore, Recall]
    given: dict[BaseStore, Recall]
    survey: Survey | None  # search alone needs none
    are_orthogonal: bool


def _recalls(
    stores: Sequence[BaseStore],
    problem: Problem,
    threads: int | None,
    progress: Progress,
    without_values: Sequence[BaseStore] = (),
) -> _Recalls:
    every = list(dict.fromkeys([*stores, *without_values]))
    is_surveyed, searches = any(store.adds_up for store in every), _searches(every)
    costs = [0 if store.adds_up or store in searches else 3 * problem.key_dim for store in every]
    passes = [len(problem.queries) * is_made for is_made in (is_surveyed, bool(searches))]
    together, searching, *alone = parts(progress, [*passes, *costs])
    if is_surveyed:
        problem = surveyed(problem, stores, threads, together, without_values)
    problem = searched(problem, stores, threads, searching)
    found = _Recalls({}, {}, problem.survey, transforms.are_orthogonal(problem))
    for store, share in zip(every, alone, strict=True):
        found.expected[store] = store.recall(problem.but(values=None), threads, part(share, 0, 0.5))
        if problem.values and store in stores:
            found.given[store] = store.recall(problem, threads, part(share, 0.5, 1))
    return found


def _searches(stores: Sequence[BaseStore]) -> list[BaseStore]:
    return [store for store in stores if store.uses("top_k")]


def _sample(
    settings: Settings, among: int, each_pair: int, exact: bool, worst: int
) -> Array | None:
    """Which of the queries to ask, unless all of them take only seconds."""
    budget = by_query.BUDGET * (_PATIENCE_FOR_THE_WORST if worst else 1)
    affordable = max(int(budget / settings.memories / each_pair), _SAMPLE_SIZES[0])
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
    settings: Settings, keys: KeySet, question: AnalyzeQuestion, is_grid: bool
) -> tuple[list[Settings], list[str]]:
    """An experiment for each store and k, and notes on any that were left out."""
    stores, notes = question.store, list[str]()
    if stores is None and (question.worst or is_grid):  # these are long enough for one store
        stores = [NEAREST if question.has_real_queries else TYPICAL]
    elif stores is None:
        stores, notes = _usual_stores(keys, question.exact)
        if question.has_real_queries:
            stores.append(NEAREST)
    crossed = (settings.but(store=store, top_k=k) for store in stores for k in question.top_k)
    points = list(dict.fromkeys(point.without_unused() for point in crossed))
    if forgetting := [point.store.name for point in points if point.store.forgets]:
        raise InputError(
            f"{forgetting[0]} depends on the order of writing; measure it with recall --keys."
        )
    if question.whiten or any(len(keys) > p.store.most_memories(keys.key_dim) for p in points):
        check_rank(len(keys), keys.key_dim)
    return points, notes


def _variants(
    question: AnalyzeQuestion, changes: Collection[str], bare: Problem, repeats: Array
) -> Iterator[tuple[str, Problem]]:
    """The problem with its keys changed, one at a time, as each holds a copy of them."""
    if "center" in changes:
        yield "centered", transforms.unit_length(transforms.centred(bare))
    if "whiten" in changes:
        white = transforms.unit_length(transforms.whitened(bare, question.threads))
        for name in question.key_format:
            rotation_for(name, white.key_dim, "the whitened keys' rank", question.rotate)
        yield "whitened", white
    if repeats.any() and (~repeats[bare.targets]).sum() > 1:
        yield "distinct", transforms.without(bare, repeats)


def _settings(question: AnalyzeQuestion, keys: KeySet) -> Settings:
    """All but those that take lists."""
    names = OPTIONS.keys() & question.given.keys() - set(question.lists)
    shared = {name: question.given[name] for name in names}
    if keys.values is not None and question.value_format != UNROUNDED:
        shared["value_dim"] = keys.values.shape[1]
    return Settings.of(**shared, keys=keys, memories=len(keys), key_dim=keys.key_dim)


class _Analyser:
    """One matrix, a width at a time. Every setting is asked the same queries."""

    def __init__(self, question: AnalyzeQuestion, widest: int, cuts: int) -> None:
        self._question, self._widest, self._threads = question, widest, question.threads
        self._compares = cuts * len(question.key_format) > 1
        self._is_grid = self._compares or len(question.top_k) > 1 or question.max_missed is not None
        # For each store, what the first setting loses, and its name. That is the dearest.
        self._dearest: dict[BaseStore, tuple[Array, str]] = {}
        self.rows: list[Analysis] = []
        self.worst: list[WorstKey] = []

    def add(self, keys: KeySet, real: Queries | None, cut: int | None, progress: Progress) -> None:
        question, settings = self._question, _settings(self._question, keys)
        points, notes = _points(settings, keys, question, self._is_grid)
        chosen, count = [point.store for point in points], len(real or keys)
        value_dim = 0 if keys.values is None else keys.values.shape[1]
        kinds = len({OUTER.name, *(store.name for store in chosen)})
        each_pair = by_query.pair_cost(self._widest, value_dim, kinds)
        sample = _sample(settings, count, each_pair, question.exact, question.worst or 0)
        real = real and real.only(sample)
        problem = real.problem(keys) if real else keys.problem(sample)
        changes = [n for n in ("center", "whiten") if n in question.given and not question.worst]
        shares = [1 if keys.values is None else 6, bool(real) / len(question.key_format)]
        main, surveying, changing = parts(progress, [*shares, len(changes)])

        formats = sorted(question.key_format, key=lambda name: -FORMATS[name].bytes(keys.key_dim))
        stored = {name: draw_of(settings.but(key_format=name), 0).as_stored for name in formats}

        def recalls(
            asked: Problem, progress: Progress, is_own: bool = False
        ) -> dict[str, _Recalls]:
            extra: dict[str, list[BaseStore]] = {UNROUNDED: [OUTER]} if is_own else {}
            return {
                name: _recalls(
                    chosen, stored[name](asked), self._threads, share, extra.get(name, ())
                )
                for name, share in zip(formats, parts(progress, [1] * len(formats)), strict=True)
            }

        found = recalls(problem, main, is_own=not real)
        own = self._own_queries(settings, keys) if real else problem.but(values=None)
        as_given = None if real else found.get(UNROUNDED)
        as_given = as_given or _recalls([OUTER], own, self._threads, surveying)
        assert as_given.survey
        notes += real.notes if real else ()
        rank = _effective_rank(own, as_given)
        described, repeats = geometry.describe(keys, own.targets, as_given.survey, rank, notes)
        droppable = np.zeros_like(repeats) if real else repeats  # a real query may be after any
        steps = iter([*parts(changing, [1] * len(changes)), part(changing, 1, 1)])
        variants = {
            name: recalls(changed, next(steps))
            for name, changed in _variants(question, changes, problem.but(values=None), droppable)
        }
        rounding = ValueRounding.of(settings)
        for name, point in itertools.product(formats, points):
            changed = {variant: each[name] for variant, each in variants.items()}
            row = _row(point.but(key_format=name), found[name], changed, described, rounding, count)
            row = replace(row, truncate=cut, real_queries=real is not None)
            if question.worst:
                recall = rounding.expected(found[name].expected[point.store])
                row = self._with_worst(row, point.store, stored[name](problem), recall, keys, real)
            self.rows.append(row)

    def _own_queries(self, settings: Settings, keys: KeySet) -> Problem:
        """The geometry is that of the keys among themselves. A grid shows none, so it is brief."""
        value_dim = 0 if keys.values is None else keys.values.shape[1]
        sample = _sample(
            settings, len(keys), by_query.pair_cost(keys.key_dim, value_dim, 1), False, 0
        )
        if self._is_grid and len(keys) > _SAMPLE_SIZES[1]:
            sample = np.sort(draw_of(settings, 0).order_of_keys()[:_GEOMETRY_OF_A_GRID])
        return keys.problem(sample).but(values=None)

    def _with_worst(
        self,
        row: Analysis,
        store: BaseStore,
        problem: Problem,
        recall: Recall,
        keys: KeySet,
        real: Queries | None,
    ) -> Analysis:
        among = np.ones(len(recall.signal), bool)
        if self._compares:
            if store not in self._dearest:
                self._dearest[store] = geometry.lost(recall), storing.stored_as(row)
                return row
            lost_anyway, dearest = self._dearest[store]
            among = geometry.lost(recall) & ~lost_anyway
            row = replace(row, newly_lost=(int(among.sum()), dearest))
        count = self._question.worst
        self.worst += worst_keys(
            store, problem, recall, keys, real, among, count, row, self._threads
        )
        return row


def analyse(
    question: AnalyzeQuestion,
    keys: KeySet,
    real: Queries | None,
    cuts: Sequence[int | None],
    progress: Progress,
) -> tuple[list[Analysis], list[WorstKey]]:
    """Centring and whitening are shown beside the figures, but made outright for the worst keys."""
    outright = (question.center, question.whiten) if question.worst else ()
    widths = {cut: cut or keys.key_dim for cut in sorted(cuts, key=lambda cut: -(cut or 2**32))}
    analyser = _Analyser(question, max(widths.values()), len(cuts))
    for cut, share in zip(widths, parts(progress, [*widths.values()]), strict=True):
        analyser.add(*Changes(cut, *outright).apply(keys, real, question.threads), cut, share)

    def as_asked(row: Analysis | WorstKey) -> tuple[int, int]:
        return cuts.index(row.truncate), question.key_format.index(row.key_format)

    return sorted(analyser.rows, key=as_asked), sorted(analyser.worst, key=as_asked)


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
    count: int,
) -> Analysis:
    """There are `count` queries in all, of which these may be a sample."""
    store, keys = settings.store, settings.recipe.keys
    assert keys is not None
    recall = rounding.expected(found.expected[store])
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
        missed_share=None if recall.missed is None else float(recall.missed.mean()),
        key_format=settings.recipe.key_format,
        top_k=settings.in_use("top_k"),
        bytes_per_key=FORMATS[settings.recipe.key_format].bytes(settings.key_dim),
        geometry=described,
        **extras,
    )
