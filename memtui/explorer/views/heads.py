"""A map of a real model's attention heads, and the picked head up close."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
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
from memtui.explorer.actions import Binding
from memtui.explorer.jobs import AnyJob
from memtui.explorer.layout import ROOMY, Box, Column, Pane, Row, Text
from memtui.explorer.panes import no_model_pane, waiting_pane
from memtui.explorer.state import State
from memtui.explorer.subjects import head_panes
from memtui.explorer.subjects.focus import Focus
from memtui.explorer.subjects.head import CAUTION, ON_A_HEAD, HeadSubject
from memtui.explorer.subjects.head_jobs import load
from memtui.explorer.views.base import Placeholder, Saying
from memtui.explorer.views.kinds import ModelView
from memtui.explorer.views.recall import curve_pane, span_of

_INVITATION = (
    "Each head stores the earlier tokens, and some heads recall what came next last time. This view"
    " maps which do, and how cleanly. It takes a model, or a capture that 'memtui heads SOURCE"
    " --save FILE' wrote."
)
_NARROWEST, _FEWEST_ROWS = 30, 5  # for a pane beside the map, or under it
_EXPLANATION = {
    "The map": (
        "Each cell is one head, with the layers going down. The denser a cell's shade, the more"
        " cleanly that head recalls. Beside the map are the picked head's weights for one query."
    ),
    "The question": (
        "A query is a token that has come once before, and its target is the token that followed"
        " it then. The probe is a run of random tokens, twice. A head recalls if its median of"
        f" interference / signal is under 1. {head_report.OTHER_WORK}"
    ),
    "Weights": (
        "The weights are the model's own, or another store's once you press s. With more"
        " tokens than columns, a bar is the largest of its tokens, and the target has a column to"
        " itself. The strongest are named below, with their positions."
    ),
    "Interference": (
        f"Every token but the target belongs to one row. Near means within {NEAR} tokens, and"
        " the query is near itself. A row's ratio is the length of its part of the output divided"
        " by the signal; the parts are vectors, so they need not add up. The first token often"
        " takes much weight and does little harm, because its value is short. The last column is"
        " the median of that ratio over the head's queries."
    ),
    **ON_A_HEAD,
}


def _best_heads(pen: Pen, rows: Sequence[Head], picked: tuple[int, int], width: int) -> list[Line]:
    cells: list[list[Cell]] = []
    for row in rows:
        is_picked = (row.layer, row.head) == picked
        style = TARGET if is_picked else "" if row.recalls else DIM
        name = f"▸ {head_report.name(row)}" if is_picked else head_report.name(row)
        median, right = words.number(row.ratio_median), f"{row.top1:.0%}"
        # Only a softmax's weight is a share, and only a softmax has an error.
        weight = "" if row.error is None else f"{row.weight:.2f}"
        cells.append([(text, style) for text in (name, right, median, weight)])
    header, *lines = pen.table(["  head", "right", "median", "weight"], cells, width)
    return [header, *map(pen.clickable, lines, ((row.layer, row.head) for row in rows))]


def _brief(value: float) -> str:
    if value < 0:
        return f"-{_brief(-value)}"
    if value >= 1000:
        return words.short_count(float(f"{value:.2g}"))
    return words.number(value, 2 if value >= 0.01 else 1)


def _origins(pen: Pen, query: Query, detail: UsualOrigins, width: int) -> list[Line]:
    """Return a table of where the interference comes from, with the largest parts in bold."""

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
    if focus.length is not focus.own or focus.swap != MODEL:
        title = f"{described(focus.swap.columns)} at {focus.length.name}"
    if not rows:
        return waiting_pane(now, title, focus.map_job)
    chart = head_report.head_map(rows, focus.place)

    def body(width: int, height: int) -> list[Line]:
        lines = terminal.chart(now.pen, chart, width, height)
        if (room := height - len(lines) - 2) >= 3:
            best = head_report.best_first(rows)[:room]
            lines += [[], *_best_heads(now.pen, best, focus.place, width)]
        return lines

    if not (status := now.status(focus.map_job)).done:
        title = f"Measuring… {status.share:.0%}"
    return Pane(title, body, chart=chart, key=maps.legend(now.pen))


def _origins_pane(focus: Focus) -> Pane:
    now, job, query_job = focus.now, focus.origins_job, focus.query_job
    usual = now.value(job) if job else None
    awaited = (query_job if usual else job) or focus.row_job
    pane = waiting_pane(now, "Interference comes from", awaited)
    if not (usual and query_job and (query := now.value(query_job))):
        return pane
    share = "all" if usual.sampled == focus.queries else "a sample of"
    return replace(
        pane,
        body=lambda width, _: _origins(now.pen, query, usual, width),
        caption=[(f"median: {share} {usual.sampled:,} queries", DIM)],
    )


def _summary(focus: Focus, width: int, height: int) -> list[Line]:
    """Return lines with the head's figures or error, after any note on the model's input."""
    now, pen, row, lines = focus.now, focus.now.pen, focus.row, []
    if height >= 22 or head_report.is_on_repeats(focus.trained.run):
        evidence = head_report.evidence((row or focus.trained).run, is_brief=True)
        lines = pen.brief(evidence, width, 1 if height < ROOMY else 3, DIM)
    if complaint := focus.complaint or now.refusal(focus.row_job):
        return lines + pen.brief(complaint, width, 2, WARNING)
    return lines + (pen.flow(head_report.at_a_glance(row), width)[:1] if row else [[]])


def _map_size(focus: Focus, width: int, height: int) -> tuple[int, int]:
    """Return the map pane's (columns, rows). It takes the whole width if no pane fits beside it."""
    chart = head_report.head_map(focus.loaded.rows)
    usual = width // 2 + 1 if width < 110 else width * 9 // 20
    for pitch in (2, 1):
        columns, rows = maps.whole_size(chart, height - 2, pitch)
        if columns + 4 <= max(width - _NARROWEST, usual):
            return max(columns + 4, usual), rows + 2
    return width, min(rows + 2, height) if columns + 4 <= width else height


