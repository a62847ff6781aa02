"""A chart is data. memtui.draw renders each kind twice: for the terminal, and for a paper."""

import math
import string
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from memtui.core.words import BOLD, DIM, SERIES, Cell

Point = tuple[float, float]
Legend = Sequence[Sequence[Cell]]  # what a terminal's symbols mean, an item for each

RATIO = "interference / signal"
FAILS_ABOVE = "recall fails above"
RANDOM_THEORY = "theory for random keys"
THEORY_SWATCH = "⠒⠒"
BEFORE_SWATCH = "░"
_LETTERS = string.ascii_letters.replace("v", "")  # in ASCII, v means "off the bottom"


class Axis(NamedTuple):
    """Without ticks, an axis is marked at round values. Only an x axis with ticks may be linear."""

    label: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()  # most needed first: those that touch are left out
    is_log: bool = True


class Series(NamedTuple):
    """Measurements as markers, and their theory as a line. A ratio of 0 is off the scale."""

    name: str
    points: Sequence[Point] = ()
    errors: Sequence[float | None] = ()
    theory: Sequence[Point] = ()
    marker: str = ""  # one character, or one for each point
    style: str = DIM
    is_joined: bool = False  # a line runs through the points
    is_picked: bool = False  # it is drawn on top
    # Where room is short, a series is left out if its landmark is near one of a lower rank.
    landmark: Point | None = None
    rank: int = 0
    note: str = ""  # after its name in a paper's legend, for what a terminal's markers say


class Mark(NamedTuple):
    """One point: a glyph on it, text beside it, or both. A paper's legend has its name."""

    point: Point
    glyph: str = ""
    style: str = BOLD
    text: str = ""
    name: str = ""


class Curves(NamedTuple):
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    marks: Sequence[Mark] = ()  # most needed first
    level: float | None = None  # a line across
    level_name: str = FAILS_ABOVE
    cursor: tuple[float, str] | None = None  # an upright line, and its name
    has_names: bool = False  # the series' are written on their lines
    has_legend: bool = False  # for the series whose markers are letters or digits
    key: Legend = ()


class Bars(NamedTuple):
    """A value for each of some labels. On a log scale, a paper has dots in place of bars."""

    title: str
    x_label: str
    y_label: str
    labels: Sequence[str]
    values: Sequence[float]
    errors: Sequence[float | None] = ()
    theory: Sequence[float | None] = ()
    theory_name: str = "theory"
    name: str = "measured"  # of the values, beside the theory
    is_log: bool = False
    marks_tallest: bool = False
    before: Sequence[float | None] = ()  # in a baseline
    key: Legend = ()


class SignedBars(NamedTuple):
    """A few series over the same numbered places, on one scale, each above and below its own 0."""

    title: str
    x_label: str
    y_label: str
    series: Mapping[str, Sequence[float]]  # by name: a value for each place, from 0
    picked: tuple[str, int] | None = None
    key: Legend = ()


class RecallBars(NamedTuple):
    """One recall: the target's weight, and the extremes of the others' in equal bins."""

    title: str
    x_label: str
    y_label: str
    numbers: range  # of the memories
    target: int  # its place among them
    own: float  # its weight
    lows: Sequence[float]
    highs: Sequence[float]
    key: Legend = ()
    target_name: str = "target"
    labels: Sequence[str] = ()  # of the memories, for where there is room


class Histogram(NamedTuple):
    """Counts in equal bins from −1 to 1, on a log scale, of which `low` to `high` is shown."""

    title: str
    x_label: str
    y_label: str
    name: str
    counts: Sequence[int]
    low: float
    high: float
    density: Callable[[Any], Any]  # the theory's, at an array of places
    theory_name: str
    key: Legend = ()


class RatioMap(NamedTuple):
    """A ratio for each (row, column). Those under 1 stand out."""

    title: str
    x_label: str
    y_label: str
    ratios: Mapping[tuple[int, int], float]
    ratio_label: str
    note: str = ""  # over a paper's figure
    picked: tuple[int, int] | None = None
    key: Legend = ()


class Framed(NamedTuple):
    name: Cell
    pixels: Sequence[Sequence[float]] | None  # 0 is blank and 1 is full; None is yet to come
    style: str
    caption: Cell


class Gallery(NamedTuple):
    """Pictures of one size, side by side."""

    title: str
    pictures: Sequence[Framed]
    pixels_are_cells: bool = False  # twice as tall as they are wide; or else square
    key: Legend = ()


Chart = Curves | Bars | SignedBars | RecallBars | Histogram | RatioMap | Gallery


def axis_around(
    label: str, values: Iterable[float], lowest: float = 1e-30, highest: float = 1e30
) -> Axis:
    """These values to the next tenth of a decade, so that it seldom moves, and within limits."""
    logs = [math.log10(value) for value in values if 0 < value < math.inf] or [0.0]
    floor, ceiling = math.log10(lowest), math.log10(highest)
    low = min(max(math.floor(10 * min(logs)) / 10, floor), ceiling - 0.5)
    high = max(min(math.ceil(10 * max(logs)) / 10, ceiling), low + 0.5)
    return Axis(label, 10**low, 10**high)


def tight_axis(label: str, values: Iterable[float], margin: float = 1.1) -> Axis:
    """For values that differ by little."""
    shown = [value for value in values if 0 < value < math.inf] or [1.0]
    return Axis(label, min(shown) / margin, max(shown) * margin)


def look(index: int) -> tuple[str, str]:
    """A marker, which alone tells series apart, and a colour. No colour is given twice."""
    return _LETTERS[index % len(_LETTERS)], SERIES[index] if index < len(SERIES) else "default"


def measured_key(name: str = "all measured") -> list[Cell]:
    """For a chart whose lines join measurements."""
    return ["● ", *theory_key(name)]


def theory_key(name: str = "theory", style: str = DIM) -> list[Cell]:
    return [(THEORY_SWATCH, style), (f" {name}", DIM)]
