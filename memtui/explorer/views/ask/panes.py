"""The Ask view's prompt, its likeliest tokens, its memories and the picked one."""

import itertools
import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

from memtui.commands.ask import report, stored_report
from memtui.commands.ask.question import AskRun, Likely, Push
from memtui.core import words
from memtui.core.address import HEAD, Address
from memtui.core.chart import RecallBars
from memtui.core.words import ACCENT, BOLD, DIM, FLAG, GOOD, TARGET, WARNING, Cell, signed
from memtui.draw import terminal
from memtui.draw.pen import Line, Pen, length, scrolled_to
from memtui.errors import printable
from memtui.explorer.layout import Pane, RowTarget
from memtui.explorer.panes import chart_pane
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import State
from memtui.explorer.view_states import AskState
from memtui.explorer.views.ask.answering import Answered

_NOTICED = 0.1  # the weight from which a head's word is underlined
_ROOMY = 80  # the table's width from which it uses longer names
_LEAST_SAID = 14  # the fewest columns that are worth filling with what a memory did
_BYTES = re.compile(r"(?:<0x[0-9A-F]{2}>)+")
_PICKED = f"bold {ACCENT}"


def _words(run: AskRun, row: Push | None) -> list[Cell]:
    """Return the prompt's tokens as cells, with each run of byte tokens joined into one.

    If `row` is a head, the token that it reads and those that it weighs heavily are underlined.
    """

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
        text = "".join(run.labels[n] for n in own).replace("\\", "\\\\")
        cells.append((printable(_BYTES.sub(whole, text)), style))
    return cells


def _filled(pieces: Iterable[Line], width: int) -> list[list[Line]]:
    """Break pieces into rows, with as many on each row as fit."""
    rows, used = list[list[Line]](), width
    for piece in pieces:
        if not rows or used + length(piece) > width:
            rows.append([])
            used = 0
        rows[-1].append(piece)
        used += length(piece)
    return rows


def prompt(pen: Pen, found: Answered, width: int, most: int) -> list[Line]:
    """Return as much of the prompt's end as fits on `most` lines, and the model's next token."""
    following = words.token(found.run.likeliest[0].token, pen.ascii)
    cells = _words(found.run, found.rows.get(found.picked))[-most * width :]
    pieces = [*map(pen.line, cells), pen.line((" → ", DIM), (following, f"reverse {GOOD}"))]
    dots = pen.line(("…", DIM))
    fitting = sum(map(len, _filled(reversed(pieces), width - length(dots))[:most]))
    shown = pieces if fitting == len(pieces) else [dots, *pieces[-fitting:]]
    return [list(itertools.chain(*row)) for row in _filled(shown, width)[-most:]]


def margin(pen: Pen, found: Answered, width: int) -> Line:
    """Return a line on the answer's logit minus the rival's, in the longest wording that fits."""
    run, style = found.run, BOLD if found.is_current else DIM
    verb, others = report.verb(run), report.others_name(run)
    pair = f"{words.token(run.answer)} {verb} {words.token(run.rival)}"
    lead = f"{pair} by a margin of {abs(run.margin):.2f}"
    intact = f" (intact {signed(run.intact_margin)})" if run.without else ""
    sums = f": heads {signed(run.heads)}, {others} {signed(run.neurons)}"
    rest, brief = signed(run.rest), f"Margin {signed(run.margin)}"
    lines = [
        pen.line((start, style), end)
        for start, end in (
            (f"{lead} logits", f"{intact}{sums}, embedding and biases {rest}"),
            (lead, f"{intact}{sums}, rest {rest}"),
            (f"{brief} over {words.token(run.rival)}", f"{intact}{sums}, rest {rest}"),
            (brief, f"{intact}{sums}, rest {rest}"),
            (brief, intact),
        )
    ]
    return next((line for line in lines if length(line) <= width), lines[-1])


def stored(pen: Pen, found: Answered, width: int) -> Line:
    """Return a line on the neurons at earlier tokens, in the longest wording that fits."""
    run = found.run
    if not run.stored or not found.is_current:
        is_done = found.is_current and run.stored is not None
        said = (
            "Press # to silence each MLP at each token." if is_done else "Tracing earlier tokens…"
        )
        return pen.line((said, DIM))
    most, count = stored_report.at_commonest_token(run), len(run.stored)
    share, wordings = f"{len(most)} at {words.token(most[0].token)}", []
    if after := run.without_stored:
        margin = signed(after.margin)
        wordings += [
            f"Silencing the {count} neurons that help most at earlier tokens ({share}) leaves a"
            f" margin of {margin}. Press # to map them.",
            f"Without {count} neurons at earlier tokens ({share}), the margin is {margin}.",
        ]
    lines = [pen.line(text) for text in (*wordings, f"{count} earlier neurons help most, {share}.")]
    return next((line for line in lines if length(line) <= width), lines[-1])


