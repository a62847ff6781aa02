"""Series on log-log axes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memtui.render import words
from memtui.render.pen import BOLD, DIM, Line, Pen
from memtui.render.plot import DOTS, Mark, Plot

Point = tuple[float, float]
LINE = DOTS


class Series(NamedTuple):
    points: Sequence[Point]
    marker: str  # one character, or LINE
    style: str


@dataclass(frozen=True)
class Axis:
    low: float  # powers of ten
    high: float

    def cell(self, value: float, cells: int) -> float:
        exponent = -1e3 if value <= 0 else min(math.log10(value), 1e3)
        return (exponent - self.low) / (self.high - self.low) * (cells - 1)

    def ticks(self, cells: int, spacing: float) -> dict[int, int]:
        """Cell → power of ten, evenly thinned so that they are `spacing` apart."""
        stride = math.ceil(spacing * (self.high - self.low) / (cells - 1))
        powers = range(math.ceil(self.low), math.floor(self.high) + 1)
        return {
            round(self.cell(10.0**power, cells)): power for power in powers if power % stride == 0
        }


def axis_around(values: Sequence[float], floor: float = -30, ceiling: float = 30) -> Axis:
    """The half decades that hold these values, within limits."""
    logs = [math.log10(value) for value in values if 0 < value < math.inf] or [0.0]
    low = min(max(math.floor(2 * min(logs)) / 2, floor), ceiling - 1)
    return Axis(low, max(min(math.ceil(2 * max(logs)) / 2, ceiling), low + 1))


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
    """Later series cover earlier ones."""

    def __init__(self, pen: Pen, width: int, height: int, x: Axis, y: Axis) -> None:
        self._x, self._y = x, y
        self._tagged: set[tuple[int, int]] = set()
        self._y_ticks = {
            row: words.short_count(10.0**power) if power > 0 else words.power_of_ten(power)
            for row, power in y.ticks(max(height - 2, 2), 2).items()
        }
        self._plot = Plot(pen, width, height, max([5, *map(len, self._y_ticks.values())]))

    def _at(self, point: Point) -> Point:
        return self._x.cell(point[0], self._plot.width), self._y.cell(point[1], self._plot.height)

    def level(self, y: float) -> None:
        self._plot.write(0, round(self._at((1, y))[1]), "╌" * self._plot.width, DIM)

    def cursor(self, x: float) -> None:
        """An upright line behind everything drawn so far."""
        column = round(self._at((x, 1))[0])
        for row in range(self._plot.height):
            if self._plot.is_blank(column, row):
                self._plot.write(column, row, "┆", BOLD)

    def add(self, series: Series, show_outliers: bool = True) -> None:
        """Points off the top or the bottom become arrowheads at that edge."""
        cells = [self._at(point) for point in series.points]
        right, top = self._plot.width - 1, self._plot.height - 1
        if series.marker == LINE:
            for run in _visible_runs(cells, right, top):
                columns, rows = zip(*run, strict=True)
                self._plot.draw(Mark(columns, rows, DOTS, series.style, joined=True))
            return
        for column, row in ((round(x), round(y)) for x, y in cells):
            glyph = "▽" if row < 0 else "△" if row > top else series.marker
            if show_outliers or glyph == series.marker:
                self._plot.write(column, min(max(row, 0), top), glyph, series.style)

    def tag(self, point: Point, marker: str, style: str, aside: tuple[int, int]) -> None:
        """A marker that hides no other tag: it steps `aside`, along the axis that matters less."""
        column, row = map(round, self._at(point))
        for steps in (0, 1, -1, 2, -2, 3, -3, 4):
            if (cell := (column + steps * aside[0], row + steps * aside[1])) not in self._tagged:
                self._tagged.add(cell)
                self._plot.write(*cell, marker, style)
                return

    def label(
        self, point: Point, text: str, style: str, shifts: Sequence[int] = (-1, 1, -2, 2)
    ) -> bool:
        """Whether there was room."""
        column, row = map(round, self._at(point))
        rows = [row + shift for shift in shifts]
        return 0 <= column < self._plot.width and self._plot.label(column, rows, text, style)

    def name(self, points: Sequence[Point], text: str, style: str) -> bool:
        """Label a line: as close to it as there is room, beside the first point that has any."""
        low, high = 10**self._y.low, 10**self._y.high
        inside = [(x, max(y, low)) for x, y in points if y <= high] or [
            (x, high) for x, _ in points
        ]
        return any(
            self.label(point, text, style, shifts)
            for shifts in ((0, -1, 1), (-2, 2), (-3, 3, -4, 4, 5))
            for point in inside
        )

    def lines(self, x_ticks: Sequence[tuple[float, str]] | None = None) -> list[Line]:
        if x_ticks is None:
            labels = {
                column: words.short_count(10.0**power)
                for column, power in self._x.ticks(self._plot.width, 5).items()
            }
        else:
            labels = {round(self._at((x, 1))[0]): text for x, text in x_ticks}
        on_axis = {
            column: text for column, text in labels.items() if 0 <= column < self._plot.width
        }
        return self._plot.lines(on_axis, self._y_ticks)
