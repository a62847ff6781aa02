"""Charts as plain data. memtui.draw renders each kind for the terminal and as a figure."""

import math
import string
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from memtui.core.words import ACCENT, BOLD, DIM, SERIES, Cell

Point = tuple[float, float]
Legend = Sequence[Sequence[Cell]]  # one item for each symbol that the terminal shows

RATIO = "interference / signal"
AT_ONE = "interference = signal"
RANDOM_THEORY = "theory for random keys"
THEORY_SWATCH = "⠒⠒"
BEFORE_SWATCH = "░"
_LETTERS = string.ascii_letters.replace("v", "")  # in ASCII, v means "off the bottom"


class Axis(NamedTuple):
    """A chart's axis. No `ticks` means round values. A linear axis must have ticks."""

    label: str
    low: float
    high: float
    ticks: Sequence[tuple[float, str]] = ()  # by priority; overlapping ticks are dropped
    is_log: bool = True


class Series(NamedTuple):
    """Measured points, drawn as markers, and a theory line. A y of 0 is below the log axis."""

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
    note: str = ""  # follows the name in a figure's legend, where a terminal uses markers


class Mark(NamedTuple):
    """A point highlighted by a glyph, text beside it, or both. `name` is for a figure's legend."""

    point: Point
    glyph: str = ""
    style: str = BOLD
    text: str = ""
    name: str = ""


class Backdrop(NamedTuple):
    """A histogram behind the curves, which stands on the x axis. `height` is in y's units."""

    name: str
    edges: Sequence[float]
    counts: Sequence[int]
    height: float


class Curves(NamedTuple):
    title: str
    x: Axis
    y: Axis
    series: Sequence[Series]
    marks: Sequence[Mark] = ()  # most important first
    level: float | None = None  # the height of a horizontal line
    level_name: str = AT_ONE
    cursor: tuple[float, str] | None = None  # a vertical line's position and name
    has_names: bool = False  # write each series' name on its line
    has_legend: bool = False  # for the series whose markers are letters or digits
    key: Legend = ()
    backdrop: Backdrop | None = None


class Bars(NamedTuple):
    """A bar chart, with one value for each label. On a log scale, a figure uses dots instead."""

    title: str
    x_label: str
    y_label: str
    labels: Sequence[str]
    values: Sequence[float]
    errors: Sequence[float | None] = ()
    theory: Sequence[float | None] = ()
    theory_name: str = "theory"
    name: str = "measured"  # the legend's name for the values
    is_log: bool = False
    marks_tallest: bool = False
    before: Sequence[float | None] = ()  # the baseline's values
    key: Legend = ()
    colours: Sequence[str] = ()  # one for each label, if the labels are stores


class SignedBars(NamedTuple):
    """Bar charts of a few signed series, which share their x positions and their scale."""

    title: str
    x_label: str
    y_label: str
    series: Mapping[str, Sequence[float]]  # by name: the values at x = 0, 1, 2, ...
    picked: tuple[str, int] | None = None
    key: Legend = ()


class RecallBars(NamedTuple):
    """One query's weights: the target's, and the lowest and highest other weight in each bin."""

    title: str
    x_label: str
    y_label: str
    numbers: range  # of the memories
    target: int  # the target's index in `numbers`
    own: float  # the target's weight
    lows: Sequence[float]
    highs: Sequence[float]
    key: Legend = ()
    target_name: str = "target"
    labels: Sequence[str] = ()  # the memories' names, shown if there is room
    colour: str = ACCENT  # of the other memories' bars


class Histogram(NamedTuple):
    """Counts in equal bins from −1 to 1, on a log scale. Only x from `low` to `high` is shown."""

    title: str
    x_label: str
    y_label: str
    name: str
    counts: Sequence[int]
    low: float
    high: float
    density: Callable[[Any], Any]  # the theoretical density at an array of x values
    theory_name: str
    key: Legend = ()


class RatioMap(NamedTuple):
    """A heat map of the ratio at each (row, column). Ratios below 1 are highlighted."""

    title: str
    x_label: str
    y_label: str
    ratios: Mapping[tuple[int, int], float]
    ratio_label: str
    note: str = ""  # the title of the saved figure
    picked: tuple[int, int] | None = None
    key: Legend = ()


class SizeMap(NamedTuple):
    """One store's ratio at each (M, d_k), and the line on which it is full."""

    title: str
    memories: Sequence[int]
    key_dims: Sequence[int]
    theory: Mapping[tuple[int, int], float]
    measured: Mapping[tuple[int, int], float]  # shown in place of the theory
    line: Sequence[Point]  # (d_k, capacity)
    line_is_theory: bool
    growth: str  # the line's slope in words, or "" if it is not known
    colour: str
    picked: tuple[int, int] | None = None
    key: Legend = ()


class TokenMap(NamedTuple):
    """The logit margin with each layer's MLP silenced at each token."""

    title: str
    tokens: Sequence[str]
    margins: Sequence[Sequence[float | None]]  # by layer, then by token; None if not measured
    margin: float  # with none of those silenced
    scale: float  # the change that gets the strongest shade
    change_label: str
    picked: tuple[int, int] | None = None  # (layer, position)
    silenced: Collection[tuple[int, int]] = ()  # the cells in which something is silenced already
    key: Legend = ()


class GalleryPicture(NamedTuple):
    name: Cell
    pixels: Sequence[Sequence[float]] | None  # 0 is blank and 1 is full; None is not computed yet
    style: str
    caption: Cell


class Gallery(NamedTuple):
    """Pictures of one size, side by side."""

    title: str
    pictures: Sequence[GalleryPicture]
    pixels_are_cells: bool = False  # pixels are twice as tall as wide, and not square
    key: Legend = ()


Chart = (
    Curves | Bars | SignedBars | RecallBars | Histogram | RatioMap | SizeMap | TokenMap | Gallery
)


def axis_around(
    label: str, values: Iterable[float], lowest: float = 1e-30, highest: float = 1e30
) -> Axis:
    """Return a log axis around the positive finite values, or from 1 if there are none.

    Its ends are rounded out to 0.1 decade, at least half a decade apart, and within the two limits.
    """
    logs = [math.log10(value) for value in values if 0 < value < math.inf] or [0.0]
    floor, ceiling = math.log10(lowest), math.log10(highest)
    low = min(max(math.floor(10 * min(logs)) / 10, floor), ceiling - 0.5)
    high = max(min(math.ceil(10 * max(logs)) / 10, ceiling), low + 0.5)
    return Axis(label, 10**low, 10**high)


def tight_axis(label: str, values: Iterable[float], margin: float = 1.1) -> Axis:
    """Return a log axis spanning the positive finite values, with a factor `margin` to spare."""
    shown = [value for value in values if 0 < value < math.inf] or [1.0]
    return Axis(label, min(shown) / margin, max(shown) * margin)


def marker_and_colour(index: int) -> tuple[str, str]:
    """Return the letter and colour of series `index`. From the seventh, the colour is "default"."""
    return _LETTERS[index % len(_LETTERS)], SERIES[index] if index < len(SERIES) else "default"


def measured_key(name: str = "all measured") -> list[Cell]:
    """Return the legend item for a chart whose lines join measurements, and are not theory."""
    return ["● ", *theory_key(name)]


def theory_key(name: str = "theory", style: str = DIM) -> list[Cell]:
    return [(THEORY_SWATCH, style), (f" {name}", DIM)]
