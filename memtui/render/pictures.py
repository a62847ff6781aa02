"""Recalled characters, in shades that need no colour."""

from memtui.render.pen import Line, Pen
from memtui.sources.pictures import Picture

_SHADES, _ASCII_SHADES = " ░▒▓█", " .:+#"


def picture(pen: Pen, pixels: Picture, scale: int, square: bool, style: str) -> list[Line]:
    """A square pixel is two cells wide. Ink beyond blank or full is clipped."""
    shades = _ASCII_SHADES if pen.ascii else _SHADES
    top = len(shades) - 1
    rows = (
        "".join(shades[round(min(max(ink, 0), 1) * top)] * (1 + square) * scale for ink in row)
        for row in pixels
    )
    return [pen.line((row, style)) for row in rows for _ in range(scale)]
