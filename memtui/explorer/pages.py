"""The pages that open over a view: the help, an explanation, and the palette that finds things."""

import contextlib
from collections.abc import Iterator, Mapping
from functools import partial
from typing import NamedTuple

from memtui.core import words
from memtui.core.words import ACCENT, BOLD, DIM
from memtui.draw.pen import Line, Pen, fit, length
from memtui.draw.spelling import to_ascii
from memtui.errors import InputError
from memtui.experiments import theory, wording
from memtui.experiments.settings import OPTIONS
from memtui.explorer import sidebar
from memtui.explorer.actions import Action, sets
from memtui.explorer.bindings import PALETTE, VIEW_KEYS, changed, usable
from memtui.explorer.options import VIEW_NAMES
from memtui.explorer.snapshot import Pane, Snapshot
from memtui.explorer.state import ROWS, State
from memtui.explorer.views import ModelView, view_named, view_of
from memtui.stores.attention import SOFTMAX
from memtui.stores.base import BaseStore
from memtui.stores.registry import PARAMETERS, STORES

_TERMS = {
    "M, d_k, d_v": "the number of memories, and the dimensions of their keys and values",
    "ratio": (
        "interference / signal: the length of all that the other memories add to a recall, against"
        " the target's own part. It is pooled over all queries, and ± is its standard error over"
        " independent trials"
    ),
    "median": "the ratio of the typical query, which ignores rare near twins",
    "fails": "the share of queries whose own ratio is 1 or more",
    "capacity": "the M at which the ratio reaches 1 or, in a store that forgets, half fail",
    "theory": (
        "exact at this d_k for random keys (for lstsq, the large-d form). The rule of thumb treats"
        " cosines as Gaussian"
    ),
    "top-1": "the share of recalls that lie nearest to the right value",
    "!": wording.UNDERSAMPLED,
}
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


def _definitions(pen: Pen, title: str, items: dict[str, str], width: int) -> list[Line]:
    lines = [pen.line((title, BOLD))]
    for term, meaning in items.items():
        lines += pen.wrap(meaning, width, term=(pen.spell(f" {term} ").ljust(18), ACCENT))
    return [*lines, []]


def _help(now: Snapshot, width: int) -> list[Line]:
    pen = now.pen
    opening = (
        "A layer is a memory: it stores values under keys, and recalls a weighted sum of them. The"
        " more it holds, the more the memories interfere. For a guided start, quit and run"
        " 'memtui tour'."
    )
    views = {
        f"{n} {name.title()}": view_named(name).summary
        for n, name in enumerate(VIEW_NAMES, start=1)
    }
    return [
        *pen.wrap(opening, width),
        [],
        *_definitions(pen, "Keys", {binding.keys: binding.help for binding in usable(now)}, width),
        *_definitions(pen, "Views", views, width),
        *_definitions(pen, "Terms", _TERMS, width),
    ][:-1]


def _paragraphs(pen: Pen, texts: Mapping[str, str], width: int) -> list[Line]:
    return [
        line
        for title, text in texts.items()
        for line in (Line(), pen.line((title, BOLD)), *pen.wrap(text, width))
    ]


def _explanation(now: Snapshot, width: int) -> list[Line]:
    pen, state = now.pen, now.state
    settings = view_of(state).subject(state)
    about = settings.store.about
    capacity, rule = theory.capacity(settings), theory.rule_of_thumb(settings)
    figures = "No theory gives it for these settings, so it is measured."
    if capacity is not None:
        sizes = wording.describe(settings, "key_dim", "beta")
        figures = f"At {sizes} the theory gives {words.count(capacity)}."
    if rule is not None:
        figures += f" The rule of thumb, {about.rule_of_thumb}, gives {words.count(rule)}."
    lines = [
        pen.line((f"f(x) = {about.formula}", f"bold {ACCENT}")),
        pen.line("The rows of K are the keys, and those of V the values."),
    ]
    is_low = any(row.undersampled for row in now.rows(sidebar.result_job(settings)))
    remedy = "The median is not affected. More trials, or more queries, meet more of them."
    texts = {
        "! may read low": f"{wording.UNDERSAMPLED} {remedy}" if is_low else "",
        "Why it holds what it does": about.why,
        "Capacity": figures,
        "Try next": view_of(state).try_next(now),
    }
    return lines + _paragraphs(pen, {title: text for title, text in texts.items() if text}, width)


