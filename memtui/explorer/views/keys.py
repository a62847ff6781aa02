"""The geometry of a user's keys, and what each store makes of them."""

from typing import Any

from memtui.commands.analyze import report, tables
from memtui.core import words
from memtui.core.words import BOLD, DIM, WARNING
from memtui.draw import terminal
from memtui.draw.data import as_dicts
from memtui.draw.pen import Line, fit, plain, side_by_side
from memtui.errors import InputError, printable
from memtui.experiments.settings import Settings
from memtui.explorer import sidebar
from memtui.explorer.binding import Binding, refusal_of
from memtui.explorer.jobs import Analyse, Job
from memtui.explorer.options import MOST_WORST
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane, stacked, waiting_pane
from memtui.explorer.state import State
from memtui.explorer.views.base import View
from memtui.stores import LADDER, TYPICAL, in_order

_ROOM_FOR_ALL, _ROOM_FOR_LABELS = 32, 110  # rows, and columns
_STORE_ROWS = len(LADDER)  # a heading, and all but delta
_MOST_NOTES = 4  # lines, unless the pane is zoomed


def _next_worst(now: Snapshot, direction: int) -> State:
    """Before the first row come the cosines again."""
    job = _worst(now.state.settings)
    last = len(now.rows(job)) or min(MOST_WORST, job.settings.memories)
    return now.state.but(worst=max(0, min(min(now.state.worst, last) + direction, last)))


def _next_set(state: State, direction: int) -> State:
    if state.key_sets is None or len(state.key_sets.sets) < 2:
        raise InputError("there is one set of keys; --keys MODEL has one for each layer.")
    return state.but(wanted_set=(state.wanted_set + direction) % len(state.key_sets.sets))


def _analyses(settings: Settings) -> list[Analyse]:
    """The usual stores' and, if the chosen one is not among them, its own."""
    is_usual = settings.store.on_ladder or settings.store.forgets
    return [Analyse.of(settings), *([] if is_usual else [Analyse.of(settings, settings.store)])]


def _worst(settings: Settings) -> Analyse:
    return Analyse.of(settings, TYPICAL if settings.store.forgets else settings.store, MOST_WORST)


