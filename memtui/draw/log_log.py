"""Log-log axes in a terminal: where a point falls, and where there is room to write."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memtui.core import words
from memtui.core.chart import Axis, Point
from memtui.core.words import DIM, Cell
from memtui.draw.grid import Grid, Place
from memtui.draw.pen import Line, Pen, length

ABOVE, BELOW, LEVEL, CURSOR = "△", "▽", "╌", "┆"
_TRIES = 30  # places for a name


@dataclass(frozen=True)
class Scale:
    low: float  # on a log scale, these are powers of ten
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
        """As little wider as it takes for the value to be in the middle of a cell."""
        exponent, last = math.log10(value), self.cells - 1
        if last < 2 or not self.low < exponent < self.high:
            return self
        step, cell = min(
            (max((exponent - self.low) / cell, (self.high - exponent) / (last - cell)), cell)
            for cell in range(1, last)
        )
        return Scale(exponent - cell * step, exponent + (last - cell) * step, self.cells)

    def ticks(self, spacing: float) -> dict[int, str]:
        """Round values about `spacing` cells apart, each in its nearest cell."""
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


def _visible_runs(points: list[Point], right: int, top: int) -> Iterator[list[Point]]:
    """The parts of a line that lie on the grid, cut where they leave it."""
    run: list[Point] = []
    for (x0, y0), (x1, y1) in itertools.pairwise(points):
        enter, leave = 0.0, 1.0
        for start, end, limit in ((x0, x1, right), (y0, y1, top)):
            if start == end:
                leave = leave if 0 <= start <= limit else -1.0
            else:
                near, far = sorted((-start / (end - start), (limit - start) / (end - start)))
                enter, leave = max(enter, near), min(leave, far)
        if enter <= leave:
            ends = [leave] if run else [enter, leave]
            run += [(x0 + t * (x1 - x0), y0 + t * (y1 - y0)) for t in ends]
        if run and leave < 1:
            yield run
            run = []
    if run:
        yield run


class LogLog:
    """What is drawn later covers what was there."""

    def __init__(
        self, pen: Pen, width: int, height: int, x: Axis, y: Axis, level: float | None
    ) -> None:
        rows = Scale.of(y, max(height - 2, 2))
        self._y = rows.with_a_cell_at(level) if level else rows
        self._y_ticks = self._y.ticks(2 if height < 30 else 3)
        self._grid = Grid(pen, width, height, max([4, *map(len, self._y_ticks.values())]))
        self._x, self._x_ticks = Scale.of(x, self._grid.width), x.ticks
        self._kept: set[Place] = set()  # markers, text and the level, which no name may cover
        self._cursor_row: int | None = None  # of its name
        self.markers: set[str] = set()  # those that have been drawn
        self.outliers: set[str] = set()  # the arrowheads that have been drawn

    def _at(self, point: Point) -> Point:
        return self._x.cell(point[0]), self._y.cell(point[1])

    def place(self, point: Point) -> Place:
        column, row = self._at(point)
        return round(column), round(row)

    def within(self, point: Point) -> Point:
        return point[0], min(max(point[1], 10**self._y.low), 10**self._y.high)

    def distance(self, one: Point, other: Point) -> tuple[float, float]:
        """In columns, and in rows."""
        (x0, y0), (x1, y1) = self._at(one), self._at(other)
        return abs(x1 - x0), abs(y1 - y0)

    def level(self, y: float) -> None:
        _, row = self.place((1, y))
        self._grid.write(0, row, LEVEL * self._grid.width, DIM)
        self._kept.update((column, row) for column in range(self._grid.width))

    def name_level(self, y: float, text: str) -> bool:
        """On a stretch of it that nothing crosses, as near to an end as can be."""
        grid, (_, row), size = self._grid, self.place((1, y)), len(self._grid.pen.spell(text)) + 2
        last = grid.width - size - 1
        for start in sorted(range(1, last + 1), key=lambda start: min(start - 1, last - start)):
            if grid.holds_only(grid.pen.spell(LEVEL), start - 1, row, size + 2):
                grid.write(start, row, f" {text} ", DIM)
                return True
        return False

    def cursor(self, x: float, text: str) -> bool:
        """An upright line behind everything drawn so far. Whether there was room for its name."""
        column, rows = self.place((x, 1))[0], range(self._grid.height)
        for row in rows:
            is_clear = self.is_free((column, row)) and not self._grid.touches_text(column, row)
            if is_clear and self._grid.is_blank(column, row):
                self._grid.write(column, row, CURSOR, DIM)
        is_off = not 0 <= column < self._grid.width
        named = (row for row in rows if self._grid.label(column, row, f" {text} ", DIM))
        self._cursor_row = None if is_off else next(named, None)
        return is_off or self._cursor_row is not None

    def line(self, points: Sequence[Point], style: str) -> list[Place]:
        """Returns the cells that it was drawn on."""
        # Rounding must not take a line along an edge off the grid.
        cells = [(round(x, 6), round(y, 6)) for x, y in map(self._at, points)]
        runs = _visible_runs(cells, self._grid.width - 1, self._grid.height - 1)
        return [place for run in runs for place in self._grid.line(run, style)]

    def put(self, place: Place, glyph: str, style: str) -> None:
        self._grid.write(*place, glyph, style)
        self._kept.add(place)

    def is_free(self, place: Place) -> bool:
        return place not in self._kept

    def point(self, point: Point, marker: str, style: str, shows_outliers: bool = True) -> None:
        """One that is off the top or the bottom becomes an arrowhead there."""
        (column, row), top = self.place(point), self._grid.height - 1
        if 0 <= row <= top:
            self.markers.add(marker)
            self.put((column, row), marker, style)
        elif shows_outliers and 0 <= column < self._grid.width:
            self.outliers.add(arrowhead := BELOW if row < 0 else ABOVE)
            self.put((column, min(max(row, 0), top)), arrowhead, style)

    def name_on(self, line: Sequence[Place], text: str, style: str) -> bool:
        """Write across a line, as on a map's contours, at the first cell that hides least."""
        grid, own, size = self._grid, set(line), len(self._grid.pen.spell(text))
        best: tuple[int, int, int] | None = None
        for column, row in line[:: len(line) // _TRIES + 1] if size <= grid.width else ():
            start = min(max(column - size // 2, 0), grid.width - size)
            cells = [(x, row) for x in range(max(start - 1, 0), min(start + size + 1, grid.width))]
            if self._kept.isdisjoint([*cells, (start - 2, row), (start + size + 1, row)]):
                # Another line just above or below could be taken for the one that is named.
                cells += [(column, y) for y in (row - 1, row + 1) if 0 <= y < grid.height]
                hidden = sum(cell not in own and not grid.is_blank(*cell) for cell in cells)
                if best is None or hidden < best[0]:
                    best = hidden, start, row
                if not hidden:
                    break
        if best:
            _, start, row = best
            grid.write(start - 1, row, " " * (size + 2), "")
            grid.write(start, row, text, style)
            self._kept.update((x, row) for x in range(start - 1, start + size + 1))
        return best is not None

    def name_beside(
        self, places: Sequence[Place], text: str, style: str, shifts: Sequence[int] = (0, -1, 1)
    ) -> bool:
        """Beside the first of these that has room, on its row or as near as `shifts` allow."""
        return any(
            0 <= column < self._grid.width and self._grid.label(column, row + shift, text, style)
            for shift in shifts
            for column, row in places
        )

    def note(self, *cells: Cell) -> None:
        """Says what a symbol is, in a corner that is empty or else in the one that hides least."""
        grid, cells = self._grid, ("(", *cells, ")")
        size = min(length(grid.pen.line(*cells)), grid.width)

        def hidden(place: Place) -> int:
            span = range(max(place[0] - 1, 0), min(place[0] + size + 1, grid.width))
            taken = [(x, place[1]) for x in span if not grid.is_blank(x, place[1])]
            # Beside the cursor's name, the two would read as one.
            is_barred = place[1] == self._cursor_row or not self._kept.isdisjoint(taken)
            return len(taken) + grid.width * is_barred

        rows = sorted(range(grid.height), key=lambda row: min(row + 0.5, grid.height - 1 - row))
        corners = ((column, row) for row in rows for column in (grid.width - size, 0))
        column, row = min(corners, key=hidden)
        self._kept.update((x, row) for x in range(column, column + size))
        for cell in cells:
            text, style = (cell, DIM) if isinstance(cell, str) else cell
            grid.write(column, row, text, style)
            column += len(grid.pen.spell(text))

    def lines(self) -> list[Line]:
        given = {self.place((x, 1))[0]: text for x, text in reversed(self._x_ticks)}
        ticks = dict(reversed(given.items())) or self._x.ticks(5 if self._x.cells < 80 else 12)
        on_axis = {column: text for column, text in ticks.items() if 0 <= column < self._x.cells}
        return self._grid.lines(on_axis, self._y_ticks)
