"""The Heads view."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from memtui.commands.heads import head_report, swap_report
from memtui.commands.heads.one_head import NEAR, Query, UsualOrigins
from memtui.commands.heads.question import Head
from memtui.commands.heads.swaps import MODEL, described
from memtui.core import words
from memtui.core.words import BOLD, DIM, TARGET, WARNING, Cell
from memtui.draw import maps, terminal
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line, Pen, fit
from memtui.experiments.settings import Settings
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import ROOMY, Pane, Snapshot, beside, inset, stacked, waiting_pane
from memtui.explorer.state import State
from memtui.explorer.views import ModelView, Saying
from memtui.explorer.views.heads import moves, panes
from memtui.explorer.views.heads.base import CAUTION, ON_A_HEAD, HeadView
from memtui.explorer.views.heads.focus import Focus, focus_of
from memtui.explorer.views.heads.jobs import FindOrigins

_NARROWEST, _FEWEST_ROWS = 30, 5  # for a pane beside the map, or under it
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
    return pen.table(["  head", "median", "weight", "fails"], cells, width)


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
    now, rows, title = focus.now, focus.map_rows, "Ratio: layers down, heads across"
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

    if not (outcome := now.outcome(focus.map_job)).done:
        title = f"Measuring… {outcome.share:.0%}"
    return Pane(title, body, chart=chart, key=maps.legend(now.pen))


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
        caption=[(f"median: {share} {usual.sampled:,} queries", DIM)],
    )


def _opening(focus: Focus, width: int, height: int) -> list[Line]:
    """What the figures rest on, if there is room, and those of the picked head."""
    now, pen, row, lines = focus.now, focus.now.pen, focus.row, []
    if height >= 22 or head_report.is_on_repeats(focus.trained.run):
        evidence = head_report.evidence((row or focus.trained).run, is_brief=True)
        lines = pen.brief(evidence, width, 1 if height < ROOMY else 3, DIM)
    if complaint := focus.complaint or now.refusal(focus.row_job):
        return lines + pen.brief(complaint, width, 2, WARNING)
    return lines + (pen.flow(head_report.at_a_glance(row), width)[:1] if row else [[]])


def _map_size(focus: Focus, width: int, height: int) -> tuple[int, int]:
    """For its pane: enough for every head, with room left beside it if that can be."""
    chart = head_report.head_map(focus.loaded.rows)
    usual = width // 2 + 1 if width < 110 else width * 9 // 20
    for pitch in (2, 1):
        columns, rows = maps.whole_size(chart, height - 2, pitch)
        if columns + 4 <= max(width - _NARROWEST, usual):
            return max(columns + 4, usual), rows + 2
    return width, min(rows + 2, height) if columns + 4 <= width else height


class HeadsView(HeadView):
    summary = "a real model's attention heads, and which of them recall"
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
        focus, model = focus_of(now), now.state.model
        if now.state.on_head:
            note = CAUTION if focus and focus.swap.store != MODEL.store else ""
        else:
            note = ModelView.note(self, now)
        if model and model.prompt.seed:  # this view has no list of settings to show it in
            return f"The seed is {model.prompt.seed}. {note}".strip()
        return note

    def say(self, now: Snapshot) -> Saying:
        if now.state.model is None:
            said = (
                "Attention is a memory, and some of a real model's heads recall; none is open yet."
            )
            return Saying(said, {"g": "to open a model"})
        return super().say(now)

    def say_of(self, focus: Focus) -> Saying:
        then, rows = {"enter": "to study the pick"}, focus.map_rows
        if not rows:
            return Saying(f"Measuring every head with {described(focus.swap.columns)}…", then)
        where = f"In {focus.model_name}" if focus.now.are_done(focus.map_job) else "So far"
        if focus.swap != MODEL:
            said = swap_report.survival(rows)
            return Saying(f"{where}, {said[0].lower()}{said[1:]}", then)
        count, best = sum(row.recalls for row in rows), head_report.best_first(rows)[0]
        said = f"{count or 'none'} of {words.plural(len(rows), 'head')} can recall what followed"
        said += f" a repeated token; the {'best' if count else 'nearest'} is"
        return Saying(f"{where}, {said} layer {best.layer}, head {best.head}.", then)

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
        left, rows = _map_size(focus, width, room)
        if left == width:
            is_roomy = room - rows >= _FEWEST_ROWS
            below = weights.draw(pen, width, room - rows) if is_roomy else []
            return opening + chart.draw(pen, width, room - len(below)) + below
        origins = replace(origins, rows=6 if focus.trained.has_sink else 5)
        lefts, rights = [chart], [weights, curve] if height >= ROOMY else [weights]
        if room - rows >= 9 or room >= 15:
            (lefts if room - rows >= 9 else rights).append(origins)
        return opening + beside(pen, stacked(pen, lefts, left, room), rights, width)
