"""Memories held against bytes, and the crossings in words."""

import math
import string
from collections.abc import Sequence
from typing import NamedTuple

from memtui.experiments.crossings import Crossing, Sizes, lead
from memtui.render import words
from memtui.render.loglog import LINE, Axis, LogLog, Point, Series
from memtui.render.pen import BOLD, DIM, Cell, Line, Pen

MEASURED, EXTRAPOLATED, AT_LIMIT, CROSSING = "*", "~", "△", "×"


class Holding(NamedTuple):
    name: str
    sizes: Sizes
    style: str
    is_picked: bool
    missing: str = "…"  # in place of a figure


def _points(curve: Holding) -> list[Point]:
    return [(budget, size.memories) for budget, size in curve.sizes.items() if size.memories]


def _letters(names: Sequence[str]) -> dict[str, str]:
    """Each name's first letter that is still free. In ASCII, x is a crossing."""
    chosen: dict[str, str] = {}
    for name in names:
        free = set(string.ascii_lowercase) - {"x", *chosen.values()}
        chosen[name] = next(each for each in name.lower() + string.ascii_lowercase if each in free)
    return chosen


def _roughly(size: float) -> str:
    return words.size_in_bytes(float(f"{size:.2g}"))


def _place(crossing: Crossing) -> str:
    if crossing.is_theory:
        return f"at {_roughly(crossing.bytes)}"
    low, high = map(words.size_in_bytes, (crossing.behind_at, crossing.ahead_at))
    return f"between {low} and {high}"


def sentences(curves: Sequence[Holding], crossings: Sequence[Crossing], budget: int) -> list[str]:
    said = [
        f"{each.rising.store.name} passes {each.passed.store.name} {_place(each)}."
        for each in crossings
    ]
    here = {curve.name: curve.sizes[budget] for curve in curves if budget in curve.sizes}
    if not here:
        return said
    best, within = max(here.values(), key=lambda size: size.memories), words.size_in_bytes(budget)
    first = [name for name, size in here.items() if lead(best, size) == 0 and not size.at_limit]
    first = first or [best.store]
    verdict = f"{' and '.join(first)} hold{'s' * (len(first) == 1)} the most"
    if best.memories <= 1:
        verdict = "no store holds more than one memory"
    is_whole = len(here) == len(curves) and not any(size.at_limit for size in here.values())
    return [f"In {within}, {verdict}{' of those known' * (not is_whole)}.", *said]


def chart(
    pen: Pen,
    curves: Sequence[Holding],
    crossings: Sequence[Crossing],
    span: tuple[int, int],
    budget: int,
    width: int,
    height: int,
) -> list[Line]:
    """Theory is a line, and a measurement a letter. The names have a margin on the right."""
    low, high = map(math.log10, span)
    margin = min(max(len(curve.name) for curve in curves) + 2, 12)
    x = Axis(low, high + (high - low) * margin / max(width - 7 - margin, 1))
    most = max([10, *(memories for curve in curves for _, memories in _points(curve))])
    drawn = LogLog(pen, width, height, x, Axis(0, math.ceil(2 * math.log10(most)) / 2))
    in_order = sorted(curves, key=lambda curve: curve.is_picked)
    letters = _letters([curve.name for curve in in_order])
    for curve in in_order:
        if all(size.method == "theory" for size in curve.sizes.values()):
            drawn.add(Series(_points(curve), LINE, curve.style + " bold" * curve.is_picked))
    for curve in in_order:
        for at, size in curve.sizes.items():
            if size.method != "theory" and size.memories:
                letter = letters[curve.name]
                marker = letter.upper() if size.method == "measured" else letter
                marker = AT_LIMIT if size.at_limit else marker
                style = curve.style + " bold" * curve.is_picked
                drawn.add(Series([(at, size.memories)], marker, style))
    for crossing in crossings:
        drawn.tag((crossing.bytes, max(crossing.memories, 1)), CROSSING, "bold reverse")
    ends = sorted((curve for curve in curves if _points(curve)), key=lambda c: -_points(c)[-1][1])
    for curve in ends:
        style, points = curve.style + " bold reverse" * curve.is_picked, _points(curve)[::-1]
        is_line = all(size.method == "theory" for size in curve.sizes.values())
        text = curve.name if is_line else f"{curve.name} ({letters[curve.name].upper()})"
        if not drawn.label(points[0], text, style, (0, -1, 1, -2, 2)):
            drawn.name(points, text, style)
    for crossing in crossings:
        text = "~" * (not crossing.is_theory) + _roughly(crossing.bytes)
        drawn.label((crossing.bytes, max(crossing.memories, 1)), text, BOLD, (-1, 1, -2, 2))
    drawn.cursor(budget)
    powers = sorted(range(math.ceil(low), math.floor(high) + 1), key=lambda power: power % 3)
    stride = 1 if width > 90 else 3
    return drawn.lines(
        [(10**power, words.size_in_bytes(10**power)) for power in powers if power % stride == 0]
    )


def table(pen: Pen, curves: Sequence[Holding], budget: int, width: int) -> list[Line]:
    cells: list[list[Cell]] = []
    for curve in curves:
        name = curve.name[:8], curve.style + " bold reverse" * curve.is_picked
        if (size := curve.sizes.get(budget)) is None:
            cells.append([name, (curve.missing, DIM), "", ""])
            continue
        mark = {"theory": "", "measured": MEASURED}.get(size.method, EXTRAPOLATED)
        mark = "!" * size.undersampled + (AT_LIMIT if size.at_limit else mark)
        held, key_dim = (
            f"{count:,}" if count < (1e5 if width < 34 else 1e7) else words.short_count(count)
            for count in (size.memories, size.key_dim)
        )
        cells.append([name, mark + held, key_dim * (size.memories > 0), (size.method, DIM)])
    return pen.table(["<store", "M", "d_k", "<by"], cells, width)
