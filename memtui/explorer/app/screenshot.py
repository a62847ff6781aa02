"""A frame as an SVG picture."""

import io
import re
from collections.abc import Sequence

from rich.console import Console
from rich.segment import SegmentLines
from rich.terminal_theme import TerminalTheme

from memtui.draw.pen import Line, length

_COLOURS = [
    (40, 44, 52),
    (240, 105, 115),
    (140, 200, 120),
    (229, 192, 110),
    (90, 160, 240),
    (205, 130, 225),
    (80, 195, 210),
    (215, 218, 224),
]
THEME = TerminalTheme((22, 24, 29), _COLOURS[-1], _COLOURS)


def to_svg(lines: Sequence[Line]) -> str:
    console = Console(
        file=io.StringIO(), width=length(lines[0]), record=True, force_terminal=True, no_color=False
    )
    console.print(SegmentLines(lines, new_lines=True))
    svg = console.export_svg(title="memtui", theme=THEME, unique_id="memtui")
    # Some viewers try only the first font, and with a proportional one the axis labels slide.
    svg = svg.replace("Fira Code, monospace", "monospace")
    return re.sub(r"@font-face \{.*?\}", "", svg, flags=re.S)  # it would fetch a font when opened
