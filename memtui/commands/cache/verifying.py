"""Running the model on a changed cache, and finding the smallest one within a budget."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from memtui.commands.cache.errors import rounded_keys, rounded_values
from memtui.commands.cache.plans import Engine, Plan, Shape
from memtui.core.rows import Array
from memtui.progress import Progress, parts
from memtui.sources.captures import CachedLayer, Capture, Layer
from memtui.sources.captures.prompts import Prompt

if TYPE_CHECKING:
    from memtui.sources.models.source import ModelSource

_STRETCHES, _SHORTEST_STRETCH, _FEWEST_STRETCHES = 16, 16, 4
_DOUBT = 1.5  # a plan is run unless its error points to more than this many budgets


class Verified(NamedTuple):
    kl: float
    kl_se: float | None
    agreement: float
    copy_accuracy: float | None


def standard_error(values: Array) -> float | None:
    """Of the mean, from the means of stretches of text: neighbouring tokens err together."""
    count = min(_STRETCHES, len(values) // _SHORTEST_STRETCH)
    if count < _FEWEST_STRETCHES:
        return None
    means = [stretch.mean() for stretch in np.array_split(values, count)]
    return float(np.std(means, ddof=1) / math.sqrt(count))


class Verifier:
    """The KL is taken on `prompt`, and the copy accuracy on `probe`, which may be the same."""

    def __init__(
        self,
        source: ModelSource,
        capture: Capture,
        prompt: Prompt,
        probe: Prompt | None,
        engine: Engine,
        threads: int | None,
    ) -> None:
        self._source, self._engine, self._threads = source, engine, threads
        self._interleaved = engine.interleaves(capture)
        self._ids = source.token_ids(prompt)
        self._probe = None if probe is None else source.token_ids(probe)
        self._is_one_input = probe is prompt

    def _held(self, plan: Plan, layer: Layer) -> CachedLayer:
        shape = Shape.of(layer)
        for_keys, for_values = self._engine.rotations(plan, shape)
        return CachedLayer(
            rounded_keys(layer.keys, plan.key_format, for_keys, self._interleaved, self._threads),
            rounded_values(layer.values, plan.value_format, for_values, self._threads),
            plan.cuts(shape),
            *plan.reach(shape, layer.keys.shape[1]),
        )

    def unchanged_copy_accuracy(self, progress: Progress) -> float | None:
        from memtui.sources.models.source import copy_accuracy

        if self._probe is None:
            return None
        return copy_accuracy(self._source.predictions(self._probe, progress), self._probe)

    def __call__(self, plan: Plan, progress: Progress) -> Verified:
        from memtui.sources.models.source import compare, copy_accuracy, run_holding

        source, ids, probe = self._source, self._ids, self._probe
        probes_apart = probe is not None and not self._is_one_input
        first, second, third = parts(progress, [0.1, 1, probes_apart])
        true = source.predictions(ids, first)
        changed = run_holding(source.runner(), ids, lambda layer: self._held(plan, layer), second)
        kls, agrees = compare(true, changed, np.arange(len(ids) // 2, len(ids)))
        if probe is not None and probes_apart:
            changed = run_holding(source.runner(), probe, lambda one: self._held(plan, one), third)
        copied = None if probe is None else copy_accuracy(changed, probe)
        return Verified(float(kls.mean()), standard_error(kls), float(agrees.mean()), copied)


def smallest_within(
    max_kl: float,
    plans: Sequence[Plan],
    errors: Mapping[Plan, float],
    kl_of: Callable[[Plan], float],
) -> Plan | None:
    """The first of `plans`, which are smallest first, that is measured to be within the budget.

    A run is dear, so a plan whose error puts it well outside is passed over. The KL goes roughly
    as error², by a factor that is taken as 1 and then as the lowest measured. Such a guess only
    chooses what to run, and None means that every plan was run.
    """
    measured: dict[Plan, float] = {}
    while True:
        best = next((plan for plan in plans if measured.get(plan, math.inf) <= max_kl), None)
        smaller = plans if best is None else plans[: plans.index(best)]
        untried = [plan for plan in smaller if plan not in measured]
        factors = [kl / errors[plan] ** 2 for plan, kl in measured.items() if errors[plan]]
        factor = min(factors) / _DOUBT if factors else 1.0
        hopeful = [plan for plan in untried if factor * errors[plan] ** 2 <= max_kl]
        if not untried or (best and not hopeful):
            return best
        plan = hopeful[0] if hopeful else min(untried, key=errors.__getitem__)
        measured[plan] = kl_of(plan)
