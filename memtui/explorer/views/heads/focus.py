"""The head, the swap, the input and the query that the explorer is on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from memtui.commands.heads.one_head import QueryRatios
from memtui.commands.heads.question import Head, HeadsQuestion
from memtui.commands.heads.swaps import MODEL, Swap, random_keys_ratio
from memtui.errors import InputError
from memtui.explorer.jobs import Ask, Job
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import Model
from memtui.explorer.views import short_name, view_of
from memtui.explorer.views.heads.jobs import (
    AskHead,
    FindOrigins,
    Load,
    Loaded,
    MeasureHead,
    MeasureMap,
    Place,
    Probe,
    RankQueries,
)
from memtui.sources.captures.capture import Capture

_PROBES = (16, 32, 64, 128, 256, 512, 1024)  # pairs


class Input(NamedTuple):
    """One length of context: the user's input, a probe, or some of a file's queries."""

    tokens: float
    capture: Capture | None  # None until its probe has been run
    probe: Probe | None = None
    is_median: bool = False  # of the tokens that its queries see

    @property
    def name(self) -> str:
        return f"{'~' * self.is_median}{self.tokens:,.0f} tokens"


@dataclass(frozen=True)
class Focus:
    now: Snapshot
    model: Model
    loaded: Loaded
    own: Input  # what the user ran or opened
    trained: Head  # the picked head's row for that, before any swap
    check: Ask | None  # of a cursor that fits no head: its refusal says why

    @property
    def place(self) -> Place:
        return self.trained.layer, self.trained.head

    @property
    def model_name(self) -> str:
        """A capture keeps its model's."""
        return short_name(self.trained.run.source)

    def random_keys(self, swap: Swap, tokens: float) -> float | None:
        """Their theory. Through a window, a longer context adds no memories."""
        memories = round(min(tokens, self.trained.model_window or tokens))
        return random_keys_ratio(swap.store, memories, self.trained.key_dim)

    def theory(self, swap: Swap, row: Head) -> float | None:
        """Beside a row of this input."""
        return self.random_keys(swap, self.input.tokens) if self.input.is_median else row.theory

    @cached_property
    def swap(self) -> Swap:
        state = self.now.state
        return Swap.of(view_of(state).subject(state), state.center) if state.on_head else MODEL

    @cached_property
    def inputs(self) -> list[Input]:
        """Shortest first. A model is run on doublings; a file cannot be run again."""
        source = self.loaded.source
        others = [Input(*group, is_median=True) for group in self.loaded.groups]
        if source.is_model:
            most = (source.context - 1) // 2 if source.context else _PROBES[-1]
            for pairs in {min(pairs, most) for pairs in _PROBES if most >= 2}:
                probe = Probe(self.model, pairs, source)
                others.append(Input(2 * pairs + 1, self.now.value(probe), probe))
        by_tokens = {round(each.tokens): each for each in (*others, self.own)}
        return [by_tokens[tokens] for tokens in sorted(by_tokens)]

    @cached_property
    def input(self) -> Input:
        """The one nearest to the length that was asked for."""
        if not (self.now.state.on_head and (length := self.now.state.length)):
            return self.own
        return min(self.inputs, key=lambda each: max(each.tokens / length, length / each.tokens))

    @property
    def along(self) -> list[Input]:
        """Those that make a curve. A text, or all of a file, is of another kind than the rest."""
        is_a_probe = self.loaded.source.is_model and self.trained.pairs
        others = [each for each in self.inputs if is_a_probe or each is not self.own]
        return others or self.inputs

    def measuring(self, on: Input, swaps: Sequence[Swap], place: Place | None = None) -> Job:
        """Or else the run that must come first."""
        if on.capture is None:
            assert on.probe
            return on.probe
        return MeasureHead(on.capture, self.model.threads, place or self.place, tuple(swaps))

    def rows(
        self, on: Input, swaps: Sequence[Swap], place: Place | None = None
    ) -> dict[Swap, Head]:
        if on is self.own and [*swaps] == [MODEL] and place in (None, self.place):
            return {MODEL: self.trained}
        return (on.capture and self.now.value(self.measuring(on, swaps, place))) or {}

    def curve_jobs(self, swaps: Sequence[Swap], place: Place | None = None) -> list[Job]:
        """Until the map is whole, probes would go before it, since they have no result at all."""
        may_probe = self.now.are_done(Load(self.model)) and not (self.check or self.complaint)
        return [self.measuring(on, swaps, place) for on in self.along if on.capture or may_probe]

    def curve(
        self, swap: Swap, among: Sequence[Swap] = (), place: Place | None = None
    ) -> list[tuple[float, Head]]:
        """Its rows so far, by tokens. It was measured `among` these swaps, or alone."""
        rows = ((on.tokens, self.rows(on, among or [swap], place).get(swap)) for on in self.along)
        return [(tokens, row) for tokens, row in rows if row]

    @property
    def row_job(self) -> Job:
        return self.measuring(self.input, [self.swap])

    @property
    def row(self) -> Head | None:
        return self.rows(self.input, [self.swap]).get(self.swap)

    @property
    def map_job(self) -> Job:
        if self.input.capture is None:
            return self.row_job
        if self.input is self.own and self.swap == MODEL:
            return Load(self.model)
        return MeasureMap(self.input.capture, self.model.threads, self.swap)

    @property
    def map_rows(self) -> Sequence[Head]:
        return self.now.rows(self.map_job) if self.input.capture else []

    def up_close(self, kind: type[RankQueries | FindOrigins]) -> Job:
        if self.input.capture is None:
            return self.row_job
        return kind(self.input.capture, self.model.threads, self.place, self.swap)

    @property
    def ratios(self) -> QueryRatios | None:
        return self.now.value(self.up_close(RankQueries)) if self.input.capture else None

    @property
    def queries(self) -> int:
        return self.input.capture.queries if self.input.capture else self.trained.queries

    @property
    def index(self) -> int | None:
        """Of the query, from 0; None until the typical or worst one is known."""
        query, ratios = self.now.state.cursor.query, self.ratios
        if isinstance(query, int):
            return min(query, self.queries) - 1
        if ratios is None:
            return None
        return ratios.worst_first[0] if query == "worst" else ratios.typical

    @property
    def asking(self) -> AskHead | None:
        if self.input.capture is None or (index := self.index) is None:
            return None
        return AskHead(self.input.capture, self.model.threads, self.place, self.swap, index)

    @property
    def query_jobs(self) -> list[Job]:
        return [*filter(None, [self.asking]), self.up_close(RankQueries)]

    @property
    def complaint(self) -> str:
        """About a cursor that the model does not have."""
        query, most = self.now.state.cursor.query, self.trained.queries
        if isinstance(query, int) and query > most and self.input is self.own:
            return f"there is no query {query:,}; choose from 1 to {most:,}."
        return self.now.refusal(self.check) if self.check else ""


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
    own = Input(capture.length, capture)
    if len(loaded.groups) == 1:  # which is the same queries, and no other length
        own = Input(loaded.groups[0][0], capture, is_median=True)
    return Focus(now, model, loaded, own, row, check)


def needed(now: Snapshot) -> Focus:
    if focus := focus_of(now):
        return focus
    raise InputError("there are no heads to move over yet.")
