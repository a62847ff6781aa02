"""A head's median ratio against the length of the context, against β, and by store."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from memtui.commands.heads import head_report, swap_charts
from memtui.commands.heads.swaps import Swap
from memtui.core import words
from memtui.core.chart import RANDOM_THEORY, Axis, Curves, Mark, Series, axis_around
from memtui.core.report import Table
from memtui.core.words import ACCENT, DIM, GOOD, TARGET, WARNING, Cell
from memtui.draw.pen import Line
from memtui.explorer.layout import Pane
from memtui.explorer.panes import chart_pane, table_pane, waiting_pane
from memtui.explorer.subjects.focus import Focus
from memtui.stores.attention import MAX_BETA
from memtui.stores.families import name_style

_THEORY_POINTS = 12
_LEAST_BETA = 1e-6
_DOUBLINGS = (-2, -1, -0.5, 0, 0.5, 1, 2)  # of the model's scale, on the chart against β


def random_keys_theory(focus: Focus) -> Series | None:
    """Return the picked store's theory for random keys of the head's size, or None without one."""
    low, high = max(focus.lengths[0].tokens / 1.1, 1), focus.lengths[-1].tokens * 1.1
    along = [low * (high / low) ** (n / _THEORY_POINTS) for n in range(_THEORY_POINTS + 1)]
    line = [(x, y) for x in along if (y := focus.random_keys(focus.swap, x)) is not None]
    return Series(RANDOM_THEORY, theory=line) if line else None


def against_tokens(
    focus: Focus, swaps: Sequence[Swap], series: Sequence[Series], **more: Any
) -> Pane:
    """Chart series against tokens, with a count of the pending lengths and any job's refusal.

    The count and the refusal come from the jobs that measure the picked head under `swaps`.
    """
    now, jobs = focus.now, [focus.measuring(at, swaps) for at in focus.curve_lengths]
    title = f"Median ratio of head {head_report.name(focus.trained)} by tokens"
    title += "" if focus.loaded.source.is_model else " seen"
    if left := sum(not now.status(job).done for job in jobs):
        title = f"Median ratio by tokens, {left} more coming"
    ticks = [at.tokens for at in focus.lengths]
    pane = chart_pane(now, head_report.against_tokens(title, series, ticks, **more))
    refusal = now.refusal(*jobs)

    def body(width: int, height: int) -> list[Line]:
        note = now.pen.wrap(refusal, width, WARNING)[: max(height - 5, 0)]
        return [*pane.body(width, height - len(note)), *note]

    return replace(pane, body=body)


def beta_at(scale: float, doublings: float) -> float | None:
    """Return scale · 2^doublings, to 3 digits and within β's limits, or None for 0 doublings."""
    beta = float(f"{scale * 2**doublings:.3g}")
    return min(max(beta, _LEAST_BETA), MAX_BETA) if doublings else None


def betas(focus: Focus) -> list[Swap]:
    return [focus.swap.but(beta=beta_at(focus.trained.scale, each)) for each in _DOUBLINGS]


def against_beta(focus: Focus) -> Pane:
    swaps, scale, title = betas(focus), focus.trained.scale, "Median ratio against β"
    if not (rows := focus.rows(focus.length, swaps)):
        return waiting_pane(focus.now, title, focus.measuring(focus.length, swaps))
    points = [(row.beta or scale, row.ratio_median) for row in rows.values()]
    here = [(row.beta or scale, row.ratio_median) for row in filter(None, [focus.row])]
    along, ratios = zip(*points, *here, strict=True)
    ticks = [(beta, f"{beta:.3g}") for beta in (scale, min(along), max(along), *along)]
    chart = Curves(
        title,
        Axis("β", min(along) / 1.1, max(along) * 1.1, ticks),
        axis_around(head_report.MEDIAN, [1, *ratios], 1e-12, 1e12),
        [Series(focus.length.name, points, marker="●", style=ACCENT, is_joined=True)],
        [Mark(point, "◉", TARGET, name="this β") for point in here],
        level=1,
        cursor=(scale, "the model's"),
        key=[[("●", ACCENT), (" measured", DIM)], [("◉", TARGET), (" this β", DIM)]],
    )
    return chart_pane(focus.now, chart)


def by_store(focus: Focus, swaps: list[Swap]) -> Pane:
    """Return a table of each swap's median ratio and top-1 share at the current length."""
    rows, cells = focus.rows(focus.length, swaps), []
    for swap in swaps:
        is_picked = swap == focus.swap
        figures: list[Cell] = ["…", ""]
        if row := rows.get(swap) or (is_picked and focus.row):
            figures = [
                (words.number(row.ratio_median), GOOD if row.recalls else ""),
                f"{row.top1:.0%}",
            ]
        cells.append([(swap.store.name, name_style(swap.store.name, is_picked)), *figures])
    return table_pane(
        focus.now,
        f"At {focus.length.name}",
        Table(["<store", "median", "right"], cells),
        caption=[("right: finds the value", DIM)],
        chart=swap_charts.by_store(list(rows.values())) if rows else None,
        picked=swaps.index(focus.swap) if focus.swap in swaps else 0,
        pick=lambda row: focus.now.state.with_value("store", swaps[row].store),
    )