def _worst_pane(now: Snapshot) -> Pane:
    pen, job = now.pen, _worst(now.state.settings)
    rows = now.rows(job)
    picked = min(now.state.worst, len(rows)) - 1

    def body(width: int, height: int) -> list[Line]:
        if not rows:
            return now.waiting(job, width, height)
        said = pen.wrap(report.fate(rows[picked]), width, BOLD)[: max(height - 3, 0)]
        room = max(height - 1 - len(said), 1)
        first = max(0, min(picked - room // 2, len(rows) - room))
        table = tables.of_worst(rows[first : first + room], picked - first)
        return said + terminal.table(pen, table, width, is_cut=False)

    place = f": {picked + 1} of {len(rows)}" if rows else ""
    is_sampled = bool(rows) and rows[0].analysis.sampled
    among = f"of {rows[0].analysis.queries:,} sampled; " if is_sampled else ""
    title = f"The worst rows in {job.settings.store.name}{place}"
    return Pane(
        title,
        body,
        [(f"{among}w next, W back", DIM)],
        chart=report.worst_chart(rows) if rows else None,
    )


def _reading_pane(now: Snapshot, width: int) -> Pane | None:
    """What the reader assumed or left out, if anything."""
    read = now.state.settings.recipe.keys
    if read is None or not (notes := words.left_out(read.dropped_rows, read.notes)):
        return None
    text = "; ".join(notes) + "."
    rows = len(now.pen.wrap(text, width))
    more = [("z zooms to the rest", DIM)] if rows > _MOST_NOTES and not now.state.zoom else []
    return Pane(
        f"Reading {printable(read.name)}",
        lambda width, _: now.pen.wrap(text, width),
        more,
        min(rows, _MOST_NOTES),
    )


def _loading_pane(now: Snapshot) -> Pane:
    job = now.state.loading
    assert job
    outcome, name = now.outcome(job), job.key_sets.name(job.index)

    def body(width: int, _: int) -> list[Line]:
        if outcome.refusal:
            return [[], *now.pen.wrap(outcome.refusal, width, WARNING)]
        share = f" {outcome.share:.0%}" if outcome.share else ""
        return [[], *now.pen.wrap(f"Loading {name}…{share}", width, BOLD)]

    return Pane(f"The keys of {name}", body)


class KeysView(View):
    summary = "how the keys lie: yours, with --keys SOURCE"
    unused = ("similarity", "value_dim", "top1", "trials", "queries", "lr", "decay", "age")
    bindings = (
        Binding(
            "n N",
            "load the {next|previous} set of keys: a layer, an expert or a head",
            [
                lambda now: _next_set(now.state, 1),
                lambda now: _next_set(now.state, -1),
            ],
            "next keys",
            0,
            refusal_of(lambda now: _next_set(now.state, 1)),
        ),
        Binding(
            "w W",
            "go to the {next|previous} of the worst rows",
            [lambda now: _next_worst(now, 1), lambda now: _next_worst(now, -1)],
            "worst",
            0,
        ),
    )

    def shown(self, state: State) -> list[Settings]:
        return [state.settings.but(store=each) for each in in_order(*LADDER, state.settings.store)]

    def rows(self, state: State) -> list[str]:
        return [*(state.key_sets.axes() if state.key_sets else ()), *super().rows(state)]

    def jobs(self, state: State) -> list[Job]:
        return [*([_worst(state.settings)] if state.worst else []), *_analyses(state.settings)]

    def jobs_for_a_frame(self, state: State) -> list[Job]:
        return self.jobs(state)

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        settings = now.state.settings
        return as_dicts(
            now.rows(_worst(settings)) if now.state.worst else now.rows(*_analyses(settings))
        )

    def panes(self, now: Snapshot, width: int = 48) -> list[Pane]:
        if now.state.loading:
            return [_loading_pane(now)] * max(now.state.zoom, 1)
        cosines, *others = self._measured(now)
        panes = [_worst_pane(now) if now.state.worst else cosines, *others]
        panes += filter(None, [_reading_pane(now, width)])
        return panes + panes[-1:] * (now.state.zoom - len(panes))  # the last keys had more to say

    def _measured(self, now: Snapshot) -> list[Pane]:
        pen, jobs = now.pen, _analyses(now.state.settings)
        job, rows = jobs[0], now.rows(*jobs)
        geometry = rows[0].geometry if rows else None

        def stores(width: int, _: int) -> list[Line]:
            table = tables.of_stores(rows, width < 70, now.state.settings.store.name)
            return terminal.table(pen, table, width) if rows else []

        def facts(width: int, height: int) -> list[Line]:
            if geometry is None:
                return []
            lines = [pen.apart(name, value, width) for name, value in tables.facts(geometry)]
            pairs = tables.of_pairs(geometry, max(height - len(lines) - 3, 1))
            return [*lines, [], *terminal.table(pen, pairs, width)]

        own = now.state.settings.recipe.keys is not None
        sampled = geometry and geometry.queries < geometry.memories
        note = (
            "load your own with --keys SOURCE"
            if not own
            else "estimated from a sample"
            if sampled
            else "exact over all pairs"
        )
        if (store := now.state.settings.store).forgets:
            note = f"no forgetting here: see {store.name} in view 4"
        count = f"{job.settings.memories:,}"
        return [
            chart_pane(now, report.cosine_chart(geometry))
            if geometry
            else waiting_pane(now, "Pairs of keys by cosine", job),
            Pane(
                f"{'All' if own else 'The first'} {count} keys in each store",
                stores,
                [(note, DIM)] if rows else [],
                len(rows) + 1 if rows else _STORE_ROWS,
            ),
            Pane(
                f"{count} × {job.settings.key_dim:,} keys" if own else f"The first {count} keys",
                facts,
            ),
        ]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        left = sidebar.width_for(width)
        if now.state.loading:
            waiting = _loading_pane(now).draw(now.pen, width - left, height)
            return side_by_side(self.sidebar(now, left, height, False), waiting)
        first, stores, facts, *notes = self.panes(now, width - left - 4)
        own = now.state.settings.recipe.keys
        if now.state.worst and own and own.labels is not None and width < _ROOM_FOR_LABELS:
            return stacked(now.pen, [first, *notes], width, height)
        right = [first] if now.state.worst and height < _ROOM_FOR_ALL else [first, stores]
        if notes and height < _ROOM_FOR_ALL:
            said = now.pen.wrap(
                " ".join(plain([line]) for line in notes[0].body(10**6, 1)), width - 2, DIM
            )
            if len(said) > 2:
                said = [
                    said[0],
                    fit(said[1], width - 20) + now.pen.line((" … z shows it all", DIM)),
                ]
            return self._columns(now, right, facts, width, height - len(said)) + [
                now.pen.line(" ") + line for line in said
            ]
        return self._columns(now, right + notes, facts, width, height)

    def _columns(
        self, now: Snapshot, right: list[Pane], facts: Pane, width: int, height: int
    ) -> list[Line]:
        left, top = sidebar.width_for(width), min(len(self.rows(now.state)) + 2, height // 3)
        column = self.sidebar(now, left, top, False) + facts.draw(now.pen, left, height - top)
        return side_by_side(column, stacked(now.pen, right, width - left, height))
