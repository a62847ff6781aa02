"""A cache plan's error, layer by layer."""

import math
from collections.abc import Sequence

from memtui.render.bars import labelled_bars
from memtui.render.pen import Line, Pen

_MARGIN = 8


def error_chart(
    pen: Pen, errors: Sequence[tuple[int, float]], layers: Sequence[int], width: int, height: int
) -> list[Line]:
    """Bars from 0, with the worst in red. Layers that share a column show their largest."""
    known, each = dict(errors), math.ceil(len(layers) / max(width - _MARGIN, 1))
    groups = [layers[start : start + each] for start in range(0, len(layers), each)]
    bars = [(str(group[0]), max(known.get(number, 0.0) for number in group)) for group in groups]
    return labelled_bars(pen, bars, width, height, mark_tallest=True)
