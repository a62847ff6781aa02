"""Draw a SizeMap in a terminal: M goes up, and d_k across."""

import bisect
import math
from collections.abc import Sequence

from memtui.core import words
from memtui.core.chart import Legend, SizeMap
from memtui.core.words import BOLD, DIM, Cell
from memtui.draw.canvas import Canvas, StrokeBatch
from memtui.draw.pen import Line, Pen, scrolled_to

MEASURED, FULL = "•", "×"
# The highest ratio of each shade, its glyph, its glyph in ASCII, and its style.
_SHADES = ((0.3, " ", " ", DIM), (1, "░", ":", "green"))
_OVER = ((3, "▒", "%", "red"), (math.inf, "▓", "#", "red"))
_MARGIN, _WIDEST, _DEEPEST = 4, 10, 3


def _shade(pen: Pen, ratio: float) -> tuple[str, str]:
    _, glyph, plain, style = next((s for s in (*_SHADES, *_OVER) if ratio < s[0]), _OVER[-1])
    return plain if pen.ascii else glyph, style


def _dot_style(ratio: float) -> str:
    """Return a style that fills the dot's cell with its shade's colour, so it leaves no gap."""
    if ratio < _SHADES[0][0]:
        return BOLD
    return "dim reverse green" if ratio < 1 else "dim reverse red" if ratio < 3 else "reverse red"


def legend(pen: Pen, chart: SizeMap) -> Legend:
    line = "full" if chart.line_is_theory else "full, as measured"
    items: list[list[Cell]] = [[(FULL, f"bold reverse {chart.colour}"), (f" {line}", DIM)]]
    items.append([(MEASURED, BOLD), (" measured" + "; no dot, theory" * bool(chart.theory), DIM)])
    ranges = {0.5: " <1 ", 2: " <3 ", 4: " more"}
    shades = (part for at, text in ranges.items() for part in (" ", _shade(pen, at), (text, DIM)))
    return [*items, [("ratio: blank <0.3 ", DIM), *shades]]


def _between(values: Sequence[int], value: float) -> float:
    """Return a value's fractional index among ascending `values`, on a log scale."""
    if len(values) < 2:
        return 0
    at = min(max(bisect.bisect(values, value) - 1, 0), len(values) - 2)
    low, high = values[at], values[at + 1]
    return at + math.log(min(value, 1e30) / low) / math.log(high / low)


def _around(values: Sequence[int], picked: int | None, room: int) -> Sequence[int]:
    """Return as many values as fit: the lowest ones, unless that would leave out `picked`."""
    at = values.index(picked) if picked in values else 0
    return values[:room] if at < room - 1 else values[scrolled_to(at, len(values), room)]


def _draw_line(
    canvas: Canvas, chart: SizeMap, shown: tuple[Sequence[int], ...], cell: tuple[int, int]
) -> None:
    """Draw the line on which the store is full, through the middles of the cells."""
    (memories, key_dims), (pitch, depth), line = shown, cell, StrokeBatch()
    points = [
        (_between(key_dims, d) * pitch + pitch // 2, _between(memories, m) * depth + depth // 2)
        for d, m in chart.line
    ]
    for run in canvas.visible_runs(points):
        line.add(FULL, f"bold reverse {chart.colour}", [(round(x), round(y)) for x, y in run])
    canvas.draw(line)


def draw(pen: Pen, chart: SizeMap, width: int, height: int) -> list[Line]:
    picked_m, picked_d = chart.picked or (None, None)
    key_dims = _around(chart.key_dims, picked_d, max((width - _MARGIN - 1) // 3, 1))
    pitch = min(max((width - _MARGIN - 1) // len(key_dims), 3), _WIDEST)
    # A map with a cursor scrolls, so its cells may be tall enough to push the largest M out.
    rows_each = (height - 1) / len(chart.memories)
    depth = min(max(math.ceil(rows_each - 0.2) if chart.picked else int(rows_each), 1), _DEEPEST)
    memories = _around(chart.memories, picked_m, max((height - 1) // depth, 2))
    canvas, cells = Canvas(pen, pitch * len(key_dims), depth * len(memories)), StrokeBatch()
    corners = {
        (m, d): (across * pitch, up * depth)
        for up, m in enumerate(memories)
        for across, d in enumerate(key_dims)
    }
    for place, (x, y) in corners.items():
        ratio = chart.measured.get(place, chart.theory.get(place))
        if ratio is not None and (shade := _shade(pen, ratio))[0].strip():
            cells.fill(*shade, range(x, x + pitch), range(y, y + depth))
    canvas.draw(cells)
    for place, (x, y) in corners.items():
        canvas.mark_target(range(x, x + pitch), range(y, y + depth), place)
        if place in chart.measured:
            canvas.write(
                x + pitch // 2, y + depth // 2, MEASURED, _dot_style(chart.measured[place])
            )
    _draw_line(canvas, chart, (memories, key_dims), (pitch, depth))
    if chart.picked in corners:
        x, y = corners[chart.picked]
        for row in range(y, y + depth):
            canvas.write(x, row, "[", "bold reverse")
            canvas.write(x + pitch - 1, row, "]", "bold reverse")
    x_ticks = {n * pitch + pitch // 2: _label(d) for n, d in enumerate(key_dims)}
    y_ticks = {n * depth + depth // 2: _label(m) for n, m in enumerate(memories)}
    return canvas.with_axes(x_ticks, y_ticks, _MARGIN, "y")


def _label(size: int) -> str:
    return str(size) if size < 1000 else words.short_count(float(f"{size:.2g}"))
