"""The keys that every view shares. A view's own keys come first, and win over these."""

from collections.abc import Iterator, Sequence
from functools import partial

from memtui.core import words
from memtui.errors import InputError
from memtui.explorer import history, menus
from memtui.explorer.actions import Action, AppRequest, Binding, TextEntry, both_ways, why_not
from memtui.explorer.editing import changed, stepped, typed, with_store
from memtui.explorer.pins import MAX_PINS
from memtui.explorer.registry import VIEW_KEYS
from memtui.explorer.state import State
from memtui.explorer.subjects import capacities
from memtui.explorer.view_states import LadderState, RecallState
from memtui.explorer.views.base import NO_SUCH_SETTING, View
from memtui.stores.formula import ALLOWED

VIEWS_BINDING, PALETTE_KEYS = " ".join(VIEW_KEYS.values()), ":, /, ctrl+p"
_ONE_SEED = "a model keeps the one seed that it was opened with; --seed sets it."
_ONE_KEY_DIM = "a head has only one d_k; press o for random keys."
_NOT_COSINES = "σ is drawn over cosines, and a head's scores are not; press o for random keys."
_EMPTY = "this view is empty; press g to open a model."


def _next_scene(state: State, direction: int) -> State:
    assert state.deck
    if (index := state.deck.shown + direction) == len(state.deck.scenes):
        return state.but(notice="That was the last scene; [ goes back.")
    return state.deck.state_at(max(index, 0))


def _pick(view: View, direction: int) -> State:
    place = view.rows.index(view.state.picked) + direction
    return view.state.but(picked=view.rows[place % len(view.rows)])


def _fill(view: View) -> State:
    """Return the state with M at the capacity, or at the largest M if that is lower.

    Raise InputError if the capacity is unknown or infinite.
    """
    capacity, most = capacities.known(view.now, view.settings), view.settings.recipe.most_memories
    filled = changed(view, "memories", min(round(capacity), most))
    if capacity > most:
        return filled.but(notice=f"The capacity, {words.count(capacity)}, is past the largest M.")
    return filled


def _next_seed(state: State) -> State:
    return state.with_value("seed", (state.settings.sampling.seed + 1) % 2**64)


def _pin(view: View) -> State:
    """Pin the current curve, or unpin it if it is pinned."""
    state, curve = view.state, view.subject.pin()
    if curve in state.pins:
        return state.but(pins=tuple(pin for pin in state.pins if pin != curve), notice="Unpinned.")
    if len(state.pins) == MAX_PINS:
        raise InputError(f"{MAX_PINS} curves are pinned already; press P to unpin one.")
    notice = "Pinned in view 1. Change a setting to compare; P lists the pins."
    return state.but(pins=(*state.pins, curve), notice=notice)


def _zoom(view: View) -> State:
    zoom, panes = view.state.zoom, 1 if view.placeholder else len(view.panes())
    return view.state.but(zoom=zoom + 1 if zoom < panes else 0)


def _turn_ladder(state: State, picture: str) -> State:
    """Show the Ladder's `picture`, "flip" or "map", or go back to its curves if that is showing."""
    ladder = state.of(LadderState)
    is_showing = state.view == "ladder" and picture == (
        "map" if ladder.map else ladder.flip * "flip"
    )
    shown = LadderState() if is_showing else LadderState().with_value(picture, True)
    return state.with_view_state(shown).but(view="ladder", zoom=min(state.zoom, 1))


def _turn_sigma(state: State) -> State:
    is_showing = state.view == "recall" and state.of(RecallState).sigma
    return state.change(RecallState, sigma=not is_showing).but(view="recall", zoom=0)


def _type_formula(view: View) -> TextEntry:
    about = f"Your own σ, such as abs(s)**2.5 or max(s - 0.2, 0). It may use {ALLOWED}."
    return TextEntry("σ(s)", about, partial(with_store, view), mode="exact")


def _type_letter(view: View) -> TextEntry:
    return typed(view.at(view.state.but(view="character", zoom=0)), "character")


def _settings_keys(view: View) -> Iterator[Binding]:
    def stepping(row: str, keys: str, does: str, first: int = -1, big: bool = False) -> Binding:
        actions = both_ways(lambda direction: stepped(view, row, direction, big), first)
        return Binding(keys, does, actions, blocked=view.why_fixed(row))

    state, picked, no_m = view.state, view.state.picked, view.why_fixed("memories")
    picks, no_rows = both_ways(partial(_pick, view)), "" if view.rows else NO_SUCH_SETTING
    yield Binding("up down, k j", "pick a setting {above|below}", picks, "pick", 1, no_rows)
    change = stepping(picked, "left right, h l", "{lower|raise} the picked setting")
    yield change._replace(hint="change", rank=1)
    does = "{halve|double} the picked setting, as shift and an arrow do"
    yield stepping(picked, "H L", does, big=True)._replace(also="shift+left shift+right")
    does = "type a value: 2048, 2k, 1e6, 2^20, relu5"
    yield Binding("enter", does, [partial(typed, view, picked)], "type", 7, change.blocked)
    yield stepping("memories", "m M", "{lower|raise} M")
    yield stepping("key_dim", "d D", "{lower|raise} d_k")
    store = stepping("store", "s S", "go to the {next|previous} store", 1)
    yield store._replace(hint="store", rank=2)
    yield Binding("tab", "list the stores", [partial(menus.store_menu, view)], "list", 4)
    yield Binding(
        "=", "type a formula for σ, as a store", [partial(_type_formula, view)], "formula", 6
    )
    does = "go to the {next|previous} source: random keys, your keys, or a head"
    sources, hint = both_ways(state.with_next_source, 1), "source" if view.rows else ""
    yield Binding("o O", does, sources, hint, 3, why_not(sources[0]))
    does = "open a model, a capture or a file of keys"
    yield Binding("g", does, [lambda: AppRequest.OPEN], "open", 4)
    fill = partial(_fill, view)
    yield Binding("c", "jump M to the capacity", [fill], "fill up", 5, no_m or why_not(fill))
    play, hint = partial(state.but, playing=not state.playing), "pause" if state.playing else "play"
    yield Binding("space", "play M upward, or pause", [play], hint, 5, no_m)
    blocked = _ONE_SEED if view.is_on_a_model else view.why_fixed("seed")
    yield Binding(
        "r", "draw again, with the next seed", [lambda: _next_seed(state)], blocked=blocked
    )
    yield Binding("p", "pin or unpin this curve, to compare", [lambda: _pin(view)], "pin", 8, no_m)
    blocked = "" if state.pins else "nothing is pinned."
    yield Binding(
        "P",
        "list the pins, to unpin or go to one",
        [partial(menus.pin_menu, state)],
        "pins",
        8,
        blocked,
    )


