"""Series on log-log axes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from memtui.render import words
from memtui.render.pen import DIM, Line, Pen
from memtui.render.plot import DOTS, Place, Plot

Point = tuple[float, float]
LINE = DOTS
CROWDED = "+"  # in place of a letter that would touch another
_TRIES = 30  # places for a name
_ON_THE_LEVEL = 0.05  # what reads as 1.0 may sit on the line at 1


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


def _scales(wanted: Axis, room: int) -> Iterator[tuple[int, int, int]]:
    """(decades a tick, rows a tick, the lowest row counted from 1's), closest ticks first."""
    for stride in itertools.count(1):
        for gap in range(int(room * stride / (wanted.high - wanted.low) + 1e-9), 1, -1):
            first = math.floor(wanted.low * gap / stride + 1e-9)
            if math.ceil(wanted.high * gap / stride - 1e-9) - first <= room:
                yield stride, gap, first
                break


def _on_rows(wanted: Axis, rows: int) -> tuple[Axis, dict[int, int]]:
    """An axis that holds `wanted` and has its ticks exactly on rows; and row → power of ten."""
    closest, *wider = itertools.islice(_scales(wanted, max(rows - 1, 2)), 3)
    # Fewer ticks are worth it where they waste less of the height.
    options = [closest, *(scale for scale in wider if 2 * scale[1] < rows)]
    stride, gap, first = max(options, key=lambda scale: scale[1] / scale[0] ** 1.15)
    ticks = {row: (first + row) // gap * stride for row in range(-first % gap, rows, gap)}
    return Axis(first * stride / gap, (first + rows - 1) * stride / gap), ticks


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
        self._x, (self.y, powers) = x, _on_rows(y, max(height - 2, 2))
        self._level: float | None = None
        self._kept: set[Place] = set()  # markers, text and the level, which no name may cover
        self._tagged: set[Place] = set()
        self._y_ticks = {
            row: words.short_count(10.0**power) if power > 0 else words.power_of_ten(power)
            for row, power in powers.items()
        }
        self._plot = Plot(pen, width, height, max([5, *map(len, self._y_ticks.values())]))

    def _at(self, point: Point) -> Point:
        return self._x.cell(point[0], self._plot.width), self.y.cell(point[1], self._plot.height)

    def _row(self, y: float) -> int:
        """The nearest, but what is above or below the level is never drawn on it."""
        row = round(self._at((1, y))[1])
        if self._level and abs(y / self._level - 1) > _ON_THE_LEVEL:
            is_on_it = row == self._row(self._level)
            return row + is_on_it * (1 if y > self._level else -1)
        return row

    def _place(self, point: Point) -> Place:
        return round(self._at(point)[0]), self._row(point[1])

    def level(self, y: float) -> None:
        self._level = y
        self._plot.write(0, row := self._row(y), "╌" * self._plot.width, DIM)
        self._kept.update((column, row) for column in range(self._plot.width))

    def cursor(self, x: float) -> None:
        """An upright line behind everything drawn so far."""
        column = round(self._at((x, 1))[0])
        for row in range(self._plot.height):
            if self._plot.is_blank(column, row):
                self._plot.write(column, row, "┆", "")

    def _line(self, series: Series) -> list[Place]:
        cells = [self._at(point) for point in series.points]
        rows = {self._row(y) for _, y in series.points}
        if len(rows) == 1:  # a flat line near the level would pass for it
            [row] = rows
            cells = [(x, min(max(y, row - 0.375), row + 0.375)) for x, y in cells]
        # Rounding must not take a line along an edge off the grid.
        cells = [(round(x, 6), round(y, 6)) for x, y in cells]
        runs = _visible_runs(cells, self._plot.width - 1, self._plot.height - 1)
        return [place for run in runs for place in self._plot.line(run, series.style)]

    def _mark(self, place: Place, marker: str, style: str) -> None:
        if 0 <= place[0] < self._plot.width and 0 <= place[1] < self._plot.height:
            is_crowded = marker.isalnum() and self._plot.touches_text(*place)
            self._plot.write(*place, CROWDED if is_crowded else marker, style)
            self._kept.add(place)

    def add(self, series: Series, show_outliers: bool = True) -> list[Place]:
        """Points off the top or the bottom become arrowheads there. Returns a line's cells."""
        if series.marker == LINE:
            return self._line(series)
        top = self._plot.height - 1
        for column, row in map(self._place, series.points):
            glyph = "▽" if row < 0 else "△" if row > top else series.marker
            if show_outliers or glyph == series.marker:
                self._mark((column, min(max(row, 0), top)), glyph, series.style)
        return []

    def tag(self, point: Point, marker: str, style: str) -> None:
        """A marker that hides no earlier tag. It never leaves its place to find room."""
        if (place := self._place(point)) not in self._tagged:
            self._tagged.add(place)
            self._mark(place, marker, style)

    def name_on(self, line: Sequence[Place], text: str, style: str) -> bool:
        """Write across a line, as on a map's contours, at the first cell that hides least."""
        plot, own, size = self._plot, set(line), len(self._plot.pen.spell(text))
        best: tuple[int, int, int] | None = None
        for column, row in line[:: len(line) // _TRIES + 1] if size <= plot.width else ():
            start = min(max(column - size // 2, 0), plot.width - size)
            cells = [(x, row) for x in range(max(start - 1, 0), min(start + size + 1, plot.width))]
            if self._kept.isdisjoint([*cells, (start - 2, row), (start + size + 1, row)]):
                # Another line just above or below could be taken for the one that is named.
                cells += [(column, y) for y in (row - 1, row + 1) if 0 <= y < plot.height]
                hidden = sum(cell not in own and not plot.is_blank(*cell) for cell in cells)
                if best is None or hidden < best[0]:
                    best = hidden, start, row
                if not hidden:
                    break
        if best:
            _, start, row = best
            plot.write(start - 1, row, " " * (size + 2), "")
            plot.write(start, row, text, style)
            self._kept.update((x, row) for x in range(start - 1, start + size + 1))
        return best is not None

    def label(
        self, point: Point, text: str, style: str, shifts: Sequence[int] = (-1, 1, -2, 2)
    ) -> bool:
        """Whether there was room."""
        column, row = self._place(point)
        rows = [row + shift for shift in shifts]
        return 0 <= column < self._plot.width and self._plot.label(column, rows, text, style)

    def name(self, points: Sequence[Point], text: str, style: str) -> bool:
        """Label a line: as close to it as there is room, beside the first point that has any."""
        low, high = 10**self.y.low, 10**self.y.high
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
