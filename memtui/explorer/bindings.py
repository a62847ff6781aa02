"""The keys that every view shares. A view's own keys come first, and win over these."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from memtui.core import words
from memtui.explorer.actions import Action, AppRequest, Binding, both_ways, why_not
from memtui.explorer.editing import changed, stepped, typed
from memtui.explorer.pins import MAX_PINS
from memtui.explorer.registry import VIEW_KEYS
from memtui.explorer.state import State
from memtui.explorer.subjects import capacities
from memtui.explorer.view_states import LadderState
from memtui.explorer.views.base import ModelView, View

VIEWS_BINDING, PALETTE_KEYS = " ".join(VIEW_KEYS.values()), ":, /, ctrl+p"


def _ask_for(request: AppRequest) -> list[Action]:
    return [lambda: request]


def _set(view: View, /, **changes: Any) -> Action:
    return partial(view.state.but, **changes)


def _stepping(
    view: View, row: str, keys: str, does: str, first: int = -1, big: bool = False, **more: Any
) -> Binding:
    actions = both_ways(lambda direction: stepped(view, row, direction, big), first)
    return Binding(keys, does, actions, blocked=view.why_fixed(row), **more)


def _next_scene(state: State, direction: int) -> State:
    assert state.deck
    if (index := state.deck.shown + direction) == len(state.deck.scenes):
        return state.but(notice="That was the last scene; [ goes back.")
    return state.deck.state_at(max(index, 0))


def _pick(view: View, direction: int) -> State:
    place = view.rows.index(view.state.picked) + direction
    return view.state.but(picked=view.rows[place % len(view.rows)])


def _fill(view: View) -> State:
    capacity, most = capacities.known(view.now, view.settings), view.settings.recipe.most_memories
    filled = changed(view, "memories", min(round(capacity), most))
    if capacity > most:
        return filled.but(notice=f"The capacity, {words.count(capacity)}, is past the largest M.")
    return filled


def _next_seed(state: State) -> State:
    return state.with_value("seed", (state.settings.sampling.seed + 1) % 2**64)


def _pin(view: View) -> State:
    state, curve = view.state, view.subject.pin()
    if curve in state.pins:
        return state.but(pins=tuple(pin for pin in state.pins if pin != curve), notice="Unpinned.")
    notice = "Pinned in view 1. Change a setting to compare; P clears the pins."
    return state.but(pins=(*state.pins, curve)[-MAX_PINS:], notice=notice)


def _zoom(view: View) -> State:
    zoom, panes = view.state.zoom, 1 if view.placeholder else len(view.panes())
    return view.state.but(zoom=zoom + 1 if zoom < panes else 0)


def _flip(state: State) -> State:
    flip = state.view != "ladder" or not state.of(LadderState).flip
    return state.change(LadderState, flip=flip).but(view="ladder", zoom=min(state.zoom, 1))


def _settings_keys(view: View) -> list[Binding]:
    state, picked, no_m = view.state, view.state.picked, view.why_fixed("memories")
    no_rows = "" if view.rows else view.why_fixed(picked)
    no_seed = view.why_fixed("seed")
    if view.subject.fixed or isinstance(view, ModelView):
        no_seed = "a model keeps the one seed that it was opened with; --seed sets it."
    picks, sources = both_ways(partial(_pick, view)), both_ways(state.with_next_source, 1)
    fill, play = partial(_fill, view), _set(view, playing=not state.playing)
    return [
        Binding("up down, k j", "pick a setting {above|below}", picks, "pick", 2, no_rows),
        _stepping(
            view,
            picked,
            "left right, h l",
            "{lower|raise} the picked setting",
            hint="change",
            rank=1,
        ),
        _stepping(
            view,
            picked,
            "H L",
            "{halve|double} the picked setting, as shift and an arrow do",
            big=True,
            also="shift+left shift+right",
        ),
        Binding(
            "enter",
            "type a value: 2048, 2k, 1e6, 2^20, relu5",
            [lambda: typed(view, picked)],
            "type",
            7,
            view.why_fixed(picked),
        ),
        _stepping(view, "memories", "m M", "{lower|raise} M"),
        _stepping(view, "key_dim", "d D", "{lower|raise} d_k"),
        _stepping(view, "store", "s S", "go to the {next|previous} store", 1, hint="store", rank=3),
        Binding(
            "o O",
            "go to the {next|previous} source: random keys, your keys, or a head",
            sources,
            "source" if view.rows else "",
            3,
            why_not(sources[0]),
        ),
        Binding(
            "g", "open a model, a capture or a file of keys", _ask_for(AppRequest.OPEN), "open", 4
        ),
        Binding("c", "jump M to the capacity", [fill], "fill up", 5, no_m or why_not(fill)),
        Binding(
            "space",
            "play M upward, or pause",
            [play],
            "pause" if state.playing else "play",
            5,
            no_m,
        ),
        Binding(
            "r", "draw again, with the next seed", [lambda: _next_seed(state)], blocked=no_seed
        ),
        Binding("p", "pin or unpin this curve, to compare", [lambda: _pin(view)], "pin", 8, no_m),
        Binding(
            "P",
            "clear the pins",
            [_set(view, pins=())],
            blocked="" if state.pins else "nothing is pinned.",
        ),
    ]


def _screen_keys(view: View) -> list[Binding]:
    state, empty = view.state, ""
    if isinstance(view, ModelView) and state.model is None:
        empty = "this view is empty; press g to open a model."
    views = [_set(view, view=name, zoom=0) for name in VIEW_KEYS]
    export = "export the data, the screen and a figure to files"
    find = "find any command, view, store or setting by name"
    leave = "quit, and print the command that reopens this state"
    return [
        Binding(VIEWS_BINDING, "change the view", views),
        Binding("z", "zoom each pane in turn", [lambda: _zoom(view)], "zoom", 7, empty),
        Binding(
            "escape",
            "leave the zoom, and stop playing",
            [_set(view, zoom=0, playing=False)],
            "back" if state.zoom else "",
            0,
            "" if state.zoom or state.playing else "q quits.",
        ),
        Binding(
            "f",
            "flip the ladder to capacity against d_k",
            [lambda: _flip(state)],
            "flip" if state.view == "ladder" else "",
            3,
        ),
        Binding(
            "a",
            "type the letter or digit to store",
            [lambda: typed(view.at(state.but(view="character", zoom=0)), "character")],
            "letter" if state.view == "character" else "",
            3,
        ),
        Binding("+", "save this state as a scene, with a caption", _ask_for(AppRequest.SAVE_SCENE)),
        Binding("x", export, _ask_for(AppRequest.EXPORT), "export", 9, empty),
        Binding("e", "explain this store or view", _ask_for(AppRequest.EXPLAIN), "explain", 4),
        Binding(PALETTE_KEYS, find, _ask_for(AppRequest.PALETTE), "find", -1),
        Binding("?", "show the help", _ask_for(AppRequest.HELP), "help", -2),
        Binding("q, ctrl+c", leave, _ask_for(AppRequest.QUIT), "quit", -3),
    ]


def _scene_keys(state: State) -> Binding:
    return Binding(
        "] [",
        "go to the {next|previous} scene",
        both_ways(partial(_next_scene, state), 1),
        "scene",
        0,
        "" if state.deck else "there are no scenes; try 'memtui tour', or +.",
    )


def bindings_of(view: View) -> Sequence[Binding]:
    """Return every binding that has a key in this view, whether or not it can act now."""
    own = [*view.bindings(), *view.subject.bindings()]
    taken = {key for binding in own for key in binding.by_key()}
    shared = [_scene_keys(view.state), *_settings_keys(view), *_screen_keys(view)]
    return [*own, *(each for each in shared if taken.isdisjoint(each.first_keys))]


def usable(view: View) -> list[Binding]:
    return [binding for binding in bindings_of(view) if not binding.blocked]