def _likeliest(pen: Pen, found: Answered, width: int, height: int) -> list[Line]:
    """List the likeliest next tokens, always including the answer and the rival."""
    run = found.run
    two = {
        run.ids[0]: Likely(run.answer, run.probability, run.ids[0]),
        run.ids[1]: Likely(run.rival, run.rival_probability, run.ids[1]),
    }
    others = [each for each in run.likeliest if each.id not in two][: max(height - 2, 0)]
    roles = dict(zip(run.ids, [("a", GOOD), ("r", WARNING)], strict=True))
    lines = []
    for each in sorted([*two.values(), *others], key=lambda each: -each.probability):
        role, style = roles.get(each.id, (" ", ""))
        style, share = style if found.is_current else DIM, words.percent(each.probability)
        name = pen.cut(f"{role} {words.token(each.token, pen.ascii)}", width - 1 - len(share))
        lines.append(pen.apart((name, style), (share, style), width))
    return lines


def likeliest(now: Snapshot, found: Answered) -> Pane:
    key: list[Cell] = [("a", GOOD), (" answer  ", DIM), ("r", WARNING), (" rival", DIM)]
    return Pane("Next token", partial(_likeliest, now.pen, found), key)


def _figures(found: Answered, address: Address, is_roomy: bool) -> list[Cell]:
    text = f"{address.kind} {address}" if is_roomy or address.kind == HEAD else str(address)
    name = (f"▸ {text}", _PICKED) if address == found.picked else f"  {text}"
    if (row := found.rows.get(address)) is None:
        return [name, (words.NONE, DIM), ("off", WARNING)]
    if not found.is_current:
        return [name, (signed(row.push), DIM), ("…", DIM)]
    return [name, report.push_cell(row.push), report.without_cell(row) or "…"]


def _memories(state: State, pen: Pen, found: Answered, width: int, height: int) -> list[Line]:
    shown = scrolled_to(found.listed.index(found.picked), len(found.listed), max(height - 1, 1))
    is_roomy = width >= _ROOMY
    figures = [_figures(found, address, is_roomy) for address in found.listed]
    header, *lines = pen.table(["<  memory", "push", "without"], figures)

    def pick(row: int) -> State:
        return state.change(AskState, pick=found.listed[row])

    def clickable(row: int) -> Line:
        return pen.clickable(
            lines[row], RowTarget(pick, row, found.listed.index(found.picked), len(lines))
        )

    if (left := width - length(header) - 2) < _LEAST_SAID:
        return [header, *map(clickable, range(len(lines))[shown])]
    for line, address in zip(lines, found.listed, strict=True):
        row, style = found.rows.get(address), "" if found.is_current else DIM
        said = report.describe_activity(row, is_brief=not is_roomy) if row else "silenced"
        line += pen.line("  ", (pen.cut(said, left), style if row else WARNING))
    return [header + pen.line(("  what it did", DIM)), *map(clickable, range(len(lines))[shown])]


def memories(now: Snapshot, found: Answered) -> Pane:
    place = f"{found.listed.index(found.picked) + 1} of {len(found.listed)}"
    caption: list[Cell] = [(place, DIM)]
    if any(map(report.differs, found.rows.values())):
        caption += ["  ", FLAG, (" far from what its push implies", DIM)]
    return Pane(
        "Memories: the push, and the margin without it",
        partial(_memories, now.state, now.pen, found),
        caption,
    )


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


def _about(pen: Pen, found: Answered, width: int, _: int) -> list[Line]:
    row, run = found.rows.get(found.picked), found.run
    if row is None:
        where = stored_report.where(found.picked, found.run)
        return pen.wrap(f"It is silenced: its output {where} is 0. Space brings it back.", width)
    if row.activation is None:
        return pen.wrap(f"The whole {row.block}, which cannot be split into neurons.", width)
    said = f"Its key fires at {words.token(run.labels[-1])}, with strength {row.activation:.3g}."
    if row.answer_push is not None and row.rival_push is not None:
        said += (
            f" Its value adds {signed(row.answer_push)} to {words.token(run.answer)}, and"
            f" {signed(row.rival_push)} to {words.token(run.rival)}."
        )
    lines = pen.wrap(said, width)
    total = signed(row.run.neurons_by_layer[row.layer])
    share = f"Layer {row.layer}'s neurons sum to {total}; this one gives {signed(row.push)}."
    return [*lines, [], *pen.wrap(share, width, DIM)]


def picked(now: Snapshot, found: Answered) -> Pane:
    row, address = found.rows.get(found.picked), found.picked
    if row is None or row.weights is None:
        return Pane(
            f"{address.kind[0].upper()}{address.kind[1:]} {address}",
            partial(_about, now.pen, found),
        )
    chart = report.weights_chart(row)
    return Pane(chart.title, partial(_weights, now.pen, row, chart), chart=chart)


def by_layer(now: Snapshot, found: Answered) -> Pane:
    pane = chart_pane(now, report.by_layer(found.run, (found.picked.kind, found.picked.layer)))
    return replace(pane, title=f"{pane.title}; the pick is bold")
