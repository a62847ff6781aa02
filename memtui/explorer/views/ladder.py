"""Every store at once."""

import math
from collections.abc import Sequence
from typing import Any

from memtui.commands.capacity import report
from memtui.commands.capacity.question import Capacity
from memtui.commands.sweep.report import at_memories, memory_axis, ratio_chart
from memtui.core import words
from memtui.core.chart import Curves, Point, theory_key
from memtui.core.words import ACCENT, DIM, Cell
from memtui.draw import terminal
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line
from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, Stretch, curve_jobs
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane
from memtui.explorer.state import State, as_curve
from memtui.explorer.views import Saying, View, on_a_head
from memtui.stores.registry import LADDER, in_order

_POINTS_UP_TO = 2**16  # beyond, the measured capacity speaks for the curve
_BEST_KNOWN = ("outer", "softmax", "relu2", "relu3")


def _thinned(chart: Curves, landmarks: Sequence[Point]) -> Curves:
    """Where lines would tangle, a user's own stores and the best known ones stay."""
    series = [
        each._replace(
            landmark=at, rank=0 if each.name not in LADDER else 1 if each.name in _BEST_KNOWN else 2
        )
        for each, at in zip(chart.series, landmarks, strict=True)
        if each.theory or each.points
    ]
    return chart._replace(series=series)


def _capacity(row: Capacity | None) -> float:
    return (row and row.capacity) or 0


class LadderView(View):
    summary = "every store's capacity, and curves; f flips it to d_k"
    unused = ("age", "top1")
    play_waits_for = 0  # nothing here but the cursor depends on M

    def variant(self, state: State) -> View:
        return on_a_head("ladder") if state.on_head and not state.flipped else self

    def shown(self, state: State) -> list[Settings]:
        stores = in_order(*LADDER, *state.own_stores, state.settings.store)
        return [state.settings.but(store=store) for store in stores]

    def _rungs(self, state: State) -> list[Settings]:
        return [as_curve(settings.but(age=None)) for settings in self.shown(state)]

    def _points(self, rung: Settings) -> list[Stretch]:
        capacity = theory.capacity(rung) or 8 * rung.key_dim
        return curve_jobs(rung, min(8 * capacity, _POINTS_UP_TO))

    def jobs(self, state: State) -> list[Job]:
        rungs = self._rungs(state)
        has_theory = any(theory.ratio(rung) is not None for rung in rungs)
        marked = [r for r in rungs if r["store"] == state.settings["store"] or not has_theory]
        points = [job for rung in marked for job in self._points(rung)]
        return [*map(sidebar.capacity_job, rungs), *points]

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        return as_dicts(now.rows(*map(sidebar.capacity_job, self._rungs(now.state))))

    def _chart(self, now: Snapshot, rungs: Sequence[Settings], found: Sequence[Curve]) -> Curves:
        settings = now.state.settings
        # By theory where there is one, so that the choice stands while the measurements come in.
        capacities = [
            theory.capacity(rung) or next((row.capacity for row in curve.rows), None) or math.inf
            for rung, curve in zip(rungs, found, strict=True)
        ]
        key: list[list[Cell]] = [[("●", ACCENT), (" measured", DIM)]]
        if any(theory.ratio(rung) is not None for rung in rungs):
            key.append(theory_key())
        elif not now.state.flipped:
            key.append(theory_key("others, measured"))
        if now.state.flipped:
            chart = report.against_key_dim(found, key=key)
            return _thinned(chart, [(settings.key_dim, capacity) for capacity in capacities])
        curves = [
            curve._replace(
                rows=now.rows(*self._points(rung)), marker="●" if curve.is_picked else ""
            )
            for rung, curve in zip(rungs, found, strict=True)
        ]
        x = memory_axis([*rungs, settings])
        cursor = at_memories(settings.memories)
        chart = ratio_chart(curves, x, "ratio", 0.03, 3, cursor=cursor, has_names=True, key=key)
        return _thinned(chart, [(capacity, 1) for capacity in capacities])

    def say(self, now: Snapshot) -> Saying:
        state = now.state
        found = {
            rung.store.name: now.row(sidebar.capacity_job(rung)) for rung in self._rungs(state)
        }
        held = {
            name: words.rounded_count(row.capacity, row.capacity_se)
            for name, row in sorted(found.items(), key=lambda each: _capacity(each[1]))
            if _capacity(row)
        }
        what = (
            "Wider keys hold more"
            if state.flipped
            else "Each store is full where its line reaches 1"
        )
        then = {"3": "to see the noise as a picture"} if state.flipped else {"f": "to vary d_k"}
        picked = state.settings.store.name
        if picked not in held:
            return Saying(f"{what}; {picked}'s capacity is not known yet.", then)
        other = next((name for name in reversed(held) if name != picked), None)
        beside = f", and {other} {held[other]}" if other else ""
        said = f"at d_k = {state.settings.key_dim:,}, {picked} holds about {held[picked]} memories"
        return Saying(f"{what}: {said}{beside}.", then)

    def panes(self, now: Snapshot) -> list[Pane]:
        rungs, found = self._rungs(now.state), []
        rows: list[tuple[Cell, Settings, Capacity | str]] = []
        for rung in rungs:
            job, name = sidebar.capacity_job(rung), rung.store.name
            is_picked = rung["store"] == now.state.settings["store"]
            found.append(
                Curve(name, now.rows(job), "●", ACCENT if is_picked else DIM, rung, is_picked)
            )
            missing = "too large" if now.refusal(job) else "…"
            style = f"{ACCENT} bold reverse" if is_picked else "default"
            rows.append(((name, style), rung, now.row(job) or missing))
        measured = [curve for curve in found if curve.rows]
        marks = report.capacity_marks([curve.rows[0] for curve in measured])
        table = Pane(
            "Capacity, in memories",
            lambda width, _: terminal.table(now.pen, report.table(rows, width < 42), width),
            [(marks, DIM)] if marks else [],
            len(rungs) + 1,
            chart=report.by_store(measured) if measured else None,
            picked=[curve.is_picked for curve in found].index(True),
        )
        return [chart_pane(now, self._chart(now, rungs, found)), table]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        return self.over_a_table(now, width, height)
