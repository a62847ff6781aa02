"""Draw charts with matplotlib. Series differ in marker shape, so figures work in greyscale."""

import io
import math
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from memtui import extras
from memtui.core.chart import (
    RANDOM_THEORY,
    Axis,
    Bars,
    Chart,
    Curves,
    Gallery,
    Histogram,
    Point,
    RatioMap,
    RecallBars,
    Series,
    SignedBars,
    SizeMap,
    TokenMap,
)
from memtui.draw import paper_images
from memtui.draw.paper_style import COLOURS, GREY, INK, STRONG, escaped, finish, ink_for
from memtui.sources.text import writing

_MARKERS, _DASHES = "os^DvPX<>*hp", ("-", "--", "-.")
_INCHES = (6.0, 3.8)
_MOST_TICKS, _MOST_WORDS = 8, 40
_NO_GLYPHS = "the figure's font lacks some letters of your names; a .svg keeps them"
# Text stays text in SVG, and PDF gets the TrueType fonts that publishers ask for.
_FOR_FILES: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "memtui"}


def _on_log_axis(values: Iterable[float | None]) -> list[float]:
    """Replace the values that a log axis cannot show with NaN, which leaves a gap."""
    return [value if value and 0 < value < math.inf else math.nan for value in values]


def _visible_theory(chart: Curves, series: Series) -> list[Point]:
    """Return a series' theory points within the x axis, with NaN for a y far from the data."""
    measured = [y for each in chart.series for _, y in each.points if 0 < y < math.inf]
    low, high = min([chart.y.low, *measured]) / 10, max([chart.y.high, *measured]) * 10
    in_range = [(x, y) for x, y in series.theory if chart.x.low <= x <= chart.x.high]
    return [(x, y if low <= y <= high else math.nan) for x, y in in_range]


def _series(ax: Axes, chart: Curves, series: Series, index: int) -> list[Any]:
    """Draw one series' points and theory, in the colour and marker that `index` selects.

    Return a list of at most one legend handle: that of the points, or else of the theory line.
    """
    is_reference = series.name == RANDOM_THEORY
    colour = GREY if is_reference else ink_for(series.style, COLOURS[(index + 4) % len(COLOURS)])
    label, lines = escaped(", ".join(filter(None, [series.name, series.note]))), []
    if line := _visible_theory(chart, series):
        dashes = "-" if series.points or is_reference else _DASHES[index % len(_DASHES)]
        said = label if is_reference else f"{label}, theory"
        lines = ax.plot(*zip(*line, strict=True), dashes, color=colour, linewidth=1, label=said)
    if not series.points:
        return lines
    heights = [y for _, y in series.points]
    has_errors = any(error is not None for error in series.errors)
    errors = [error if error and error < math.inf else 0 for error in series.errors]
    points = ax.errorbar(
        [x for x, _ in series.points],
        _on_log_axis(heights) if chart.y.is_log else heights,
        errors if has_errors else None,
        color=colour,
        marker=_MARKERS[index % len(_MARKERS)] if series.marker or series.errors else "",
        markersize=4.5,
        markerfacecolor="white",
        linestyle="none"
        if series.theory or len(series.points) == 1
        else "-"
        if chart.backdrop
        else ":",
        linewidth=1,
        capsize=2,
        label=label,
    )
    return [points]


def _set_ticks(ax: Axes, axis: Axis) -> None:
    low, high = ax.get_xlim()
    place = math.log if axis.is_log else float
    gap, kept = (place(high) - place(low)) / _MOST_TICKS, dict[float, str]()
    for x, label in axis.ticks:
        if low <= x <= high and all(abs(place(x) - place(other)) >= gap for other in kept):
            kept[x] = label
    if len(kept) > 1:
        ax.set_xticks(list(kept), list(kept.values()))
        ax.xaxis.set_minor_locator(NullLocator())


