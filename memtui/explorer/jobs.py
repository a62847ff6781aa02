"""Pieces of background work. Equal jobs have equal results, so results are kept by job.

Most ask a command its Question, and the result is its Answer. Nothing is imported before it runs:
Numba must not load before the first frame.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any, NamedTuple

from memtui.commands.recall import RecallQuestion
from memtui.commands.recall.report import weights_chart
from memtui.commands.sweep import SweepQuestion
from memtui.core.answer import Answer
from memtui.core.question import Question
from memtui.experiments.grids import affordable, cost, doublings
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.progress import Progress, parts
from memtui.sources.pictures import Picture
from memtui.stores.base import BaseStore
from memtui.stores.linear import OUTER

if TYPE_CHECKING:
    from memtui.commands.size.budgets import Crossing

_DRAFT_EVERY = 0.1  # seconds
_TIERS = (0, 2**11, 2**16, 2**21, 2**23)
_DRAWN_KEYS = 2048


class SoFar(NamedTuple):
    """A result that will be bettered."""

    value: Any


class Job(ABC):
    is_apart = False  # it runs on the second thread, and goes on while other views are open
    is_bulky = False  # only a few such results are kept
    to_save_memory = "lower d_k, d_v or the queries"

    @abstractmethod
    def run(self, progress: Progress) -> Iterator[Any]:
        """Any number of results `SoFar`, and then the result."""

    def first_cost(self) -> float:
        """Roughly the operations before the first result."""
        return 0

    def outdates(self, old: "Job") -> bool:
        """Whether, once this job is done, that one's result should be forgotten."""
        return False


def _answers(question: Question, progress: Progress) -> Iterator[Any]:
    """Some of its drafts, and then its Answer."""
    due = time.monotonic() + _DRAFT_EVERY
    for draft in question.drafts(progress):
        if time.monotonic() >= due:
            yield SoFar(draft())
            due = time.monotonic() + _DRAFT_EVERY
    yield draft()


@dataclass(frozen=True)
class Ask(Job):
    question: Question

    def run(self, progress: Progress) -> Iterator[Any]:
        return _answers(self.question, progress)


@dataclass(frozen=True)
class Simulation(Job):
    """A frame looks up hundreds of these, so each makes its Question only when it runs."""

    settings: Settings

    def first_cost(self) -> float:
        return cost(self.settings)

    def _asking(self, kind: type[Question], **more: Any) -> Question:
        """That kind of Question, about these settings."""
        chosen = self.settings.chosen()
        return kind(**{name: chosen[name] for name in chosen if name in kind.options} | more)


@dataclass(frozen=True)
class Measure(Simulation):
    def run(self, progress: Progress) -> Iterator[Any]:
        yield from _answers(self._asking(RecallQuestion), progress)


@dataclass(frozen=True)
class Stretch(Measure):
    """Part of a curve against M. The short parts finish, and are kept, while keys are pressed."""

    sizes: tuple[int, ...]

    def run(self, progress: Progress) -> Iterator[Any]:
        most = affordable(self.settings.but(trials=min(self.settings.sampling.trials, 8)))
        if sizes := [memories for memories in self.sizes if memories <= most]:
            yield from _answers(self._asking(SweepQuestion, memories=sizes), progress)
        else:
            yield Answer([])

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

    def run(self, progress: Progress) -> Iterator[Any]:
        ages = {0, self.oldest} | {round(2 ** (n / 2)) for n in range(40)}
        edges = self.settings.store.edges(self.settings.memories)
        ages |= {edge - before for edge in edges for before in (0, 1)}
        asked = [age for age in sorted(ages) if age <= self.oldest]
        question = self._asking(SweepQuestion, memories=self.settings.memories, age=asked)
        yield from _answers(question, progress)


@dataclass(frozen=True)
class Weigh(Simulation):
    """The chart of `recall`, with no trials."""

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.recall.answer import profile

        yield weights_chart(profile(self.settings, progress))

    def first_cost(self) -> float:
        return super().first_cost() / 2


@dataclass(frozen=True)
class RecallPicture(Simulation):
    character: str | Picture

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.recall.answer import recall_character

        yield recall_character(self.settings, self.character, progress)


@dataclass(frozen=True)
class FindCapacity(Simulation):
    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.capacity import CapacityQuestion

        yield self._asking(CapacityQuestion).answer(progress)

    def first_cost(self) -> float:
        from memtui.commands.capacity.answer import expected_cost

        return expected_cost(self.settings, None)


@dataclass(frozen=True)
class Analyse(Simulation):
    """The user's keys or, without any, the first of the drawn ones."""

    names_store: bool = False  # or else it is of the usual ones
    worst: int | None = None

    @staticmethod
    def of(
        settings: Settings, store: BaseStore | None = None, worst: int | None = None
    ) -> "Analyse":
        keys = settings.recipe.keys
        count = min(max(settings.memories, 2), _DRAWN_KEYS) if keys is None else len(keys)
        unused = {name: DEFAULTS[name] for name in ("age", "decay", "similarity", "top1", "trials")}
        return Analyse(
            settings.but(memories=count, store=store or OUTER, **unused), bool(store), worst
        )

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.analyze import AnalyzeQuestion
        from memtui.experiments.trials import draw_of

        keys = self.settings.recipe.keys or draw_of(self.settings, 0).key_set()
        store = self.settings.store if self.names_store else None
        yield self._asking(AnalyzeQuestion, source=keys, store=store, worst=self.worst).answer(
            progress
        )


@dataclass(frozen=True)
class Fill(Simulation):
    """The row of `size` for each of some budgets."""

    budgets: tuple[int, ...]
    target: float

    to_save_memory = "lower the bytes"

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.size import SizeQuestion

        found = {}
        for budget, share in zip(
            self.budgets, parts(progress, [1] * len(self.budgets)), strict=True
        ):
            question = self._asking(SizeQuestion, bytes=budget, max_ratio=self.target)
            [found[budget]] = question.answer(share).rows
            share(1.0)
        yield found

    def first_cost(self) -> float:
        return 0


@dataclass(frozen=True)
class PlaceCrossing(Job):
    crossing: "Crossing"
    target: float

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.size.budgets import refined

        yield refined(self.crossing, self.target, progress)
