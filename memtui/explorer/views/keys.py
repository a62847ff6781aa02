"""The geometry of a user's keys, and what each store makes of them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from memtui.commands.analyze import report, tables, worst_report
from memtui.commands.analyze.question import AnalyzeQuestion, KeyGeometry
from memtui.core import words
from memtui.core.words import BOLD, DIM
from memtui.draw import terminal
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line, Pen
from memtui.errors import InputError, printable
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.explorer import sidebar
from memtui.explorer.actions import Binding, both_ways, refusal_of
from memtui.explorer.jobs import Job, Simulation
from memtui.explorer.key_sets import AXES
from memtui.explorer.options import MOST_WORST
from memtui.explorer.snapshot import (
    ROOMY,
    ZOOMS,
    Pane,
    Snapshot,
    chart_pane,
    inset,
    loading_pane,
    stacked,
    text_pane,
    waiting_pane,
)
from memtui.explorer.state import State
from memtui.explorer.views import Saying, View, short_name
from memtui.progress import Progress
from memtui.sources.keyset import KeySet
from memtui.stores.base import BaseStore
from memtui.stores.linear import OUTER
from memtui.stores.registry import LADDER, TYPICAL, in_order

_ROOM_FOR_LABELS = 110  # columns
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
        raise InputError(
            "there is one set of keys; a model, which g opens, has one for each layer."
        )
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
        note = "forgetting is in view 4"
    elif geometry.queries < geometry.memories:
        note = "estimated from a sample"
    else:
        note = "exact over all pairs"

    def body(width: int, _: int) -> list[Line]:
        table = tables.of_stores(rows, width < 70, store.name)
        return terminal.table(now.pen, table._replace(spare=("median", "random")), width)

    picked = next((n for n, row in enumerate(rows) if row.store == store.name), 0)
    return Pane(title, body, [(note, DIM)], len(rows) + 1, picked=picked)


def _facts(pen: Pen, geometry: KeyGeometry, width: int, height: int) -> list[Line]:
    lines = [pen.apart(name, value, width) for name, value in tables.facts(geometry)]
    pairs = tables.of_pairs(geometry, max(height - len(lines) - 3, 1))
    return [*lines, [], *terminal.table(pen, pairs, width)]


def _notes(keys: KeySet | None) -> str:
    """What the reader assumed or left out, if anything."""
    notes = words.left_out(keys.dropped_rows, keys.notes) if keys else ()
    return "; ".join(notes) + "." if notes else ""


class KeysView(View):
    summary = "how alike the keys are, and which of them fail"
    leading = (*View.leading, *AXES)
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

    def settable(self, state: State) -> list[str]:
        axes = state.key_sets.axes() if state.key_sets and state.source == "keys" else ()
        return [*super().settable(state), *axes]

    def jobs(self, state: State) -> list[Job]:
        return [*([_worst(state.settings)] if state.worst else []), *_analyses(state.settings)]

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        jobs = self.jobs(now.state)
        return as_dicts(now.rows(*(jobs[:1] if now.state.worst else jobs)))

    def say(self, now: Snapshot) -> Saying:
        state, own = now.state, now.state.settings.recipe.keys
        then = {"w": "for the next worst" if state.worst else "for the worst of them"}
        then = then if own or state.worst else {"g": "to open your own keys"}
        if state.loading:
            return Saying("The next set of keys is being read.", then)
        rows = now.rows(*_analyses(state.settings))
        store = TYPICAL if state.settings.store.forgets else state.settings.store
        if (row := next((row for row in rows if row.store == store.name), None)) is None:
            return Saying("Keys that are alike interfere; every pair is being compared.", then)
        whose = f"keys of {short_name(own.name)}" if own else f"{state.settings['key_family']} keys"
        cosine, lost = round(row.geometry.mean_cosine, 2) + 0, tables.lost_share(row)
        fail = f"{words.percent(lost)} fail" if lost else "none fails"
        sample = "by a sample, " if row.sampled else ""
        holder = store.about.holder
        if state.settings.store.forgets:
            holder += f" (view 4 has {state.settings.store.name})"
        return Saying(
            f"Keys that are alike interfere. {row.memories:,} {whose} have a mean cosine of"
            f" {cosine:.2f}; {sample}stored in {holder}, {fail}.",
            then,
        )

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
        notes = [each.fitted(width - left, 1, _MOST_NOTES) for each in notes]
        if now.state.worst and own and own.labels is not None and width < _ROOM_FOR_LABELS:
            return stacked(pen, [first, *notes], width, height)
        if height >= ROOMY + _STORE_ROWS:
            facts = facts.fitted(left, 1, height)
            return self.with_sidebar(now, [first, stores, *notes], width, height, [facts])
        said = pen.first(pen.wrap(_notes(own), width - 2, DIM), 2, width - 2, ZOOMS)  # with no box
        lesser = [replace(stores, title="In each store"), facts]
        return self.with_sidebar(now, [first], width, height - len(said), lesser) + inset(said)
