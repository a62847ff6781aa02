"""The table of bindings, and what they do. A view's own come first, and take their keys."""

from collections.abc import Sequence
from typing import Any

from memtui.core import words
from memtui.core.number_formats import MisfitError
from memtui.errors import InputError
from memtui.experiments import wording
from memtui.experiments.settings import DEFAULTS, next_store
from memtui.explorer import sidebar
from memtui.explorer.actions import Binding, Obstacle, both_ways, refusal_of, sets
from memtui.explorer.key_sets import Move
from memtui.explorer.options import MAX_PINS, VIEW_NAMES
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import ROWS, State
from memtui.explorer.views import ModelView, View, view_of
from memtui.options.stepping import around


def _choices(view: View, row: str) -> Sequence[str]:
    """The values that a row is held to here, if it is."""
    return view.stores if row == "store" else view.formats if row.endswith("_format") else ()


def changed(state: State, row: str, value: object) -> State:
    """A setting that is out of sight gives way, rather than block one that is in it."""
    view = view_of(state)
    state = state if row == "source" else view.for_changing(state)
    if (choices := _choices(view, row)) and str(ROWS[row].parse(row, value)) not in choices:
        raise InputError(f"this view's {ROWS[row].label} is one of {', '.join(choices)}.")
    try:
        return state.with_value(row, value)
    except InputError:
        unseen = {"age", "bias", "key_dim", "value_dim"} - set(view.rows(state))
        if state.settings.recipe.keys is not None:
            unseen.discard("key_dim")
        elif view.uses_a_head:
            unseen.add("key_dim")
        cleared = state.settings.but(**{name: DEFAULTS[name] for name in unseen})
        return state.but(settings=cleared).with_value(row, value)


def stepped(state: State, row: str, direction: int, big: bool = False) -> State:
    view, step = view_of(state), ROWS[row].step
    assert step
    if reason := view.why_fixed(state, row):
        raise InputError(reason)
    if row == "source":
        return changed(state, row, step(None, direction, False))
    state = view.for_changing(state)
    if choices := _choices(view, row):
        return changed(state, row, around(choices)(view.subject(state)[row], direction, big))
    value = wording.base_beta(state.settings) if row == "beta" else state.value(row)
    if row == "age" and (value is None or (value == 0 and direction < 0)):  # "all" comes before 0
        return state.with_value(row, 0 if direction > 0 else None)
    if row == "store":
        also = *view.more_stores, *state.own_stores
        return changed(state, row, next_store(state.settings.store, direction, big, *also))
    ceilings = {"memories": state.settings.recipe.most_memories, "age": state.settings.memories - 1}
    value = step(value, direction, big)
    value = min(value, ceilings[row]) if row in ceilings else value
    refusals = {}
    while value not in refusals:  # step on past the dimensions and formats that do not fit
        try:
            return changed(state, row, value)
        except MisfitError as refusal:
            refusals[value] = refusal
        value = step(value, direction, False)
    raise next(iter(refusals.values()))


def moved(now: Snapshot, row: str, direction: int, big: bool = False) -> State:
    view = view_of(now.state)
    own = view.moved(now.at(view.for_changing(now.state)), row, direction, big)
    return own or stepped(now.state, row, direction, big)


def _fixed(row: str | None) -> Obstacle:
    return lambda now: view_of(now.state).why_fixed(now.state, row or now.state.picked)


def _stepping(
    row: str | None, keys: str, does: str, first: int = -1, big: bool = False, **more: Any
) -> Binding:
    """Keys that step a setting: without a row, the picked one."""

    def step(now: Snapshot, direction: int) -> State:
        return moved(now, row or now.state.picked, direction, big)

    return Binding(keys, does, both_ways(step, first), unless=_fixed(row), **more)


def _no_settings(now: Snapshot) -> str:
    return "" if view_of(now.state).rows(now.state) else _fixed(None)(now)


def _pick(now: Snapshot, direction: int) -> State:
    rows = view_of(now.state).rows(now.state)
    return now.state.but(picked=rows[(rows.index(now.state.picked) + direction) % len(rows)])


def _fill(now: Snapshot) -> State:
    subject = view_of(now.state).subject(now.state)
    capacity = sidebar.capacity_of(now, subject)
    filled = changed(now.state, "memories", min(round(capacity), subject.recipe.most_memories))
    if capacity > subject.recipe.most_memories:
        return filled.but(notice=f"The capacity, {words.count(capacity)}, is past the largest M.")
    return filled


def _next_source(now: Snapshot, direction: int) -> State:
    return now.state.with_source(Move(direction))


def _next_seed(now: Snapshot) -> State:
    return now.state.with_value("seed", (now.state.settings.sampling.seed + 1) % 2**64)


def _pin(now: Snapshot) -> State:
    state = now.state
    curve = view_of(state).pin(now)
    if curve in state.pins:
        return state.but(pins=tuple(pin for pin in state.pins if pin != curve), notice="Unpinned.")
    notice = "Pinned in view 1. Change a setting to compare; P clears the pins."
    return state.but(pins=(*state.pins, curve)[-MAX_PINS:], notice=notice)


def _zoom(now: Snapshot) -> State:
    panes = view_of(now.state).panes(now)
    return now.state.but(zoom=now.state.zoom + 1 if now.state.zoom < len(panes) else 0)


def _flip(now: Snapshot) -> State:
    state = now.state
    return state.but(
        view="ladder", flipped=state.view != "ladder" or not state.flipped, zoom=min(state.zoom, 1)
    )


