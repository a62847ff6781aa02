"""The Heads view's background work: run the model, then look closely at one head."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from memtui.experiments import heads, one_head
from memtui.explorer.jobs import Draft, Job
from memtui.explorer.model import Model
from memtui.progress import Progress, part, parts
from memtui.results import Head
from memtui.sources.captures.capture import Capture, Layer
from memtui.sources.captures.prompts import Prompt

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
        return sorted(self.rows, key=lambda row: row.ratio_median)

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
        yield Draft(Loaded(source))
        capture = source.capture(model.prompt, progress=running if source.is_model else opening)
        measuring = measuring if source.is_model else part(progress, 0.1, 1)
        loaded, shares = Loaded(source, capture), parts(measuring, [1] * len(capture.layers))
        for number, share in zip(capture.layers, shares, strict=True):
            yield Draft(loaded)
            rows = heads.measure_layer(capture, capture.layer(number), None, model.threads, share)
            loaded = replace(loaded, rows=(*loaded.rows, *rows))
        yield loaded


@dataclass(frozen=True)
class Probe(OnModel):
    """The probe at another length. Only its figures are kept."""

    pairs: int
    source: "CaptureSource" = field(compare=False)
    is_apart = True

    def run(self, progress: Progress) -> Iterator[Any]:
        rows: list[Head] = []

        def visit(capture: Capture, layer: Layer) -> None:
            rows.extend(heads.measure_layer(capture, layer, None, self.model.threads))

        prompt = Prompt(self.pairs, seed=self.model.prompt.seed)
        self.source.capture(prompt, visit, progress=progress)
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
class StudyHead(_OnHead):
    def run(self, progress: Progress) -> Iterator[Any]:
        layer = _layer(self.capture, self.layer)
        yield one_head.study(self.capture, layer, self.head, self.model.threads, progress)


@dataclass(frozen=True)
class AskHead(_OnHead):
    index: int

    def run(self, progress: Progress) -> Iterator[Any]:
        layer = _layer(self.capture, self.layer)
        yield one_head.one_query(self.capture, layer, self.head, self.index, self.model.threads)
