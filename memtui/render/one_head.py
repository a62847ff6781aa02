"""One head up close: a query's weights by token, its interference by origin, and its curve."""

import math
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from rich.cells import cell_len, set_cell_size

from memtui.render import bars, heads, words
from memtui.render.loglog import LINE, Axis, LogLog, Point, Series, axis_around
from memtui.render.pen import ACCENT, BOLD, DIM, TARGET, Cell, Line, Pen, fit, length
from memtui.results import Head

if TYPE_CHECKING:
    from memtui.experiments.one_head import Query, Study
    from memtui.sources.captures.capture import Capture

_LEVELS, _ASCII_LEVELS = "▁▂▃▄▅▆▇█", "_.-=+*%#"
_WIDEST_TOKEN = 18


def token(pen: Pen, capture: "Capture", position: int, room: int = _WIDEST_TOKEN) -> str:
    """Quoted, so that spaces show, with whatever a terminal might act on or mismeasure escaped."""
    if capture.labels is None:
        return f"#{position}" if capture.tokens is None else f"id {capture.tokens[position]}"
    text = (ascii if pen.ascii else repr)(capture.labels[position])
    text = "".join(
        # A mark joins the quote before it, and a variation selector changes its neighbour's width.
        ascii(glyph)[1:-1]
        if unicodedata.category(glyph)[0] == "M" and (index == 1 or "\ufe00" <= glyph <= "\ufe0f")
        else glyph
        for index, glyph in enumerate(text)
    )
    dots = pen.spell("…")
    return text if cell_len(text) <= room else set_cell_size(text, room - len(dots)) + dots


def _question(pen: Pen, capture: "Capture", query: "Query", width: int) -> Line:
    """The query after as many of the tokens before it as fit, and then its target."""
    room = min(_WIDEST_TOKEN, (width - 11) // 2)
    line = pen.line(
        (token(pen, capture, query.position, room), BOLD),
        (" → target ", DIM),
        (token(pen, capture, query.target, room), TARGET),
    )
    for position in reversed(range(max(query.position - 8, 0), query.position)):
        longer = pen.line((token(pen, capture, position) + " ", DIM)) + line
        if length(longer) > width:
            break
        line = longer
    return line


def _columns(query: "Query", width: int) -> tuple[list[float], int]:
    """The largest weight in each column's tokens, and which column is the target's alone."""
    others = np.delete(query.weights, query.target)
    slots = min(len(others), width - 1)
    runs = np.array_split(others, slots) if slots else []
    own = int(np.searchsorted(np.cumsum([len(run) for run in runs]), query.target, "right"))
    tops = [float(run.max()) for run in runs]
    return [*tops[:own], float(query.weights[query.target]), *tops[own:]], own


def _strip(pen: Pen, query: "Query", width: int) -> list[Line]:
    """Every token's bar, one row high."""
    first, last = "0 ", f" {query.position:,}"
    tops, own = _columns(query, width - len(first + last))
    levels, top = _ASCII_LEVELS if pen.ascii else _LEVELS, max(tops) or 1
    row = "".join(levels[min(int(8 * weight / top), 7)] for weight in tops)
    return [
        pen.line((" " * (len(first) + own) + "▼", TARGET)),
        pen.line(
            (first, DIM),
            (row[:own], ACCENT),
            (row[own], TARGET),
            (row[own + 1 :], ACCENT),
            (last, DIM),
        ),
    ]


def _strongest(pen: Pen, capture: "Capture", query: "Query", width: int, count: int) -> list[Line]:
    """The target is always among them."""
    ranked = [int(i) for i in np.argsort(-query.weights, kind="stable")[:count]]
    ranked = [position for position in ranked if query.weights[position] > 0]
    if query.target not in ranked:
        ranked = [*ranked[: count - 1], query.target]
    room = max(min(_WIDEST_TOKEN, width - 28), 6)
    rows: list[list[Cell]] = []
    for position in ranked:
        style = TARGET if position == query.target else ""
        rows.append(
            [
                (f"{'▸ ' * bool(style)}{position:,}", style or DIM),
                (token(pen, capture, position, room), style),
                (words.number(float(query.weights[position])), style),
            ]
        )
    lines = pen.table(["", "<", ""], rows)[1:]
    cells, top = max(width - length(lines[0]) - 1, 0), float(query.weights.max()) or 1
    for line, position in zip(lines, ranked, strict=True):
        whole, eighths = divmod(round(8 * cells * float(query.weights[position]) / top), 8)
        bar = "█" * whole + ("" if pen.ascii else " ▏▎▍▌▋▊▉"[eighths].strip())
        line += pen.line(" ", (bar, TARGET if position == query.target else ACCENT))
    return lines


def weights(pen: Pen, capture: "Capture", query: "Query", width: int, height: int) -> list[Line]:
    lines = [_question(pen, capture, query, width)]
    if height >= 13:
        tops, own = _columns(query, width - bars.TOKEN_MARGIN - 1)
        lines += bars.token_chart(pen, tops, own, query.position, width, (height + 1) // 2)
    elif height >= 6:
        lines += _strip(pen, query, width)
    return lines + _strongest(pen, capture, query, width, max(height - len(lines), 1))


def best_heads(pen: Pen, rows: Sequence[Head], picked: Head, width: int) -> list[Line]:
    cells: list[list[Cell]] = []
    for row in rows:
        style = TARGET if row is picked else "" if row.recalls else DIM
        figures = (
            words.number(row.ratio_median),
            f"{row.weight:.2f}",
            words.percent(row.failed_share),
        )
        name = f"{'▸ ' * (row is picked)}{heads.name(row)}"
        cells.append([(text, style) for text in (name, *figures)])
    return pen.table(["  best", "median", "weight", "fails"], cells, width)


def _brief(value: float) -> str:
    if value >= 1000:
        return words.short_count(float(f"{value:.2g}"))
    return words.number(value, 2 if value >= 0.01 else 1)


def origins(pen: Pen, query: "Query", study: "Study", width: int) -> list[Line]:
    """The largest part of each ratio is marked."""

    def ratios(found: Sequence[float]) -> list[Cell]:
        return [(_brief(r), BOLD if r == max(found) > 0 else "") for r in found]

    here, usual = (ratios([each.ratio for each in of.origins]) for of in (query, study))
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


def curve(
    pen: Pen,
    measured: Sequence[Point],
    here: Sequence[Point],
    theory: Sequence[Point],
    width: int,
    height: int,
) -> list[Line]:
    """The axis always holds 1, where half the queries fail."""
    lengths = [math.log10(x) for x, _ in theory]
    around = axis_around([1, *(y for _, y in (*measured, *here, *theory))], -12, 12)
    y = Axis(math.floor(around.low), math.ceil(around.high))
    chart = LogLog(pen, width, height, Axis(min(lengths), max(lengths)), y)
    chart.level(1)
    chart.add(Series(theory, LINE, DIM))
    chart.add(Series(measured, "●", ACCENT))
    chart.add(Series(here, "◉", TARGET))
    ticks = sorted(x for x, _ in (*measured, *here))
    return chart.lines([(x, f"{x:,.0f}") for x in (ticks[0], ticks[-1], *ticks)])
