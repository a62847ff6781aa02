"""The Heads view."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from memtui.commands.heads import Head, head_report, swap_report
from memtui.commands.heads.one_head import NEAR, Query, UsualOrigins
from memtui.commands.heads.swaps import MODEL, described
from memtui.core import words
from memtui.core.words import BOLD, DIM, TARGET, WARNING, Cell
from memtui.draw import terminal
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line, Pen, fit, side_by_side
from memtui.experiments.settings import Settings
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import Pane, Snapshot, inset, waiting_pane
from memtui.explorer.state import State
from memtui.explorer.views import ModelView
from memtui.explorer.views.heads import moves, panes
from memtui.explorer.views.heads.base import CAUTIONS, ON_A_HEAD, HeadView
from memtui.explorer.views.heads.focus import Focus, focus_of
from memtui.explorer.views.heads.jobs import FindOrigins

_EXPLANATION = {
    "The question": (
        "A query is a token that has come once before, and its target is the token that followed"
        " it then. The probe is a run of random tokens, twice. A head recalls if its median of"
        f" interference / signal is under 1. {head_report.OTHER_WORK}"
    ),
    "Weights": (
        "The model's own, or after s another store's, from the first token to the query. With more"
        " tokens than columns, a bar is the largest of its tokens, and the target has a column to"
        " itself. The strongest are named below, with their positions."
    ),
    "Interference": (
        f"Every token but the target counts for one row. Near is within {NEAR} tokens, and"
        " the query is near itself. A row's ratio is the length of its part of the output over"
        " the signal; the parts are vectors, so they need not add up. The first token often takes"
        " much weight and does little harm, because its value is short. The last column is the"
        " median of that ratio over the head's queries."
    ),
    **ON_A_HEAD,
}


def _best_heads(pen: Pen, rows: Sequence[Head], picked: tuple[int, int], width: int) -> list[Line]:
    cells: list[list[Cell]] = []
    for row in rows:
        is_picked = (row.layer, row.head) == picked
        style = TARGET if is_picked else "" if row.recalls else DIM
        name = f"▸ {head_report.name(row)}" if is_picked else head_report.name(row)
        median, fails = words.number(row.ratio_median), words.percent(row.failed_share)
        weight = "" if row.error is None else f"{row.weight:.2f}"  # or it is no share
        cells.append([(text, style) for text in (name, median, weight, fails)])
    return pen.table(["  best", "median", "weight", "fails"], cells, width)


def _brief(value: float) -> str:
    if value < 0:
        return f"-{_brief(-value)}"
    if value >= 1000:
        return words.short_count(float(f"{value:.2g}"))
    return words.number(value, 2 if value >= 0.01 else 1)


def _origins(pen: Pen, query: Query, detail: UsualOrigins, width: int) -> list[Line]:
    """The largest part of each ratio is marked."""

    def ratios(found: Sequence[float]) -> list[Cell]:
        return [(_brief(r), BOLD if r == max(found) > 0 else "") for r in found]

    here, usual = (ratios([each.ratio for each in of.origins]) for of in (query, detail))
    rows: list[list[Cell]] = [
        [origin.name, _brief(origin.weight), *both]
        for origin, *both in zip(query.origins, here, usual, strict=True)
    ]
    if query.sink is not None:
        rows.append(["sink", _brief(round(query.sink, 6)), "0", "0"])
    header: list[Cell] = ["", ("weight", DIM), ("ratio", DIM), ("median", DIM)]
    cell = 7
    names = min(max(width - 3 * cell, 11), 14)
    shown = slice(1, None) if names + 3 * cell <= width else slice(2, None)
    return [
        fit(pen.line(row[0]), names)
        + [part for each in row[shown] for part in pen.apart("", each, cell)]
        for row in [header, *rows]
    ]


def _map_pane(focus: Focus) -> Pane:
    now, rows, title = focus.now, focus.map_rows, "Layers down, heads across"
    if focus.input is not focus.own or focus.swap != MODEL:
        title = f"{described(focus.swap.columns)} at {focus.input.name}"
    if not rows:
        return waiting_pane(now, title, focus.map_job)
    chart = head_report.head_map(rows, focus.place)

    def body(width: int, height: int) -> list[Line]:
        lines = terminal.chart(now.pen, chart, width, height)
        if (room := height - len(lines) - 2) >= 3:
            best = head_report.best_first(rows)[:room]
            lines += [[], *_best_heads(now.pen, best, focus.place, width)]
        return lines

    outcome, recalling = now.outcome(focus.map_job), "a median under 1 recalls"
    caption = (recalling, DIM) if outcome.done else (f"measuring… {outcome.share:.0%}", WARNING)
    return Pane(title, body, [caption], chart=chart)


def _origins_pane(focus: Focus) -> Pane:
    now, job = focus.now, focus.up_close(FindOrigins)
    usual = focus.input.capture and now.value(job)
    pane = waiting_pane(now, "Interference comes from", (usual and focus.asking) or job)
    if not (usual and focus.asking and (query := now.value(focus.asking))):
        return pane
    share = "all" if usual.sampled == focus.queries else "a sample of"
    return replace(
        pane,
        body=lambda width, _: _origins(now.pen, query, usual, width),
        caption=[(f"median of {share} {usual.sampled:,}", DIM)],
    )


def _opening(focus: Focus, width: int, height: int) -> list[Line]:
    now, pen, row, rows = focus.now, focus.now.pen, focus.row, focus.map_rows
    said = f"Measuring every head with {described(focus.swap.columns)}…"
    if rows:
        said = (head_report.summary if focus.swap == MODEL else swap_report.survival)(rows)
        said = said if now.are_done(focus.map_job) else f"So far: {said}"
    lines = pen.wrap(said, width, BOLD)
    if focus.swap != MODEL:
        lines += pen.wrap(f"{focus.model_name} was {CAUTIONS}", width, DIM)[:2]
    if height >= 22 and (focus.swap == MODEL or height >= 26):
        evidence = head_report.evidence((row or focus.trained).run, is_brief=True)
        lines += pen.wrap(evidence, width, DIM)[: 1 if height < 30 else 3]
    if complaint := focus.complaint or now.refusal(focus.row_job):
        return lines + pen.wrap(complaint, width, WARNING)[:2]
    return lines + (pen.flow(head_report.at_a_glance(row), width)[:1] if row else [[]])


class HeadsView(HeadView):
    summary = "a real model's attention heads, with --model SOURCE"
    explanation = "Heads: attention as a memory", _EXPLANATION
    own_bindings = (*moves.OVER_THE_MAP, *moves.OVER_QUERIES)

    def subject(self, state: State) -> Settings:
        return state.settings if state.on_head else MODEL.settings

    def for_changing(self, state: State) -> State:
        """The map is of the model as it is, until a setting here makes its heads the source."""
        return state.as_trained() if state.model else state

    def uses(self, state: State, name: str) -> bool:
        if state.on_head:
            return super().uses(state, name)
        return state.model is not None and name in ("seed", "threads")

    def rows(self, state: State) -> list[str]:
        return []

    def why_fixed(self, state: State, row: str) -> str:
        if state.model and row in ("store", "memories", "source"):
            return ""
        return super().why_fixed(state, row)

    def heading(self, state: State) -> list[str]:
        return ModelView.heading(self, state)

    def note(self, now: Snapshot) -> str:
        return "" if now.state.on_head else ModelView.note(self, now)

    def head_jobs(self, focus: Focus) -> list[Job]:
        return [*focus.query_jobs, focus.map_job, focus.up_close(FindOrigins)]

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        return as_dicts(focus.map_rows if (focus := focus_of(now)) else ())

    def details(self, now: Snapshot) -> dict[str, Any]:
        return panes.details(focus) if (focus := focus_of(now)) else {}

    def head_panes(self, focus: Focus) -> list[Pane]:
        return [_map_pane(focus), panes.weights(focus), _origins_pane(focus), panes.curve(focus)]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        pen, focus = now.pen, focus_of(now)
        if focus is None:
            return panes.without_heads(now).draw(pen, width, height)
        opening = inset(_opening(focus, width - 2, height))
        chart, weights, origins, curve = self.head_panes(focus)
        room = height - len(opening)
        left = 30 if width < 72 else 36 if width < 110 else 46
        left = max(left, min(focus.loaded.rows[-1].head + 9, width // 2))
        table = 8 if focus.trained.has_sink else 7
        lower = max(7, room * 9 // 19 if room < 24 else room * 2 // 5)
        return opening + side_by_side(
            chart.draw(pen, left, room - table) + origins.draw(pen, left, table),
            weights.draw(pen, width - left, room - lower) + curve.draw(pen, width - left, lower),
        )
