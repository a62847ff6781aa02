"""Every store at once."""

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
from memtui.render.pen import DIM, Cell, Line, side_by_side
from memtui.results import Capacity
from memtui.stores import LADDER, in_order

_ROOM_FOR_TWO_PANES = 32
_POINTS_UP_TO = 2**16  # beyond, the measured capacity speaks for the curve


class LadderView(View):
    name = "ladder"
    summary = "every store's curve and capacity; f flips it to d_k"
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
        points = [job for rung in rungs for job in self._points(rung)]
        return [*map(sidebar.capacity_job, rungs), *points]

    def jobs_for_a_frame(self, state: State) -> list[Job]:
        return []

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        found = [now.value(sidebar.capacity_job(rung)) for rung in self._rungs(now.state)]
        return as_rows([row for row in found if row])

    def panes(self, now: Snapshot) -> list[Pane]:
        state, pen, rungs = now.state, now.pen, self._rungs(now.state)
        lines = [
            Curve(rung, now.rows(self._points(rung)), *curves.look(i))
            for i, rung in enumerate(rungs)
        ]
        outcomes = [now.outcome(sidebar.capacity_job(rung)) for rung in rungs]
        found: list[list[Capacity]] = [
            [outcome.value] if outcome.value else [] for outcome in outcomes
        ]

        def against_memories(width: int, height: int) -> list[Line]:
            x = curves.memory_axis([*rungs, state.settings])
            chosen = state.settings.store
            unmarked = [
                line._replace(marker="●" * (line.settings.store == chosen)) for line in lines
            ]
            chart = curves.ratio_chart(pen, unmarked, x, width, height, floor=-2)
            for curve, rows in zip(lines, found, strict=True):
                for capacity in (row.capacity for row in rows if row.capacity):
                    chart.tag((capacity, 1), curve.marker, f"bold {curve.style}", (0, 1))
            chart.cursor(state.settings.memories)
            return chart.lines()

        def table(width: int, _: int) -> list[Line]:
            rows: list[tuple[Cell, Settings, Capacity | str]] = []
            for curve, outcome in zip(lines, outcomes, strict=True):
                store = curve.settings.store
                name = (
                    f"{curve.marker} {store.name}",
                    curve.style + " bold reverse" * (store == state.settings.store),
                )
                rows.append(
                    (
                        name,
                        curve.settings,
                        outcome.value or ("too large" if outcome.refusal else "…"),
                    )
                )
            return tables.capacity_table(pen, rows, width)

        without = [line.marker for line in lines if theory.ratio(line.settings) is None]
        line_is = "theory" + f"; {''.join(without)} measured" * bool(without and not state.flipped)
        if len(without) == len(lines):
            line_is = "no theory here" if state.flipped else "measured"
        key: list[Cell] = [
            (f"a-{lines[-1].marker} capacity  {curves.THEORY_SWATCH} {line_is}", DIM)
        ]
        if state.flipped:
            chart = Pane(
                "Capacity against d_k",
                lambda w, h: curves.capacity_chart(pen, lines, found, w, h),
                key,
            )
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