def _text(now: Snapshot, width: int) -> tuple[str, list[Line]]:
    """The open page's title and lines."""
    view = view_of(now.state)
    if now.state.page == "help":
        return "Help", _help(now, min(width, 100))
    if own := view.explanation:
        return own[0], _paragraphs(now.pen, own[1], min(width, 90))[1:]
    store = view.subject(now.state).store
    return f"{store.name}: {store.about.layer}", _explanation(now, min(width, 90))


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
        if view.why_fixed(state, "store") or (view.stores and store.name not in view.stores):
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
    for name in VIEW_NAMES:
        yield state.but(view=name, zoom=0, textbook=True), f"in {name.title()}: "
    if state.model:
        yield state.but(view="bytes", zoom=0, textbook=False), "in Bytes: "
        yield recall.as_trained(), "on the head: "


def _settings(state: State) -> list[Entry]:
    found: dict[str, Entry] = {}
    rowless = [row for row, option in OPTIONS.items() if not option.step]
    for place, way in _places(state):
        view = view_of(place)
        for row in [*view.rows(place), *([] if isinstance(view, ModelView) else rowless)]:
            if row not in found and not view.why_fixed(place, row):
                prompt = sets(**vars(place) | {"picked": row, "typing": "", "zoom": 0})
                found[row] = Entry(
                    "setting", ROWS[row].label, way + ROWS[row].help, "", prompt, row
                )
    return list(found.values())


def _entries(now: Snapshot) -> list[Entry]:
    now = _closed(now)
    commands = [
        Entry("command", binding.name(index), "", key, binding.actions[index])
        for binding in usable(now)
        if binding not in (VIEW_KEYS, PALETTE)
        for index, key in enumerate(binding.first_keys)
    ]
    views = [
        Entry("view", name.title(), view_named(name).summary, key, sets(view=name, zoom=0))
        for key, name in zip(VIEW_KEYS.first_keys, VIEW_NAMES, strict=True)
    ]
    stores = [
        Entry("store", store.name, store.about.layer, "", _to_store(store))
        for store in (*STORES.values(), *now.state.own_stores)
    ]
    return [*views, *commands, *stores, *_settings(now.state)]


def _plain(text: str) -> str:
    return " ".join(to_ascii(text).lower().replace("_", " ").replace("-", " ").split())


def _matches(now: Snapshot) -> list[Entry]:
    """Those that hold every typed word: whole names first, then starts, then the rest."""
    wanted, ranked = _plain(now.state.typing or ""), []
    for entry in _entries(now):
        names = [_plain(name) for name in (entry.name, entry.alias) if name]
        text = " ".join([*names, entry.kind, entry.about.lower()])
        if all(word in text for word in wanted.split()):
            begins = any(f" {wanted}" in f" {name}" for name in names)
            starts = any(name.startswith(wanted) for name in names)
            is_whole = wanted in (*names, *(f"{entry.kind} {name}" for name in names))
            ranked.append(((not is_whole, not starts, not begins), entry))
    return [entry for _, entry in sorted(ranked, key=lambda pair: pair[0])]


def move(now: Snapshot, steps: int) -> State:
    """Along the palette's matches."""
    return now.state.but(scroll=max(0, min(now.state.scroll + steps, len(_matches(now)) - 1)))


def choose(now: Snapshot) -> State:
    found = _matches(now)
    return found[min(now.state.scroll, len(found) - 1)].action(_closed(now)) if found else now.state


def _palette(now: Snapshot, width: int, height: int) -> list[Line]:
    pen, found, picked = now.pen, _matches(now), now.state.scroll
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


def last_scroll(now: Snapshot, width: int, height: int) -> int:
    return max(0, len(_text(now, width - 4)[1]) - (height - 4))


def pane(now: Snapshot, width: int, height: int) -> Pane:
    """The open page."""
    if now.state.page == "palette":
        return Pane("Find a command, view, store or setting", partial(_palette, now))
    title, lines = _text(now, width - 4)
    rest = lines[now.state.scroll :]
    return Pane(title, lambda *_: rest, [("▾ more", BOLD)] if len(rest) > height - 2 else [])
