"""What each key does. An action gives the next state, and the help page derives from this."""

import math

from memtui.errors import InputError
from memtui.experiments import theory
from memtui.experiments.settings import DEFAULTS, next_store
from memtui.explorer import sidebar
from memtui.explorer.binding import Action, Binding, both
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import MAX_PINS, ROWS, State, as_curve
from memtui.explorer.views import VIEWS, view_of
from memtui.options.stepping import around
from memtui.problems.number_formats import MisfitError
from memtui.render import words

QUIT_KEY, EXPORT_KEY = "q", "x"  # these reach beyond the state, so the app handles them
_LONGEST_TYPED = 40


def _changed(state: State, row: str, value: object) -> State:
    """A setting that is out of sight gives way, rather than block one that is in it."""
    view = view_of(state)
    if (choices := view.choices(row)) and str(ROWS[row].parse(row, value)) not in choices:
        raise InputError(f"this view's {ROWS[row].label} is one of {', '.join(choices)}.")
    try:
        return state.with_value(row, value)
    except InputError:
        unseen = {"age", "bias", "key_dim", "value_dim"} - set(view.rows(state))
        cleared = state.settings.but(**{name: DEFAULTS[name] for name in unseen})
        return state.but(settings=cleared).with_value(row, value)


def stepped(state: State, row: str, direction: int, big: bool = False) -> State:
    view, step = view_of(state), ROWS[row].step
    assert step
    if row == "store" and view.only_store:
        raise InputError(f"this view is about {view.only_store}; press 1 to change the store.")
    if choices := view.choices(row):
        return _changed(state, row, around(choices)(view.subject(state)[row], direction, big))
    if row == "key_dim" and state.settings.recipe.keys is not None:
        raise InputError(f"the keys fix d_k at {state.settings.key_dim:,}.")
    value = words.base_beta(state.settings) if row == "beta" else state.value(row)
    if row == "age" and (value is None or (value == 0 and direction < 0)):  # "all" comes before 0
        return state.with_value(row, 0 if direction > 0 else None)
    if row == "store":
        return _changed(
            state, row, next_store(state.settings.store, direction, big, *state.own_stores)
        )
    value = step(value, direction, big)
    ceiling = {
        "memories": state.settings.recipe.most_memories,
        "age": state.settings.memories - 1,
    }.get(row)
    return _first_that_fits(
        state, row, value if ceiling is None else min(value, ceiling), direction
    )


def _first_that_fits(state: State, row: str, value: object, direction: int) -> State:
    """Step on past the dimensions and formats that do not fit each other."""
    step, refusals = ROWS[row].step, {}
    assert step
    while value not in refusals:
        try:
            return _changed(state, row, value)
        except MisfitError as refusal:
            refusals[value] = refusal
        value = step(value, direction, False)
    raise next(iter(refusals.values()))


def _step(row: str | None, direction: int, big: bool = False) -> Action:
    return lambda now: stepped(now.state, row or now.state.picked, direction, big)


def _pick(direction: int) -> Action:
    def pick(now: Snapshot) -> State:
        rows = view_of(now.state).rows(now.state)
        return now.state.but(picked=rows[(rows.index(now.state.picked) + direction) % len(rows)])

    return pick


def _set(**changes: object) -> Action:
    return lambda now: now.state.but(**changes)


def _fill(now: Snapshot) -> State:
    subject = view_of(now.state).subject(now.state)
    capacity = theory.capacity(subject)
    if capacity is None:
        found = now.value(sidebar.capacity_job(subject))
        if found is None:
            raise InputError(
                "no theory gives this capacity; press c again once view 1 has measured it."
            )
        if found.capacity is None:
            raise InputError(
                f"the ratio is still below 1 at M = {found.simulated_memories:,}; type a larger M"
                " to look further."
            )
        capacity = found.capacity
    if capacity == math.inf:
        raise InputError("the ratio never reaches 1 here, so there is no capacity to jump to.")
    filled = _changed(now.state, "memories", min(round(capacity), subject.recipe.most_memories))
    if capacity > subject.recipe.most_memories:
        return filled.but(notice=f"The capacity, {words.count(capacity)}, is past the largest M.")
    return filled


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


