"""`memtui.plot`: a command's chart, from the rows that its function returned."""

import importlib
from collections.abc import Callable, Iterable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from memtui.commands import COMMANDS
from memtui.core.answer import Result
from memtui.core.chart import Chart
from memtui.errors import InputError
from memtui.experiments import setting_chart
from memtui.extras import require
from memtui.options.parsing import Choice

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _plotter(rows: Sequence[Result], table: str) -> Callable[..., Chart] | None:
    """Find the function that draws these rows. Each command's `report.py` may have such tables."""
    for module in (f"memtui.commands.{name}.report" for name in COMMANDS):
        plots = getattr(importlib.import_module(module), table, {}) if find_spec(module) else {}
        if type(rows[0]) in plots:
            return plots[type(rows[0])]
    return None


def _chart(rows: Sequence[Result], x: str | None) -> Chart:
    if len({type(row) for row in rows}) != 1 or not (usual := _plotter(rows, "PLOTS")):
        raise InputError("plot takes the results of one of memtui's functions, all of one kind.")
    if x is None:
        return usual(rows)
    if not (against := _plotter(rows, "PLOTS_AGAINST")):
        raise InputError("x is for the results of measure, sweep and capacity; drop it.")
    return against(rows, Choice(tuple(setting_chart.in_use(rows)))("x", x))


def plot(
    results: Result | Iterable[Result], ax: "Axes | None" = None, *, x: str | None = None
) -> "Axes":
    """Draw what one of memtui's functions returned. It needs the `plot` extra.

    Args:
        results: One result, or any number of one kind.
        ax: Where to draw; by default, a new pyplot figure.
        x: The setting to draw a sweep or capacities against, such as "similarity". By default a
            sweep is drawn against the setting that varies.

    Returns:
        The axes, to label or save as you like.
    """
    require("plot")
    from memtui.draw import paper

    chart = _chart(list(results) if isinstance(results, Iterable) else [results], x)
    ax = paper.new_axes() if ax is None else ax
    paper.draw(ax, chart)
    return ax
