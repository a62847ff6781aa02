"""Curves in a terminal, on log-log axes."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from memtui.core import words
from memtui.core.chart import Axis, Curves, Legend, Mark, Point, Series
from memtui.core.words import DIM
from memtui.draw.grid import Grid, Place
from memtui.draw.pen import Line, Pen

CROWDED = "+"  # in place of a letter that would touch another
_COLUMNS_APART, _ROWS_APART = 4.2, 1.2  # between two landmarks
_TRIES = 30  # places for a name
_ON_THE_LEVEL = 0.05  # what reads as 1.0 may sit on the line at 1


@dataclass(frozen=True)
class _Scale:
    low: float  # powers of ten
    high: float

    @staticmethod
    def of(axis: Axis) -> "_Scale":
        return _Scale(round(math.log10(axis.low), 9), round(math.log10(axis.high), 9))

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


def _spacings(wanted: _Scale, room: int) -> Iterator[tuple[int, int, int]]:
    """(decades a tick, rows a tick, the lowest row counted from 1's), closest ticks first."""
    for stride in itertools.count(1):
        for gap in range(int(room * stride / (wanted.high - wanted.low) + 1e-9), 1, -1):
            first = math.floor(wanted.low * gap / stride + 1e-9)
            if math.ceil(wanted.high * gap / stride - 1e-9) - first <= room:
                yield stride, gap, first
                break


def _on_rows(wanted: _Scale, rows: int) -> tuple[_Scale, dict[int, int]]:
    """An axis that holds `wanted` and has its ticks exactly on rows; and row → power of ten."""
    closest, *wider = itertools.islice(_spacings(wanted, max(rows - 1, 2)), 3)
    # Fewer ticks are worth it where they waste less of the height.
    options = [closest, *(scale for scale in wider if 2 * scale[1] < rows)]
    stride, gap, first = max(options, key=lambda scale: scale[1] / scale[0] ** 1.15)
    ticks = {row: (first + row) // gap * stride for row in range(-first % gap, rows, gap)}
    return _Scale(first * stride / gap, (first + rows - 1) * stride / gap), ticks


def _ruled(wanted: _Scale, rows: int) -> tuple[_Scale, dict[int, str]]:
    scale, powers = _on_rows(wanted, rows)
    return scale, {
        row: words.short_count(10.0**power) if power > 0 else words.power_of_ten(power)
        for row, power in powers.items()
    }


def _tight(scale: _Scale, rows: int) -> tuple[_Scale, dict[int, str]]:
    """Each tick gives the value at its own row."""
    step = (scale.high - scale.low) / (rows - 1)
    digits = 2 if step > 0.05 else 3
    return scale, {
        row: words.number(10 ** (scale.low + row * step), digits) for row in range(0, rows, 3)
    }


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


class _LogLog:
    """What is drawn later covers what was there."""

    def __init__(
        self, pen: Pen, width: int, height: int, x: _Scale, y: _Scale, is_tight: bool
    ) -> None:
        self._x, (self.y, self._y_ticks) = (
            x,
            (_tight if is_tight else _ruled)(y, max(height - 2, 2)),
        )
        self._level: float | None = None
        self._kept: set[Place] = set()  # markers, text and the level, which no name may cover
        self._tagged: set[Place] = set()
        self._grid = Grid(pen, width, height, max([5, *map(len, self._y_ticks.values())]))

    def _at(self, point: Point) -> Point:
        return self._x.cell(point[0], self._grid.width), self.y.cell(point[1], self._grid.height)

    def _row(self, y: float) -> int:
        """The nearest, but what is above or below the level is never drawn on it."""
        row = round(self._at((1, y))[1])
        if self._level and abs(y / self._level - 1) > _ON_THE_LEVEL:
            is_on_it = row == self._row(self._level)
            return row + (1 if y > self._level else -1) if is_on_it else row
        return row

    def _place(self, point: Point) -> Place:
        return round(self._at(point)[0]), self._row(point[1])

    def level(self, y: float) -> None:
        self._level = y
        self._grid.write(0, row := self._row(y), "╌" * self._grid.width, DIM)
        self._kept.update((column, row) for column in range(self._grid.width))

    def cursor(self, x: float) -> None:
        """An upright line behind everything drawn so far."""
        column = round(self._at((x, 1))[0])
        for row in range(self._grid.height):
            if self._grid.is_blank(column, row):
                self._grid.write(column, row, "┆", "")

    def are_apart(self, one: Point, other: Point) -> bool:
        (x0, y0), (x1, y1) = self._at(one), self._at(other)
        return abs(x1 - x0) >= _COLUMNS_APART or abs(y1 - y0) >= _ROWS_APART

    def line(self, points: Sequence[Point], style: str) -> list[Place]:
        """Returns the cells that it was drawn on."""
        cells = [self._at(point) for point in points]
        rows = {self._row(y) for _, y in points}
        if len(rows) == 1:  # a flat line near the level would pass for it
            [row] = rows
            cells = [(x, min(max(y, row - 0.375), row + 0.375)) for x, y in cells]
        # Rounding must not take a line along an edge off the grid.
        cells = [(round(x, 6), round(y, 6)) for x, y in cells]
        runs = _visible_runs(cells, self._grid.width - 1, self._grid.height - 1)
        return [place for run in runs for place in self._grid.line(run, style)]

    def _mark(self, place: Place, marker: str, style: str) -> None:
        if 0 <= place[0] < self._grid.width and 0 <= place[1] < self._grid.height:
            is_crowded = marker.isalnum() and self._grid.touches_text(*place)
            self._grid.write(*place, CROWDED if is_crowded else marker, style)
            self._kept.add(place)

    def point(self, point: Point, marker: str, style: str, shows_outliers: bool = True) -> None:
        """One that is off the top or the bottom becomes an arrowhead there."""
        (column, row), top = self._place(point), self._grid.height - 1
        glyph = "▽" if row < 0 else "△" if row > top else marker
        if shows_outliers or glyph == marker:
            self._mark((column, min(max(row, 0), top)), glyph, style)

    def within(self, point: Point) -> Point:
        return point[0], min(max(point[1], 10**self.y.low), 10**self.y.high)

    def mark(self, mark: Mark) -> None:
        """It hides no earlier mark, and never leaves its place to find room."""
        is_letter = (
            mark.glyph.isalnum()
        )  # which stands for something, so it stays off the scale too
        point = self.within(mark.point) if is_letter else mark.point
        if (place := self._place(point)) not in self._tagged:
            self._tagged.add(place)
            self.point(point, mark.glyph, mark.style)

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

    def label(
        self, point: Point, text: str, style: str, shifts: Sequence[int] = (-1, 1, -2, 2)
    ) -> bool:
        """Whether there was room."""
        column, row = self._place(point)
        rows = [row + shift for shift in shifts]
        return 0 <= column < self._grid.width and self._grid.label(column, rows, text, style)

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

    def lines(self, x_ticks: Sequence[tuple[float, str]]) -> list[Line]:
        labels = {round(self._at((x, 1))[0]): text for x, text in x_ticks} or {
            column: words.short_count(10.0**power)
            for column, power in self._x.ticks(self._grid.width, 5).items()
        }
        on_axis = {
            column: text for column, text in labels.items() if 0 <= column < self._grid.width
        }
        return self._grid.lines(on_axis, self._y_ticks)


def _with_room(drawn: _LogLog, every: Sequence[Series]) -> list[Series]:
    """The series that would not tangle, in the order to draw them."""
    kept: list[Series] = []
    for series in sorted(every, key=lambda series: (not series.is_picked, series.rank)):
        landmarks = (other.landmark for other in kept if other.landmark)
        if not series.landmark or all(drawn.are_apart(series.landmark, at) for at in landmarks):
            kept.append(series)
    return sorted(kept, key=lambda series: (series.is_picked, -series.rank))


def _line_style(series: Series) -> str:
    return f"bold {series.style}" if series.is_picked else series.style


def _name_style(series: Series) -> str:
    if series.is_picked:
        return f"bold reverse {series.style}"
    return "" if series.style == DIM else series.style


def _draw_line(drawn: _LogLog, series: Series) -> list[Place]:
    if series.is_joined:
        # What is off the bottom runs along it, as an exact store would not show at all.
        along = [(x, max(y, 10**drawn.y.low)) for x, y in series.points if y < math.inf]
        return drawn.line(along, _line_style(series))
    return drawn.line(series.theory, _line_style(series))


def _draw_points(drawn: _LogLog, series: Series, width: int, shows_outliers: bool) -> None:
    markers = series.marker if len(series.marker) > 1 else itertools.repeat(series.marker)
    marked = list(zip(series.points, markers, strict=False))
    if series.is_joined and len(marked) >= width / 4:  # they would hide their line
        marked = marked[::2]
    style = DIM if series.style == DIM else f"bold {series.style}"
    for point, marker in marked:
        drawn.point(point, marker, style, shows_outliers)


def _name_on_lines(drawn: _LogLog, lines: Sequence[tuple[Series, list[Place]]]) -> None:
    """The series on top chooses first. One with no room on its line is named beside a point."""
    covered: set[Place] = set()
    unnamed = []
    for series, line in reversed(lines):
        visible = sorted((place for place in line if place not in covered), reverse=True)
        covered.update(line)
        if not drawn.name_on(visible, series.name, _name_style(series)):
            unnamed.append(series)
    for series in unnamed:
        if not series.marker.isalnum():  # a legend explains a letter
            drawn.name(series.points[::-1], series.name, _name_style(series))


def _name_at_ends(drawn: _LogLog, every: Sequence[Series]) -> None:
    """The highest chooses first."""
    lines = [(series, [*(series.theory or series.points)][::-1]) for series in every]
    for series, points in sorted((each for each in lines if each[1]), key=lambda e: -e[1][0][1]):
        letter = next(filter(str.isalpha, series.marker), None)
        text = f"{series.name} ({letter.upper()})" if letter else series.name
        if not drawn.label(points[0], text, _name_style(series), (0, -1, 1, -2, 2)):
            drawn.name(points, text, _name_style(series))


def _explain(drawn: _LogLog, mark: Mark) -> None:
    point = drawn.within(mark.point)
    if mark.glyph.isalnum() and point != mark.point:
        drawn.label(point, "▽" if point[1] > mark.point[1] else "△", DIM, (0,))
    elif mark.text:
        style = mark.style.replace("reverse", "").strip()
        drawn.label(mark.point, mark.text, style, (0, -1, 1, -2, 2))


def legend(chart: Curves) -> Legend:
    lettered = [series for series in chart.series if series.marker.isalnum()]
    lettered.sort(key=lambda series: series.marker.swapcase())
    return [[(series.marker, f"bold {series.style}"), f" {series.name}"] for series in lettered]


def _scales(chart: Curves, width: int, height: int) -> tuple[_Scale, _Scale]:
    x, y = _Scale.of(chart.x), _Scale.of(chart.y)
    if chart.names == "at ends":  # the lines that reach the right edge get a margin there
        longest = max((len(series.name) for series in chart.series if series.theory), default=8)
        margin = min(longest + 2, 12)
        x = _Scale(x.low, x.high + (x.high - x.low) * margin / max(width - 7 - margin, 1))
    lines = [series.points for series in chart.series if series.is_joined and series.points]
    if any(all(value < chart.y.low for _, value in line) for line in lines):
        # A line that is all off the bottom gets a row to itself, which no tick can claim.
        y = _Scale(y.low - (y.high - y.low) / max(height - 4, 2), y.high)
    return x, y


def draw(pen: Pen, chart: Curves, width: int, height: int) -> list[Line]:
    below = pen.flow(legend(chart), width)[: max(height - 5, 0)] if chart.has_legend else []
    height -= len(below)
    drawn = _LogLog(pen, width, height, *_scales(chart, width, height), chart.y.is_tight)
    if chart.level:
        drawn.level(chart.level)
    shown = _with_room(drawn, chart.series)
    lines = [(series, _draw_line(drawn, series)) for series in shown]
    for series in shown:
        if series.marker:
            _draw_points(drawn, series, width, shows_outliers=len(shown) <= 4 or series.is_picked)
    for mark in chart.marks:
        if mark.glyph:
            drawn.mark(mark)
    if chart.names == "on lines":
        _name_on_lines(drawn, lines)
    elif chart.names == "at ends":
        _name_at_ends(drawn, shown)
    for mark in chart.marks:
        _explain(drawn, mark)
    if chart.cursor:
        drawn.cursor(chart.cursor)
    return drawn.lines(chart.x.ticks) + below
