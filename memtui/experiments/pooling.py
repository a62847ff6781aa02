"""From independent trials to a Measurement, with its errors."""

import math
from collections.abc import Sequence

import numpy as np

from memtui.core import summary
from memtui.core.summary import Summary
from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.results import Measurement

_ENOUGH_EVENTS = 25  # with fewer, the ratio's true error is above 10%


def _undersampled(settings: Settings, trials: Sequence[Summary]) -> bool:
    if not settings.store.adds_up or settings.memories == 1 or theory.ratio(settings) == 0:
        return False
    if (needed := theory.pairs_for_one_event(settings)) is None:
        return summary.dominated_by_one(trials)
    pairs = sum(trial.queries for trial in trials) * (settings.memories - 1)
    if settings.recipe.similarity == 1:
        pairs -= sum(math.comb(trial.queries, 2) for trial in trials)  # met from both sides
    return needed > 10 and pairs < _ENOUGH_EVENTS * needed


def _typical(medians: Sequence[float]) -> float:
    """Their mean, unless some are infinite: one trial that lost half its queries is not all."""
    mean = sum(median / len(medians) for median in medians)
    return mean if mean < math.inf else sorted(medians)[len(medians) // 2]


def pool(settings: Settings, trials: Sequence[Summary], exhaustive: bool = False) -> Measurement:
    """`exhaustive` trials asked for every key and drew nothing, so they have no error."""
    ratio = summary.pooled_ratio(*np.array([(trial.signal, trial.noise) for trial in trials]).T)
    failed = summary.mean([trial.failed_share for trial in trials])
    hits = [trial.top1 for trial in trials if trial.top1 is not None]
    top1, top1_se = summary.mean(hits) if hits else (None, None)
    return Measurement(
        store=settings.store.name,
        memories=settings.memories,
        key_dim=settings.key_dim,
        ratio=ratio.value,
        ratio_se=0.0 if exhaustive else ratio.error,
        ratio_median=_typical([trial.median for trial in trials]),
        theory=theory.ratio(settings),
        top1=top1,
        top1_se=top1_se,
        undersampled=not exhaustive and _undersampled(settings, trials),
        capacity_theory=theory.capacity(settings),
        capacity_rule_of_thumb=theory.rule_of_thumb(settings),
        beta=settings.beta,
        beta_rule=settings.in_use("beta_rule"),
        similarity=settings.recipe.similarity,
        age=settings.in_use("age"),
        trials=len(trials),
        failed_share=failed.value,
        failed_share_se=0.0 if exhaustive else failed.error,
        state_bytes=settings.state().bytes,
        **settings.varied(),
    )
