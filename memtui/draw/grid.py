"""A grid of characters with axes. The only importer of plotext, which draws the lines on it.

plotext is pinned to 5.3.2: in 6.1 a NaN in a line aborts the process. Its log axes misplace
points once limits are set, and a point far outside them takes seconds, so it is handed only
finite coordinates that lie on the grid.
"""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from memtui.core.words import DIM
from memtui.draw.pen import Line, Pen

Place = tuple[int, int]  # column and row, from the bottom left corner
_MARKERS = "●◉△▽•◘▲▼"
_UPPER_DOTS, _LOWER_DOTS = 0b00011011, 0b11100100


def _new_figure(width: int, height: int) -> Any:
    """All that we use of plotext's insides. Its public figure is global state, and gives text."""
    from plotext._figure import _figure_class  # 30 ms, which a report with no chart never spends

    figure = _figure_class()
    figure._limit_size(False, False)  # to that of the terminal
    figure.plot_size(width, height)
    return figure


def _glyphs(figure: Any) -> list[list[str]]:
    """Row by row from the bottom."""
    matrix = figure.monitor.matrix
    matrix.set_canvas = lambda: None  # skip building the ANSI text, most of the time it takes
    figure.monitor.build_plot()
    return matrix.marker


@functools.lru_cache(maxsize=256)
def _cells(
    points: tuple[tuple[float, float], ...], width: int, height: int
) -> tuple[tuple[int, int, str], ...]:
    """Cached line by line: a key press seldom changes more than one."""
    columns, rows = zip(*points, strict=True)
    # plotext's time goes with the area, so it gets only the part that the line crosses.
    right, top = min(int(max(columns)) + 2, width), min(int(max(rows)) + 2, height)
    left, bottom = min(int(min(columns)), right - 2), min(int(min(rows)), top - 2)
    figure = _new_figure(right - left, top - bottom)
    figure.frame(False)
    figure.xticks([])
    figure.yticks([])
    # plotext puts the limits at the centres of the outermost dots.
    figure.xlim(left - 0.25, right - 0.75)
    figure.ylim(bottom - 0.375, top - 0.625)
    figure.plot(list(columns), list(rows), marker="braille")
    return tuple(
        (left + column, bottom + row, glyph)
        for row, glyphs in enumerate(_glyphs(figure))
        for column, glyph in enumerate(glyphs)
        if glyph != " "
    )


def _without_braille(glyph: str) -> str:
    """It keeps to its half of the cell, and so to its side of a level line."""
    dots = ord(glyph) - 0x2800
    return "." if not dots & _UPPER_DOTS else ":" if dots & _LOWER_DOTS else "'"


class Grid:
    """`width` and `height` are those of the area inside the axes."""

    def __init__(self, pen: Pen, width: int, height: int, margin: int, ruled: bool = True) -> None:
        """Bars that stand on a line of their own are not `ruled` along the bottom."""
        self.pen, self._margin, self._ruled = pen, margin, ruled
        self.width, self.height = max(width - margin - 1, 2), max(height - (2 if ruled else 1), 2)
        self._grid = [[(" ", "")] * self.width for _ in range(self.height)]

    def line(self, points: Sequence[tuple[float, float]], style: str) -> list[Place]:
        """Join points, in fractions of a cell. Returns the cells that were drawn on."""
        cells = _cells(tuple(points), self.width, self.height)
        is_coarse = self.pen.ascii or self.pen.console
        for column, row, glyph in cells:
            under, its_style = self._grid[row][column]
            self._grid[row][column] = (
                _without_braille(glyph) if is_coarse else glyph,
                f"reverse {its_style}" if under == "█" else style,
            )
        return [(column, row) for column, row, _ in cells]

    def is_blank(self, column: int, row: int, length: int = 1) -> bool:
        fits = 0 <= row < self.height and 0 <= column <= self.width - length
        return fits and all(glyph == " " for glyph, _ in self._grid[row][column : column + length])

    def touches_text(self, column: int, row: int) -> bool:
        beside = (column - 1, column + 1)
        glyphs = (self._grid[row][x][0] for x in beside if 0 <= x < self.width)
        return any(glyph.isalnum() or glyph in _MARKERS for glyph in glyphs)

    def write(self, column: int, row: int, text: str, style: str) -> None:
        for offset, glyph in enumerate(self.pen.spell(text)):
            if 0 <= column + offset < self.width and 0 <= row < self.height:
                self._grid[row][column + offset] = (glyph, style)

    def label(self, column: int, rows: list[int], text: str, style: str) -> bool:
        """Write beside `column`, on the first of `rows` with room. With no room, do not."""
        size = len(self.pen.spell(text))
        for row, start in itertools.product(
            rows, (column + 1, column - size, column + 2, column - size - 1)
        ):
            if self.is_blank(start, row, size) and not (
                self.touches_text(start, row) or self.touches_text(start + size - 1, row)
            ):
                self.write(start, row, text, style)
                return True
        return False

    def lines(self, x_ticks: Mapping[int, str], y_ticks: Mapping[int, str]) -> list[Line]:
        """Of x labels that would touch, the earlier in `x_ticks` is kept."""
        lines = []
        for row in reversed(range(self.height)):
            axis = y_ticks.get(row, "").rjust(self._margin) + ("┤" if row in y_ticks else "│")
            runs = itertools.groupby(self._grid[row], key=lambda cell: cell[1])
            lines.append(
                self.pen.line(
                    (axis, DIM),
                    *(("".join(glyph for glyph, _ in run), style) for style, run in runs),
                )
            )
        rule, labels = ["─"] * self.width, [" "] * (self._margin + 1 + self.width)
        for column, text in x_ticks.items():
            start = max(0, min(self._margin + 1 + column - len(text) // 2, len(labels) - len(text)))
            if set(labels[max(start - 1, 0) : start + len(text) + 1]) == {" "}:
                labels[start : start + len(text)], rule[column] = text, "┬"
        if self._ruled:
            lines.append(self.pen.line((" " * self._margin + "└" + "".join(rule), DIM)))
        return [*lines, self.pen.line(("".join(labels), DIM))]
