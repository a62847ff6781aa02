"""The table of bindings. A view's own come first, and take their keys from those here."""

from memtui.core import words
from memtui.explorer import sidebar
from memtui.explorer.binding import Action, Binding, Obstacle, refusal_of, sets
from memtui.explorer.changes import changed, stepped
from memtui.explorer.options import MAX_PINS
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import State, as_curve
from memtui.explorer.views import VIEWS, view_of


def _steps(row: str | None, big: bool = False) -> list[Action]:
    """Down, and up. Without a row, of the picked one."""

    def step(direction: int) -> Action:
        return lambda now: stepped(now.state, row or now.state.picked, direction, big)

    return [step(-1), step(1)]


def _fixed(row: str | None) -> Obstacle:
    return lambda now: view_of(now.state).why_fixed(now.state, row or now.state.picked)


def _no_settings(now: Snapshot) -> str:
    return "" if view_of(now.state).has_settings else _fixed(None)(now)


def _pick(direction: int) -> Action:
    def pick(now: Snapshot) -> State:
        rows = view_of(now.state).rows(now.state)
        return now.state.but(picked=rows[(rows.index(now.state.picked) + direction) % len(rows)])

    return pick


def _fill(now: Snapshot) -> State:
    subject = view_of(now.state).subject(now.state)
    capacity = sidebar.capacity_of(now, subject)
    filled = changed(now.state, "memories", min(round(capacity), subject.recipe.most_memories))
    if capacity > subject.recipe.most_memories:
        return filled.but(notice=f"The capacity, {words.count(capacity)}, is past the largest M.")
    return filled


def _next_seed(now: Snapshot) -> State:
    return now.state.with_value("seed", (now.state.settings.sampling.seed + 1) % 2**64)


def _pin(now: Snapshot) -> State:
    state = now.state
    curve = as_curve(view_of(state).subject(state))
    if curve in state.pins:
        return state.but(pins=tuple(pin for pin in state.pins if pin != curve), notice="Unpinned.")
    notice = "Pinned in view 1. Change a setting to compare; P clears the pins."
    return state.but(pins=(*state.pins, curve)[-MAX_PINS:], notice=notice)


def _zoom(now: Snapshot) -> State:
    panes = view_of(now.state).panes(now)
    return now.state.but(zoom=(now.state.zoom + 1) % (len(panes) + 1))


def _flip(now: Snapshot) -> State:
    state = now.state
    return state.but(
        view="ladder", flipped=state.view != "ladder" or not state.flipped, zoom=min(state.zoom, 1)
    )


def _empty(now: Snapshot) -> str:
    is_empty = view_of(now.state).is_about_model and now.state.model is None
    return "this view is empty; start memtui with --model SOURCE." if is_empty else ""


def _no_seed(now: Snapshot) -> str:
    is_run_once = view_of(now.state).is_about_model
    return "a model is run on one seed, which --seed sets." if is_run_once else _fixed("seed")(now)


def _nothing_to_leave(now: Snapshot) -> str:
    return "" if now.state.zoom or now.state.playing else "q quits."


def _scene(direction: int) -> Action:
    def step(now: Snapshot) -> State:
        state = now.state
        assert state.deck
        number = state.scene + direction
        if number == len(state.deck.scenes):
            return state.but(notice="That was the last scene; [ goes back.")
        return state.at_scene(max(number, 0))

    return step


_NO_M = _fixed("memories")
VIEW_KEYS = Binding(
    " ".join(str(n + 1) for n in range(len(VIEWS))),
    "change the view",
    [sets(view=name, zoom=0) for name in VIEWS],
)
PALETTE = Binding(
    ":, /, ctrl+p",
    "find any command, view, store or setting by name",
    [sets(page="palette", typing="", scroll=0, playing=False)],
    "find",
    -1,
)
HELP = Binding("?", "show the help", [sets(page="help", scroll=0)], "help", -2)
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
STORE = Binding(
    "s S", "go to the {next|previous} store", _steps("store")[::-1], "store", 3, _fixed("store")
)
BINDINGS = [
    Binding(
        "] [",
        "go to the {next|previous} scene",
        [_scene(1), _scene(-1)],
        "scene",
        0,
        lambda now: "" if now.state.deck else "there are no scenes; try 'memtui tour', or +.",
    ),
    Binding(
        "up down, k j",
        "pick a setting {above|below}",
        [_pick(-1), _pick(1)],
        "pick",
        2,
        _no_settings,
    ),
    Binding(
        "left right, h l",
        "{lower|raise} the picked setting",
        _steps(None),
        "change",
        1,
        _fixed(None),
    ),
    Binding(
        "H L",
        "{halve|double} the picked setting, as shift and an arrow do",
        _steps(None, big=True),
        unless=_fixed(None),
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
    Binding("m M", "{lower|raise} M", _steps("memories"), unless=_NO_M),
    Binding("d D", "{lower|raise} d_k", _steps("key_dim"), unless=_fixed("key_dim")),
    STORE,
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
        4,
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
    Binding("e", "explain this store or view", [sets(page="explain", scroll=0)], "explain", 6),
    PALETTE,
    HELP,
    QUIT,
]


def bindings_of(state: State) -> list[Binding]:
    """Those that have a key in the open view, whether or not they can act now."""
    own = view_of(state).bindings
    taken = {key for binding in own for key in binding.by_key()}
    return [*own, *(each for each in BINDINGS if taken.isdisjoint(each.first_keys))]


def usable(now: Snapshot) -> list[Binding]:
    return [binding for binding in bindings_of(now.state) if not binding.unless(now)]
