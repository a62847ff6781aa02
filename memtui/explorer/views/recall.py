"""One store: the weights of one recall, and the ratio against M."""

import math
from typing import Any

from memtui.commands.sweep.report import memory_axis, point_of, ratio_chart
from memtui.core import words
from memtui.core.chart import Axis, Mark, theory_key
from memtui.core.words import ACCENT, DIM, SERIES, TARGET, Cell
from memtui.experiments import theory, wording
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, Measure, curve_jobs
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane
from memtui.explorer.state import State, as_curve
from memtui.explorer.views.base import View, rows_by_curve, weights_job, weights_pane


def _axis(state: State) -> Axis:
    return memory_axis([state.settings, *state.pins])


class RecallView(View):
    summary = "one store's weights, and its ratio against M"

    def jobs(self, state: State) -> list[Job]:
        result, *capacity = sidebar.result_jobs(state.settings)
        largest = _axis(state).high
        lines = [
            job
            for curve in (as_curve(state.settings), *state.pins)
            for job in curve_jobs(curve, largest)
        ]
        return [result, weights_job(state.settings), *lines, *capacity]

    def jobs_for_a_frame(self, state: State) -> list[Job]:
        return self.jobs(state)[:2]

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        return rows_by_curve(now, self.jobs(now.state))

    def panes(self, now: Snapshot) -> list[Pane]:
        settings, x = now.state.settings, _axis(now.state)

        def curve(name: str, of: Settings, marker: str, style: str) -> Curve:
            return Curve(name, now.rows(*curve_jobs(of, x.high)), marker, style, of)

        curves = []
        for number, pin in enumerate(now.state.pins, start=1):
            names = wording.telling_apart([pin, settings], "memories", "top1")
            curves.append(curve(wording.describe(pin, *names), pin, str(number), SERIES[number]))
        curves.append(curve(settings.store.name, as_curve(settings), "●", ACCENT))

        key: list[list[Cell]] = [
            [("●", ACCENT), (" measured", DIM)],
            [("◉", TARGET), (" this M", DIM)],
        ]
        if theory.ratio(settings, memories=2) is not None:
            key.append(theory_key(style=ACCENT))
        elif (
            theory.ratio(random := as_curve(settings).but(keys=None, key_family="random"))
            is not None
        ):
            curves.insert(0, Curve("theory for random keys", (), "", DIM, random))
            key.append(theory_key("random-key theory"))

        here = now.rows(Measure(settings.without_unused()))
        marks = [Mark(point_of(row, row.memories), "◉", TARGET, name="this M") for row in here]
        if (capacity := theory.capacity(settings)) and capacity < math.inf:
            marks.append(Mark((capacity, 1), text=f"capacity {words.count(capacity)}"))
        chart = ratio_chart(
            curves, x, marks=marks, cursor=settings.memories, has_legend=True, key=key
        )
        return [weights_pane(now, settings), chart_pane(now, chart)]
