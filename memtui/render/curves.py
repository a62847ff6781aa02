"""Ratio and capacity curves: measured points on the theory's lines."""

import functools
import math
import string
from collections.abc import Sequence
from typing import NamedTuple

from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.render import words
from memtui.render.loglog import LINE, Axis, LogLog, Point, Series, axis_around
from memtui.render.pen import ACCENT, BOLD, DIM, SERIES, Cell, Line, Pen
from memtui.render.plot import Place
from memtui.results import Capacity, Measurement

THEORY_SWATCH = "⠒⠒"
RATIO_TITLE = "Interference / signal against M"
_MARKERS = string.ascii_letters.replace("v", "")  # in ASCII, v means "off the bottom"
_KEY_DIMS = [round(2 ** (n / 2)) for n in range(2, 29)]


class Curve(NamedTuple):
    settings: Settings
    measured: Sequence[Measurement]
    marker: str  # with none, the points show only where there is no theory, as a line
    style: str
    name: str = ""


def look(index: int) -> tuple[str, str]:
    """A marker, which alone tells series apart, and a colour. No colour is given twice."""
    return _MARKERS[index % len(_MARKERS)], SERIES[index] if index < len(SERIES) else "default"


def in_charts(curves: Sequence[Curve]) -> list[list[Curve]]:
    """As many charts as it takes for each curve to have a colour of its own, evenly filled."""
    each = math.ceil(len(curves) / math.ceil(len(curves) / len(SERIES)))
    return [
        [curve._replace(style=SERIES[n]) for n, curve in enumerate(curves[first : first + each])]
        for first in range(0, len(curves), each)
    ]


def legend(curves: Sequence[Curve]) -> list[list[Cell]]:
    return [[(curve.marker, f"bold {curve.style}"), f" {curve.name}"] for curve in curves]


@functools.lru_cache(maxsize=256)
def _theory_line(settings: Settings, high: float) -> tuple[Point, ...]:
    # Where the keys' directions run out, a curve can have a cliff.
    near_cliff = [settings.key_dim + 2**n for n in range(15) if 2**n < settings.key_dim]
    near_cliff *= settings.recipe.is_orthogonal or not settings.store.adds_up
    spread = [round(10 ** (high * step / 24)) for step in range(25)]
    sizes = sorted({2, 3, settings.key_dim, *near_cliff, *spread} - {1})
    ratios = [(m, theory.ratio(settings, memories=m)) for m in sizes]
    return tuple((m, ratio) for m, ratio in ratios if ratio is not None)


def theory_line(settings: Settings, x: Axis) -> tuple[Point, ...]:
    if settings.recipe.keys is not None:  # they have no theory, and the cache would hold them
        return ()
    return _theory_line(
        settings.but(memories=1, age=None, trials=1, seed=0).without_unused(), x.high
    )


def memory_axis(several: Sequence[Settings]) -> Axis:
    """From 1 to past every capacity and every M, in whole decades so that it seldom moves."""
    ends = []
    for settings in several:
        capacity = theory.rough_capacity(settings)
        wanted = 2 * min(capacity, 2**31) if capacity and capacity < math.inf else 0
        ends += [
            min(max(wanted, 4 * settings.key_dim), settings.recipe.most_memories),
            settings.memories,
        ]
    return Axis(0, max(1, math.ceil(math.log10(max(ends)))))


def ratio_chart(
    pen: Pen,
    curves: Sequence[Curve],
    x: Axis,
    width: int,
    height: int,
    figure: str = "ratio",
    floor: float = -30,
    also: Sequence[Point] = (),
    named: bool = False,
    ceiling: float | None = None,
) -> LogLog:
    """A `figure` of the measurements against M. Its range ignores mere rounding error."""
    lines = [theory_line(curve.settings, x) for curve in curves]
    points = [[(row.memories, getattr(row, figure)) for row in curve.measured] for curve in curves]
    in_range = [0.1, 3.0, *(y for _, y in also if y > 1e-5)]
    for curve, line, measured in zip(curves, lines, points, strict=True):
        # A tiny exponential is no rounding error.
        least = 0 if curve.settings.uses("beta") else 1e-5
        in_range += [y for m, y in line if x.low <= math.log10(m) <= x.high] or [
            y for _, y in measured if y > least
        ]
    ceiling = ceiling or (1 if len(curves) > 4 else 6)
    chart = LogLog(pen, width, height, x, axis_around(in_range, floor, ceiling))
    chart.level(1)
    drawn = [
        chart.add(Series(line if line or curve.marker else measured, LINE, curve.style))
        for curve, line, measured in zip(curves, lines, points, strict=True)
    ]
    for curve, measured in zip(curves, points, strict=True):
        if curve.marker:
            chart.add(
                Series(measured, curve.marker, f"bold {curve.style}"),
                show_outliers=len(curves) <= 4,
            )
    if named:
        _name_all(chart, curves, drawn, points)
    return chart


