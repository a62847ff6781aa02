"""What a view draws from, and the framed panes that it draws."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import memtui_kernels
from memtui.core import words
from memtui.core.chart import Chart
from memtui.core.report import Table
from memtui.core.words import BOLD, DIM, WARNING, Cell
from memtui.draw import terminal
from memtui.draw.pen import Line, Pen, fit, length
from memtui.explorer.jobs import Job
from memtui.explorer.state import State
from memtui.explorer.worker import Outcome

UPDATING: Cell = ("updating…", WARNING)


@dataclass(frozen=True)
class Snapshot:
    state: State
    pen: Pen
    outcomes: Mapping[Job, Outcome]
    recent: dict[object, Any] = field(default_factory=dict)  # see `picture_of`

    def at(self, state: State) -> "Snapshot":
        return replace(self, state=state)

    def outcome(self, job: Job) -> Outcome:
        return self.outcomes.get(job, Outcome())

    def value(self, job: Job) -> Any:
        return self.outcome(job).value

    def rows(self, *jobs: Job) -> list[Any]:
        """Of the Answers that there are so far."""
        return [row for answer in filter(None, map(self.value, jobs)) for row in answer.rows]

    def row(self, job: Job) -> Any:
        return next(iter(self.rows(job)), None)

    def picture_of(self, job: Job | None, place: object) -> tuple[Any, bool]:
        """(a result to draw, whether it is this job's).

        For a moment after a key press the last picture in this place stays up, marked as
        updating, so that it does not flicker. Figures are never held over.
        """
        if (value := job and self.value(job)) is not None:
            self.recent[place] = value
        return self.recent.get(place), value is not None

    def waiting(self, job: Job, width: int, height: int) -> list[Line]:
        """What stands in for a result that has not come."""
        outcome = self.outcome(job)
        if outcome.refusal:
            text = outcome.refusal
        elif memtui_kernels.compiling.is_set():
            text = "Compiling kernels for this CPU. They are kept for next time."
        else:
            text = "measuring…" + (f" {outcome.share:.0%}" if outcome.share else "")
        lines = [
            self.pen.centred((line[0].text, DIM), width) for line in self.pen.wrap(text, width)
        ]
        return [[]] * ((height - len(lines)) // 2) + lines

    def time_left(self, job: Job) -> str:
        outcome = self.outcome(job)
        if outcome.share <= 0 or outcome.seconds < 1:
            return ""
        return words.duration(outcome.seconds * (1 - outcome.share) / outcome.share)


def _edge(pen: Pen, corners: str, label: Sequence[Cell], width: int) -> Line:
    text = pen.line(" ", *label, " ") if label else []
    if length(text) > width - 2:  # its last space may go unmarked
        dots = pen.line(("…", DIM))
        text = fit(text, width - 3 - length(dots)) + dots
    text = fit(text, min(length(text), width - 3))
    return (
        pen.line((corners[0] + "─", DIM))
        + text
        + pen.line(("─" * (width - 3 - length(text)) + corners[1], DIM))
    )


def framed(
    pen: Pen,
    sections: Sequence[tuple[Sequence[Cell], Sequence[Line], int]],
    width: int,
    caption: Sequence[Cell] = (),
) -> list[Line]:
    """A box of (title, lines, rows) sections, each cut or padded to its rows."""
    side, box = pen.line(("│", DIM)), []
    for index, (title, lines, rows) in enumerate(sections):
        box.append(_edge(pen, "├┤" if index else "╭╮", title, width))
        for line in [*lines, *[Line()] * rows][: max(rows, 0)]:
            box.append(side + pen.line(" ") + fit(line, width - 3) + side)
    return [*box, _edge(pen, "╰╯", caption, width)]


@dataclass(frozen=True)
class Pane:
    title: str
    body: Callable[[int, int], Sequence[Line]]  # given the width and height inside the frame
    caption: Sequence[Cell] = ()
    rows: int | None = None  # inside the frame; with None it takes a share of what is left
    share: int = 6
    chart: Chart | None = None  # what a figure has of it

    def draw(self, pen: Pen, width: int, height: int) -> list[Line]:
        body = self.body(width - 4, height - 2)
        return framed(pen, [([(self.title, BOLD)], body, height - 2)], width, self.caption)


def chart_pane(now: Snapshot, chart: Chart, share: int = 6) -> Pane:
    caption = [cell for item in chart.key for cell in ("  ", *item)][1:]
    return Pane(chart.title, partial(terminal.chart, now.pen, chart), caption, None, share, chart)


def table_pane(now: Snapshot, title: str, table: Table) -> Pane:
    return Pane(
        title, lambda width, _: terminal.table(now.pen, table, width), rows=len(table.rows) + 1
    )


def waiting_pane(now: Snapshot, title: str, job: Job, share: int = 6) -> Pane:
    return Pane(title, partial(now.waiting, job), share=share)


def stacked(pen: Pen, panes: Sequence[Pane], width: int, height: int) -> list[Line]:
    """Panes of fixed size take what they need, within reason; the rest share the remainder."""
    fixed = [None if pane.rows is None else min(pane.rows + 2, height * 3 // 5) for pane in panes]
    spare = height - sum(filter(None, fixed))
    shares = sum(pane.share for pane in panes if pane.rows is None)
    lines = []
    for pane, rows in zip(panes, fixed, strict=True):
        if rows is None:
            rows = round(spare * pane.share / shares)
            spare, shares = spare - rows, shares - pane.share
        lines += pane.draw(pen, width, rows)
    return lines