def _empty(now: Snapshot) -> str:
    is_empty = isinstance(view_of(now.state), ModelView) and now.state.model is None
    return "this view is empty; press g to open a model." if is_empty else ""


def _no_seed(now: Snapshot) -> str:
    if isinstance(view_of(now.state), ModelView):
        return "a model keeps the one seed that it was opened with; --seed sets it."
    return _fixed("seed")(now)


def _nothing_to_leave(now: Snapshot) -> str:
    return "" if now.state.zoom or now.state.playing else "q quits."


def _scene(now: Snapshot, direction: int) -> State:
    assert now.state.deck
    number = now.state.scene + direction
    if number == len(now.state.deck.scenes):
        return now.state.but(notice="That was the last scene; [ goes back.")
    return now.state.at_scene(max(number, 0))


_NO_M = _fixed("memories")
VIEW_KEYS = Binding(
    " ".join(str((n + 1) % 10) for n in range(len(VIEW_NAMES))),
    "change the view",
    [sets(view=name, zoom=0) for name in VIEW_NAMES],
)
PALETTE = Binding(
    ":, /, ctrl+p",
    "find any command, view, store or setting by name",
    [sets(page="palette", typing="", scroll=0, playing=False)],
    "find",
    -1,
)
EXPORT = Binding(
    "x",
    "export the data, the screen and a figure to files",
    [sets(request="export")],
    "export",
    9,
    _empty,
)
QUIT = Binding(
    "q, ctrl+c",
    "quit, and print the command that reopens this state",
    [sets(request="quit")],
    "quit",
    -3,
)
STORE = _stepping("store", "s S", "go to the {next|previous} store", 1, hint="store", rank=3)
BINDINGS = [
    Binding(
        "] [",
        "go to the {next|previous} scene",
        both_ways(_scene, 1),
        "scene",
        0,
        lambda now: "" if now.state.deck else "there are no scenes; try 'memtui tour', or +.",
    ),
    Binding(
        "up down, k j", "pick a setting {above|below}", both_ways(_pick), "pick", 2, _no_settings
    ),
    _stepping(None, "left right, h l", "{lower|raise} the picked setting", hint="change", rank=1),
    _stepping(
        None,
        "H L",
        "{halve|double} the picked setting, as shift and an arrow do",
        big=True,
        also="shift+left shift+right",
    ),
    Binding(
        "enter",
        "type a value: 2048, 2k, 1e6, 2^20, relu5",
        [sets(typing="", playing=False)],
        "type",
        7,
        _fixed(None),
    ),
    _stepping("memories", "m M", "{lower|raise} M"),
    _stepping("key_dim", "d D", "{lower|raise} d_k"),
    STORE,
    Binding(
        "o O",
        "go to the {next|previous} source: random keys, your keys, or a head",
        both_ways(_next_source, 1),
        lambda state: "source" if view_of(state).rows(state) else "",
        3,
        refusal_of(lambda now: _next_source(now, 1)),
    ),
    Binding(
        "g",
        "open a model, a capture or a file of keys",
        [sets(page="open", typing="", scroll=0, playing=False)],
        "open",
        4,
    ),
    Binding(
        "c",
        "jump M to the capacity",
        [_fill],
        "fill up",
        5,
        lambda now: _NO_M(now) or refusal_of(_fill)(now),
    ),
    Binding(
        "space",
        "play M upward, or pause",
        [lambda now: now.state.but(playing=not now.state.playing)],
        lambda state: "pause" if state.playing else "play",
        5,
        _NO_M,
    ),
    Binding("r", "draw again, with the next seed", [_next_seed], unless=_no_seed),
    Binding("p", "pin or unpin this curve, to compare", [_pin], "pin", 8, _NO_M),
    Binding(
        "P",
        "clear the pins",
        [sets(pins=())],
        unless=lambda now: "" if now.state.pins else "nothing is pinned.",
    ),
    VIEW_KEYS,
    Binding("z", "zoom each pane in turn", [_zoom], "zoom", 7, _empty),
    Binding(
        "escape",
        "leave the zoom, and stop playing",
        [sets(zoom=0, playing=False)],
        lambda state: "back" if state.zoom else "",
        0,
        _nothing_to_leave,
    ),
    Binding(
        "f",
        "flip the ladder to capacity against d_k",
        [_flip],
        lambda state: "flip" if state.view == "ladder" else "",
        3,
    ),
    Binding(
        "a",
        "type the letter or digit to store",
        [sets(view="character", zoom=0, picked="character", typing="")],
        lambda state: "letter" if state.view == "character" else "",
        3,
    ),
    Binding(
        "+",
        "save this state as a scene, with a caption",
        [lambda now: now.state.but(picked="caption", typing=now.state.caption, playing=False)],
    ),
    EXPORT,
    Binding("e", "explain this store or view", [sets(page="explain", scroll=0)], "explain", 4),
    PALETTE,
    Binding("?", "show the help", [sets(page="help", scroll=0)], "help", -2),
    QUIT,
]


def bindings_of(state: State) -> list[Binding]:
    """Those that have a key in the open view, whether or not they can act now."""
    own = view_of(state).bindings
    taken = {key for binding in own for key in binding.by_key()}
    return [*own, *(each for each in BINDINGS if taken.isdisjoint(each.first_keys))]


def usable(now: Snapshot) -> list[Binding]:
    return [binding for binding in bindings_of(now.state) if not binding.unless(now)]
