"""Draw a TokenMap in a terminal: layers across, and tokens down. No two layers share a cell."""

from collections.abc import Sequence

from rich.cells import cell_len

from memtui.core import words
from memtui.core.chart import Legend, TokenMap
from memtui.core.words import BOLD, DIM, TARGET, WARNING, Cell
from memtui.draw.canvas import Canvas, StrokeBatch
from memtui.draw.pen import Line, Pen, fit, scrolled_to

# The least fall of each shade, as a share of the map's scale, with its glyph and its ASCII glyph.
_FALLS = ((0.7, "█", "#"), (0.4, "▓", "*"), (0.2, "▒", "="), (0.08, "░", ":"))
_RISE, _SAME = ("+", "cyan"), ("·", DIM)
_FALL_STYLE, _SILENCED = "green", "×"
_WIDEST, _LONGEST_LABEL, _DEEPEST = 6, 13, 2
_OVERHANG = 2  # columns for the last layer's number to run into
_MARGINS = _LONGEST_LABEL + 1 + _OVERHANG


def _shade(pen: Pen, chart: TokenMap, layer: int, position: int) -> tuple[str, str] | None:
    if (margin := chart.margins[layer][position]) is None:
        return None
    fall, is_telling = (chart.margin - margin) / chart.scale, layer and position
    for least, glyph, plain in _FALLS:
        if fall >= least:
            return plain if pen.ascii else glyph, _FALL_STYLE if is_telling else DIM
    return (_RISE[0], _RISE[1] if is_telling else DIM) if -fall >= _FALLS[-2][0] else _SAME


def legend(pen: Pen, chart: TokenMap) -> Legend:
    if all(margin is None for row in chart.margins for margin in row):
        return [[("no cell is measured yet", DIM)]]
    falls: list[Cell] = [("falls ≥", DIM)]
    for least, glyph, plain in reversed(_FALLS):
        size = words.number(least * chart.scale, 2)
        falls += [" ", (plain if pen.ascii else glyph, _FALL_STYLE), (f" {size} ", DIM)]
    mark: list[Cell] = [(_SILENCED, WARNING), (" has a silence", DIM)]
    last: list[Cell] = mark if chart.silenced else [("grey: can hurt any prompt", DIM)]
    return [falls, [_RISE, (" rises", DIM)], last]  # no more fits 80 columns


def _labels(pen: Pen, chart: TokenMap, positions: range) -> list[str]:
    return [
        pen.cut(
            f"{n:>{len(str(positions[-1]))}} {words.token(chart.tokens[n], pen.ascii)}",
            _LONGEST_LABEL,
        )
        for n in positions
    ]


def _block(
    pen: Pen, chart: TokenMap, layers: range, positions: range, width: int, depth: int = 1
) -> list[Line]:
    """Draw these layers and tokens, with `depth` rows a token, above the layers' numbers."""
    labels = _labels(pen, chart, positions)
    gutter = max(map(cell_len, [*labels, "layer"])) + 1
    pitch = min(max((width - gutter - _OVERHANG) // len(layers), 1), _WIDEST)
    canvas = Canvas(pen, pitch * len(layers) + _OVERHANG, depth * len(positions))
    cells = StrokeBatch()
    places = {
        (layer, position): (
            range(across * pitch, (across + 1) * pitch),
            range(canvas.height - (down + 1) * depth, canvas.height - down * depth),
        )
        for across, layer in enumerate(layers)
        for down, position in enumerate(positions)
    }
    for place, (columns, rows) in places.items():
        if shade := _shade(pen, chart, *place):
            is_a_mark = shade[0] in (_SAME[0], _RISE[0])
            cells.fill(*shade, *((columns[:1], rows[-1:]) if is_a_mark else (columns, rows)))
    canvas.draw(cells)
    for place, (columns, rows) in places.items():
        canvas.mark_target(columns, rows, place)
        if place in chart.silenced:
            canvas.write(columns[-1], rows[-1], _SILENCED, f"{WARNING} reverse")
        if place == chart.picked:
            canvas.write(columns[0], rows[-1], "◉", f"{TARGET} reverse")
    layer, position = chart.picked or (-1, -1)
    stride = next(n for n in (1, 2, 5) if n * pitch > len(str(layers[-1])))
    numbered = [n for n in (layer, *layers) if n in layers and (n == layer or n % stride == 0)]
    ticks = {(n - layers[0]) * pitch: str(n) for n in numbered}
    _, [numbers] = canvas.axes(ticks, {}, gutter, lines="", starts_labels=True)
    lines = []
    for row, shades in enumerate(canvas.rows()):
        down, is_first = row // depth, row % depth == 0
        label = pen.line((labels[down] * is_first, TARGET if positions[down] == position else ""))
        lines.append(fit(label, gutter) + shades)
    for row, is_cut, arrow in (
        (0, positions[0] > 0, "▴"),
        (-1, positions.stop < len(chart.tokens), "▾"),
    ):
        if is_cut:
            lines[row] = fit(lines[row], gutter + canvas.width - 1) + pen.line((arrow, BOLD))
    return [*lines, pen.line(("layer".ljust(gutter) + numbers[gutter:], DIM))]


def draw(pen: Pen, chart: TokenMap, width: int, height: int) -> list[Line]:
    """Draw the whole map if it fits, and otherwise the part around the picked cell."""
    layer, position = chart.picked or (0, 0)
    tokens, layers = range(len(chart.tokens)), range(len(chart.margins))
    positions = tokens[scrolled_to(position, len(tokens), max(height - 1, 1))]
    shown = layers[scrolled_to(layer, len(layers), max(width - _MARGINS, 1))]
    depth = min(max((height - 1) // len(positions), 1), _DEEPEST)
    return _block(pen, chart, shown, positions, width, depth)


def rows_needed(tokens: int, most: int) -> int:
    """Return the rows that a map of this many tokens can use, up to `most`."""
    return min(1 + tokens * min(max((most - 1) // tokens, 1), _DEEPEST), most)


def printed(pen: Pen, chart: TokenMap, width: int) -> Sequence[Line]:
    """Draw the whole map for a report, in several bands of layers if need be."""
    layers, across = range(len(chart.margins)), width - _MARGINS
    bands = (layers[first : first + across] for first in range(0, len(layers), across))
    return [
        line for band in bands for line in _block(pen, chart, band, range(len(chart.tokens)), width)
    ]
