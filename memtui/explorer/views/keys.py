"""The geometry of a user's keys, and what each store makes of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from memtui.commands.analyze import AnalyzeQuestion, KeyGeometry, report, tables, worst_report
from memtui.core import words
from memtui.core.words import BOLD, DIM
from memtui.draw import terminal
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line, Pen, fit
from memtui.errors import InputError, printable
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, Simulation
from memtui.explorer.options import MOST_WORST
from memtui.explorer.snapshot import (
    Pane,
    Snapshot,
    beside,
    chart_pane,
    inset,
    loading_pane,
    stacked,
    text_pane,
    waiting_pane,
)
from memtui.explorer.state import State
from memtui.explorer.views import (
    Binding,
    View,
    both_ways,
    refusal_of,
)
from memtui.progress import Progress
from memtui.sources.keyset import KeySet
from memtui.stores import LADDER, TYPICAL, in_order
from memtui.stores.base import BaseStore
from memtui.stores.linear import OUTER

_ROOM_FOR_ALL, _ROOM_FOR_LABELS = 32, 110  # rows, and columns
_STORE_ROWS = len(LADDER)  # a heading, and all but delta
_MOST_NOTES = 4  # lines, unless the pane is zoomed
_DRAWN_KEYS = 2048


@dataclass(frozen=True)
class Analyse(Simulation):
    """The user's keys or, without any, the first of the drawn ones."""

    store: BaseStore | None  # or else it is of the usual ones
    worst: int | None

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.experiments.trials import draw_of

        keys = self.settings.recipe.keys or draw_of(self.settings, 0).key_set()
        question = self.question(AnalyzeQuestion, source=keys, store=self.store, worst=self.worst)
        yield question.ask(progress)


def _analysis(settings: Settings, store: BaseStore | None, worst: int | None = None) -> Analyse:
    keys = settings.recipe.keys
    count = min(max(settings.memories, 2), _DRAWN_KEYS) if keys is None else len(keys)
    unused = {name: DEFAULTS[name] for name in ("age", "decay", "similarity", "top1", "trials")}
    return Analyse(settings.but(memories=count, store=store or OUTER, **unused), store, worst)


def _next_worst(now: Snapshot, direction: int) -> State:
    """Before the first row come the cosines again."""
    job = _worst(now.state.settings)
    last = len(now.rows(job)) or min(MOST_WORST, job.settings.memories)
    return now.state.but(worst=max(0, min(min(now.state.worst, last) + direction, last)))


def _next_set(now: Snapshot, direction: int) -> State:
    state = now.state
    if state.source != "keys" or state.key_sets is None or len(state.key_sets.sets) < 2:
        raise InputError("there is one set of keys; --keys MODEL has one for each layer.")
    return state.but(wanted_set=(state.wanted_set + direction) % len(state.key_sets.sets))


def _analyses(settings: Settings) -> list[Analyse]:
    """The usual stores' and, if the chosen one is not among them, its own."""
    is_usual = settings.store.on_ladder or settings.store.forgets
    return [_analysis(settings, None), *([] if is_usual else [_analysis(settings, settings.store)])]


def _worst(settings: Settings) -> Analyse:
    return _analysis(settings, TYPICAL if settings.store.forgets else settings.store, MOST_WORST)


