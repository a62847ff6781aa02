"""How much a user's keys can hold in each store, and why."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from memtui import theory
from memtui.engines import whitening
from memtui.engines.rows import Array, Stored
from memtui.errors import InputError
from memtui.experiments import own_keys, setup
from memtui.experiments.capacity import from_slope
from memtui.experiments.pooling import (
    Answers,
    dominated_by_one,
    each_ratio,
    pooled_ratio,
    summarise,
)
from memtui.problems.keyset import KeySet, row_blocks, to_unit
from memtui.progress import Progress, parts, silent
from memtui.results import Analysis, KeyGeometry, Pair
from memtui.settings import Settings
from memtui.stores import ANALYSABLE, ANALYSED
from memtui_kernels.product import product

_SAMPLE_SIZES = (256, 2048)
_SOLVE_BUDGET = 1e12  # for lstsq's KᵀK, unless the user asks for it
_PAIRS = 10
_ALIKE = 1.25


def _queries(settings: Settings, keys: KeySet, stores: int, exact: bool) -> Array:
    value_dim = 0 if keys.values is None else keys.values.shape[1]
    affordable = int(
        own_keys.BUDGET / (len(keys) * own_keys.pair_cost(keys.key_dim, value_dim, stores))
    )
    fewest, most = _SAMPLE_SIZES
    if exact or len(keys) <= max(affordable, fewest):
        return np.arange(len(keys))
    return np.sort(setup.order_of_keys(settings, 0)[: min(max(affordable, fewest), most)])


def _duplicates(unit: Array) -> int:
    """Rows that repeat an earlier one, found by a 64-bit hash of their bits."""
    factors = np.random.default_rng(0).integers(0, 2**63, unit.shape[1], np.uint64) * 2 + 1
    hashes = [(unit[block] + np.float32(0)).view(np.uint32) @ factors for block in row_blocks(unit)]
    return int(np.count_nonzero(np.diff(np.sort(np.concatenate(hashes))) == 0))


def _closest_pairs(keys: KeySet, rows: Array, found: own_keys.Pass) -> tuple[Pair, ...]:
    pairs: dict[tuple[int, int], Pair] = {}
    for query in np.argsort(-found.nearest_cosines, kind="stable")[: 2 * _PAIRS]:
        first, second = sorted(keys.row_numbers[[rows[query], found.nearest[query]]].tolist())
        pairs.setdefault((first, second), Pair(first, second, float(found.nearest_cosines[query])))
    return tuple(pairs.values())[:_PAIRS]


def _capacity(settings: Settings, answers: Answers) -> float | None:
    """For more keys like these. lstsq's comes from ratio² = M/d − 1, solved for d."""
    ratio, _ = pooled_ratio(answers.signal, answers.noise)
    if settings.kind.weight:
        return from_slope(settings.memories, ratio)
    # That form needs keys that fare alike, and then the typical key gives the same answer.
    pooled, typical = 1 + ratio**2, 1 + summarise(answers).median ** 2
    fare_alike = max(pooled, typical) <= _ALIKE * min(pooled, typical)
    return (
        2 * settings.memories / pooled
        if fare_alike and settings.memories > settings.key_dim
        else None
    )


def _pooled(answers: Answers, memories: int) -> tuple[float, float | None]:
    """The queries are a sample of the keys, without replacement."""
    ratio, error = pooled_ratio(answers.signal, answers.noise)
    return ratio, error and error * math.sqrt(1 - len(answers.signal) / memories)


def _transformed(unit: Array, transform: Callable[[Array], Array]) -> Array:
    out = np.empty((len(unit), transform(unit[:1]).shape[1]), np.float32)
    for block in row_blocks(unit):
        out[block] = to_unit(transform(unit[block]))
    return out


class _Study:
    """The passes over one matrix of unit keys."""

    def __init__(
        self,
        stores: Sequence[Settings],
        unit: Array,
        values: Array | None,
        rows: Array,
        threads: int | None,
        progress: Progress,
    ) -> None:
        sigmas = [settings for settings in stores if settings.kind.weight]
        solves = len(sigmas) < len(stores)
        pairs, gram, solving = parts(
            progress, [len(rows), solves * unit.shape[1] * 2, solves * unit.shape[1]]
        )
        self.found = own_keys.similarity_pass(sigmas, unit, values, rows, threads, pairs)
        self.expected, self.given = dict(self.found.expected), dict(self.found.given)
        self.gram = self.whitener = None
        if solves:
            self.gram = whitening.gram_of(Stored(unit), len(unit), threads, gram)
            self.whitener = whitening.whitener(Stored(unit), self.gram, threads)
            self.expected["lstsq"], given = own_keys.least_squares(
                unit, values, rows, self.whitener, threads, solving
            )
            if given:
                self.given["lstsq"] = given


