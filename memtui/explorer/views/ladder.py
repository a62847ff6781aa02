"""Every store at once."""

import math
from collections.abc import Sequence
from typing import Any

from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, curve_jobs
from memtui.explorer.snapshot import Pane, Snapshot
from memtui.explorer.state import State, as_curve
from memtui.explorer.views.base import View, as_rows
from memtui.render import curves, tables
from memtui.render.curves import Curve
from memtui.render.pen import ACCENT, DIM, Cell, Line, side_by_side
from memtui.results import Capacity
from memtui.stores import LADDER, in_order

_ROOM_FOR_TWO_PANES = 32
_POINTS_UP_TO = 2**16  # beyond, the measured capacity speaks for the curve
_LANDMARKS = ("outer", "softmax", "relu2", "relu3")
_USUAL = frozenset(store.name for store in in_order(*LADDER))
_PICKED = f"bold {ACCENT}"
_COLUMNS_APART, _ROWS_APART = 5, 1.4


def _spread(lines: Sequence[Curve], capacities: Sequence[float | None], gap: float) -> list[int]:
    """The curves to draw, with the picked one last: those `gap` decades or more apart."""

    def rank(index: int) -> tuple[bool, bool, bool]:
        name = lines[index].name
        return lines[index].style != _PICKED, name in _USUAL, name not in _LANDMARKS

    # The lines are all of one kind: theory or, if there is none, measurements.
    known = [i for i, line in enumerate(lines) if theory.ratio(line.settings) is not None]
    wanted = [i for i, line in enumerate(lines) if not known or i in known or line.marker]
    places = [math.log10(min(max(size or math.inf, 1), 1e30)) for size in capacities]
    chosen: list[int] = []
    for index in sorted(wanted, key=rank):
        if all(abs(places[index] - places[other]) >= gap for other in chosen):
            chosen.append(index)
    return chosen[::-1]


class LadderView(View):
    name = "ladder"
    summary = "every store's capacity, and curves; f flips it to d_k"
    unused = ("age", "top1")
    shows_result = False

    def shown(self, state: State) -> list[Settings]:
        stores = in_order(*LADDER, *state.own_stores, state.settings.store)
        return [state.settings.but(store=store) for store in stores]

    def _rungs(self, state: State) -> list[Settings]:
        return [as_curve(settings.but(age=None)) for settings in self.shown(state)]

    def _points(self, rung: Settings) -> list[Job]:
        return [
            *curve_jobs(rung, min(8 * (theory.capacity(rung) or 8 * rung.key_dim), _POINTS_UP_TO))
        ]

    def jobs(self, state: State) -> list[Job]:
        rungs = self._rungs(state)
        has_theory = any(theory.ratio(rung) is not None for rung in rungs)
        marked = [r for r in rungs if r["store"] == state.settings["store"] or not has_theory]
        points = [job for rung in marked for job in self._points(rung)]
        return [*map(sidebar.capacity_job, rungs), *points]

    def jobs_for_a_frame(self, state: State) -> list[Job]:
        return []

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        found = [now.value(sidebar.capacity_job(rung)) for rung in self._rungs(now.state)]
        return as_rows([row for row in found if row])

    def drawn(self, now: Snapshot) -> list[Any]:
        if not now.state.flipped:
            return [*super().drawn(now)]
        found = (now.value(sidebar.capacity_job(rung)) for rung in self._rungs(now.state))
        return [row for row in found if row]

    def panes(self, now: Snapshot) -> list[Pane]:
        state, pen, rungs = now.state, now.pen, self._rungs(now.state)
        outcomes = [now.outcome(sidebar.capacity_job(rung)) for rung in rungs]
        found: list[list[Capacity]] = [
            [outcome.value] if outcome.value else [] for outcome in outcomes
        ]
        lines = [
            Curve(rung, now.rows(self._points(rung)), "", DIM, rung.store.name) for rung in rungs
        ]
        own = [rung["store"] for rung in rungs].index(state.settings["store"])
        lines[own] = lines[own]._replace(marker="●", style=_PICKED)
        # By theory where there is one, so that the choice stands while the measurements come in.
        capacities = [
            theory.capacity(rung) or next((row.capacity for row in rows), None)
            for rung, rows in zip(rungs, found, strict=True)
        ]

        def against_memories(width: int, height: int) -> list[Line]:
            x = curves.memory_axis([*rungs, state.settings])
            drawn = [lines[i] for i in _spread(lines, capacities, _COLUMNS_APART * x.high / width)]
            chart = curves.ratio_chart(
                pen, drawn, x, width, height, floor=-2, named=True, ceiling=1
            )
            chart.cursor(state.settings.memories)
            return chart.lines()

        def against_key_dim(width: int, height: int) -> list[Line]:
            drawn = _spread(lines, capacities, _ROWS_APART * 12 / height)
            marked = [lines[i]._replace(marker="●") for i in drawn]
            return curves.capacity_chart(pen, marked, [found[i] for i in drawn], width, height)

        def table(width: int, _: int) -> list[Line]:
            rows: list[tuple[Cell, Settings, Capacity | str]] = [
                (
                    (line.name, f"{ACCENT} bold reverse" if line is lines[own] else "default"),
                    line.settings,
                    outcome.value or ("too large" if outcome.refusal else "…"),
                )
                for line, outcome in zip(lines, outcomes, strict=True)
            ]
            return tables.capacity_table(pen, rows, width)

        key: list[Cell] = [("●", ACCENT), (" measured", DIM)]
        if any(theory.ratio(rung) is not None for rung in rungs):
            key.append((f"  {curves.THEORY_SWATCH} theory", DIM))
        elif not state.flipped:
            key.append((f"  {curves.THEORY_SWATCH} others, measured", DIM))
        if state.flipped:
            chart = Pane("Capacity against d_k", against_key_dim, key)
        else:
            chart = Pane(curves.RATIO_TITLE, against_memories, key)
        marks = tables.capacity_marks([row for rows in found for row in rows])
        return [
            chart,
            Pane(
                "Capacity: the M where ratio = 1",
                table,
                [(marks, DIM)] if marks else [],
                len(rungs) + 1,
            ),
        ]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        if height >= _ROOM_FOR_TWO_PANES:
            return super().draw(now, width, height)
        chart, table = self.panes(now)
        left, rows = 36 if width < 110 else 48, min((table.rows or 0) + 2, height - 3)
        column = self.sidebar(now, left, height - rows, False) + table.draw(now.pen, left, rows)
        return side_by_side(column, chart.draw(now.pen, width - left, height))
