"""What the figures share. Marker shapes tell series apart, so that they read in grey."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from memtui.errors import printable
from memtui.experiments.settings import OPTIONS

# Okabe and Ito's palette, which is safe for colour-blind readers, without its yellow.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#000000", "#E69F00", "#56B4E9")
_MARKERS = "os^DvPX<>*hp"
INK, STRONG, FAINT = _COLOURS[0], _COLOURS[1], "0.55"
RATIO = "interference / signal"


class Series(NamedTuple):
    name: str
    x: Sequence[float]
    y: Sequence[float | None]
    error: Sequence[float | None] = ()
    theory: Sequence[float | None] = ()


def text(given: object) -> str:
    """A user's, which must not be read as mathematics."""
    return printable(given).replace("$", r"\$")


def on_log_axis(values: Iterable[float | None]) -> list[float]:
    """What has no place there becomes a gap."""
    return [value if value and 0 < value < math.inf else math.nan for value in values]


def grouped(rows: Sequence[Any], along: str, ignoring: Sequence[str] = ()) -> dict[str, list[Any]]:
    """The rows by curve, each named after the settings that tell it from the others."""
    skipped = {"store", "trials", "queries", "top1", along, *ignoring}
    settings = [name for name in OPTIONS if name in rows[0].columns() and name not in skipped]
    varying = [name for name in settings if len({getattr(r, name) for r in rows} - {None}) > 1]
    groups: dict[str, list[Any]] = {}
    for row in sorted(rows, key=lambda row: [each.store for each in rows].index(row.store)):
        said = [
            value if isinstance(value, str) else f"{OPTIONS[name].label} {value:g}"
            for name in varying
            if (value := getattr(row, name)) is not None
        ]
        groups.setdefault(", ".join([row.store, *said]), []).append(row)
    return {
        name: sorted(group, key=lambda row: getattr(row, along)) for name, group in groups.items()
    }


def finish(ax: Axes, x_label: str, y_label: str, handles: Sequence[Any] = ()) -> None:
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.spines[["top", "right"]].set_visible(False)
    for axis in (ax.xaxis, ax.yaxis):
        low, high = sorted(axis.get_view_interval())
        if axis.get_scale() == "log" and 3 * low < high < 300 * low:  # too few decades to go by
            axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            axis.set_major_formatter("{x:,g}")
            axis.set_minor_formatter(NullFormatter())
    if handles:
        beside: Any = {"loc": "upper left", "bbox_to_anchor": (1, 1)} if len(handles) > 4 else {}
        ax.legend(handles, [h.get_label() for h in handles], frameon=False, fontsize=8, **beside)


def level(ax: Axes) -> None:
    """Where interference equals signal."""
    ax.axhline(1, color=FAINT, linewidth=0.8, linestyle="--", zorder=0)


def curves(ax: Axes, lines: Sequence[Series], theory_is: str = "theory") -> list[Any]:
    """Measurements as markers with error bars, and theory as a line. Gives the legend's handles."""
    handles: list[Any] = []
    for index, line in enumerate(lines):
        colour, has_theory = _COLOURS[index % len(_COLOURS)], any(line.theory)
        if has_theory:
            ax.plot(line.x, on_log_axis(line.theory), color=colour, linewidth=1)
        bars = ax.errorbar(
            line.x,
            on_log_axis(line.y),
            [error or 0 for error in line.error] or None,
            color=colour,
            marker=_MARKERS[index % len(_MARKERS)],
            markersize=4.5,
            markerfacecolor="white",
            linestyle="none" if has_theory or len(line.x) == 1 else ":",
            linewidth=1,
            capsize=2,
        )
        bars.set_label(text(line.name))
        handles.append(bars)
    if any(any(line.theory) for line in lines):
        handles.append(Line2D([], [], color=FAINT, linewidth=1, label=theory_is))
    ax.set_yscale("log")
    return handles
