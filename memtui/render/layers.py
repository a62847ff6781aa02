"""A cache plan's error, layer by layer."""

import math
from collections.abc import Sequence

from memtui.render import words
from memtui.render.pen import ACCENT, DIM, TARGET, Line, Pen

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_MARGIN, _WIDEST_BAR = 7, 5


def error_chart(
    pen: Pen, errors: Sequence[tuple[int, float]], layers: Sequence[int], width: int, height: int
) -> list[Line]:
    """Bars from 0, with the worst in red. Layers that share a column show their largest."""
    known, room, rows = dict(errors), max(width - _MARGIN - 1, 1), max(height - 1, 1)
    each = math.ceil(len(layers) / room)
    groups = [layers[start : start + each] for start in range(0, len(layers), each)]
    bars = [max(known.get(number, 0.0) for number in group) for group in groups]
    top = max((bar for bar in bars if bar < math.inf), default=0.0) or 1.0
    step = min(room // len(bars), _WIDEST_BAR)
    thick, worst = max(step - 1, 1), max(bars)
    eighths = [max(round(8 * rows * min(bar / top, 1)), bar > 0) for bar in bars]
    lines = []
    for row in reversed(range(rows)):
        tick = words.number(top, 2) if row == rows - 1 else "0" * (row == 0)
        cells = (
            (
                (_EIGHTHS[min(max(tall - 8 * row, 0), 8)] * thick).ljust(step),
                TARGET if bar == worst else ACCENT,
            )
            for bar, tall in zip(bars, eighths, strict=True)
        )
        lines.append(pen.line((tick.rjust(_MARGIN) + ("┤" if tick else "│"), DIM), *cells))
    stride = next(n for n in (1, 2, 5, 10, 20) if n * step > len(str(layers[-1])) + 1 or n == 20)
    numbers = "".join(str(group[0]).ljust(stride * step) for group in groups[::stride])
    return [*lines, pen.line(("layer".rjust(_MARGIN) + " " + numbers.rstrip(), DIM))]
