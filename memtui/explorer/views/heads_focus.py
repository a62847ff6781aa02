"""What the Heads view measures, the head and the query that it is on, and their keys."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, partial
from typing import Any, Literal, NamedTuple, TypeVar

from memtui.commands.heads import Head, HeadsQuestion, one_head
from memtui.commands.heads.answer import random_keys_ratio
from memtui.commands.heads.one_head import HeadDetail
from memtui.commands.heads.report import best_first
from memtui.errors import InputError
from memtui.explorer.jobs import Ask, SoFar
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import Cursor, Model, OnModel, State
from memtui.explorer.views import Binding, both_ways, refusal_of
from memtui.progress import Progress, part, parts
from memtui.sources.captures import Capture, Layer
from memtui.sources.captures.source import CaptureSource

_Item = TypeVar("_Item")
_LEAP = 8
_PROBES = (16, 32, 64, 128, 256, 512, 1024)  # pairs


@dataclass(frozen=True, eq=False)
class Loaded:
    """As much as there is so far."""

    source: CaptureSource
    capture: Capture | None = None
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
        measuring = measuring if source.is_model else part(progress, 0.1, 1)
        yield SoFar(Loaded(source, capture))
        for draft in HeadsQuestion(source=capture, threads=model.threads).drafts(measuring):
            loaded = Loaded(source, capture, tuple(draft().rows))
            yield loaded if loaded.rows[-1].layer == capture.layers[-1] else SoFar(loaded)


@dataclass(frozen=True)
class Probe(OnModel):
    """The probe at another length. Only its figures are kept."""

    pairs: int
    source: CaptureSource = field(compare=False)

    def run(self, progress: Progress) -> Iterator[Any]:
        model = self.model
        question = HeadsQuestion(
            source=self.source, pairs=self.pairs, seed=model.prompt.seed, threads=model.threads
        )
        rows = question.answer(progress).rows
        yield {(row.layer, row.head): row for row in rows}


@lru_cache(maxsize=1)
def _layer(capture: Capture, number: int) -> Layer:
    """A file's is read once, however many of its heads and queries are looked at."""
    return capture.layer(number)


@dataclass(frozen=True)
class DetailHead(OnModel):
    capture: Capture = field(compare=False)
    layer: int
    head: int
    is_apart = False
    is_bulky = True

    def run(self, progress: Progress) -> Iterator[Any]:
        layer = _layer(self.capture, self.layer)
        yield one_head.detail_of(self.capture, layer, self.head, self.model.threads, progress)


@dataclass(frozen=True)
class AskHead(DetailHead):
    index: int

    def run(self, progress: Progress) -> Iterator[Any]:
        layer = _layer(self.capture, self.layer)
        yield one_head.one_query(self.capture, layer, self.head, self.index, self.model.threads)


class CurvePoint(NamedTuple):
    tokens: float
    queries: int
    ratio_median: float
    theory: float


@dataclass(frozen=True)
class Focus:
    model: Model
    loaded: Loaded
    capture: Capture
    row: Head
    detailing: DetailHead
    detail: HeadDetail | None
    index: int | None  # of the query, from 0; None until the typical or worst one is known
    check: Ask | None  # of a cursor that fits no head: its refusal says why
    complaint: str  # about a cursor that the model does not have

    @property
    def place(self) -> tuple[int, int]:
        return self.row.layer, self.row.head

    @property
    def asking(self) -> AskHead | None:
        if self.index is None:
            return None
        return AskHead(self.model, self.capture, *self.place, self.index)

    @property
    def probes(self) -> list[Probe]:
        """Doublings, as far as the context allows. A file cannot be run again, so it has none."""
        source = self.loaded.source
        if not source.is_model:
            return []
        most = (source.context - 1) // 2 if source.context else _PROBES[-1]
        lengths = sorted({min(pairs, most) for pairs in _PROBES} - {self.capture.pairs or 0})
        return [Probe(self.model, pairs, source) for pairs in lengths if pairs >= 2]

    def theory(self, tokens: float) -> float:
        """Through a window, a longer context adds no memories."""
        window = self.detail.window if self.detail else 0
        return random_keys_ratio(round(min(tokens, window or tokens)), self.row.key_dim)

    def curve(self, now: Snapshot) -> list[CurvePoint]:
        """A model's probes so far or, from a file, its queries in groups by length."""
        if self.loaded.source.is_model:
            rows = [found[self.place] for found in map(now.value, self.probes) if found]
            rows += [self.row] if self.row.pairs else []
            return sorted(CurvePoint(r.tokens, r.queries, r.ratio_median, r.theory) for r in rows)
        groups = self.detail.by_length if self.detail else ()
        return [CurvePoint(*group, self.theory(group.memories)) for group in groups]


