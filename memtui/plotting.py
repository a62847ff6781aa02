"""`memtui.plot`: a command's chart, from the rows that its function returned."""

import importlib
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import TYPE_CHECKING

from memtui.commands import COMMANDS
from memtui.core.answer import Result
from memtui.core.chart import Chart
from memtui.errors import InputError
from memtui.extras import require

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _chart(rows: Sequence[Result]) -> Chart:
    """A command's `report.py` says in `PLOTS` which kinds of row it can draw."""
    if len({type(row) for row in rows}) == 1:
        for module in (f"memtui.commands.{name}.report" for name in COMMANDS):
            plots = (
                getattr(importlib.import_module(module), "PLOTS", {}) if find_spec(module) else {}
            )
            if type(rows[0]) in plots:
                return plots[type(rows[0])](rows)
    raise InputError("plot takes the results of one of memtui's functions, all of one kind.")


def plot(results: Result | Iterable[Result], ax: "Axes | None" = None) -> "Axes":
    """Draw what one of memtui's functions returned. It needs the `plot` extra.

    Args:
        results: One result, or any number of one kind.
        ax: Where to draw; by default, a new pyplot figure.

    Returns:
        The axes, to label or save as you like.
    """
    require("plot")
    from memtui.draw import paper

    chart = _chart(list(results) if isinstance(results, Iterable) else [results])
    ax = paper.new_axes() if ax is None else ax
    paper.draw(ax, chart)
    return ax
