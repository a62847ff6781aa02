"""The keys that move over a model's heads, its queries and its lengths of context."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeVar

from memtui.commands.heads.swaps import Swap
from memtui.errors import InputError
from memtui.explorer.actions import Binding, both_ways, refusal_of
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import Cursor, State
from memtui.explorer.views.heads.focus import Focus, Input, needed

_Item = TypeVar("_Item")
_LEAP = 8


def _at(now: Snapshot, layer: int, head: int) -> State:
    """The query stays, so that heads can be compared on it."""
    query = now.state.cursor.query
    query = min(query, needed(now).queries) if isinstance(query, int) else query
    return now.state.but(cursor=Cursor(layer, head, query))


def _shifted(items: Sequence[_Item], here: _Item, steps: int) -> _Item:
    return items[min(max(items.index(here) + steps, 0), len(items) - 1)]


def _across(now: Snapshot, steps: int, down: int = 0) -> State:
    focus = needed(now)
    rows = focus.loaded.rows
    layer = _shifted(sorted({row.layer for row in rows}), focus.trained.layer, down)
    last = max(row.head for row in rows if row.layer == layer)
    return _at(now, layer, min(max(focus.trained.head + steps, 0), last))


def _down(now: Snapshot, steps: int) -> State:
    return _across(now, 0, steps)


def _by_rank(now: Snapshot, steps: int) -> State:
    """As they were trained, so that every swap is followed over the same heads."""
    focus = needed(now)
    ranked = focus.loaded.ranked
    # From a head that does not recall, the way back to those that do is one key.
    is_lost = steps > 0 and not focus.trained.recalls and ranked[0].recalls
    row = ranked[0] if is_lost else _shifted(ranked, focus.trained, steps)
    return _at(now, row.layer, row.head)


def _on_query(now: Snapshot, query: int | Literal["worst"] | None) -> State:
    return now.state.but(cursor=Cursor(*needed(now).place, query))


def _next_query(now: Snapshot, steps: int) -> State:
    focus = needed(now)
    return _on_query(now, ((focus.index or 0) + steps) % focus.queries + 1)


def _next_worst(now: Snapshot) -> State:
    focus = needed(now)
    if focus.ratios is None or focus.index is None:
        raise InputError("this head's queries are still being measured; press it again.")
    return _on_query(now, _shifted(focus.ratios.worst_first, focus.index, 1) + 1)


def _with_input(focus: Focus, wanted: Input) -> State:
    """Another input has other queries."""
    state = focus.now.state
    if wanted is focus.input:
        return state
    query = None if isinstance(state.cursor.query, int) else state.cursor.query
    length = None if wanted is focus.own else round(wanted.tokens)
    return state.but(length=length, cursor=state.cursor._replace(query=query))


def next_length(now: Snapshot, steps: int) -> State:
    focus = needed(now)
    if len(focus.inputs) == 1:
        raise InputError("this input has too few queries to split by length; capture a longer one.")
    return _with_input(focus, _shifted(focus.inputs, focus.input, steps))


def to_longest_recalled(now: Snapshot, swaps_of: Callable[[Focus], Sequence[Swap]]) -> State:
    focus = needed(now)
    swaps = swaps_of(focus)
    if not now.are_done(*(focus.measuring(on, swaps) for on in focus.along)):
        raise InputError("the other lengths are still being measured; press it again.")
    held = {tokens for tokens, row in focus.curve(focus.swap, swaps) if row.recalls}
    if not held:
        raise InputError("this head does not recall at any length here; s tries another store.")
    return _with_input(focus, [on for on in focus.along if on.tokens in held][-1])


def _take_the_head(now: Snapshot) -> State:
    """With the query on screen, so that the stores can be compared on it."""
    focus = needed(now)
    cursor = Cursor(*focus.place, None if focus.index is None else focus.index + 1)
    return now.state.as_trained().but(cursor=cursor, view="recall", zoom=0)


def _guarded(*bindings: Binding) -> list[Binding]:
    return [binding._replace(unless=refusal_of(needed)) for binding in bindings]


OVER_THE_MAP = _guarded(
    Binding("left right, h l", "go to the head {before|after}", both_ways(_across), "head", 1),
    Binding("up down, k j", "go to the layer {before|after}", both_ways(_down), "layer", 1),
    Binding("enter", "take this head into the other views", [_take_the_head], "use it", 1),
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
)
OVER_QUERIES = _guarded(
    Binding("n N", "go to the {next|previous} query", both_ways(_next_query, 1), "query", 3),
    Binding("w", "show each head's worst query", [partial(_on_query, query="worst")], "worst", 4),
    Binding("W", "go to the next worst query", [_next_worst]),
    Binding(
        "t",
        "show each head's typical query, whose ratio is the median",
        [partial(_on_query, query=None)],
        "typical",
        9,
    ),
)
BY_RANK = _guarded(
    Binding(
        "b B",
        "go {down|up} the heads that recall, from the best",
        both_ways(_by_rank, 1),
        "best",
        4,
    ),
)
