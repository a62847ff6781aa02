"""Every command, view, store and setting that can be reached from here, found by name."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from memtui.core.words import ACCENT, BOLD, DIM
from memtui.draw.pen import Line, fit, length
from memtui.draw.spelling import to_ascii
from memtui.errors import InputError
from memtui.experiments.settings import OPTIONS
from memtui.explorer.binding import Action, sets
from memtui.explorer.bindings import PALETTE, VIEW_KEYS, usable
from memtui.explorer.changes import changed
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import ROWS, State
from memtui.explorer.views import VIEWS, view_of
from memtui.stores import PARAMETERS, STORES
from memtui.stores.attention import SOFTMAX
from memtui.stores.base import BaseStore

_FIRST_TAKERS = dict.fromkeys(
    next(name for name in (SOFTMAX.name, *STORES) if parameter in STORES[name].options)
    for parameter in PARAMETERS
)
# Each brings out settings that others lack.
_DOORS = (
    *({"store": name} for name in _FIRST_TAKERS),
    {"store": "softmax", "beta_rule": "su"},
    {"key_family": "correlated"},
    {"key_format": "q8_0"},
)


class Entry(NamedTuple):
    kind: str
    name: str
    about: str
    key: str
    action: Action
    alias: str = ""


def _closed(now: Snapshot) -> Snapshot:
    return now.at(now.state.but(page=None, typing=None, scroll=0))


def _to_store(store: BaseStore) -> Action:
    def go(now: Snapshot) -> State:
        state, view = now.state, view_of(now.state)
        if view.why_fixed(state, "store") or store.name not in (
            view.choices("store") or [store.name]
        ):
            state = state.but(view="recall", zoom=0)
        return changed(state, "store", store)

    return go


def _places(state: State) -> Iterator[tuple[State, str]]:
    """Where a setting may be found, nearest first, and what it takes to go there."""
    yield state, ""
    yield (recall := state.but(view="recall", zoom=0)), "in Recall: "
    for door in _DOORS:
        with contextlib.suppress(InputError):
            settings = state.settings.but(**door)
            yield recall.but(settings=settings), f"with {', '.join(door.values())}: "
    for name in VIEWS:
        yield state.but(view=name, zoom=0, textbook=True), f"in {name.title()}: "


def _settings(state: State) -> list[Entry]:
    found: dict[str, Entry] = {}
    rowless = [row for row, option in OPTIONS.items() if not option.step]
    for place, way in _places(state):
        view = view_of(place)
        for row in [*view.rows(place), *([] if view.is_about_model else rowless)]:
            if row not in found and not view.why_fixed(place, row):
                option, prompt = ROWS[row], place.but(picked=row, typing="", zoom=0)
                alias = row.replace("_", " ")
                found[row] = Entry(
                    "setting", option.label, way + option.help, "", _to(prompt), alias
                )
    return list(found.values())


def _to(state: State) -> Action:
    return lambda _: state


def entries(now: Snapshot) -> list[Entry]:
    now = _closed(now)
    commands = [
        Entry("command", binding.name(index), "", key, binding.actions[index])
        for binding in usable(now)
        if binding not in (VIEW_KEYS, PALETTE)
        for index, key in enumerate(binding.first_keys)
    ]
    views = [
        Entry("view", name.title(), view.summary, key, sets(view=name, zoom=0))
        for key, (name, view) in zip(VIEW_KEYS.first_keys, VIEWS.items(), strict=True)
    ]
    stores = [
        Entry("store", store.name, store.about.layer, "", _to_store(store))
        for store in (*STORES.values(), *now.state.own_stores)
    ]
    return [*views, *commands, *stores, *_settings(now.state)]


def _plain(text: str) -> str:
    return " ".join(to_ascii(text).lower().replace("_", " ").replace("-", " ").split())


def matches(now: Snapshot) -> list[Entry]:
    """Those that hold every typed word: whole names first, then starts, then the rest."""
    wanted, ranked = _plain(now.state.typing or ""), []
    for entry in entries(now):
        names = [_plain(name) for name in (entry.name, entry.alias) if name]
        text = " ".join([*names, entry.kind, entry.about.lower()])
        if all(word in text for word in wanted.split()):
            begins = any(f" {wanted}" in f" {name}" for name in names)
            starts = any(name.startswith(wanted) for name in names)
            is_whole = wanted in (*names, *(f"{entry.kind} {name}" for name in names))
            ranked.append(((not is_whole, not starts, not begins), entry))
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]


def move(now: Snapshot, steps: int) -> State:
    return now.state.but(scroll=max(0, min(now.state.scroll + steps, len(matches(now)) - 1)))


def choose(now: Snapshot) -> State:
    found = matches(now)
    return found[min(now.state.scroll, len(found) - 1)].action(_closed(now)) if found else now.state


def lines(now: Snapshot, width: int, height: int) -> list[Line]:
    pen, found, picked = now.pen, matches(now), now.state.scroll
    first, drawn = max(0, picked + 1 - height), []
    for index, entry in enumerate(found[first : first + height], start=first):
        mark, style = ("▸ ", f"bold {ACCENT}") if index == picked else ("  ", "")
        text = pen.line(
            (mark, style),
            (f"{entry.kind:9}", DIM),
            (pen.spell(entry.name).ljust(13), style),
            (f" {entry.about}".rstrip(), DIM),
        )
        key, dots = pen.line((f" {entry.key}".rstrip(), BOLD)), pen.line(("…", DIM))
        if length(text + key) > width:
            text = fit(text, width - length(dots + key)) + dots
        drawn.append(fit(text, width - length(key)) + key)
    return drawn or [pen.line(("Nothing that can be done here has that name.", DIM))]
