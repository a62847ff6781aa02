"""Lines of styled text. They are never parsed as markup, so a user's text stays text."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from rich.cells import cached_cell_len, cell_len, set_cell_size
from rich.segment import Segment
from rich.style import Style

from memtui.core.words import ACCENT, DIM, Cell
from memtui.draw.spelling import is_linux_console, to_ascii, to_console

Line = list[Segment]
_AFTER_A_QUOTE = re.compile(r"""(?<=['"])(?<![^\s(]['"]) """)  # the space in a token: ' Paris'


def length(line: Line) -> int:
    return sum([cached_cell_len(segment.text) for segment in line])


def fit(line: Line, width: int) -> Line:
    """Pad or cut a line to `width` cells."""
    if (spare := width - length(line)) < 0:
        return Segment.adjust_line_length(line, max(width, 0))
    return [*line, Segment(" " * spare)] if spare else [*line]  # quicker than Rich's padding


def plain(lines: Sequence[Line]) -> str:
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def scrolled_to(picked: int, count: int, room: int) -> slice:
    """Return a slice of `room` items out of `count`, with index `picked` near its middle."""
    first = max(0, min(picked - room // 2, count - room))
    return slice(first, first + room)


def side_by_side(*blocks: Sequence[Line]) -> list[Line]:
    """Join blocks of equal height. Each line must fill the width of its block."""
    return [[segment for part in parts for segment in part] for parts in zip(*blocks, strict=True)]


@lru_cache(maxsize=256)  # most paragraphs are the same from one frame to the next
def _wrapped(text: str, width: int) -> tuple[str, ...]:
    rows = textwrap.wrap(_AFTER_A_QUOTE.sub("\0", text), width, break_on_hyphens=False)
    return tuple(row.replace("\0", " ") for row in rows)


def _spelt(text: str, is_ascii: bool, is_console: bool) -> str:
    return to_ascii(text) if is_ascii else to_console(text) if is_console else text


@lru_cache(maxsize=1024)  # most cells are the same from one frame to the next
def _segment(cell: Cell, is_ascii: bool, is_console: bool) -> Segment:
    text, style = (cell, "") if isinstance(cell, str) else cell
    return Segment(_spelt(text, is_ascii, is_console), Style.parse(style) if style else None)


@dataclass(frozen=True)
class Pen:
    """Builds styled lines, respelling any characters that the terminal lacks.

    All text goes through a pen before it is measured, since ASCII spellings are longer.
    """

    ascii: bool = False
    console: bool = False  # the Linux console, whose font has 256 glyphs
    draws_charts: bool = True  # or else charts are left blank, so that plotext is not imported
    # To find what was clicked, the frame is drawn again by a pen that collects targets here.
    targets: list[object] | None = field(default=None, compare=False)

    @classmethod
    def for_terminal(cls, is_ascii: bool) -> "Pen":
        return cls(is_ascii, is_linux_console())

    def spell(self, text: str) -> str:
        return _spelt(text, self.ascii, self.console)

    def line(self, *cells: Cell) -> Line:
        return [_segment(cell, self.ascii, self.console) for cell in cells]

    def clickable(self, line: Line, target: object) -> Line:
        """Return the line, marked with `target` if this pen collects targets."""
        if self.targets is None or target is None:
            return line
        self.targets.append(target)
        mark = Style(meta={"target": len(self.targets) - 1})
        return list(Segment.apply_style(line, post_style=mark))

    def target_at(self, line: Line, column: int) -> object:
        """Return the target in this column of a line that this pen drew, or None."""
        style = next(reversed(fit(line, column + 1))).style
        index = style.meta.get("target") if style else None
        return None if index is None or self.targets is None else self.targets[index]

    def wrap(self, text: str, width: int, style: str = "", term: Cell = "") -> list[Line]:
        """Wrap a paragraph. A `term` starts the first line, and the others are indented as far."""
        first = self.line(term) if term else []
        rest = self.line(" " * length(first)) if term else []
        rows = _wrapped(self.spell(text), max(width - length(first), 8))
        return [(rest if n else first) + self.line((row, style)) for n, row in enumerate(rows)]

    def first(self, lines: Sequence[Line], most: int, width: int, more: str = "…") -> list[Line]:
        """Return the first `most` lines, ending in `more` if some are left out."""
        shown, end = list(lines[:most]), self.line((more, DIM))
        if shown and len(lines) > most:
            shown[-1] = fit(shown[-1], min(length(shown[-1]), width - length(end))) + end
        return shown

    def brief(self, text: str, width: int, most: int, style: str = "") -> list[Line]:
        """Wrap text to at most `most` lines, ending in dots if it needs more."""
        return self.first(self.wrap(text, width, style), most, width)

    def cut(self, text: str, room: int) -> str:
        """Return the text respelled, and cut to end in dots if it is wider than `room` cells."""
        text, dots = self.spell(text), self.spell("…")
        return text if cell_len(text) <= room else set_cell_size(text, room - len(dots)) + dots

    def apart(self, left: Cell, right: Cell, width: int) -> Line:
        """Return a `width`-wide line with `left` and `right` at its ends, cutting `left` to fit."""
        end = self.line(right)
        return fit(self.line(left), width - length(end) - 1) + self.line(" ") + end

    def centred(self, cell: Cell, width: int) -> Line:
        line = self.line(cell)
        return fit(self.line(" " * ((width - length(line)) // 2)) + line, width)

    def flow(self, items: Sequence[Sequence[Cell]], width: int) -> list[Line]:
        """Lay out items two spaces apart, on as many lines as they need."""
        lines: list[Line] = []
        for item in (self.line(*cells) for cells in items):
            if lines and length(lines[-1]) + 2 + length(item) <= width:
                lines[-1] += self.line("  ") + item
            else:
                lines.append(item)
        return lines

    def table(
        self, header: Sequence[str], rows: Sequence[Sequence[Cell]], width: int = 10_000
    ) -> list[Line]:
        """Lay out a table without its empty columns, dropping columns from the right to fit.

        The first column is kept even if it is wider than `width`. A column whose heading starts
        with "<" is aligned left, and the others right.
        """
        # Not rich.table: it takes 25 times as long, 6 ms for 9 × 7 cells, of a 15 ms repaint.
        lines: list[Line] = [[] for _ in range(len(rows) + 1)]
        used = 0
        for index, heading in enumerate(header):
            cells = [
                self.line((heading.removeprefix("<"), DIM)),
                *(self.line(row[index]) for row in rows),
            ]
            if not any(map(length, cells[1:])):
                continue
            widest, gap = max(map(length, cells)), 2 if used else 0
            if used and used + gap + widest > width:
                break
            used += gap + widest
            for line, cell in zip(lines, cells, strict=True):
                spare = widest - length(cell)
                before, after = (0, spare) if heading.startswith("<") else (spare, 0)
                line += [Segment(" " * (gap + before)), *cell, Segment(" " * after)]
        return lines

    def meter(self, share: float, width: int, style: str = ACCENT) -> Line:
        filled = round(min(max(share, 0), 1) * width)
        return self.line(("━" * filled, style), ("─" * (width - filled), DIM))