def _geometry(keys: KeySet, rows: Array, study: _Study, notes: list[str]) -> KeyGeometry:
    count, total = len(keys), keys.unit.sum(axis=0, dtype=np.float64)
    if study.gram is not None:
        effective_rank = float(np.trace(study.gram) ** 2 / (study.gram**2).sum())
    else:  # Σλ² is the sum of all squared cosines, which `outer` has added up
        effective_rank = count / (1 + summarise(study.expected["outer"]).noise ** 2)
    return KeyGeometry(
        tensor=keys.name,
        memories=count,
        key_dim=keys.key_dim,
        queries=len(rows),
        mean_cosine=float((total**2).sum() - count) / (count * (count - 1)),
        max_cosine=float(study.found.nearest_cosines.max()),
        effective_rank=effective_rank,
        dropped_rows=keys.dropped_rows,
        duplicate_rows=_duplicates(keys.unit),
        closest_pairs=_closest_pairs(keys, rows, study.found),
        cosine_histogram=tuple(study.found.histogram.tolist()),
        notes=(*keys.notes, *notes),
    )


def analyse(
    settings: Settings,
    names: Sequence[str] | None = None,
    *,
    center: bool = False,
    whiten: bool = False,
    exact: bool = False,
    progress: Progress = silent,
) -> list[Analysis]:
    """A row for each named store, for all of `settings.keys`."""
    keys, threads, notes = settings.keys, settings.threads, []
    assert keys is not None
    settings = settings.but(memories=len(keys), similarity=1, age=None)
    rank = min(keys.unit.shape)
    if names is None:
        names = ANALYSED
        if rank > whitening.MAX_RANK or (2 * keys.unit.size * rank > _SOLVE_BUDGET and not exact):
            names = [name for name in names if name != "lstsq"]
            notes.append("left out lstsq, which is slow at this size; ask for it with -s lstsq")
    for name in names:
        if name not in ANALYSABLE:
            raise InputError(
                f"{name} depends on the order of writing; measure it with recall --keys."
            )
    if whiten or "lstsq" in names:
        whitening.check_size(len(keys), keys.key_dim)
    stores = [settings.but(store=name).essential() for name in names]
    needed = [
        settings.but(store=name).essential()
        for name in dict.fromkeys([*names, "outer", *["lstsq"] * whiten])
    ]
    rows = _queries(settings, keys, len(needed), exact)
    plain, centring, whitened = parts(progress, [1 if keys.values is None else 6, center, whiten])
    study = _Study(needed, keys.unit, keys.values, rows, threads, plain)
    variants = {}
    if center:
        mean = keys.unit.mean(axis=0, dtype=np.float64)
        unit = _transformed(keys.unit, lambda block: block - mean)
        variants["centered"] = _Study(stores, unit, None, rows, threads, centring).expected
    if whiten:
        unit = _transformed(keys.unit, lambda block: product(block, study.whitener, threads))
        variants["whitened"] = _Study(stores, unit, None, rows, threads, whitened).expected
    geometry = _geometry(keys, rows, study, notes)
    return [_row(store, study, variants, geometry) for store in stores]


def _row(
    settings: Settings,
    study: _Study,
    variants: dict[str, dict[str, Answers]],
    geometry: KeyGeometry,
) -> Analysis:
    assert settings.keys is not None
    name, count = settings.store, settings.memories
    answers = study.expected[name]
    ratio, error = _pooled(answers, count)
    summary, sampled = summarise(answers), geometry.queries < count
    extras: dict[str, Any] = {}
    if name in study.given:
        extras["ratio_values"], extras["ratio_values_se"] = _pooled(study.given[name], count)
    for variant, expected in variants.items():
        extras[f"ratio_{variant}"] = _pooled(expected[name], count)[0]
        extras[f"capacity_{variant}"] = _capacity(settings, expected[name])
    return Analysis(
        tensor=geometry.tensor,
        layer=settings.keys.layer,
        store=name,
        memories=count,
        key_dim=settings.key_dim,
        ratio=ratio,
        ratio_se=error,
        ratio_median=summary.median,
        failed_share=float(np.mean(each_ratio(answers.signal, answers.noise) >= 1)),
        capacity=_capacity(settings, answers),
        capacity_random=theory.capacity(
            settings.supposing(keys=None, beta=settings.beta_in_force, beta_rule="fixed")
        ),
        mean_cosine=geometry.mean_cosine,
        max_cosine=geometry.max_cosine,
        effective_rank=geometry.effective_rank,
        dropped_rows=geometry.dropped_rows,
        duplicate_rows=geometry.duplicate_rows,
        sampled=sampled,
        queries=geometry.queries,
        undersampled=sampled and dominated_by_one(summary.largest_share, geometry.queries),
        beta=settings.beta_in_force if settings.uses("beta") else None,
        geometry=geometry,
        **extras,
    )
