"""Background work on a model: run it once, and then ask about what was captured."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from memtui.commands.heads import Head, HeadsQuestion, one_head
from memtui.commands.heads.report import best_first
from memtui.explorer.jobs import Job, SoFar
from memtui.explorer.state import Model
from memtui.progress import Progress, part, parts
from memtui.sources.captures import Capture, Layer

if TYPE_CHECKING:
    from memtui.sources.captures.source import CaptureSource

_PROBES = (16, 32, 64, 128, 256, 512, 1024)  # pairs


@dataclass(frozen=True, eq=False)
class Loaded:
    """As much as there is so far."""

    source: "CaptureSource"
    capture: Capture | None = None
    rows: tuple[Head, ...] = ()

    @functools.cached_property
    def ranked(self) -> list[Head]:
        return best_first(self.rows)

    @functools.cached_property
    def by_place(self) -> dict[tuple[int, int], Head]:
        return {(row.layer, row.head): row for row in self.rows}


@dataclass(frozen=True)
class OnModel(Job):
    model: Model
    to_save_memory = "give fewer --pairs or --tokens"


@dataclass(frozen=True)
class Load(OnModel):
    is_apart = True

    def run(self, progress: Progress) -> Iterator[Any]:
        model = self.model
        opening, running, measuring = parts(progress, [1, 6, 3])
        source = model.open(opening)
        yield SoFar(Loaded(source))
        capture = source.capture(model.prompt, progress=running if source.is_model else opening)
        measuring = measuring if source.is_model else part(progress, 0.1, 1)
        yield SoFar(Loaded(source, capture))
        for draft in HeadsQuestion(source=capture, threads=model.threads).drafts(measuring):
            loaded = Loaded(source, capture, tuple(draft().rows))
            yield loaded if loaded.rows[-1].layer == capture.layers[-1] else SoFar(loaded)


@dataclass(frozen=True)
class Probe(OnModel):
    """The probe at another length. Only its figures are kept."""

    pairs: int
    source: "CaptureSource" = field(compare=False)
    is_apart = True

    def run(self, progress: Progress) -> Iterator[Any]:
        model = self.model
        question = HeadsQuestion(
            source=self.source, pairs=self.pairs, seed=model.prompt.seed, threads=model.threads
        )
        rows = question.answer(progress).rows
        yield {(row.layer, row.head): row for row in rows}


def probes(model: Model, loaded: Loaded) -> list[Probe]:
    """Doublings, as far as the context allows. A file cannot be run again, so it has none."""
    source = loaded.source
    if not source.is_model or loaded.capture is None:
        return []
    most = (source.context - 1) // 2 if source.context else _PROBES[-1]
    lengths = sorted({min(pairs, most) for pairs in _PROBES} - {loaded.capture.pairs or 0})
    return [Probe(model, pairs, source) for pairs in lengths if pairs >= 2]


@functools.lru_cache(maxsize=1)
def _layer(capture: Capture, number: int) -> Layer:
    """A file's is read once, however many of its heads and queries are looked at."""
    return capture.layer(number)


@dataclass(frozen=True)
class _OnHead(OnModel):
    capture: Capture = field(compare=False)
    layer: int
    head: int
    is_bulky = True


@dataclass(frozen=True)
class DetailHead(_OnHead):
    def run(self, progress: Progress) -> Iterator[Any]:
        layer = _layer(self.capture, self.layer)
        yield one_head.detail_of(self.capture, layer, self.head, self.model.threads, progress)


@dataclass(frozen=True)
class AskHead(_OnHead):
    index: int

    def run(self, progress: Progress) -> Iterator[Any]:
        layer = _layer(self.capture, self.layer)
        yield one_head.one_query(self.capture, layer, self.head, self.index, self.model.threads)


@dataclass(frozen=True)
class CaptureCache(OnModel):
    """On the input that `memtui cache` would take, so that the two give the same figures."""

    is_apart = True

    @property
    def is_of_passage(self) -> bool:
        prompt = self.model.prompt
        return prompt.is_probe and prompt.pairs is None

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.cache.answer import passage_for

        opening, running = parts(progress, [1, 6])
        source, prompt = self.model.open(opening), self.model.prompt
        if source.is_model and self.is_of_passage:
            prompt = passage_for(source)
        yield source.capture(prompt, running, needs_targets=False)
