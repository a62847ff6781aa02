"""Pieces of background work. Equal jobs have equal results, so results are kept by job.

Most ask a command its Question, and the result is its Answer. Those of one view are in its module.
No work is imported before it runs: Numba must not load before the first frame.
"""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from memtui.commands.capacity.question import CapacityQuestion
from memtui.commands.recall.question import RecallQuestion
from memtui.commands.recall.report import weights_chart
from memtui.commands.sweep.question import SweepQuestion
from memtui.core.answer import Answer
from memtui.core.question import Question
from memtui.experiments.grids import affordable, cost, doublings
from memtui.experiments.settings import Settings
from memtui.progress import Progress

_DRAFT_EVERY = 0.1  # seconds
_TIERS = (0, 2**11, 2**16, 2**21, 2**23)


class SoFar(NamedTuple):
    """A result that will be bettered."""

    value: Any


class Job(ABC):
    is_apart = False  # it has a thread to itself, and goes on while other views are open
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


@dataclass(frozen=True)
class Ask(Job):
    question: Question

    def run(self, progress: Progress) -> Iterator[Any]:
        """Some of its drafts, and then its Answer."""
        due = time.monotonic() + _DRAFT_EVERY
        for draft in self.question.drafts(progress):
            if time.monotonic() >= due:
                yield SoFar(draft())
                due = time.monotonic() + _DRAFT_EVERY
        yield draft()


@dataclass(frozen=True)
class Simulation(Job):
    """A frame looks up hundreds of these, so each makes its Question only when it runs."""

    settings: Settings

    def first_cost(self) -> float:
        return cost(self.settings)

    def question(self, kind: type[Question], **more: Any) -> Question:
        """That kind of Question, about these settings."""
        chosen = self.settings.chosen()
        return kind(**{name: chosen[name] for name in chosen if name in kind.options} | more)


class Measure(Simulation):
    def run(self, progress: Progress) -> Iterator[Any]:
        yield from Ask(self.question(RecallQuestion)).run(progress)


@dataclass(frozen=True)
class Stretch(Measure):
    """Part of a curve against M. The short parts finish, and are kept, while keys are pressed."""

    sizes: tuple[int, ...]

    def run(self, progress: Progress) -> Iterator[Any]:
        most = affordable(self.settings.but(trials=min(self.settings.sampling.trials, 8)))
        if sizes := [memories for memories in self.sizes if memories <= most]:
            yield from Ask(self.question(SweepQuestion, memories=sizes)).run(progress)
        else:
            yield Answer([])

    def first_cost(self) -> float:
        return cost(self.settings.but(memories=self.sizes[-1]))


def stretches(curve: Settings, sizes: list[int]) -> list[Stretch]:
    usable = [m for m in sizes if curve.memories <= m <= curve.recipe.most_memories]
    tiers = [tuple(m for m in usable if low < m <= high) for low, high in pairwise(_TIERS)]
    return [Stretch(curve, tier) for tier in tiers if tier]


def curve_jobs(curve: Settings, largest: float) -> list[Stretch]:
    if curve.recipe.keys is not None:
        return stretches(curve, doublings(2, len(curve.recipe.keys)))
    return stretches(curve, [2**n for n in range(1, 22) if 2**n <= largest])


class Weigh(Simulation):
    """The chart of `recall`, with no trials."""

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.recall.answer import profile

        yield weights_chart(profile(self.settings, progress))

    def first_cost(self) -> float:
        return super().first_cost() / 2


class FindCapacity(Simulation):
    def run(self, progress: Progress) -> Iterator[Any]:
        yield self.question(CapacityQuestion).ask(progress)

    def first_cost(self) -> float:
        from memtui.commands.capacity.answer import expected_cost

        return expected_cost(self.settings, None)
