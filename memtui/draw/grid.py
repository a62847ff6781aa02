"""A grid of characters with axes. The only importer of plotext, which draws the lines on it.

Its figures take time with their area, and their log axes misplace points, so only the routines
under them are used: those that join dots, and group them into glyphs. They are private, so plotext
is pinned to 5.3.2. They are handed only finite coordinates that lie on the grid.
"""

import functools
import itertools
import math
from collections.abc import Mapping, Sequence

from memtui.core.words import DIM
from memtui.draw.pen import Line, Pen

Place = tuple[int, int]  # column and row, from the bottom left corner
Cells = tuple[tuple[int, int, str], ...]  # column, row and glyph
_MARKERS = "●◉○△▽•◘▲▼"
_UPPER_DOTS, _LOWER_DOTS = 0b00011011, 0b11100100


@functools.lru_cache(maxsize=256)
def _cells(points: tuple[tuple[float, float], ...]) -> Cells:
    """Cached line by line: a key press seldom changes more than one."""
    from plotext import _utility as plotext  # 30 ms, which a report with no chart never spends

    # A cell has 2 × 4 dots, and whole coordinates are in its middle.
    across = [math.floor(round(2 * column + 1, 8)) for column, _ in points]
    up = [math.floor(round(4 * row + 2, 8)) for _, row in points]
    across, up, _ = plotext.get_lines(across, up, points)
    columns, rows, dots = plotext.hd_group(across, up, [2] * len(up), [4] * len(up))
    return tuple(zip(columns, rows, map(plotext.get_hd_marker, dots), strict=True))


def _without_braille(cells: Cells) -> Cells:
    """Each keeps to its half of the cell, and so to its side of a level line.

    A steep stretch is steps and slashes, since its dots would not be seen as a line.
    """
    places, spelled = {(column, row) for column, row, _ in cells}, []
    for column, row, glyph in cells:
        dots = ord(glyph) - 0x2800
        plain = "." if not dots & _UPPER_DOTS else ":" if dots & _LOWER_DOTS else "'"
        if sum((column + step, row) in places for step in range(-3, 4)) <= 3:
            above = (step for step in (1, -1, 0) if (column + step, row + 1) in places)
            plain = {1: "/", -1: "\\", 0: "|", None: "_"}[next(above, None)]
        spelled.append((column, row, plain))
    return tuple(spelled)


class Grid:
    """`width` and `height` are those of the area inside the axes."""

    def __init__(self, pen: Pen, width: int, height: int, margin: int, ruled: bool = True) -> None:
        """Bars that stand on a line of their own are not `ruled` along the bottom."""
        self.pen, self._margin, self._ruled = pen, margin, ruled
        self.width, self.height = max(width - margin - 1, 2), max(height - (2 if ruled else 1), 2)
        self._grid = [[(" ", "")] * self.width for _ in range(self.height)]

    def line(self, points: Sequence[tuple[float, float]], style: str) -> list[Place]:
        """Join points, in fractions of a cell. Returns the cells that were drawn on."""
        cells = _cells(tuple(points))
        if self.pen.ascii or self.pen.console:
            cells = _without_braille(cells)
        for column, row, glyph in cells:
            under, its_style = self._grid[row][column]
            self._grid[row][column] = glyph, f"reverse {its_style}" if under == "█" else style
        return [(column, row) for column, row, _ in cells]

    def holds_only(self, glyph: str, column: int, row: int, length: int) -> bool:
        if not (0 <= row < self.height and 0 <= column <= self.width - length):
            return False
        return {each for each, _ in self._grid[row][column : column + length]} == {glyph}

    def is_blank(self, column: int, row: int, length: int = 1) -> bool:
        return self.holds_only(" ", column, row, length)

    def touches_text(self, column: int, row: int) -> bool:
        beside = (column - 1, column + 1)
        glyphs = (self._grid[row][x][0] for x in beside if 0 <= x < self.width)
        return any(glyph.isalnum() or glyph in _MARKERS for glyph in glyphs)

    def write(self, column: int, row: int, text: str, style: str) -> None:
        for offset, glyph in enumerate(self.pen.spell(text)):
            if 0 <= column + offset < self.width and 0 <= row < self.height:
                self._grid[row][column + offset] = (glyph, style)

    def label(self, column: int, row: int, text: str, style: str) -> bool:
        """Write beside this cell. With no room, do not."""
        size = len(self.pen.spell(text))
        for start in (column + 1, column - size, column + 2, column - size - 1):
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
            gap = 2 if " " in text else 1  # or "1 kB 10 kB" would read as one
            if set(labels[max(start - gap, 0) : start + len(text) + gap]) == {" "}:
                labels[start : start + len(text)], rule[column] = text, "┬"
        if self._ruled:
            lines.append(self.pen.line((" " * self._margin + "└" + "".join(rule), DIM)))
        return [*lines, self.pen.line(("".join(labels), DIM))]
