"""One store: the weights of one recall, and the ratio against M."""

import math

from memtui.commands.sweep.report import memory_axis, point_of, ratio_chart
from memtui.core import words
from memtui.core.chart import Mark, theory_key
from memtui.core.words import ACCENT, DIM, SERIES, TARGET, Cell
from memtui.experiments import theory, wording
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, curve_jobs
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane
from memtui.explorer.state import State, as_curve
from memtui.explorer.views import CurvesView, weights_job, weights_pane


class RecallView(CurvesView):
    summary = "one store's weights, and its ratio against M"
    play_waits_for = 2  # the ratio and the weights

    def pane_jobs(self, state: State) -> list[Job]:
        largest = memory_axis([state.settings, *state.pins]).high
        curves = (as_curve(state.settings), *state.pins)
        points = (job for curve in curves for job in curve_jobs(curve, largest))
        return [weights_job(state.settings), *points]

    def panes(self, now: Snapshot) -> list[Pane]:
        settings, x = now.state.settings, memory_axis([now.state.settings, *now.state.pins])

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

        here = now.rows(sidebar.result_job(settings))
        marks = [Mark(point_of(row, row.memories), "◉", TARGET, name="this M") for row in here]
        if (capacity := theory.capacity(settings)) and capacity < math.inf:
            marks.append(Mark((capacity, 1), text=f"capacity {words.count(capacity)}"))
        chart = ratio_chart(
            curves, x, marks=marks, cursor=settings.memories, has_legend=True, key=key
        )
        return [weights_pane(now, settings), chart_pane(now, chart)]
