"""Figures fit for a paper. This package alone imports matplotlib, and only to draw one."""

import io
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from memtui import __version__
from memtui.errors import InputError, quoted
from memtui.extras import require
from memtui.results import Result
from memtui.sources.text import user_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Where each format keeps a description.
_DESCRIPTION = {".svg": "Description", ".pdf": "Subject", ".png": "Description"}
_INCHES = (6.0, 3.8)
# Text stays text in SVG, and PDF gets the TrueType fonts that publishers ask for.
_FOR_FILES: Any = {"svg.fonttype": "none", "pdf.fonttype": 42, "svg.hashsalt": "memtui"}


def plot(results: Result | Iterable[Result], ax: "Axes | None" = None) -> "Axes":
    """Draw what one of memtui's functions returned. It needs the `plot` extra.

    Args:
        results: One result, or any number of one kind.
        ax: Where to draw; by default, a new pyplot figure.

    Returns:
        The axes, to label or save as you like.
    """
    require("plot")
    from memtui.render.paper import charts

    rows = list(results) if isinstance(results, Iterable) else [results]
    draw = charts.for_rows(rows)
    if ax is None:
        from matplotlib import pyplot

        _, ax = pyplot.subplots(figsize=_INCHES, layout="constrained")
    draw(ax, rows)
    return ax


def check_path(given: str) -> Path:
    """Before the work starts, so that none is lost to a slip here."""
    path = user_path(given)
    if path.suffix.lower() not in _DESCRIPTION:
        raise InputError(f"a figure's name must end in .svg, .pdf or .png; got {quoted(given)}.")
    if not path.parent.is_dir() or path.is_dir():
        raise InputError(f"cannot write {quoted(given)}; give a file in a folder that exists.")
    require("plot")
    return path


def to_bytes(results: Iterable[Any], suffix: str, command: str) -> bytes:
    """The figure as a file, which names the command that made it. No display is involved."""
    import matplotlib
    from matplotlib.figure import Figure

    figure, file, suffix = Figure(_INCHES, layout="constrained"), io.BytesIO(), suffix.lower()
    plot(results, figure.subplots())
    maker = "Software" if suffix == ".png" else "Creator"
    metadata = {_DESCRIPTION[suffix]: command, maker: f"memtui {__version__}"}
    with matplotlib.rc_context(_FOR_FILES):
        figure.savefig(file, format=suffix[1:], dpi=200, metadata=metadata)
    return file.getvalue()