class HeadsView(ModelView):
    summary = "a real model's attention heads, and which of them recall"
    explanation = "Heads: attention as a memory", _EXPLANATION
    uses_a_head = True

    @cached_property
    def settings(self) -> Settings:
        return self.state.settings if self.state.on_head else MODEL.settings

    @cached_property
    def subject(self) -> HeadSubject:
        """The picked head, whichever source the other views are on."""
        return HeadSubject(self.now, self.settings, self.shown)

    def before_changing(self) -> State:
        """Return the state with the head as the source, so that a change applies to the head.

        If the source was not the head, the store is also reset to the model's own softmax.
        """
        return self.state.on_the_trained_head() if self.state.model else self.state

    def uses(self, name: str) -> bool:
        return self.subject.uses(name) if self.state.on_head else super().uses(name)

    def why_fixed(self, row: str) -> str:
        if self.state.model is None:
            return super().why_fixed(row)
        is_settable = row in ("store", "memories", "source")
        return "" if is_settable else self.subject.why_fixed(row) or super().why_fixed(row)

    def bindings(self) -> list[Binding]:
        return [*self.subject.moves.over_the_map(), *self.subject.query_bindings()]

    def clicked(self, cell: tuple[int, int]) -> State:
        return self.subject.moves.to_head(*cell)

    def jobs(self) -> list[AnyJob]:
        subject = self.subject
        if (focus := subject.moves.measured) is None:
            return [load(self.state.model)] if self.state.model else []
        for_panes = [*subject.weights_jobs(), *filter(None, [focus.map_job, focus.origins_job])]
        return [*subject.figure_jobs()[0], *for_panes, *focus.curve_jobs(subject.swaps)]

    def data(self) -> list[dict[str, Any]]:
        return as_dicts(focus.map_rows if (focus := self.subject.moves.measured) else ())

    def details(self) -> dict[str, Any]:
        return self.subject.weights_details()

    @cached_property
    def placeholder(self) -> Placeholder | None:
        if self.state.model:
            return super().placeholder
        command = "memtui --model hf:distilbert/distilgpt2"
        said = "Attention is a memory, and some of a real model's heads recall; none is open yet."
        pane = no_model_pane(self.now, head_panes.TITLE, _INVITATION, command)
        return Placeholder(pane, Saying(said, {"g": "to open a model"}))

    def note(self) -> str:
        model, is_swapped = self.state.model, self.settings.store.name != MODEL.store.name
        note = (CAUTION if is_swapped else "") if self.state.on_head else super().note()
        # This view has no list of settings, which would otherwise show the seed.
        return (
            f"The seed is {model.prompt.seed}. {note}".strip()
            if model and model.prompt.seed
            else note
        )

    def say(self) -> Saying:
        focus, then = self.subject.focus, {"enter": "to study the pick"}
        if not (rows := focus.map_rows):
            return Saying(f"Measuring every head with {described(focus.swap.columns)}…", then)
        where = f"In {focus.model_name}" if self.now.are_done(focus.map_job) else "So far"
        if focus.swap != MODEL:
            said = swap_report.survival(rows)
            return Saying(f"{where}, {said[0].lower()}{said[1:]}", then)
        count, best = sum(row.recalls for row in rows), head_report.best_first(rows)[0]
        said = f"{count} of {len(rows):,} heads recall{'s' * (count == 1)} what came next"
        said = said if count else f"interference exceeds the signal in all of {len(rows):,} heads"
        shown = "random tokens given twice" if best.pairs else "the tokens that repeat"
        cleanest = f"the cleanest is layer {best.layer}, head {best.head}"
        return Saying(f"{where}, on {shown}, {said}; {cleanest}.", then)

    def panes(self) -> list[Pane]:
        focus, curve = self.subject.focus, curve_pane(self.subject, span_of(self.settings))
        return [_map_pane(focus), self.subject.weights_pane(), _origins_pane(focus), curve]

    def layout(self, width: int, height: int) -> Box:
        focus = self.subject.focus
        summary = Text(_summary(focus, width - 2, height))
        chart, weights, origins, curve = self.panes()
        room = height - len(summary.lines)
        left, rows = _map_size(focus, width, room)
        if left == width:
            below = [weights.sized(room - rows)] if room - rows >= _FEWEST_ROWS else []
            return Column([summary, chart, *below])
        origins = replace(origins, rows=6 if focus.trained.has_sink else 5)
        lefts, rights = [chart], [replace(weights, share=6), *([curve] if height >= ROOMY else [])]
        if room - rows >= 9 or room >= 15:
            (lefts if room - rows >= 9 else rights).append(origins)
        return Column([summary, Row([Column(lefts, size=left), Column(rights)])])
