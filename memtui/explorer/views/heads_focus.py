"""The head and the query that the Heads view is on, and the keys that move them."""

from dataclasses import dataclass, replace

from memtui.commands.heads import Head
from memtui.commands.heads.one_head import HeadDetail
from memtui.core import words
from memtui.errors import InputError
from memtui.explorer.binding import Action, Binding, refusal_of
from memtui.explorer.model_jobs import AskHead, DetailHead, Load, Loaded
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import Cursor, Model, State
from memtui.sources.captures import Capture

_LEAP = 8


@dataclass(frozen=True)
class Focus:
    model: Model
    loaded: Loaded
    capture: Capture
    row: Head
    detailing: DetailHead
    detail: HeadDetail | None
    index: int | None  # of the query, from 0; None until the typical or worst one is known
    complaint: str  # about a cursor that the model does not have

    @property
    def place(self) -> tuple[int, int]:
        return self.row.layer, self.row.head

    @property
    def asking(self) -> AskHead | None:
        if self.index is None:
            return None
        return AskHead(self.model, self.capture, *self.place, self.index)


def _missing(cursor: Cursor, loaded: Loaded, capture: Capture) -> str:
    layers = list(capture.layers)
    if cursor.layer is not None and cursor.layer not in layers:
        return f"there is no attention layer {cursor.layer}; choose from {words.listed(layers)}."
    most = max(row.head for row in loaded.rows if cursor.layer in (None, row.layer))
    return f"there is no head {cursor.head}; choose from 0 to {most}."


def focus_of(now: Snapshot) -> Focus | None:
    """None until the head that is wanted has been measured."""
    model, cursor = now.state.model, now.state.cursor
    outcome = now.outcome(Load(model)) if model else None
    if not (model and outcome and outcome.value and outcome.value.rows) or outcome.refusal:
        return None
    loaded, capture, complaint = outcome.value, outcome.value.capture, ""
    fitting = (
        row
        for row in loaded.ranked
        if cursor.layer in (None, row.layer) and cursor.head in (None, row.head)
    )
    if (row := next(fitting, None)) is None:
        if not outcome.done:
            return None
        row, complaint = loaded.ranked[0], _missing(cursor, loaded, capture)
    detailing = DetailHead(model, capture, row.layer, row.head)
    detail = now.value(detailing)
    index = detail and (detail.worst_first[0] if cursor.query == "worst" else detail.typical)
    if isinstance(cursor.query, int):
        index = min(cursor.query, row.queries) - 1
        if cursor.query > row.queries:
            complaint = f"there is no query {cursor.query:,}; choose from 1 to {row.queries:,}."
    return Focus(model, loaded, capture, row, detailing, detail, index, complaint)


def _needed(now: Snapshot) -> Focus:
    if focus := focus_of(now):
        return focus
    raise InputError("there are no heads to move over yet.")


def _at(now: Snapshot, focus: Focus, layer: int, head: int) -> State:
    """The query stays, so that heads can be compared on it."""
    query = now.state.cursor.query
    query = min(query, focus.row.queries) if isinstance(query, int) else query
    return now.state.but(cursor=Cursor(layer, head, query))


def _shifted(items: list[int], here: int, steps: int) -> int:
    return items[min(max(items.index(here) + steps, 0), len(items) - 1)]


def _move(down: int, across: int) -> Action:
    def move(now: Snapshot) -> State:
        focus = _needed(now)
        places = focus.loaded.by_place
        layer = _shifted(sorted({layer for layer, _ in places}), focus.row.layer, down)
        last = max(head for each, head in places if each == layer)
        return _at(now, focus, layer, min(max(focus.row.head + across, 0), last))

    return move


def _by_rank(steps: int) -> Action:
    def move(now: Snapshot) -> State:
        focus = _needed(now)
        ranked, rank = focus.loaded.ranked, focus.loaded.ranked.index(focus.row)
        # From a head that does not recall, the way back to those that do is one key.
        is_lost = steps > 0 and not focus.row.recalls and ranked[0].recalls
        row = ranked[0 if is_lost else min(max(rank + steps, 0), len(ranked) - 1)]
        return _at(now, focus, row.layer, row.head)

    return move


def _on_query(now: Snapshot, focus: Focus, index: int | None) -> State:
    cursor = Cursor(*focus.place)
    return now.state.but(cursor=cursor if index is None else replace(cursor, query=index + 1))


def _step_query(steps: int) -> Action:
    def step(now: Snapshot) -> State:
        focus = _needed(now)
        return _on_query(now, focus, ((focus.index or 0) + steps) % focus.row.queries)

    return step


def _next_worst(now: Snapshot) -> State:
    focus = _needed(now)
    if focus.detail is None or focus.index is None:
        raise InputError("this head's queries are still being measured; press it again.")
    return _on_query(now, focus, _shifted(focus.detail.worst_first, focus.index, 1))


def _worst(now: Snapshot) -> State:
    return now.state.but(cursor=Cursor(*_needed(now).place, "worst"))


def _typical(now: Snapshot) -> State:
    return _on_query(now, _needed(now), None)


_ON_HEADS = [
    Binding(
        "left right, h l", "go to the head {before|after}", [_move(0, -1), _move(0, 1)], "head", 1
    ),
    Binding(
        "up down, k j", "go to the layer {before|after}", [_move(-1, 0), _move(1, 0)], "layer", 1
    ),
    Binding(
        "H L",
        f"go {{back|on}} by {_LEAP} heads",
        [_move(0, -_LEAP), _move(0, _LEAP)],
        also="shift+left shift+right",
    ),
    Binding(
        "K J",
        f"go {{back|on}} by {_LEAP} layers",
        [_move(-_LEAP, 0), _move(_LEAP, 0)],
        also="shift+up shift+down, pageup pagedown",
    ),
    Binding(
        "n N", "go to the {next|previous} query", [_step_query(1), _step_query(-1)], "query", 2
    ),
    Binding("w", "show each head's worst query", [_worst], "worst", 3),
    Binding("W", "go to the next worst query", [_next_worst]),
    Binding(
        "b B",
        "go {down|up} the heads that recall, from the best",
        [_by_rank(1), _by_rank(-1)],
        "best",
        4,
    ),
    Binding(
        "t", "show each head's typical query, whose ratio is the median", [_typical], "typical", 9
    ),
]
BINDINGS = [binding._replace(unless=refusal_of(_needed)) for binding in _ON_HEADS]