def _screen_keys(view: View) -> Iterator[Binding]:
    state, empty = view.state, _EMPTY if view.is_on_a_model and not view.state.model else ""
    views = [partial(state.but, view=name, zoom=0) for name in VIEW_KEYS]
    yield Binding(VIEWS_BINDING, "change the view", views)
    yield Binding("z", "zoom each pane in turn", [lambda: _zoom(view)], "zoom", 7, empty)
    leave, hint = partial(state.but, zoom=0, playing=False), "back" if state.zoom else ""
    blocked = "" if state.zoom or state.playing else "q quits."
    yield Binding("escape", "leave the zoom, and stop playing", [leave], hint, 0, blocked)
    flip, to_map = (partial(_turn_ladder, state, picture) for picture in ("flip", "map"))
    is_ladder, sigma = state.view == "ladder", partial(_turn_sigma, state)
    yield Binding(
        "#",
        "show or hide the map of M against d_k",
        [to_map],
        "map",
        3 if is_ladder or state.view == "recall" else 6,
        _ONE_KEY_DIM * state.on_head,
    )
    yield Binding(
        "f",
        "flip the ladder to capacity against d_k",
        [flip],
        "flip" * is_ladder,
        3,
        _ONE_KEY_DIM * state.on_head,
    )
    hint = "σ" if state.view == "recall" else ""
    yield Binding(
        "v", "show or hide σ over the scores", [sigma], hint, 3, _NOT_COSINES * state.on_head
    )
    hint = "letter" if state.view == "character" else ""
    yield Binding("a", "type the letter or digit to store", [lambda: _type_letter(view)], hint, 3)
    does = "save this state as a scene, with a caption"
    yield Binding("+", does, [lambda: AppRequest.SAVE_SCENE])
    does = "export the data, the screen and a figure to files"
    yield Binding("x", does, [lambda: AppRequest.EXPORT], "export", 9, empty)
    copies = [lambda: AppRequest.COPY_COMMAND, lambda: AppRequest.COPY_DATA]
    yield Binding("y Y", "copy the {command|data} to the clipboard", copies, "copy", 9)
    no_past = "" if state.past else "there is nothing to undo."
    yield Binding("u", "undo the last change", [lambda: AppRequest.UNDO], "undo", 5, no_past)
    yield Binding("R", "reset everything", [partial(history.reset, state)])
    if state.deck and state.deck.file is None:
        yield Binding("T", "leave the tour", [partial(state.but, deck=None)], "leave the tour", 0)
    else:
        yield Binding("T", "start the tour", [lambda: AppRequest.TOUR])
    yield Binding("e", "explain this picture", [lambda: AppRequest.EXPLAIN], "explain", -1)
    does = "find any command, view, store or setting by name"
    yield Binding(PALETTE_KEYS, does, [lambda: AppRequest.PALETTE], "find", 4)
    yield Binding("?", "show the help", [lambda: AppRequest.HELP], "help", -2)
    does = "quit, and print the command that reopens this state"
    yield Binding("q, ctrl+c", does, [lambda: AppRequest.QUIT], "quit", -3)


def _scene_keys(state: State) -> Binding:
    scenes = both_ways(partial(_next_scene, state), 1)
    blocked = "" if state.deck else "there are no scenes; try 'memtui tour', or +."
    return Binding("] [", "go to the {next|previous} scene", scenes, "scene", 0, blocked)


def bindings_of(view: View) -> Sequence[Binding]:
    """Return the view's own bindings, then the shared ones that they do not override.

    Blocked bindings are included.
    """
    own = [*view.bindings(), *view.subject.bindings()]
    taken = {key for binding in own for key in binding.by_key()}
    shared = [_scene_keys(view.state), *_settings_keys(view), *_screen_keys(view)]
    return [*own, *filter(None, (each.without(taken) for each in shared))]


def usable(view: View) -> list[Binding]:
    return [binding for binding in bindings_of(view) if not binding.blocked]


def action_for(view: View, key: str) -> Action | None:
    """Return the action of a key, if it has one. A blocked key's action raises its reason."""
    for binding in bindings_of(view):
        if action := binding.by_key().get(key):
            return (
                partial(_refuse, binding.blocked) if binding.blocked and key != "escape" else action
            )
    return None


def _refuse(reason: str) -> State:
    raise InputError(reason)
