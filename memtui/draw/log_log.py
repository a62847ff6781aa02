"""A chart whose axes are usually logarithmic: each point's cell, and where labels fit."""

import functools
import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from memtui.core import words
from memtui.core.chart import Axis, Backdrop, Point
from memtui.core.words import DIM, Cell
from memtui.draw.canvas import Canvas, Spot, StrokeBatch
from memtui.draw.pen import Line, Pen, length
from memtui.draw.plot import BRAILLE

ABOVE, BELOW, LEVEL, CURSOR = "△", "▽", "╌", "┆"
_TRIES = 30  # places that are tried for a line's name


@dataclass(frozen=True)
class Scale:
    """Maps an axis's values to cells: `low` to the middle of the first, `high` to the last."""

    low: float  # on a log scale, `low` and `high` are base-10 logarithms
    high: float
    cells: int
    is_log: bool = True

    @staticmethod
    def of(axis: Axis, cells: int) -> "Scale":
        if not axis.is_log:
            return Scale(axis.low, axis.high, cells, is_log=False)
        return Scale(round(math.log10(axis.low), 9), round(math.log10(axis.high), 9), cells)

    @property
    def per_decade(self) -> float:
        return (self.cells - 1) / (self.high - self.low)

    def cell(self, value: float) -> float:
        if not self.is_log:
            return (value - self.low) * self.per_decade
        exponent = -1e3 if value <= 0 else min(math.log10(value), 1e3)
        return (exponent - self.low) * self.per_decade

    def with_a_cell_at(self, value: float) -> "Scale":
        """Return this log scale, widened to centre `value` in a cell; `self` if out of range."""
        exponent, last = math.log10(value), self.cells - 1
        if last < 2 or not self.low < exponent < self.high:
            return self
        step, cell = min(
            (max((exponent - self.low) / cell, (self.high - exponent) / (last - cell)), cell)
            for cell in range(1, last)
        )
        return Scale(exponent - cell * step, exponent + (last - cell) * step, self.cells)

    def ticks(self, spacing: float) -> dict[int, str]:
        """Return labels by cell, for round values that are about `spacing` cells apart."""
        steps = self.per_decade / spacing
        digits = (1, 2, 5) if steps >= 3.3 else (1, 3) if steps >= 2 else (1,)
        powers = range(math.floor(self.low), math.ceil(self.high) + 1)
        values = (n * 10.0**p for p in powers if p % math.ceil(1 / steps) == 0 for n in digits)
        ticks = {round(self.cell(value)): _round_number(value) for value in values}
        ticks = {cell: text for cell, text in ticks.items() if 0 <= cell < self.cells}
        if len(ticks) > 1 or steps < 1:
            return ticks
        # Too narrow a range for round values, so each tick gives the value of its own cell.
        precision = 2 if self.per_decade < 20 else 3
        return {
            cell: words.number(10 ** (self.low + cell / self.per_decade), precision)
            for cell in range(0, self.cells, math.ceil(spacing) + 1)
        }


def _round_number(value: float) -> str:
    if value >= 1:
        return words.short_count(value)
    return f"{value:g}" if value > 9e-4 else words.number(value, 1)


@functools.lru_cache(maxsize=256)
def _cells_crossed(run: tuple[Point, ...]) -> frozenset[Spot]:
    """Return the cells that a polyline passes through, even those where another line hides it."""
    cells = set[Spot]()
    for (x0, y0), (x1, y1) in itertools.pairwise(run):
        steps = math.ceil(max(2 * abs(x1 - x0), 4 * abs(y1 - y0), 1))
        shares = (step / steps for step in range(steps + 1))
        cells.update((round(x0 + t * (x1 - x0)), round(y0 + t * (y1 - y0))) for t in shares)
    return frozenset(cells)


