"""The Ask view's prompt, its likeliest tokens, its memories and the picked one."""

import itertools
import re
from functools import partial

from memtui.commands.ask import AskRun, Likely, Push, report
from memtui.core import words
from memtui.core.address import Address
from memtui.core.chart import RecallBars
from memtui.core.words import ACCENT, BOLD, DIM, FLAG, GOOD, TARGET, WARNING, Cell, signed
from memtui.draw import terminal
from memtui.draw.pen import Line, Pen, length
from memtui.errors import printable
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane
from memtui.explorer.views.ask.answering import Answered

_NOTICED = 0.1  # a head's weight on a word
_ROOMY = 44  # columns, for all that a memory did
_BYTES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
_PICKED = f"bold {ACCENT}"


def _words(run: AskRun, row: Push | None) -> list[Cell]:
    """The prompt, marked where the picked head looks. Parts of a character are joined again."""

    def whole(spelled: re.Match[str]) -> str:
        return bytes.fromhex(re.sub("<0x|>", "", spelled[0])).decode(errors="backslashreplace")

    cells: list[Cell] = []
    places = range(len(run.labels))
    for _, group in itertools.groupby(places, lambda n: -1 if _BYTES.search(run.labels[n]) else n):
        own, style = list(group), ""
        if row and row.reads_position in own:
            style = f"underline {TARGET}"
        elif row and row.weights is not None and row.weights[own].sum() >= _NOTICED:
            style = f"underline {ACCENT}"
        cells.append((printable(_BYTES.sub(whole, "".join(run.labels[n] for n in own))), style))
    return cells


def prompt(pen: Pen, found: Answered, width: int, most: int) -> list[Line]:
    """Its end, on at most so many lines, and then the model's own next token."""
    run, dots = found.run, pen.line(("…", DIM))
    following = printable(run.likeliest[0].token), f"reverse {GOOD}"
    lines: list[Line] = [[]]
    cells = [*_words(run, found.rows.get(found.picked))[-most * width :], following]
    for cell in reversed(cells):
        word = pen.line(cell)
        if length(word + lines[0] + dots) > width:
            if len(lines) == most:
                lines[0] = dots + lines[0]
                break
            lines.insert(0, [])
        lines[0] = word + lines[0]
    # They were filled from the end, to find what fits. People read from the start.
    forward: list[Line] = [[]]
    for segment in itertools.chain(*lines):
        if length([*forward[-1], segment]) > width:
            forward.append([])
        forward[-1].append(segment)
    return forward[-most:]


def margin(pen: Pen, found: Answered, width: int) -> Line:
    run, style = found.run, BOLD if found.is_current else DIM
    verb, was = "trails" if run.margin < 0 else "leads", ""
    if run.without:
        was = f" (was {signed(run.intact_margin)})"
    others = "others" if run.has_blocks else "neurons"
    parts = f"heads {signed(run.heads)}, {others} {signed(run.neurons)}, rest {signed(run.rest)}"
    lead = f"{words.token(run.answer)} {verb} {words.token(run.rival)} by {abs(run.margin):.2f}"
    spellings: list[list[Cell]] = [
        [(lead, style), f"{was}: {parts}"],
        [(f"Margin {signed(run.margin)}", style), f"{was}: {parts}"],
        [(f"Margin {signed(run.margin)}", style), f": {parts}"],
    ]
    lines = [pen.line(*cells) for cells in spellings]
    return next((line for line in lines if length(line) <= width), lines[-1])


def _likeliest(pen: Pen, found: Answered, width: int, height: int) -> list[Line]:
    """The answer and the rival always show."""
    run = found.run
    two = {
        run.ids[0]: Likely(run.answer, run.probability, run.ids[0]),
        run.ids[1]: Likely(run.rival, run.rival_probability, run.ids[1]),
    }
    others = [each for each in run.likeliest if each.id not in two][: max(height - 2, 0)]
    roles = dict(zip(run.ids, [("A", GOOD), ("R", WARNING)], strict=True))
    lines = []
    for each in sorted([*two.values(), *others], key=lambda each: -each.probability):
        role, style = roles.get(each.id, (" ", ""))
        style, share = style if found.is_current else DIM, words.percent(each.probability)
        name = pen.cut(f"{role} {words.token(each.token, pen.ascii)}", width - 1 - len(share))
        lines.append(pen.apart((name, style), (share, style), width))
    return lines


