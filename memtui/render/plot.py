"""A grid of characters with axes. The only importer of plotext, which draws the marks on it.

plotext is pinned to 5.3.2: in 6.1 a NaN in a line aborts the process. Its log axes misplace
points once limits are set, and a point far outside them takes seconds, so it is handed only
finite coordinates that lie on the grid.
"""

import functools
import itertools
from collections.abc import Mapping
from typing import NamedTuple

from plotext._figure import _figure_class

from memtui.render.pen import DIM, Line, Pen

DOTS = "braille"


class Mark(NamedTuple):
    """Points in cells from the bottom left corner; fractions count where the marker is DOTS."""

    columns: tuple[float, ...]
    rows: tuple[float, ...]
    marker: str | tuple[str, ...]
    style: str
    joined: bool = False
    filled_to: int | None = None  # each point is a bar, up or down from the line under this row


class _Figure(_figure_class):  # type: ignore[misc]
    """All that we use of plotext's insides. Its public figure is global state, and gives text."""

    def __init__(self, width: int, height: int) -> None:
        super().__init__()
        self._limit_size(False, False)  # to that of the terminal
        self.plot_size(width, height)

    def glyphs(self) -> list[list[str]]:
        """Row by row from the bottom."""
        matrix = self.monitor.matrix
        matrix.set_canvas = lambda: None  # skip building the ANSI text, most of the time it takes
        self.monitor.build_plot()
        return matrix.marker


@functools.lru_cache(maxsize=256)
def _cells(mark: Mark, width: int, height: int) -> tuple[tuple[int, int, str], ...]:
    """Cached mark by mark: a key press seldom changes more than one."""
    left, right = int(min(mark.columns)), min(int(max(mark.columns)) + 2, width)
    left = min(left, right - 2)
    figure = _Figure(right - left, height)
    figure.frame(False)
    figure.xticks([])
    figure.yticks([])
    # plotext puts the limits at the centres of the outermost dots.
    across, up = (0.25, 0.375) if mark.marker == DOTS else (0, 0)
    figure.xlim(left - across, right - 1 + across)
    figure.ylim(-up, height - 1 + up)
    draw = figure.plot if mark.joined else figure.scatter
    marker = mark.marker if isinstance(mark.marker, str) else list(mark.marker)
    # It reads a level of 1 as "True", which means 0.
    level = False if mark.filled_to is None else mark.filled_to + 1e-3
    draw(list(mark.columns), list(mark.rows), marker=marker, fillx=level)
    return tuple(
        (left + column, row, glyph)
        for row, glyphs in enumerate(figure.glyphs())
        for column, glyph in enumerate(glyphs)
        if glyph != " "
    )


class Plot:
    """`width` and `height` are those of the area inside the axes."""

    def __init__(self, pen: Pen, width: int, height: int, margin: int) -> None:
        self.pen, self._margin = pen, margin
        self.width, self.height = max(width - margin - 1, 2), max(height - 2, 2)
        self._grid = [[(" ", "")] * self.width for _ in range(self.height)]

    def draw(self, mark: Mark) -> None:
        if mark.marker == DOTS and self.pen.ascii:
            mark = mark._replace(marker=".")
        for column, row, glyph in _cells(mark, self.width, self.height) if mark.columns else ():
            under, its_style = self._grid[row][column]
            across_a_bar = under == "█" and mark.joined
            self._grid[row][column] = (
                glyph,
                f"reverse {its_style}" if across_a_bar else mark.style,
            )

    def is_blank(self, column: int, row: int, length: int = 1) -> bool:
        fits = 0 <= row < self.height and 0 <= column <= self.width - length
        return fits and all(glyph == " " for glyph, _ in self._grid[row][column : column + length])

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
            if self.is_blank(start, row, size):
                around = self._grid[row][max(start - 1, 0) : start + size + 1]
                if not any(glyph.isalnum() for glyph, _ in around):  # it would read as one word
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
        axis = " " * self._margin + "└" + "".join(rule)
        return [*lines, self.pen.line((axis, DIM)), self.pen.line(("".join(labels), DIM))]
