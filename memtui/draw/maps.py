"""A map of ratios and a gallery of pictures, in a terminal, in shades that need no colour."""

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from memtui.core.chart import Framed, Gallery, Legend, RatioMap
from memtui.core.words import BOLD, DIM, TARGET, Cell
from memtui.draw.pen import Line, Pen, fit, length, side_by_side

_Place = tuple[int, int]  # layer, head
_TALL = 12  # layers; more are packed side by side, where there is room
_BETWEEN, _WIDEST = 2, 7  # columns: between blocks, and for a head
_INKS, _ASCII_INKS = " ░▒▓█", " .:+#"
CAPTION_ROWS = 2  # above and below a picture


class _Shade(NamedTuple):
    under: float
    glyph: str
    ascii: str
    style: str

    def cell(self, pen: Pen, size: int = 1) -> Cell:
        return (self.ascii if pen.ascii else self.glyph) * size, self.style


_SHADES = (
    _Shade(0.01, "█", "#", "green"),
    _Shade(0.1, "▓", "*", "green"),
    _Shade(1, "▒", "+", "green"),
    _Shade(10, "░", ":", DIM),
)
_BEYOND = _Shade(float("inf"), "·", ".", DIM)


def _shade(ratio: float) -> _Shade:
    return next((shade for shade in _SHADES if ratio < shade.under), _BEYOND)


def legend(pen: Pen) -> Legend:
    items: list[list[Cell]] = [[shade.cell(pen), (f" <{shade.under:g}", DIM)] for shade in _SHADES]
    return [*items, [_BEYOND.cell(pen), (f" ≥{_SHADES[-1].under:g}", DIM)]]


class _Sheet(NamedTuple):
    pen: Pen
    ratios: Mapping[_Place, float]
    gutter: int  # for the layers' numbers
    pitch: int  # columns for each head; above 1, the first is a gap that can hold a bracket
    picked: _Place | None
    depth: int = 1  # rows for each layer

    def numbers(self, heads: Sequence[int]) -> Line:
        """Every head's number if they fit, or else the picked one's and evenly spaced ones."""
        room = self.pitch * len(heads) + 1
        digits = len(str(heads[-1]))
        stride = next(n for n in (1, 2, 4, 8, 16) if n * self.pitch > digits + (self.pitch == 1))
        cells = [(" ", DIM)] * room
        own = self.picked[1] if self.picked else None
        for column, head in sorted(enumerate(heads), key=lambda item: item[1] != own):
            text, start = str(head), column * self.pitch + (self.pitch > 1)
            start = max(min(start, room - len(text)), 0)
            around = cells[max(start - 1, 0) : start + len(text) + 1]
            if (head == own or column % stride == 0) and all(cell[0] == " " for cell in around):
                cells[start : start + len(text)] = [
                    (c, TARGET if head == own else DIM) for c in text
                ]
        return self._joined([(" " * self.gutter, ""), *cells])

    def row(self, layer: int, heads: Sequence[int], has_number: bool = True) -> Line:
        own = self.picked[1] if self.picked and self.picked[0] == layer else None
        number = (f"{layer} " if self.pitch == 1 else str(layer)) if has_number else ""
        cells: list[Cell] = [(number.rjust(self.gutter), DIM if own is None else TARGET)]
        size, gap = max(self.pitch - 1, 1), (" ", DIM)
        for head in heads:
            ratio = self.ratios.get((layer, head))
            cell = (" " * size, DIM) if ratio is None else _shade(ratio).cell(self.pen, size)
            if self.pitch == 1:
                cells.append(("◉", TARGET) if head == own else cell)
            else:
                cells += [("[", TARGET) if head == own else gap, cell]
                gap = ("]", TARGET) if head == own else (" ", DIM)
        return self._joined([*cells, gap])

    def _joined(self, cells: Sequence[Cell]) -> Line:
        runs = itertools.groupby(cells, key=lambda cell: cell[1])
        return self.pen.line(*(("".join(cell[0] for cell in run), style) for style, run in runs))

    def block(self, layers: Sequence[int], heads: Sequence[int]) -> list[Line]:
        lines = [self.numbers(heads)]
        for layer in layers:
            lower = self.row(layer, heads, has_number=False)
            lines += [self.row(layer, heads), *[lower] * (self.depth - 1)]
        return lines