def focus_of(now: Snapshot) -> Focus | None:
    """None until the head that is wanted has been measured."""
    model, cursor = now.state.model, now.state.cursor
    loaded = model and not now.refusal(Load(model)) and now.value(Load(model))
    if not (model and loaded and loaded.rows):
        return None
    capture, check = loaded.capture, None
    fitting = (
        row
        for row in loaded.ranked
        if cursor.layer in (None, row.layer) and cursor.head in (None, row.head)
    )
    if (row := next(fitting, None)) is None:
        if not now.are_done(Load(model)):
            return None
        row = loaded.ranked[0]
        check = Ask(HeadsQuestion(source=capture, layer=cursor.layer, head=cursor.head))
    complaint = now.refusal(check) if check else ""
    detailing = DetailHead(model, capture, row.layer, row.head)
    detail = now.value(detailing)
    index = detail and (detail.worst_first[0] if cursor.query == "worst" else detail.typical)
    if isinstance(cursor.query, int):
        index = min(cursor.query, row.queries) - 1
        if cursor.query > row.queries:
            complaint = f"there is no query {cursor.query:,}; choose from 1 to {row.queries:,}."
    return Focus(model, loaded, capture, row, detailing, detail, index, check, complaint)


def _needed(now: Snapshot) -> Focus:
    if focus := focus_of(now):
        return focus
    raise InputError("there are no heads to move over yet.")


def _at(now: Snapshot, layer: int, head: int) -> State:
    """The query stays, so that heads can be compared on it."""
    query = now.state.cursor.query
    query = min(query, _needed(now).row.queries) if isinstance(query, int) else query
    return now.state.but(cursor=Cursor(layer, head, query))


def _shifted(items: Sequence[_Item], here: _Item, steps: int) -> _Item:
    return items[min(max(items.index(here) + steps, 0), len(items) - 1)]


def _across(now: Snapshot, steps: int, down: int = 0) -> State:
    focus = _needed(now)
    rows = focus.loaded.rows
    layer = _shifted(sorted({row.layer for row in rows}), focus.row.layer, down)
    last = max(row.head for row in rows if row.layer == layer)
    return _at(now, layer, min(max(focus.row.head + steps, 0), last))


def _down(now: Snapshot, steps: int) -> State:
    return _across(now, 0, steps)


def _by_rank(now: Snapshot, steps: int) -> State:
    focus = _needed(now)
    ranked = focus.loaded.ranked
    # From a head that does not recall, the way back to those that do is one key.
    is_lost = steps > 0 and not focus.row.recalls and ranked[0].recalls
    row = ranked[0] if is_lost else _shifted(ranked, focus.row, steps)
    return _at(now, row.layer, row.head)


def _on_query(now: Snapshot, query: int | Literal["worst"] | None) -> State:
    return now.state.but(cursor=Cursor(*_needed(now).place, query))


def _next_query(now: Snapshot, steps: int) -> State:
    focus = _needed(now)
    return _on_query(now, ((focus.index or 0) + steps) % focus.row.queries + 1)


def _next_worst(now: Snapshot) -> State:
    focus = _needed(now)
    if focus.detail is None or focus.index is None:
        raise InputError("this head's queries are still being measured; press it again.")
    return _on_query(now, _shifted(focus.detail.worst_first, focus.index, 1) + 1)


_ON_HEADS = [
    Binding("left right, h l", "go to the head {before|after}", both_ways(_across), "head", 1),
    Binding("up down, k j", "go to the layer {before|after}", both_ways(_down), "layer", 1),
    Binding(
        "H L",
        f"go {{back|on}} by {_LEAP} heads",
        both_ways(_across, -_LEAP),
        also="shift+left shift+right",
    ),
    Binding(
        "K J",
        f"go {{back|on}} by {_LEAP} layers",
        both_ways(_down, -_LEAP),
        also="shift+up shift+down, pageup pagedown",
    ),
    Binding("n N", "go to the {next|previous} query", both_ways(_next_query, 1), "query", 2),
    Binding("w", "show each head's worst query", [partial(_on_query, query="worst")], "worst", 3),
    Binding("W", "go to the next worst query", [_next_worst]),
    Binding(
        "b B",
        "go {down|up} the heads that recall, from the best",
        both_ways(_by_rank, 1),
        "best",
        4,
    ),
    Binding(
        "t",
        "show each head's typical query, whose ratio is the median",
        [partial(_on_query, query=None)],
        "typical",
        9,
    ),
]
BINDINGS = [binding._replace(unless=refusal_of(_needed)) for binding in _ON_HEADS]
