"""Choosing the KV heads that need the whole context."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from memtui.experiments.cache.errors import Damage
from memtui.experiments.cache.plans import Plan


def with_heads_chosen(plan: Plan, layers: Sequence[Damage]) -> Plan:
    """Keeps the heads whose own output a window would move most."""
    if plan.keep == 1:
        return plan
    need = {
        (damage.shape.number, head): loss
        for damage in layers
        for head, loss in enumerate(
            damage.by_head(plan, is_cut=True) / np.maximum(damage.true, np.finfo(float).tiny)
        )
    }
    neediest = sorted(need, key=need.__getitem__, reverse=True)
    return replace(plan, kept=frozenset(neediest[: round(plan.keep * len(need))]))