def _around(items: Sequence[int], picked: int | None, room: int) -> Sequence[int]:
    middle = items.index(picked) if picked in items else 0
    first = max(0, min(middle - room // 2, len(items) - room))
    return items[first : first + room]


def _scrolled(
    sheet: _Sheet, layers: Sequence[int], heads: Sequence[int], across: int, width: int, height: int
) -> list[Line]:
    layer, head = sheet.picked or (None, None)
    is_cut = len(layers) > height - 1 or len(heads) > across
    down = _around(layers, layer, max(height - 1 - is_cut, 1))
    along = _around(heads, head, across)
    lines = sheet.block(down, along)
    if is_cut:
        parts = [
            f"{name} {shown[0]}–{shown[-1]}/{len(whole)}"
            for name, shown, whole in (("layers", down, layers), ("heads", along, heads))
            if len(shown) < len(whole)
        ]
        if len(text := " ".join(parts)) > width:
            text = text.replace("layers ", "L ").replace("heads ", "H ")
        lines.append(sheet.pen.line((text, BOLD)))
    return lines[:height]


def _packed(sheet: _Sheet, layers: Sequence[int], heads: Sequence[int], blocks: int) -> list[Line]:
    each, tall = length(sheet.numbers(heads)) + _BETWEEN, -(-len(layers) // blocks)
    drawn = [sheet.block(layers[i : i + tall], heads) for i in range(0, len(layers), tall)]
    return [
        [segment for part in parts[:-1] for segment in fit(part, each)] + parts[-1]
        for parts in itertools.zip_longest(*drawn, fillvalue=Line())
    ]


def _places(chart: RatioMap) -> tuple[list[int], list[int]]:
    return sorted({layer for layer, _ in chart.ratios}), sorted({head for _, head in chart.ratios})


def _gutter(layers: Sequence[int], pitch: int) -> int:
    return len(str(layers[-1])) + (pitch == 1)


def _blocks(layers: Sequence[int], height: int) -> int:
    return -(-len(layers) // max(height - 1, 1))


def whole_size(chart: RatioMap, height: int, pitch: int) -> tuple[int, int]:
    """The columns and rows that show every head within this height, at `pitch` columns a head."""
    layers, heads = _places(chart)
    blocks, each = _blocks(layers, height), _gutter(layers, pitch) + pitch * len(heads) + 1
    return blocks * (each + _BETWEEN) - _BETWEEN, 1 + -(-len(layers) // blocks)


def ratio_map(pen: Pen, chart: RatioMap, width: int, height: int) -> list[Line]:
    """Layers down, in blocks side by side if need be; or else the part around the picked head."""
    layers, heads = _places(chart)
    fitting = (n for n in range(_WIDEST, 0, -1) if whole_size(chart, height, n)[0] <= width)
    if pitch := next(fitting, None):
        depth = max(min((pitch - 1) // 2, height // 2 // len(layers)), 1)  # up to a square
        sheet = _Sheet(pen, chart.ratios, _gutter(layers, pitch), pitch, chart.picked, depth)
        return _packed(sheet, layers, heads, _blocks(layers, height))
    sheet, across = _narrowed(pen, chart, width)
    return _scrolled(sheet, layers, heads, across, width, height)


def _narrowed(pen: Pen, chart: RatioMap, width: int) -> tuple[_Sheet, int]:
    """A sheet for this width, and how many heads go across it."""
    layers, heads = _places(chart)
    pitch = max(1, min((width - len(str(layers[-1])) - 1) // len(heads), 3))
    sheet = _Sheet(pen, chart.ratios, _gutter(layers, pitch), pitch, chart.picked)
    return sheet, max((width - sheet.gutter - 1) // pitch, 1)


def printed_map(pen: Pen, chart: RatioMap, width: int) -> list[Line]:
    """All of it and its legend, on as many rows as that takes."""
    (layers, heads), (sheet, across) = _places(chart), _narrowed(pen, chart, width)
    lines: list[Line] = []
    for band in (heads[first : first + across] for first in range(0, len(heads), across)):
        room = (width + _BETWEEN) // (length(sheet.numbers(band)) + _BETWEEN)
        blocks = max(1, min(room, _blocks(layers, _TALL + 1)))
        lines += [Line(), *_packed(sheet, layers, band, blocks)]
    return lines[1:] + pen.flow([[("median", DIM)], *legend(pen)], width)


def _enlargement(chart: Gallery, width: int, height: int) -> int:
    pixels = chart.pictures[0].pixels
    if chart.pixels_are_cells or not pixels:
        return 1
    across = (width // len(chart.pictures) - 1) // (2 * len(pixels[0]))
    return max(1, min(across, (height - CAPTION_ROWS) // len(pixels)))


def gallery_height(chart: Gallery, width: int, height: int) -> int:
    """The rows that it takes, given this much room."""
    return _enlargement(chart, width, height) * len(chart.pictures[0].pixels or ()) + CAPTION_ROWS


def gallery(pen: Pen, chart: Gallery, width: int, height: int) -> list[Line]:
    """Ink beyond blank or full is clipped."""
    each, scale = width // len(chart.pictures), _enlargement(chart, width, height)
    rows, inks = (
        gallery_height(chart, width, height) - CAPTION_ROWS,
        _ASCII_INKS if pen.ascii else _INKS,
    )

    def shaded(pixels: Sequence[float]) -> str:
        is_square = not chart.pixels_are_cells and each >= 2 * len(pixels)
        wide = 2 * scale if is_square else scale
        return "".join(inks[round(min(max(ink, 0), 1) * (len(inks) - 1))] * wide for ink in pixels)

    def column(picture: Framed) -> list[Line]:
        drawn = [shaded(row) for row in picture.pixels or () for _ in range(scale)] or [""] * rows
        said, style = (picture.caption, "") if isinstance(picture.caption, str) else picture.caption
        caption = said if len(said) < each else said.partition(" ")[0], style
        cells = [picture.name, *((row, picture.style) for row in drawn), caption]
        return [pen.centred(cell, each) for cell in cells]

    lines = side_by_side(*map(column, chart.pictures))
    return [Line()] * ((height - len(lines)) // 2) + lines