_ON_SETTINGS = [
    Binding("up down, k j", "pick a setting", both("up k", _pick(-1)) | both("down j", _pick(1))),
    Binding(
        "left right, h l",
        "change it",
        both("left h", _step(None, -1)) | both("right l", _step(None, 1)),
    ),
    Binding(
        "with shift, H L",
        "change it by a doubling",
        both("shift+left H", _step(None, -1, True)) | both("shift+right L", _step(None, 1, True)),
    ),
    Binding(
        "enter",
        "type a value: 2048, 2k, 1e6, 2^20, relu5",
        {"enter": _set(typing="", playing=False)},
    ),
    Binding(
        "m M, d D",
        "lower and raise M, and d_k",
        {
            "m": _step("memories", -1),
            "M": _step("memories", 1),
            "d": _step("key_dim", -1),
            "D": _step("key_dim", 1),
        },
    ),
    Binding("s S", "next and previous store", {"s": _step("store", 1), "S": _step("store", -1)}),
    Binding("c", "jump M to the capacity", {"c": _fill}),
    Binding(
        "space",
        "play M upward, or pause",
        {"space": lambda now: now.state.but(playing=not now.state.playing)},
    ),
    Binding(
        "r",
        "draw new keys: the next seed",
        {
            "r": lambda now: now.state.with_value(
                "seed", (now.state.settings.sampling.seed + 1) % 2**64
            )
        },
    ),
    Binding(
        "p P",
        "pin or unpin this curve, to compare; clear the pins",
        {"p": _pin, "P": _set(pins=())},
    ),
]
_EVERYWHERE = [
    Binding(
        f"1 to {len(VIEWS)}",
        "change the view",
        {str(n): _set(view=name, zoom=0) for n, name in enumerate(VIEWS, start=1)},
    ),
    Binding(
        "z, f",
        "zoom a pane; flip the ladder to capacity against d_k",
        {"z": _zoom, "f": _flip, "escape": _set(zoom=0, playing=False)},
    ),
    Binding(
        "a",
        "type the letter or digit to store",
        {"a": _set(view="character", zoom=0, picked="character", typing="")},
    ),
    Binding(EXPORT_KEY, "export the data as JSON and CSV, and the screen as SVG", {}),
    Binding(
        "e, ?",
        "explain this store or view; this help",
        {"e": _set(page="explain", scroll=0), "?": _set(page="help", scroll=0)},
    ),
    Binding(f"{QUIT_KEY}, ctrl+c", "quit, and print the command that reopens this state", {}),
]
BINDINGS = [*_ON_SETTINGS, *_EVERYWHERE]
_SCROLL = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -10, "pagedown": 10, "space": 10}


def bindings_of(state: State) -> list[Binding]:
    """Those that work in the open view."""
    view = view_of(state)
    shared = BINDINGS if view.has_settings else _EVERYWHERE
    return [
        *view.bindings,
        *(each for each in shared if each.actions.keys().isdisjoint(view.idle_keys)),
    ]


def _act(now: Snapshot, key: str) -> State:
    for binding in bindings_of(now.state):
        if key in binding.actions:
            after = binding.actions[key](now)
            can_play = view_of(after).has_settings and "space" not in view_of(after).idle_keys
            return after if can_play else after.but(playing=False)
    if key in view_of(now.state).idle_keys:
        raise InputError(f"{key} does nothing in this view; ? lists its keys.")
    if any(key in binding.actions for binding in BINDINGS):
        raise InputError("this view has no settings; ? lists its keys.")
    return now.state


def _type(state: State, key: str) -> State:
    text = state.typing or ""
    if key == "escape" or (key == "enter" and not text.strip()):
        return state.but(typing=None)
    if key == "enter" or (state.picked == "character" and len(key) == 1):
        return _changed(state.but(typing=None), state.picked, text if key == "enter" else key)
    if key in ("backspace", "ctrl+u"):
        return state.but(typing=text[:-1] if key == "backspace" else "")
    return state.but(typing=(text + key)[:_LONGEST_TYPED]) if len(key) == 1 else state


def _read_page(now: Snapshot, key: str) -> State:
    state = now.state
    if key in _SCROLL:
        return state.but(scroll=max(0, state.scroll + _SCROLL[key]))
    steps_store = key in ("s", "S") and not view_of(state).explanation()
    if state.page == "explain" and (steps_store or key == "?"):
        return _act(now, key).but(scroll=0)
    return state.but(page=None)


def with_a_row_picked(state: State) -> State:
    view = view_of(state)
    return state if state.picked in view.rows(state) else state.but(picked=view.first_row)


def press(now: Snapshot, key: str) -> State:
    """The state after a key: a printable character, or a name such as "enter" or "space"."""
    before = now.state
    try:
        if before.typing is not None:
            after = _type(before, key)
        elif before.page:
            after = _read_page(now, key)
        else:
            after = _act(now, key)
    except InputError as error:
        return before.but(typing=None, playing=False, notice=str(error))
    return with_a_row_picked(after)
