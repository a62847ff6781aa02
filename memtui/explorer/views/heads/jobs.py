"""The work behind the views of a real model's heads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from memtui.commands.heads import one_head
from memtui.commands.heads.head_report import best_first
from memtui.commands.heads.question import Head, HeadsQuestion
from memtui.commands.heads.swaps import SETTINGS, Swap
from memtui.core.problem import Problem
from memtui.explorer.jobs import Ask, Job, SoFar
from memtui.explorer.state import OnModel
from memtui.progress import Progress, part, parts
from memtui.sources.captures.capture import Capture
from memtui.sources.captures.prompts import Prompt
from memtui.sources.captures.source import CaptureSource

Place = tuple[int, int]  # layer, head


@dataclass(frozen=True, eq=False)
class Loaded:
    """As much as there is so far. The rows are of the model as it was trained."""

    source: CaptureSource
    capture: Capture | None = None
    groups: Sequence[tuple[float, Capture]] = ()  # of a file's queries, by the tokens they see
    rows: tuple[Head, ...] = ()

    @cached_property
    def ranked(self) -> list[Head]:
        return best_first(self.rows)


class Load(OnModel):
    def run(self, progress: Progress) -> Iterator[Any]:
        model = self.model
        opening, running, measuring = parts(progress, [1, 6, 3])
        source = model.open(opening)
        yield SoFar(Loaded(source))
        capture = source.capture(model.prompt, progress=running if source.is_model else opening)
        # A file's layer is read once, however many of its heads and queries are looked at.
        capture = replace(capture, layer=lru_cache(maxsize=1)(capture.layer))
        loaded = Loaded(source, capture, () if source.is_model else capture.by_length())
        measuring = measuring if source.is_model else part(progress, 0.1, 1)
        yield SoFar(loaded)
        for draft in HeadsQuestion(source=capture, threads=model.threads).drafts(measuring):
            loaded = replace(loaded, rows=tuple(draft().rows))
            yield loaded if loaded.rows[-1].layer == capture.layers[-1] else SoFar(loaded)


@dataclass(frozen=True)
class Probe(OnModel):
    """The probe at another length. It is kept on disk, so that any store can be put on any head."""

    pairs: int
    source: CaptureSource = field(compare=False)

    def run(self, progress: Progress) -> Iterator[Any]:
        yield self.source.capture_on_disk(Prompt(self.pairs, seed=self.model.prompt.seed), progress)


def _question(capture: Capture, swaps: Sequence[Swap], **more: Any) -> HeadsQuestion:
    """The one whose lists span these swaps."""
    options: dict[str, Any] = {"store": [swap.store for swap in swaps], "center": swaps[0].center}
    for name in SETTINGS:
        if values := [swap.columns[name] for swap in swaps if swap.uses(name)]:
            options[name] = values if name in HeadsQuestion.lists else values[0]
    return HeadsQuestion(source=capture, **options, **more)


@dataclass(frozen=True)
class OnCapture(Job):
    capture: Capture
    threads: int | None
    to_save_memory = OnModel.to_save_memory


@dataclass(frozen=True)
class MeasureMap(OnCapture):
    """Every head, under one swap."""

    swap: Swap

    def run(self, progress: Progress) -> Iterator[Any]:
        yield from Ask(_question(self.capture, [self.swap], threads=self.threads)).run(progress)


@dataclass(frozen=True)
class MeasureHead(OnCapture):
    """One head's row for each swap."""

    place: Place
    swaps: tuple[Swap, ...]

    def run(self, progress: Progress) -> Iterator[Any]:
        (layer, head), threads = self.place, self.threads
        # The walk reads only this layer, or else all of them, and so refuses it.
        alone = replace(self.capture, layers=[layer]) if layer in self.capture.layers else None
        question = _question(
            alone or self.capture, self.swaps, layer=layer, head=head, threads=threads
        )
        yield dict(zip(question.swaps, question.ask(progress).rows, strict=True))


@dataclass(frozen=True)
class _UpClose(OnCapture):
    place: Place
    swap: Swap
    is_bulky = True

    def problem(self) -> Problem:
        layer, head = self.place
        problem = self.capture.problem(self.capture.layer(layer), head)
        return self.swap.changed(problem, self.threads)


class RankQueries(_UpClose):
    def run(self, progress: Progress) -> Iterator[Any]:
        yield one_head.ratios_of(self.swap.store, self.problem(), self.threads, progress)


class FindOrigins(_UpClose):
    def run(self, progress: Progress) -> Iterator[Any]:
        yield one_head.usual_origins(self.swap.store, self.problem(), self.threads, progress)


@dataclass(frozen=True)
class AskHead(_UpClose):
    index: int

    def run(self, progress: Progress) -> Iterator[Any]:
        yield one_head.one_query(self.swap.store, self.problem(), self.index, self.threads)
