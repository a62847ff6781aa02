"""A frame as a bitmap. Block and line glyphs are drawn, as terminals do, so that they join up."""

import functools
from collections.abc import Sequence

from PIL import Image, ImageDraw, ImageFont
from rich.style import Style

from memtui.draw.pen import Line, length
from memtui.explorer.exporting import THEME

Colour = tuple[int, ...]

WIDTH, HEIGHT, MARGIN = 10, 20, 10
_SHADES = {"░": 0.25, "▒": 0.5, "▓": 0.75}
_BANDS = {glyph: (1 - n / 8, 1.0) for n, glyph in enumerate("▁▂▃▄▅▆▇█", start=1)}
_BANDS |= {"▀": (0, 0.5), "▔": (0, 0.125), "━": (0.4, 0.6)}
_ARMS = {"─": "lr", "│": "ud", "╭": "rd", "╮": "ld", "╰": "ru", "╯": "lu", "└": "ru"}
_ARMS |= {"├": "udr", "┤": "udl", "┬": "lrd", "┌": "rd", "┐": "ld", "┘": "lu"}
_BRAILLE_DOTS = [(0, 0), (0, 1), (0, 2), (1, 0), (1, 1), (1, 2), (0, 3), (1, 3)]


@functools.cache
def _font(bold: bool) -> ImageFont.FreeTypeFont:
    return ImageFont.truetype(f"DejaVuSansMono{'-Bold' * bold}.ttf", 16)


def _mix(ink: Colour, paper: Colour, share: float) -> Colour:
    return tuple(round(a * share + b * (1 - share)) for a, b in zip(ink, paper, strict=True))


@functools.cache
def _cell(glyph: str, style: Style) -> Image.Image:
    ink: Colour = style.color.get_truecolor(THEME) if style.color else THEME.foreground_color
    paper: Colour = THEME.background_color
    ink = _mix(ink, paper, 0.55 if style.dim else 1)
    if style.reverse:
        ink, paper = paper, ink
    image = Image.new("RGB", (WIDTH, HEIGHT), _mix(ink, paper, _SHADES.get(glyph, 0)))
    pen, middle = ImageDraw.Draw(image), (WIDTH // 2, HEIGHT // 2)
    if glyph in _BANDS:
        top, bottom = _BANDS[glyph]
        pen.rectangle((0, round(top * HEIGHT), WIDTH, round(bottom * HEIGHT) - 1), ink)
    elif glyph in _ARMS:
        ends = {
            "l": (0, middle[1]),
            "r": (WIDTH, middle[1]),
            "u": (middle[0], 0),
            "d": (middle[0], HEIGHT),
        }
        for arm in _ARMS[glyph]:
            pen.line((middle, ends[arm]), ink)
    elif 0x2800 <= ord(glyph) <= 0x28FF:
        for bit, (x, y) in enumerate(_BRAILLE_DOTS):
            if ord(glyph) >> bit & 1:
                pen.rectangle((2 + 5 * x, 2 + 5 * y, 3 + 5 * x, 3 + 5 * y), ink)
    elif glyph not in _SHADES:
        pen.text((0, 0), glyph, ink, _font(bool(style.bold)))
    return image


def render(lines: Sequence[Line]) -> Image.Image:
    size = (length(lines[0]) * WIDTH + 2 * MARGIN, len(lines) * HEIGHT + 2 * MARGIN)
    image = Image.new("RGB", size, tuple(THEME.background_color))
    for row, line in enumerate(lines):
        cells = (_cell(glyph, part.style or Style()) for part in line for glyph in part.text)
        for column, cell in enumerate(cells):
            image.paste(cell, (MARGIN + column * WIDTH, MARGIN + row * HEIGHT))
    return image
