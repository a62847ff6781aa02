"""What a view draws from, and the framed panes that it draws."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from rich.segment import Segment

from memtui import extras
from memtui.core.chart import Chart, Legend
from memtui.core.report import Table
from memtui.core.words import ACCENT, BOLD, DIM, WARNING, Cell
from memtui.draw import terminal
from memtui.draw.pen import Line, Pen, fit, length, side_by_side
from memtui.explorer.jobs import Job
from memtui.explorer.state import State
from memtui.explorer.worker import Outcome
from memtui_kernels.status import compiling

ROOMY = 30  # rows, from which a view has its lesser panes beside the main one
_ROOM_FOR_A_KEY = 7
ZOOMS = "… z zooms"
UPDATING: Cell = ("updating…", WARNING)
Section = tuple[Sequence[Cell], Sequence[Line], int]  # of a box: a title, lines, and its rows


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

    def are_done(self, *jobs: Job) -> bool:
        return all(self.outcome(job).done for job in jobs)

    def refusal(self, *jobs: Job) -> str:
        """The first among these."""
        return next(filter(None, (self.outcome(job).refusal for job in jobs)), "")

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
    pen: Pen, sections: Sequence[Section], width: int, caption: Sequence[Cell] = ()
) -> list[Line]:
    """A box of sections, each cut or padded to its rows."""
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
    key: Legend = ()
    picked: int | None = None  # of a table's rows, the one that scrolling keeps in sight

    def lines(self, width: int, height: int) -> Sequence[Line]:
        lines = self.body(width, height)
        if self.picked is None or len(lines) <= height:
            return lines
        header, *rows = lines
        first = max(0, min(self.picked - (height - 1) // 2, len(rows) - height + 1))
        return [header, *rows[first:]]

    def heading(self, height: int) -> list[Cell]:
        """A table that is cut says how much of it shows."""
        if self.picked is None or not self.rows or height >= self.rows:
            return [(self.title, BOLD)]
        return [(self.title.partition(",")[0], BOLD), (f" ({height - 1} of {self.rows - 1})", DIM)]

    def fitted(self, width: int, least: int, most: int) -> "Pane":
        """With the rows that its text takes at this width, within limits."""
        return replace(self, rows=min(max(len(self.body(width - 4, most)), least), most))

    def draw(self, pen: Pen, width: int, height: int) -> list[Line]:
        """The key goes on the lower edge, and any of it that does not fit there just above."""
        key, caption = list(self.key), list(self.caption)
        while key and length(pen.line(*caption, "  " if caption else "", *key[0])) <= width - 5:
            caption += ["  ", *key.pop(0)] if caption else key.pop(0)
        rest = pen.flow(key, width - 4) if height > _ROOM_FOR_A_KEY else []
        rows = height - 2 - len(rest)
        body = [*self.lines(width - 4, rows)[:rows], *rest] if rest else self.lines(width - 4, rows)
        return framed(pen, [(self.heading(rows), body, height - 2)], width, caption)


def chart_pane(now: Snapshot, chart: Chart, share: int = 6) -> Pane:
    body = partial(terminal.chart, now.pen, chart)
    return Pane(chart.title, body, share=share, chart=chart, key=chart.key)


def table_pane(now: Snapshot, title: str, table: Table, picked: int = 0, **more: Any) -> Pane:
    def body(width: int, _: int) -> list[Line]:
        return terminal.table(now.pen, table, width)

    return Pane(title, body, rows=len(table.rows) + 1, picked=picked, **more)


def text_pane(now: Snapshot, title: str, text: str, style: str = "") -> Pane:
    def body(width: int, height: int) -> list[Line]:
        return now.pen.first(now.pen.wrap(text, width, style), height, width, ZOOMS)

    return Pane(title, body)


def inviting_pane(now: Snapshot, title: str, why: str, command: str) -> Pane:
    """What stands in for a view of a model, when there is none."""
    pen = now.pen

    def body(width: int, _: int) -> list[Line]:
        opening = "Press g to open one from a folder, a GGUF file or the hub. Or start with it:"
        lines = [[], *pen.wrap(why, width), [], *pen.wrap(opening, width), []]
        lines += pen.wrap(command, width, ACCENT, "  ")
        if lacking := extras.lacking("models"):
            lines += [[], *pen.wrap(lacking[0].upper() + lacking[1:], width, WARNING)]
        return lines

    return Pane(title, body)


def waiting_pane(now: Snapshot, title: str, job: Job, share: int = 6) -> Pane:
    """What stands in for a result that has not come."""
    pen, outcome = now.pen, now.outcome(job)
    if outcome.refusal:
        text = outcome.refusal
    elif compiling.is_set():
        text = "Compiling kernels for this CPU. They are kept for next time."
    else:
        text = "measuring…" + (f" {outcome.share:.0%}" if outcome.share else "")

    def body(width: int, height: int) -> list[Line]:
        lines = [pen.centred((line[0].text, DIM), width) for line in pen.wrap(text, width)]
        return [[]] * ((height - len(lines)) // 2) + lines

    return Pane(title, body, share=share)


def loading_pane(now: Snapshot, title: str, job: Job, doing: str) -> Pane:
    """What stands in for a user's model or keys, which may take minutes."""
    pen, outcome = now.pen, now.outcome(job)
    meanwhile = "The other views work meanwhile, and q quits at once." if job.is_apart else ""

    def body(width: int, _: int) -> list[Line]:
        if outcome.refusal:
            return [[], *pen.wrap(outcome.refusal, width, WARNING)]
        share = min(outcome.share, 0.99)
        meter = pen.meter(share, min(width - 5, 50)) + pen.line(f" {share:.0%}")
        said = pen.wrap(f"{doing}…", width, BOLD)
        return [[], *said, [], meter, [], *pen.wrap(meanwhile, width, DIM)]

    return Pane(title, body)


def inset(lines: Sequence[Line]) -> list[Line]:
    """Text outside any box keeps a column from the screen's edge."""
    return [[Segment(" "), *line] for line in lines]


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


def beside(pen: Pen, column: Sequence[Line], panes: Sequence[Pane], width: int) -> list[Line]:
    """A column on the left, and panes in the rest of the width."""
    return side_by_side(column, stacked(pen, panes, width - length(column[0]), len(column)))
