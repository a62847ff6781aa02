"""What is put in a head's place: a store with its settings, and any change to the head's keys."""

from __future__ import annotations

import functools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.sources.recipe import ROUNDING
from memtui.stores.attention import SOFTMAX
from memtui.stores.base import BaseStore, TheoryCase
from memtui.stores.registry import PARAMETERS

if TYPE_CHECKING:
    from memtui.core.problem import Problem

SETTINGS = (*PARAMETERS, *ROUNDING)  # those that can have an effect on a head
_SIZES = ("window", "sinks", "top_k")  # a name says these even at their defaults: "window 32+4"


def _uses(settings: Settings, name: str) -> bool:
    """β is the scale of the scores here, so it reaches every store that reads them."""
    return settings.store.reads_scores if name == "beta" else settings.uses(name)


@functools.lru_cache(maxsize=4096)
def random_keys_ratio(store: BaseStore, memories: int, key_dim: int) -> float | None:
    """At the store's usual β, since a head's does not multiply a cosine."""
    usual = store.taking({"beta": None, "beta_rule": DEFAULTS["beta_rule"]})
    ratio: float | None = usual.theory(TheoryCase(memories, max(key_dim, 2)))
    return ratio


@dataclass(frozen=True)
class Swap:
    """Made by `of`, so that equal swaps compare equal."""

    settings: Settings
    center: bool

    @staticmethod
    @functools.lru_cache(maxsize=1024)
    def of(settings: Settings, center: bool = False) -> Swap:
        used = {name: settings[name] for name in SETTINGS if _uses(settings, name)}
        return Swap(Settings.of(settings.store, **used), center)

    @property
    def store(self) -> BaseStore:
        return self.settings.store

    def uses(self, name: str) -> bool:
        return name in SETTINGS and _uses(self.settings, name)

    def but(self, **changes: Any) -> Swap:
        return Swap.of(self.settings.but(**changes), self.center)

    @functools.cached_property
    def columns(self) -> dict[str, Any]:
        """A row's, with None for a setting that has no effect."""
        own = {name: self.settings[name] if self.uses(name) else None for name in SETTINGS}
        return {"store": self.store.name, **own, "center": self.center}

    @property
    def change(self) -> tuple[object, ...]:
        """Swaps that agree on this have the same scores."""
        return tuple(self.columns[name] for name in ("beta", "center", *ROUNDING))

    def changed(self, problem: Problem, threads: int | None) -> Problem:
        """A head's problem, as the store is given it."""
        from memtui.core import rounding, transforms
        from memtui.core.rows import Stored

        assert problem.scoring
        if (beta := self.settings["beta"]) is not None:
            problem = problem.but(scoring=problem.scoring._replace(scale=beta))
        if not (self.center or self.settings.recipe.is_rounded):
            return problem
        problem = transforms.centred(problem) if self.center else problem
        key_format, value_format, rotate = (self.settings[name] for name in ROUNDING)
        problem = rounding.rounded(problem, key_format, value_format, rotate, threads)
        assert problem.values
        keys, values = (rows.read(0, problem.memories) for rows in (problem.keys, problem.values))
        return problem.but(keys=Stored(keys), values=Stored(values))  # made once, for every store

    def state_bytes(self, memories: int, key_dim: int, value_dim: int) -> int:
        formats = self.settings["key_format"], self.settings["value_format"]
        return self.store.footprint(memories, key_dim, value_dim, formats).bytes


MODEL = Swap.of(Settings.of(SOFTMAX))  # no swap at all


def described(columns: Mapping[str, Any]) -> str:
    """A swap in words, from a row's columns: "topk 8, q4_0 keys, centred"."""
    parts = [columns["store"]]
    for name in SETTINGS:
        value = columns[name]
        if value is None or (value == DEFAULTS[name] and name not in _SIZES):
            continue
        if name == "rotate":
            parts.append("rotated")
        elif name in ROUNDING:
            parts.append(f"{value} {name.removesuffix('_format')}s")
        elif name in _SIZES:
            parts[0] += f"+{value:,}" if name == "sinks" else f" {value:,}"
        else:
            parts.append(value if isinstance(value, str) else f"{OPTIONS[name].label} {value:,g}")
    return ", ".join([*parts, "centred"] if columns["center"] else parts)