def _name_all(
    chart: LogLog,
    curves: Sequence[Curve],
    lines: Sequence[Sequence[Place]],
    points: Sequence[Sequence[Point]],
) -> None:
    """The last curve, which is on top, chooses first. One without a line is named by a point."""
    everything = list(zip(curves, lines, points, strict=True))[::-1]
    styles = {DIM: "", f"bold {ACCENT}": f"bold reverse {ACCENT}"}
    for index, (curve, line, _) in enumerate(everything):
        covered = {place for _, above, _ in everything[:index] for place in above}
        visible = sorted((place for place in line if place not in covered), reverse=True)
        chart.name_on(visible, curve.name, styles.get(curve.style, curve.style))
    for curve, line, own in everything:
        if not line and not curve.marker.isalnum():  # a legend explains a letter
            chart.name(own[::-1], curve.name, styles.get(curve.style, curve.style))


def mark_capacity(chart: LogLog, settings: Settings) -> None:
    capacity = theory.capacity(settings)
    if capacity and capacity < math.inf:
        chart.label((capacity, 1), f"capacity {words.count(capacity)}", BOLD)


def _by_age(curve: Curve, oldest: int) -> list[Point]:
    """Against age + 1, so that age 0 has a place. A store that ignores age is flat."""
    if curve.settings.store.forgets:
        return sorted(((row.age or 0) + 1.0, row.ratio) for row in curve.measured)
    return [((oldest + 1) ** (n / 8), row.ratio) for row in curve.measured for n in range(9)]


def age_chart(pen: Pen, curves: Sequence[Curve], oldest: int, width: int, height: int) -> LogLog:
    """Each is named beside its line. Those with a marker are drawn on top."""
    x = Axis(0, math.log10(max(oldest, 9) + 1))
    lines = [(curve, _by_age(curve, oldest)) for curve in curves if curve.measured]
    lines.sort(key=lambda line: bool(line[0].marker))
    ratios = [ratio for _, points in lines for _, ratio in points if ratio > 1e-5]
    y = axis_around([0.1, 3, *ratios], floor=-3, ceiling=1.5 if height < 14 else 2)
    if any(
        not curve.settings.store.forgets and points[0][1] < 10**y.low for curve, points in lines
    ):
        y = Axis(y.low - (y.high - y.low) / max(height - 4, 2), y.high)  # a row to itself
    chart = LogLog(pen, width, height, x, y)
    chart.level(1)
    for curve, points in lines:
        # What is off the bottom runs along it, as an exact store would not show at all.
        along = [(age, max(ratio, 10**chart.y.low)) for age, ratio in points]
        chart.add(Series(along, LINE, curve.style))
    for curve, points in lines:
        if curve.marker:
            spaced = points[:: 1 if len(points) < width / 4 else 2]
            chart.add(Series(spaced, curve.marker, f"bold {curve.style}"))
    for curve, points in sorted(lines, key=lambda line: line[0].settings.store.forgets):
        store = curve.settings.store
        if curve.name and curve.marker:  # a legend names it
            continue
        figure = "" if store.forgets else f" {words.number(points[0][1])}"
        # Each starts from where it is least likely to be taken for another.
        middle = len(points) // 2
        order = points[middle:] + points[:middle] if store.forgets else points[::-1]
        chart.name(order, store.name + figure, curve.style)
    return chart


def age_ticks(oldest: int) -> list[tuple[float, str]]:
    ages = [0, *(10**n for n in range(10)), *(3 * 10**n for n in range(10))]
    return [(age + 1, words.short_count(age)) for age in ages if age <= max(oldest, 9)]


def capacity_chart(
    pen: Pen,
    curves: Sequence[Curve],
    found: Sequence[Sequence[Capacity]],
    width: int,
    height: int,
) -> list[Line]:
    """Capacity against d_k: the theory's lines, with each curve's measured capacities."""
    widths = [curve.settings.key_dim for curve in curves] + [
        row.key_dim for rows in found for row in rows
    ]
    x = Axis(math.log10(min(4, *widths)), math.log10(max(1024, *widths)))
    lines = []
    for curve in curves:
        # Under a β rule each point would take a search, and most never reach a capacity.
        key_dims = [] if curve.settings.store.changes_with_size else _KEY_DIMS
        line = [
            (d, theory.capacity(curve.settings, key_dim=d))
            for d in key_dims
            if d <= 1.5 * 10**x.high
        ]
        lines.append([(d, capacity) for d, capacity in line if capacity])
    points = [[(row.key_dim, row.capacity) for row in rows if row.capacity] for rows in found]
    y = axis_around([1, 100, *(y for each in (*lines, *points) for _, y in each)], 0, 12)
    chart = LogLog(pen, width, height, x, y)
    drawn = [
        chart.add(Series(line, LINE, curve.style))
        for curve, line in zip(curves, lines, strict=True)
    ]
    for curve, own in zip(curves, points, strict=True):
        chart.add(
            Series(own, curve.marker, curve.style if curve.style == DIM else f"bold {curve.style}")
        )
    if len(curves) > 1:
        _name_all(chart, curves, drawn, points)
    return chart.lines([(2**n, f"{2**n:,}") for n in range(2, 15, 2)])
