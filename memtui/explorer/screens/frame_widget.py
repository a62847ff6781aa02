"""The widget that shows a frame, and repaints only the cells that changed."""

from collections.abc import Sequence

from rich.segment import Segment
from rich.style import Style
from textual.geometry import Region
from textual.strip import Strip
from textual.widget import Widget

from memtui.draw.pen import Line, length
from memtui.explorer.sidebar import sidebar_width

_PLAIN = Style()


def _changed_span(old: Line, new: Line) -> tuple[int, int]:
    """Return the (start, end) columns of `new` that differ from `old`, in whole segments."""
    shared = min(len(old), len(new))
    head = next((i for i in range(shared) if old[i] != new[i]), shared)
    tail = next((i for i in range(shared - head) if old[-1 - i] != new[-1 - i]), shared - head)
    return length(new[:head]), length(new[: len(new) - tail])


class SidebarEdge(Widget):
    """An empty widget under the frame, as wide as the sidebar.

    Textual sends a changed line from the nearest widget's edge on its left. With this edge, a
    sidebar that has not changed is not sent again.
    """

    def fit_to(self, lines: Sequence[Line], width: int) -> None:
        # Textual would blank a wide character that lay across the edge. Every line fills the width,
        # so a line with such a character has fewer characters than that.
        self.display = all(sum(len(part.text) for part in line) == width for line in lines)
        self.styles.width = sidebar_width(width)


class FrameWidget(Widget):
    """Shows a frame, and repaints only the changed span of each line, to be quick over SSH."""

    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.lines: Sequence[Line] = ()

    def show(self, lines: Sequence[Line]) -> None:
        old, self.lines = self.lines, lines
        if len(old) != len(lines) or (old and length(old[0]) != length(lines[0])):
            self.refresh()
            return
        changed = []
        for row, (before, after) in enumerate(zip(old, lines, strict=True)):
            if before != after:
                start, end = _changed_span(before, after)
                changed.append(Region(start, row, end - start, 1))
        if changed:
            self.refresh(*changed)

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else []
        # Textual's filters expect every segment to have a style.
        merged = [Segment(text, style or _PLAIN) for text, style, _ in Segment.simplify(line)]
        return Strip(merged).adjust_cell_length(self.size.width, _PLAIN)
