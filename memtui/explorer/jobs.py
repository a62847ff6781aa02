"""Pieces of background work. Equal jobs have equal results, so results are kept by job.

Jobs import their experiments when they run: Numba must not load before the first frame.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from memtui.experiments.costs import affordable, cost
from memtui.experiments.grids import doublings
from memtui.experiments.settings import Settings
from memtui.progress import Progress
from memtui.sources.keyset import KeySet
from memtui.sources.pictures import Picture
from memtui.stores import TYPICAL
from memtui.stores.linear import OUTER

_REFINE_EVERY = 0.1  # seconds
_TIERS = (0, 2**11, 2**16, 2**21, 2**23)
_DRAWN_KEYS = 2048
MOST_WORST = 100


class Draft(NamedTuple):
    """A result that will be bettered."""

    value: Any


class Job(ABC):
    is_apart = False  # it runs on the second thread, and goes on while other views are open
    is_bulky = False  # only a few such results are kept
    to_save_memory = "lower d_k, d_v or the queries"

    @abstractmethod
    def run(self, progress: Progress) -> Iterator[Any]:
        """Any number of drafts, and then the result."""

    def first_cost(self) -> float:
        """Roughly the operations before the first result."""
        return 0

    def outdates(self, old: "Job") -> bool:
        """Whether, once this job is done, that one's result should be forgotten."""
        return False


@dataclass(frozen=True)
class Simulation(Job):
    settings: Settings

    def first_cost(self) -> float:
        return cost(self.settings)


@dataclass(frozen=True)
class Measure(Simulation):
    """Measurements by their settings: of these, unless a subclass says otherwise."""

    def points(self) -> list[Settings]:
        return [self.settings]

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.experiments.ratio import refine

        figures: Callable[[], dict[Settings, Any]] = dict
        due = time.monotonic() + _REFINE_EVERY
        for figures in refine(self.points(), progress):
            if time.monotonic() >= due:
                yield Draft(figures())
                due = time.monotonic() + _REFINE_EVERY
        yield figures()


@dataclass(frozen=True)
class Stretch(Measure):
    """Part of a curve against M. The short parts finish, and are kept, while keys are pressed."""

    sizes: tuple[int, ...]

    def points(self) -> list[Settings]:
        most = affordable(self.settings.but(trials=min(self.settings.sampling.trials, 8)))
        return [self.settings.but(memories=m) for m in self.sizes if m <= most]

    def first_cost(self) -> float:
        return Measure(self.settings.but(memories=self.sizes[-1])).first_cost()


def stretches(curve: Settings, sizes: list[int]) -> list[Stretch]:
    usable = [m for m in sizes if curve.memories <= m <= curve.recipe.most_memories]
    tiers = [tuple(m for m in usable if low < m <= high) for low, high in pairwise(_TIERS)]
    return [Stretch(curve, tier) for tier in tiers if tier]


def curve_jobs(curve: Settings, largest: float) -> list[Stretch]:
    if curve.recipe.keys is not None:
        return stretches(curve, doublings(2, len(curve.recipe.keys)))
    return stretches(curve, [2**n for n in range(1, 22) if 2**n <= largest])


@dataclass(frozen=True)
class Ages(Measure):
    @property
    def oldest(self) -> int:
        """Beyond some 16 d_k writes there is nothing left to measure."""
        settings = self.settings
        first_edge = next(iter(settings.store.edges(settings.memories)), 0)
        return min(settings.memories - 1, max(16 * settings.key_dim, 2 * first_edge))

    def points(self) -> list[Settings]:
        ages = {0, self.oldest} | {round(2 ** (n / 2)) for n in range(40)}
        edges = self.settings.store.edges(self.settings.memories)
        ages |= {edge - before for edge in edges for before in (0, 1)}
        return [self.settings.but(age=age) for age in sorted(ages) if age <= self.oldest]


@dataclass(frozen=True)
class Weights(Simulation):
    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.experiments.profile import profile

        yield profile(self.settings, progress)

    def first_cost(self) -> float:
        return super().first_cost() / 2


@dataclass(frozen=True)
class Character(Simulation):
    character: str | Picture

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.experiments.character import recall_character

        yield recall_character(self.settings, self.character, progress)


@dataclass(frozen=True)
class FindCapacity(Simulation):
    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.experiments.capacity import find

        yield find(self.settings, progress=progress)

    def first_cost(self) -> float:
        from memtui.experiments.capacity import expected_cost

        return expected_cost(self.settings, None)


@dataclass(frozen=True)
class Analyse(Simulation):
    """The user's keys or, without any, the first of the drawn ones."""

    @staticmethod
    def of(settings: Settings) -> "Analyse":
        count = (
            min(max(settings.memories, 2), _DRAWN_KEYS)
            if settings.recipe.keys is None
            else len(settings.recipe.keys)
        )
        own = not (settings.store.on_ladder or settings.store.forgets)
        plain = {
            "store": settings.store if own else OUTER,
            "age": None,
            "decay": 1,
            "similarity": 1,
            "top1": False,
            "trials": 1,
        }
        return Analyse(settings.but(memories=count, **plain))

    def with_keys(self) -> Settings:
        import numpy as np

        from memtui.experiments import ratio

        settings = self.settings
        if settings.recipe.keys is None:
            rows = ratio.draw_of(settings, 0).keys().read(0, settings.memories)
            drawn = KeySet(f"{settings.recipe.key_family} keys", rows, np.arange(len(rows)), 0)
            settings = settings.but(keys=drawn, key_family="random")
        return settings

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.experiments.analysis import Question, analyse

        yield analyse(self.with_keys(), Question(also=[self.settings.store]), progress).rows


@dataclass(frozen=True)
class Worst(Analyse):
    """The keys that one store recalls worst."""

    @staticmethod
    def of(settings: Settings) -> "Worst":
        store = TYPICAL if settings.store.forgets else settings.store
        return Worst(Analyse.of(settings).settings.but(store=store))

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.experiments.analysis import Question, analyse

        question = Question([self.settings.store], worst=MOST_WORST)
        yield analyse(self.with_keys(), question, progress).worst