def _curves(ax: Axes, chart: Curves) -> None:
    """Draw measurements as markers with error bars, and theory as lines."""
    named = [Series(m.name, [m.point], marker=m.glyph) for m in chart.marks if m.name]
    every = sorted([*chart.series, *named], key=lambda series: series.name == RANDOM_THEORY)
    handles = [handle for n, series in enumerate(every) for handle in _series(ax, chart, series, n)]
    if any(series.points and series.theory for series in chart.series):
        handles.append(Line2D([], [], color=GREY, linewidth=1, label="theory"))
    ax.set(
        xscale="log" if chart.x.is_log else "linear", yscale="log" if chart.y.is_log else "linear"
    )
    if not chart.y.is_log:
        ax.set_yticks(*zip(*sorted(chart.y.ticks), strict=True))
    if crowd := chart.backdrop:
        heights = np.multiply(crowd.counts, crowd.height / max(*crowd.counts, 1))
        low, edges = chart.y.low, crowd.edges
        handles.append(
            ax.stairs(low + heights, edges, baseline=low, fill=True, color="0.85", label=crowd.name)
        )
        ax.set(xlim=(chart.x.low, 1.05 * chart.x.high), ylim=(chart.y.low, 1.1 * chart.y.high))
    for mark in chart.marks:
        if mark.text and 0 < mark.point[1] < math.inf:
            ax.plot(*mark.point, "o", color="k", mfc="none", markersize=10, markeredgewidth=0.6)
            ax.annotate(
                escaped(mark.text), mark.point, (7, -11), textcoords="offset points", size=8
            )
    if chart.level:
        ax.axhline(chart.level, color=GREY, linewidth=0.8, linestyle="--", zorder=0)
    finish(ax, chart.x.label, chart.y.label, handles)
    _set_ticks(ax, chart.x)


def _dots(ax: Axes, chart: Bars) -> None:
    """Draw log-scale Bars as dots: numeric labels along the x axis, names down the y axis."""
    places, values = range(len(chart.labels)), _on_log_axis(chart.values)
    errors = [error or 0 for error in chart.errors] or None
    is_numbered, theory = all(label.isdigit() for label in chart.labels), _on_log_axis(chart.theory)
    dots: Any = {"fmt": "o", "color": INK, "mfc": "w", "label": chart.name}
    before = _on_log_axis(chart.before)
    crosses: Any = {"color": STRONG, "label": "the baseline", "zorder": 3}
    handles: list[Any] = []
    if is_numbered:
        numbers = [int(label) for label in chart.labels]
        handles.append(ax.errorbar(numbers, values, errors, **dots))
        if before:
            handles += ax.plot(numbers, before, "x", **crosses)
        if any(chart.theory):
            handles += ax.plot(numbers, theory, color=GREY, lw=1, label=chart.theory_name)
        ax.set_yscale("log")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    else:
        handles.append(ax.errorbar(values, places, None, errors, **dots))
        if before:
            handles += ax.plot(before, places, "x", **crosses)
        if any(chart.theory):
            handles += ax.plot(theory, places, "k|", ms=12, label=chart.theory_name, zorder=0)
        if chart.colours:
            inks = [ink_for(each, "k") for each in chart.colours]
            ax.scatter(values, places, 36, inks, zorder=3)
        ax.set_yticks(places, [escaped(label) for label in chart.labels])
        ax.set(xscale="log", ylim=(len(places) - 0.5, -0.5))
        ax.grid(axis="y", color="0.92")
    labels = (chart.x_label, chart.y_label) if is_numbered else (chart.y_label, "")
    finish(ax, *labels, handles if len(handles) > 1 else ())


def _bars(ax: Axes, chart: Bars) -> None:
    places, tallest = range(len(chart.labels)), max(chart.values) if chart.marks_tallest else None
    colours = [STRONG if value == tallest else INK for value in chart.values]
    colours = [ink_for(each, "k") for each in chart.colours] or colours
    heights = [value if value < math.inf else 0 for value in chart.values]
    ax.bar(places, heights, color=colours, yerr=[error or 0 for error in chart.errors] or None)
    each = math.ceil(len(places) / (2 * _MOST_TICKS))
    is_wordy = sum(map(len, chart.labels[::each])) > 2 * _MOST_WORDS
    slant: Any = (
        {"rotation": 30, "ha": "right"} if is_wordy or max(map(len, chart.labels)) > 9 else {}
    )
    ax.set_xticks(places[::each], [escaped(label) for label in chart.labels[::each]], **slant)
    finish(ax, chart.x_label, chart.y_label)


def _signed_bars(ax: Axes, chart: SignedBars) -> None:
    width, handles = 0.8 / len(chart.series), []
    for index, (name, values) in enumerate(chart.series.items()):
        places = np.arange(len(values)) - 0.4 + (index + 0.5) * width
        colour = "w" if index % 2 else COLOURS[index]  # alternately filled and open, for greyscale
        handles.append(ax.bar(places, values, width, color=colour, ec=COLOURS[index], label=name))
    ax.axhline(0, color="k", linewidth=0.6)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    finish(ax, chart.x_label, escaped(chart.y_label), handles)