def likeliest(now: Snapshot, found: Answered) -> Pane:
    key: list[Cell] = [("A", GOOD), (" answer  ", DIM), ("R", WARNING), (" rival", DIM)]
    return Pane("Next token", partial(_likeliest, now.pen, found), key)


def _figures(found: Answered, address: Address) -> list[Cell]:
    name = (f"▸ {address}", _PICKED) if address == found.picked else f"  {address}"
    if (row := found.rows.get(address)) is None:
        return [name, (words.NONE, DIM), (words.NONE, DIM)]
    if not found.is_current:
        return [name, (signed(row.push), DIM), ("…", DIM)]
    return [name, report.push_cell(row.push), report.without_cell(row) or "…"]


def _memories(pen: Pen, found: Answered, width: int, height: int) -> list[Line]:
    place, room = found.listed.index(found.picked), max(height - 1, 1)
    first = max(0, min(place - room // 2, len(found.listed) - room))
    header, *lines = pen.table(
        ["<  memory", "push", "without"], [_figures(found, each) for each in found.listed]
    )
    left = width - length(header) - 2
    for line, address in zip(lines, found.listed, strict=True):
        row, style = found.rows.get(address), "" if found.is_current else DIM
        said = report.doing(row, is_brief=left < _ROOMY) if row else "silenced"
        line += pen.line("  ", (pen.cut(said, left), style if row else WARNING))
    return [header + pen.line(("  what it did", DIM)), *lines[first : first + room]]


def memories(now: Snapshot, found: Answered) -> Pane:
    place = f"{found.listed.index(found.picked) + 1} of {len(found.listed)}"
    caption: list[Cell] = [(place, DIM)]
    if any(map(report.differs, found.rows.values())):
        caption += ["  ", FLAG, (" far from what its push implies", DIM)]
    return Pane("The memories that pushed most", partial(_memories, now.pen, found), caption)


def _weights(pen: Pen, row: Push, chart: RecallBars, width: int, height: int) -> list[Line]:
    strongest: list[list[Cell]] = [
        [
            (
                pen.cut(words.token(row.run.labels[n], pen.ascii), 18),
                TARGET if n == row.reads_position else "",
            ),
            (f" {row.weights[n]:.2f}", DIM),
        ]
        for n in dict.fromkeys([chart.target, *(-row.weights).argsort(kind="stable")[:8]])
        if n == chart.target or row.weights[n] >= 0.01
    ]
    named = pen.flow(strongest, width)[: 1 if height < 12 else 2]
    rows = height - len(named)
    return terminal.chart(pen, chart, width, rows if rows >= 4 else 2) + named


def _about(pen: Pen, row: Push | None, width: int, _: int) -> list[Line]:
    if row is None:
        return pen.wrap(
            "It is silenced: its output at the last token is 0. Space brings it back.", width
        )
    if row.activation is None:
        return pen.wrap(f"The whole {row.block}, which cannot be split into neurons.", width)
    lines = pen.wrap(f"Its key matched: it fires at {row.activation:.3g}.", width)
    if row.promotes:
        tokens = [[(words.token(each, pen.ascii), BOLD)] for each in row.promotes]
        lines += [*pen.wrap("Its value then promotes most", width), *pen.flow(tokens, width)]
    total = signed(row.run.neurons_by_layer[row.layer])
    share = f"It gives {signed(row.push)} of the {total} from layer {row.layer}'s neurons."
    return [*lines, [], *pen.wrap(share, width, DIM)]


def picked(now: Snapshot, found: Answered) -> Pane:
    row, address = found.rows.get(found.picked), found.picked
    if row is None or row.weights is None:
        return Pane(f"{address.kind.capitalize()} {address}", partial(_about, now.pen, row))
    chart = report.weights_chart(row)
    return Pane(chart.title, partial(_weights, now.pen, row, chart), chart=chart)


def by_layer(now: Snapshot, found: Answered) -> Pane:
    return chart_pane(now, report.by_layer(found.run, (found.picked.kind, found.picked.layer)))
