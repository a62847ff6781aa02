"""Where a key goes: to the prompt, the palette, an open page or the table of bindings."""

import re

from memtui.errors import InputError
from memtui.explorer import opening, pages
from memtui.explorer.bindings import EXPORT, PALETTE, QUIT, STORE, bindings_of, changed
from memtui.explorer.inquiry import TYPED
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import State
from memtui.explorer.views import view_of

_PROMPT_KEYS = ("enter", "escape", "up", "down", "pageup", "pagedown", "tab")  # the others edit
_SCROLL = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -10, "pagedown": 10, "space": 10}
_SIZES = ("memories", "length", "bytes")
_CLICKER = {"pagedown": "]", "pageup": "["}  # what a presenter's sends
_MODIFIER = re.compile(r"(^|\+)((left|right|iso_level\d)_\w+|\w+_lock)$")


def is_modifier(key: str) -> bool:
    """Under kitty's protocol, shift arrives as a key of its own before every capital."""
    return bool(_MODIFIER.search(key))


def _act(now: Snapshot, key: str) -> State:
    key = _CLICKER.get(key, key) if now.state.deck else key
    for binding in bindings_of(now.state):
        if action := binding.by_key().get(key):
            if (reason := binding.unless(now)) and key != "escape":
                raise InputError(reason)
            return action(now)
    return now.state


def _takes_one_key(state: State) -> bool:
    return state.picked == "character" and not state.page


def is_verbatim(state: State) -> bool:
    """Whether what is being typed goes to a model, so that every character counts."""
    return state.typing is not None and state.picked in TYPED and not state.page


def edits(state: State, key: str) -> bool:
    """Whether the key is for the text that is being typed, which the app's own field edits."""
    return state.typing is not None and not _takes_one_key(state) and key not in _PROMPT_KEYS


def _type(now: Snapshot, key: str) -> State:
    state, text = now.state, now.state.typing or ""
    key = " " if key == "space" else key
    if key == "escape":
        return state.but(typing=None, page=None, opening=None)
    if state.page == "open":
        return opening.press(now, key) if key not in _SCROLL else opening.move(now, _SCROLL[key])
    if state.page == "palette" and key in _PROMPT_KEYS:
        return pages.choose(now) if key == "enter" else pages.move(now, _SCROLL.get(key, 1))
    if key == "enter" and not text.strip():
        return state.but(typing=None)
    if key == "enter" or (_takes_one_key(state) and len(key) == 1):
        return changed(state.but(typing=None), state.picked, text if key == "enter" else key)
    return state


def steps_stores(now: Snapshot) -> bool:
    """Whether the open page stays, and explains the next store."""
    is_about_store = now.state.page == "explain" and not view_of(now.state).explanation
    return is_about_store and not STORE.unless(now)


def _read_page(now: Snapshot, key: str) -> State:
    state = now.state
    if key in _SCROLL:
        return state.but(scroll=max(0, state.scroll + _SCROLL[key]))
    if key in STORE.by_key() and steps_stores(now):
        return _act(now, key).but(scroll=0)
    if key in EXPORT.by_key() | QUIT.by_key() | PALETTE.by_key():
        return _act(now, key)
    closed = state.but(page=None)
    if state.page == "explain" and len(key) == 1 and key != "e":  # as "Try next" invites
        return _act(now.at(closed), key)
    return closed


def with_a_row_picked(state: State) -> State:
    """If the view lacks the row that was, it is its size or else its first."""
    rows = view_of(state).rows(state)
    if state.picked in rows or not rows:
        return state
    return state.but(picked=next((row for row in rows if row in _SIZES), rows[0]))


def _still_folded(state: State) -> State:
    """A row that led in the last view does not unfold this one's settings."""
    is_leading = state.picked in view_of(state).leading
    return state if is_leading or state.typing is not None else state.but(picked="memories")


def press(now: Snapshot, key: str) -> State:
    """The state after a key: a printable character, or a name such as "enter" or "space"."""
    before = now.state
    try:
        if before.typing is not None:
            after = _type(now, key)
        elif before.page:
            after = _read_page(now, key)
        else:
            after = _act(now, key)
    except InputError as error:
        # A prompt stays open, or the value typed again would be taken for keys.
        retry = before.typing and not before.page and not _takes_one_key(before)
        after = before.but(
            typing="" if retry else None, page=None, playing=False, notice=str(error)
        )
    leaves_the_source = after.view != before.view and view_of(after).for_changing(after) != after
    if after.playing and (leaves_the_source or view_of(after).why_fixed(after, "memories")):
        after = after.but(playing=False)
    if after.view != before.view and before.picked in view_of(before).leading:
        after = _still_folded(after)
    # The palette can prompt for a setting that has no row, such as the seed.
    return after if after.typing is not None else with_a_row_picked(after)
