"""How much a user's keys can hold in each store, and why.

With no values given, the interference is its expectation over random ones, Σ wᵢ², so nothing is
drawn and the figures are deterministic. Only what rounding does to a value is drawn.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from memtui.errors import InputError
from memtui.experiments import figures, geometry, theory
from memtui.experiments.ratio import draw_of
from memtui.experiments.settings import Settings
from memtui.experiments.value_rounding import ValueRounding
from memtui.problems import transforms, whitening
from memtui.problems.keyset import KeySet
from memtui.problems.number_formats import UNROUNDED, rotation_for
from memtui.problems.problem import Problem
from memtui.problems.rows import Array
from memtui.progress import Progress, part, parts, silent
from memtui.results import Analysis, KeyGeometry
from memtui.stores import ANALYSED, STORES
from memtui.stores.base import BaseStore, Ideal
from memtui.stores.linear import OUTER
from memtui.stores.recall import Recall
from memtui.stores.scored import Scored
from memtui.stores.sharpness import MAX_BETA
from memtui.stores.weighing import by_query

_SAMPLE_SIZES = (256, 2048)
_SLOW = 2.5e12  # operations: a store that needs more runs only if it is asked for


class Study(NamedTuple):
    """Each store's recall of one problem: under random values, and under the given ones."""

    expected: dict[BaseStore, Recall]
    given: dict[BaseStore, Recall]
    survey: by_query.Survey


def study(
    stores: Sequence[BaseStore], problem: Problem, threads: int | None, progress: Progress
) -> Study:
    scored = [store for store in stores if isinstance(store, Scored) and store.adds_up]
    others = [store for store in stores if store not in scored]
    together, *alone = parts(progress, [len(problem.queries), *[3 * problem.key_dim] * len(others)])
    survey = by_query.survey(scored, problem, threads, together, in_full=True)
    found = Study(dict(zip(scored, survey.expected, strict=True)), {}, survey)
    if problem.values:
        found.given.update(zip(scored, survey.recalls, strict=True))
    for store, share in zip(others, alone, strict=True):
        found.expected[store] = store.recall(problem.but(values=None), threads, part(share, 0, 0.5))
        if problem.values:
            found.given[store] = store.recall(problem, threads, part(share, 0.5, 1))
    return found


def _sample(settings: Settings, keys: KeySet, stores: int, exact: bool) -> Array | None:
    """The keys to use as queries, unless all of them take only seconds."""
    value_dim = 0 if keys.values is None else keys.values.shape[1]
    each_query = len(keys) * by_query.pair_cost(keys.key_dim, value_dim, stores)
    affordable = max(int(by_query.BUDGET / each_query), _SAMPLE_SIZES[0])
    if exact or len(keys) <= affordable:
        return None
    return np.sort(draw_of(settings, 0).order_of_keys()[: min(affordable, _SAMPLE_SIZES[1])])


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


def _effective_rank(problem: Problem, found: Study) -> float:
    if solved := whitening.known(problem.keys, problem.memories):
        return float(np.trace(solved.gram) ** 2 / (solved.gram**2).sum())
    # Σλ² is the sum of all squared cosines, which the linear store has added up.
    return problem.memories / (1 + figures.of(found.expected[OUTER]).noise ** 2)


