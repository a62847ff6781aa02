"""One store: the weights of one recall, and the ratio against M."""

from memtui.experiments.settings import Settings
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, Measure, curve_jobs
from memtui.explorer.snapshot import Pane, Snapshot
from memtui.explorer.state import State, as_curve
from memtui.explorer.views.base import View, weights_job, weights_pane
from memtui.render import curves, words
from memtui.render.curves import Curve
from memtui.render.loglog import Axis, Series
from memtui.render.pen import ACCENT, DIM, SERIES, TARGET, Cell, Line


def _axis(state: State) -> Axis:
    return curves.memory_axis([state.settings, *state.pins])


def _pin_name(pin: Settings, current: Settings) -> str:
    return words.describe(
        pin,
        *dict.fromkeys(["store", *words.differences(pin, current, ignoring=("memories", "top1"))]),
    )


class RecallView(View):
    name = "recall"
    summary = "one store's weights, and its ratio against M"

    def jobs(self, state: State) -> list[Job]:
        result, *capacity = sidebar.result_jobs(state.settings)
        largest = 10 ** _axis(state).high
        lines = [
            job
            for curve in (as_curve(state.settings), *state.pins)
            for job in curve_jobs(curve, largest)
        ]
        return [result, weights_job(state.settings), *lines, *capacity]

    def jobs_for_a_frame(self, state: State) -> list[Job]:
        return self.jobs(state)[:2]

    def panes(self, now: Snapshot) -> list[Pane]:
        state, pen, settings = now.state, now.pen, now.state.settings
        x = _axis(state)

        def curve(of: Settings, marker: str, style: str, name: str = "") -> Curve:
            return Curve(of, now.rows(curve_jobs(of, 10**x.high)), marker, style, name)

        pinned = [
            curve(pin, str(n), SERIES[n], _pin_name(pin, settings))
            for n, pin in enumerate(state.pins, start=1)
        ]
        current = curve(as_curve(settings), "●", ACCENT)
        baseline = current.settings.but(keys=None, key_family="random")
        has_theory = bool(curves.theory_line(settings, x))
        behind = (
            []
            if has_theory or not curves.theory_line(baseline, x)
            else [Curve(baseline, (), "", DIM)]
        )
        here = [(row.memories, row.ratio) for row in now.rows([Measure(settings.without_unused())])]

        def body(width: int, height: int) -> list[Line]:
            legend = pen.flow(curves.legend(pinned), width)[: max(height - 5, 0)]
            chart = curves.ratio_chart(
                pen, [*behind, *pinned, current], x, width, height - len(legend), also=here
            )
            chart.add(Series(here, "◉", TARGET))
            curves.mark_capacity(chart, settings)
            chart.cursor(settings.memories)
            return chart.lines() + legend

        key: list[Cell] = [("●", ACCENT), (" measured  ", DIM), ("◉", TARGET), (" this M", DIM)]
        if has_theory:
            key += ["  ", (curves.THEORY_SWATCH, ACCENT), (" theory", DIM)]
        elif behind:
            key.append((f"  {curves.THEORY_SWATCH} random-key theory", DIM))
        return [weights_pane(now, settings), Pane(curves.RATIO_TITLE, body, key)]