def _worst_pane(now: Snapshot) -> Pane:
    pen, job = now.pen, _worst(now.state.settings)
    title, keys = f"The worst rows in {job.settings.store.name}", "w next, W back"
    if not (rows := now.rows(job)):
        return replace(waiting_pane(now, title, job), caption=[(keys, DIM)])
    picked, analysis = min(now.state.worst, len(rows)) - 1, rows[0].analysis

    def body(width: int, height: int) -> list[Line]:
        said = pen.wrap(worst_report.fate(rows[picked]), width, BOLD)[: max(height - 3, 0)]
        room = max(height - 1 - len(said), 1)
        first = max(0, min(picked - room // 2, len(rows) - room))
        table = worst_report.table(rows[first : first + room], picked - first)
        return said + terminal.table(pen, table, width, is_cut=False)

    among = f"of {analysis.queries:,} sampled; " if analysis.sampled else ""
    title += f": {picked + 1} of {len(rows)}"
    return Pane(title, body, [(among + keys, DIM)], chart=worst_report.chart(rows))


def _stores_pane(now: Snapshot, title: str, rows: Sequence[Any]) -> Pane:
    if not rows:
        return Pane(title, lambda *_: [], rows=_STORE_ROWS)
    store, geometry = now.state.settings.store, rows[0].geometry
    if store.forgets:
        note = f"no forgetting here: see {store.name} in view 4"
    elif now.state.settings.recipe.keys is None:
        note = "load your own with --keys SOURCE"
    elif geometry.queries < geometry.memories:
        note = "estimated from a sample"
    else:
        note = "exact over all pairs"

    def body(width: int, _: int) -> list[Line]:
        return terminal.table(now.pen, tables.of_stores(rows, width < 70, store.name), width)

    return Pane(title, body, [(note, DIM)], len(rows) + 1)


def _facts(pen: Pen, geometry: KeyGeometry, width: int, height: int) -> list[Line]:
    lines = [pen.apart(name, value, width) for name, value in tables.facts(geometry)]
    pairs = tables.of_pairs(geometry, max(height - len(lines) - 3, 1))
    return [*lines, [], *terminal.table(pen, pairs, width)]


def _notes(keys: KeySet | None) -> str:
    """What the reader assumed or left out, if anything."""
    notes = words.left_out(keys.dropped_rows, keys.notes) if keys else ()
    return "; ".join(notes) + "." if notes else ""


class KeysView(View):
    summary = "how the keys lie: yours, with --keys SOURCE"
    unused = ("similarity", "value_dim", "top1", "trials", "queries", "lr", "decay", "age")
    bindings = (
        Binding(
            "n N",
            "load the {next|previous} set of keys: a layer, an expert or a head",
            both_ways(_next_set, 1),
            "next keys",
            0,
            refusal_of(lambda now: _next_set(now, 1)),
        ),
        Binding(
            "w W",
            "go to the {next|previous} of the worst rows",
            both_ways(_next_worst, 1),
            "worst",
            0,
        ),
    )

    def shown(self, state: State) -> list[Settings]:
        return [state.settings.but(store=each) for each in in_order(*LADDER, state.settings.store)]

    def rows(self, state: State) -> list[str]:
        source, *rest = super().rows(state)
        axes = state.key_sets.axes() if state.key_sets and state.source == "keys" else ()
        return [source, *axes, *rest]

    def jobs(self, state: State) -> list[Job]:
        return [*([_worst(state.settings)] if state.worst else []), *_analyses(state.settings)]

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        jobs = self.jobs(now.state)
        return as_dicts(now.rows(*(jobs[:1] if now.state.worst else jobs)))

    def panes(self, now: Snapshot) -> list[Pane]:
        if loading := now.state.loading:
            name = loading.key_sets.name(loading.index)
            return [loading_pane(now, f"The keys of {name}", loading, f"Loading {name}")]
        own, jobs = now.state.settings.recipe.keys, _analyses(now.state.settings)
        rows, count = now.rows(*jobs), f"{jobs[0].settings.memories:,}"
        if now.state.worst:
            first = _worst_pane(now)
        elif rows:
            first = chart_pane(now, report.cosine_chart(rows[0].geometry))
        else:
            first = waiting_pane(now, "Pairs of keys by cosine", jobs[0])
        panes = [
            first,
            _stores_pane(now, f"{'All' if own else 'The first'} {count} keys in each store", rows),
            Pane(
                f"{count} × {own.key_dim:,} keys" if own else f"The first {count} keys",
                partial(_facts, now.pen, rows[0].geometry) if rows else lambda *_: [],
            ),
        ]
        if own and (notes := _notes(own)):
            panes.append(text_pane(now, f"Reading {printable(own.name)}", notes))
        return panes

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        if now.state.loading:
            return super().draw(now, width, height)
        pen, own, left = now.pen, now.state.settings.recipe.keys, sidebar.width_for(width)
        first, stores, facts, *notes = self.panes(now)
        notes = [each.fitted(width - left, 1, _MOST_NOTES, "z zooms to the rest") for each in notes]
        if now.state.worst and own and own.labels is not None and width < _ROOM_FOR_LABELS:
            return stacked(pen, [first, *notes], width, height)
        right, said = [first, stores, *notes], []
        if height < _ROOM_FOR_ALL:  # the notes lose their box, and go across the foot
            right = [first] if now.state.worst else [first, stores]
            said = pen.wrap(_notes(own), width - 2, DIM)
            if len(said) > 2:
                said = [said[0], fit(said[1], width - 20) + pen.line((" … z shows it all", DIM))]
        height -= len(said)
        top = min(len(self.rows(now.state)) + 2, height // 3)
        column = self.column(now, left, top) + facts.draw(pen, left, height - top)
        return beside(pen, column, right, width) + inset(said)