def analyse(
    settings: Settings,
    stores: Sequence[BaseStore] | None = None,
    *,
    also: Sequence[BaseStore] = (),
    center: bool = False,
    whiten: bool = False,
    exact: bool = False,
    progress: Progress = silent,
) -> list[Analysis]:
    """A row for each store, or else for the usual ones and `also` these, on all the keys."""
    keys, threads = settings.recipe.keys, settings.sampling.threads
    assert keys is not None
    settings = settings.but(memories=len(keys), similarity=1, age=None)
    if keys.values is not None and settings.recipe.value_format != UNROUNDED:
        settings = settings.but(value_dim=keys.values.shape[1])
    stores, notes = _usual_stores(keys, exact) if stores is None else (stores, [])
    points = list(dict.fromkeys(settings.but(store=s).without_unused() for s in [*stores, *also]))
    for point in (point for point in points if point.store.forgets):
        raise InputError(
            f"{point.store.name} depends on the order of writing; measure it with recall --keys."
        )
    if whiten or any(len(keys) > point.store.most_memories(keys.key_dim) for point in points):
        whitening.check_size(len(keys), keys.key_dim)
    chosen = [point.store for point in points]
    needed = list(dict.fromkeys([*chosen, OUTER]))
    problem = keys.problem(_sample(settings, keys, len(needed), exact))
    plain, centring, whitened = parts(progress, [1 if keys.values is None else 6, center, whiten])
    bare, as_stored, variants = problem.but(values=None), draw_of(settings, 0).as_stored, {}
    found = as_given = study(needed, as_stored(problem), threads, plain)
    if settings.recipe.key_format != UNROUNDED:  # the geometry is that of the keys themselves
        as_given = study([OUTER], bare, threads, part(plain, 1, 1))
    if center:
        changed = transforms.unit_length(transforms.centred(bare))
        variants["centered"] = study(chosen, as_stored(changed), threads, centring).expected
    if whiten:
        changed = transforms.unit_length(transforms.whitened(bare, threads, part(whitened, 0, 0.3)))
        recipe = settings.recipe
        rotation_for(recipe.key_format, changed.key_dim, "the whitened keys' rank", recipe.rotate)
        variants["whitened"] = study(
            chosen, as_stored(changed), threads, part(whitened, 0.3, 1)
        ).expected
    rank = _effective_rank(problem, as_given)
    described = geometry.describe(keys, problem.targets, as_given.survey, rank, notes)
    rounding = ValueRounding.of(settings)
    return [_row(point, found, variants, described, rounding) for point in points]


def _capacity(settings: Settings, recall: Recall, rounding: ValueRounding) -> float | None:
    found = figures.of(recall)
    return settings.store.extrapolate(
        settings.memories, settings.key_dim, *map(rounding.fullness, (found.ratio, found.median))
    )


def _random_capacity(settings: Settings) -> float | None:
    """At the sharpness that is in force for these keys, whatever rule it came from."""
    if settings.recipe.is_rounded:
        return None
    if settings.store.changes_with_size:
        settings = settings.but(beta=min(settings.beta or 0, MAX_BETA), beta_rule="fixed")
    return theory.capacity_of(settings.store, Ideal(1, settings.key_dim))


def _row(
    settings: Settings,
    found: Study,
    variants: dict[str, dict[BaseStore, Recall]],
    described: KeyGeometry,
    rounding: ValueRounding,
) -> Analysis:
    assert settings.recipe.keys is not None
    store, count = settings.store, settings.memories
    recall, sampled = rounding.expected(found.expected[store]), described.queries < count
    ratio, summary = figures.sampled_ratio(recall, count), figures.of(recall)
    extras: dict[str, Any] = {}
    if store in found.given:
        with_values = figures.sampled_ratio(found.given[store], count)
        extras["ratio_values"], extras["ratio_values_se"] = with_values
    for variant, expected in variants.items():
        extras[f"ratio_{variant}"] = figures.of(rounding.expected(expected[store])).ratio
        extras[f"capacity_{variant}"] = _capacity(settings, expected[store], rounding)
    return Analysis(
        tensor=described.tensor,
        layer=settings.recipe.keys.layer,
        store=store.name,
        memories=count,
        key_dim=settings.key_dim,
        ratio=ratio.value,
        ratio_se=ratio.error,
        ratio_median=summary.median,
        failed_share=summary.failed_share,
        capacity=_capacity(settings, found.expected[store], rounding),
        capacity_random=_random_capacity(settings),
        mean_cosine=described.mean_cosine,
        max_cosine=described.max_cosine,
        effective_rank=described.effective_rank,
        dropped_rows=described.dropped_rows,
        duplicate_rows=described.duplicate_rows,
        sampled=sampled,
        queries=described.queries,
        undersampled=sampled and figures.dominated_by_one([summary]),
        beta=settings.beta,
        geometry=described,
        **extras,
    )