def _weights(ax: Axes, chart: RecallBars) -> None:
    bins = len(chart.highs)
    width, heights = len(chart.numbers) / bins, np.subtract(chart.highs, chart.lows)
    edges = chart.numbers[0] - 0.5 + width * np.arange(bins + 1)
    label = "the others, extremes of each bin" if width > 1 else "the others"
    others: Any
    ink = ink_for(chart.colour, GREY)
    if bins < 100:
        others = ax.bar(edges[1:] - width / 2, heights, 0.8 * width, chart.lows, color=ink)
    else:
        others = ax.stairs(chart.highs, edges, baseline=chart.lows, fill=True, color=ink, lw=0.5)
    others.set_label(label)
    place = [chart.numbers[chart.target]] * 2
    target = ax.plot(place, [0, chart.own], "-v", color=STRONG, markevery=[1])
    target[0].set_label(chart.target_name)
    ax.axhline(0, color="k", linewidth=0.6)
    if 0 < len(chart.labels) <= _MOST_WORDS:
        ax.set_xticks(chart.numbers, list(map(escaped, chart.labels)), rotation=90, fontsize=8)
    finish(ax, chart.x_label, chart.y_label, [*target, others])


def _histogram(ax: Axes, chart: Histogram) -> None:
    counts = np.array(chart.counts)
    edges = np.linspace(-1, 1, len(counts) + 1)
    middles = (edges[1:] + edges[:-1]) / 2
    bars = ax.stairs(counts, edges, fill=True, color=INK, alpha=0.6, label=escaped(chart.name))
    expected = chart.density(middles) * counts.sum() * 2 / len(counts)
    theory = ax.plot(middles, expected, "k", linewidth=1, label=chart.theory_name)
    ax.set(xlim=(chart.low, chart.high), yscale="log")
    ax.set_ylim(0.5, 30 * max(counts.max(), expected.max()))
    finish(ax, chart.x_label, chart.y_label, [bars, *theory])


def draw(ax: Axes, chart: Chart) -> None:
    match chart:
        case Curves():
            _curves(ax, chart)
        case Bars(is_log=True):
            _dots(ax, chart)
        case Bars():
            _bars(ax, chart)
        case SignedBars():
            _signed_bars(ax, chart)
        case RecallBars():
            _weights(ax, chart)
        case Histogram():
            _histogram(ax, chart)
        case RatioMap():
            paper_images.ratio_map(ax, chart)
        case SizeMap():
            paper_images.size_map(ax, chart)
        case TokenMap():
            paper_images.token_map(ax, chart)
        case Gallery():
            paper_images.gallery(ax, chart)


def new_axes() -> Axes:
    """Return the axes of a new pyplot figure, which a notebook displays."""
    from matplotlib import pyplot

    return pyplot.subplots(figsize=_INCHES, layout="constrained")[1]


def save(charts: Sequence[Chart], path: Path, command: str) -> list[str]:
    """Save a figure with a panel per chart, and `command` in its metadata.

    Return a list that holds one warning if the font lacks some letters, and is otherwise empty.
    """
    figure = Figure((_INCHES[0], _INCHES[1] * len(charts)), layout="constrained")
    for place, chart in enumerate(charts, 1):
        ax = figure.add_subplot(len(charts), 1, place)
        if len(charts) > 1:
            ax.set_title(escaped(chart.title), fontsize=9)
        draw(ax, chart)
    kind = path.suffix[1:].lower()
    metadata = {
        "Subject" if kind == "pdf" else "Description": command,
        "Software" if kind == "png" else "Creator": f"memtui {extras.VERSION}",
    }
    drawn = io.BytesIO()  # the PDF writer would turn a full disk into an error of its own
    with matplotlib.rc_context(_FOR_FILES), warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always")
        figure.savefig(drawn, format=kind, dpi=200, metadata=metadata)
    with writing(path) as file:
        file.write(drawn.getvalue())
    lacks_glyphs = kind != "svg" and any("missing from" in str(each.message) for each in raised)
    return [_NO_GLYPHS] if lacks_glyphs else []