class LogLog:
    """A chart that is being drawn. Add its lines and markers, call `draw`, and then add labels."""

    def __init__(
        self, pen: Pen, width: int, height: int, x: Axis, y: Axis, level: float | None
    ) -> None:
        rows = Scale.of(y, max(height - 2, 2))
        self._y = rows.with_a_cell_at(level) if level else rows
        given = {round(rows.cell(value)): text for value, text in reversed(y.ticks)}
        self._y_ticks = self._y.ticks(2 if height < 30 else 3) if y.is_log else given
        self._margin = max([4, *map(len, self._y_ticks.values())])
        self._canvas = Canvas.inside(pen, width, height, self._margin)
        self._lines, self._points = StrokeBatch(), StrokeBatch()
        self._x, self._x_ticks = Scale.of(x, self._canvas.width), x.ticks
        self._kept = set[Spot]()  # the cells of markers, text and the level, which no name covers
        self._cursor_row: int | None = None  # the row of the cursor's label
        self.markers: set[str] = set()  # the marker glyphs that have been drawn
        self.outliers: set[str] = set()  # the arrowheads that have been drawn

    def _at(self, point: Point) -> Point:
        return self._x.cell(point[0]), self._y.cell(point[1])

    def place(self, point: Point) -> Spot:
        column, row = self._at(point)
        return round(column), round(row)

    def clamped(self, point: Point) -> Point:
        """Return the point, with its y moved to the nearest value that the axis shows."""
        low, high = (10**end if self._y.is_log else end for end in (self._y.low, self._y.high))
        return point[0], min(max(point[1], low), high)

    def distance(self, one: Point, other: Point) -> tuple[float, float]:
        """Return how many columns and how many rows apart two points are."""
        (x0, y0), (x1, y1) = self._at(one), self._at(other)
        return abs(x1 - x0), abs(y1 - y0)

    def level(self, y: float) -> None:
        _, row = self.place((1, y))
        self._lines.fill(LEVEL, DIM, range(self._canvas.width), range(row, row + 1))
        self._kept.update((column, row) for column in range(self._canvas.width))

    def backdrop(self, crowd: Backdrop) -> None:
        """Add a histogram behind the lines. Both axes must be linear."""
        columns = np.arange(self._canvas.width + 1) - 0.5
        edges = [self._x.cell(edge) for edge in crowd.edges]
        counts = np.diff(np.interp(columns, edges, np.cumsum([0, *crowd.counts])))
        tallest = crowd.height * self._y.per_decade
        for column in np.flatnonzero(counts > 0.01 * counts.max()).tolist():
            rows = math.ceil(counts[column] / counts.max() * tallest)
            self._lines.fill("░", "", range(column, column + 1), range(rows))

    def name_level(self, y: float, text: str) -> bool:
        """Label the level line where nothing crosses it, near an end. Return False if no room."""
        canvas, (_, row) = self._canvas, self.place((1, y))
        size = len(canvas.pen.spell(text)) + 2
        last = canvas.width - size - 1
        for start in sorted(range(1, last + 1), key=lambda start: min(start - 1, last - start)):
            if canvas.holds_only(canvas.pen.spell(LEVEL), start - 1, row, size + 2):
                canvas.write(start, row, f" {text} ", DIM)
                return True
        return False

    def cursor(self, x: float, text: str) -> bool:
        """Draw a labelled vertical line in blank cells. Return False if visible but unlabelled."""
        column, rows = self.place((x, 1))[0], range(self._canvas.height)
        for row in rows:
            is_clear = self.is_free((column, row)) and not self._canvas.touches_text(column, row)
            if is_clear and self._canvas.is_blank(column, row):
                self._canvas.write(column, row, CURSOR, DIM)
        is_off = not 0 <= column < self._canvas.width
        named = (row for row in rows if self._canvas.label(column, row, f" {text} ", DIM))
        self._cursor_row = None if is_off else next(named, None)
        return is_off or self._cursor_row is not None

    def line(self, points: Sequence[Point], style: str) -> list[Spot]:
        """Add a line through these points, and return the cells that it crosses."""
        # Rounding must not take a line along an edge off the canvas.
        cells = [(round(x, 6), round(y, 6)) for x, y in map(self._at, points)]
        crossed, group = set[Spot](), len(self._lines.polylines)
        for run in self._canvas.visible_runs(cells):
            self._lines.add(BRAILLE, style, run, group)
            crossed |= _cells_crossed(tuple(run))
        return list(crossed)

    def draw(self) -> None:
        """Draw the lines, and then the markers over them.

        They are separate batches, so that a new marker does not invalidate the cached lines.
        """
        self._canvas.draw(self._lines)
        self._canvas.draw(self._points)

    def put(self, place: Spot, glyph: str, style: str) -> None:
        self._canvas.write(*place, glyph, style)
        self._kept.add(place)

    def is_free(self, place: Spot) -> bool:
        return place not in self._kept

    def _marker_at(
        self, point: Point, marker: str, shows_outliers: bool
    ) -> tuple[Spot, str] | None:
        """Reserve a point's cell, and return the cell and its glyph; None if it is off the chart.

        With `shows_outliers`, a point above or below the chart gets an arrowhead at that edge.
        """
        (column, row), top = self.place(point), self._canvas.height - 1
        if not 0 <= column < self._canvas.width:
            return None
        if 0 <= row <= top:
            self.markers.add(marker)
        elif shows_outliers:
            self.outliers.add(marker := BELOW if row < 0 else ABOVE)
        else:
            return None
        self._kept.add(spot := (column, min(max(row, 0), top)))
        return spot, marker

    def add_markers(
        self, marked: Iterable[tuple[Point, str]], style: str, shows_outliers: bool
    ) -> None:
        group = len(self._points.polylines)
        for point, marker in marked:
            if found := self._marker_at(point, marker, shows_outliers):
                self._points.add(found[1], style, [found[0]], group)

    def annotate(self, point: Point, glyph: str, style: str) -> None:
        """Write a glyph at a point, after `draw`. Off the top or bottom, it is an arrowhead."""
        if found := self._marker_at(point, glyph, shows_outliers=True):
            self.put(*found, style)

    def name_on(self, line: Sequence[Spot], text: str, style: str) -> bool:
        """Write a name across a line, where it hides least. Return whether there was room."""
        canvas, own, size = self._canvas, set(line), len(self._canvas.pen.spell(text))
        best: tuple[int, int, int] | None = None
        for column, row in line[:: len(line) // _TRIES + 1] if size <= canvas.width else ():
            start = min(max(column - size // 2, 0), canvas.width - size)
            cells = [
                (x, row) for x in range(max(start - 1, 0), min(start + size + 1, canvas.width))
            ]
            if self._kept.isdisjoint([*cells, (start - 2, row), (start + size + 1, row)]):
                # Another line just above or below could be taken for the one that is named.
                cells += [(column, y) for y in (row - 1, row + 1) if 0 <= y < canvas.height]
                hidden = sum(cell not in own and not canvas.is_blank(*cell) for cell in cells)
                if best is None or hidden < best[0]:
                    best = hidden, start, row
                if not hidden:
                    break
        if best:
            _, start, row = best
            canvas.write(start - 1, row, " " * (size + 2), "")
            canvas.write(start, row, text, style)
            self._kept.update((x, row) for x in range(start - 1, start + size + 1))
        return best is not None

    def name_beside(
        self, places: Sequence[Spot], text: str, style: str, shifts: Sequence[int] = (0, -1, 1)
    ) -> bool:
        """Write text beside one of `places`, trying each row shift. Return whether any had room."""
        return any(
            0 <= column < self._canvas.width
            and self._canvas.label(column, row + shift, text, style)
            for shift in shifts
            for column, row in places
        )

    def note(self, *cells: Cell) -> None:
        """Write a note in brackets, at the edge of the chart where it hides least."""
        canvas, cells = self._canvas, ("(", *cells, ")")
        size = min(length(canvas.pen.line(*cells)), canvas.width)

        def hidden(place: Spot) -> int:
            span = range(max(place[0] - 1, 0), min(place[0] + size + 1, canvas.width))
            taken = [(x, place[1]) for x in span if not canvas.is_blank(x, place[1])]
            # Beside the cursor's name, the two would read as one.
            is_barred = place[1] == self._cursor_row or not self._kept.isdisjoint(taken)
            return len(taken) + canvas.width * is_barred

        rows = sorted(range(canvas.height), key=lambda row: min(row + 0.5, canvas.height - 1 - row))
        corners = ((column, row) for row in rows for column in (canvas.width - size, 0))
        column, row = min(corners, key=hidden)
        self._kept.update((x, row) for x in range(column, column + size))
        for cell in cells:
            text, style = (cell, DIM) if isinstance(cell, str) else cell
            canvas.write(column, row, text, style)
            column += len(canvas.pen.spell(text))

    def lines(self) -> list[Line]:
        given = {self.place((x, 1))[0]: text for x, text in reversed(self._x_ticks)}
        ticks = dict(reversed(given.items())) or self._x.ticks(5 if self._x.cells < 80 else 12)
        return self._canvas.with_axes(ticks, self._y_ticks, self._margin)
