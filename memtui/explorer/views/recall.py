"""One store: the weights of one recall, and the ratio against M."""

import math

from memtui.commands.sweep.report import memory_axis, point_of, ratio_chart
from memtui.core import words
from memtui.core.chart import Axis, Mark, Series, theory_key
from memtui.core.words import ACCENT, DIM, SERIES, TARGET, Cell
from memtui.experiments import theory, wording
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, curve_jobs
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane
from memtui.explorer.state import State, as_curve, source_of
from memtui.explorer.views import CurvesView, View, on_a_head, weights_job, weights_pane

_LONGEST_PROBE = 10**4  # tokens, in whole decades


def _pins(state: State) -> dict[int, Settings]:
    """By their numbers, but for those of a head."""
    return {n: pin for n, pin in enumerate(state.pins, 1) if isinstance(pin, Settings)}


def _head_pins(now: Snapshot) -> tuple[list[Job], list[Series], str]:
    """Their jobs, their curves, and what is wrong with any."""
    if len(_pins(now.state)) == len(now.state.pins):
        return [], [], ""
    from memtui.explorer.views.heads import pins  # the first frame does not wait for these views

    return pins.jobs(now), pins.series(now), pins.complaint(now)


def _axis(state: State) -> Axis:
    x = memory_axis([state.settings, *_pins(state).values()])
    return (
        x if len(_pins(state)) == len(state.pins) else x._replace(high=max(x.high, _LONGEST_PROBE))
    )


class RecallView(CurvesView):
    summary = "one store's weights, and its ratio against M"
    play_waits_for = 2  # the ratio and the weights

    def variant(self, state: State) -> View:
        return on_a_head("recall") if state.on_head else self

    def pane_jobs(self, state: State) -> list[Job]:
        curves = (as_curve(state.settings), *_pins(state).values())
        points = (job for curve in curves for job in curve_jobs(curve, _axis(state).high))
        return [weights_job(state.settings), *points]

    def later_jobs(self, now: Snapshot) -> list[Job]:
        return _head_pins(now)[0]

    def refusal(self, now: Snapshot) -> str:
        return _head_pins(now)[2] or super().refusal(now)

    def panes(self, now: Snapshot) -> list[Pane]:
        settings, x = now.state.settings, _axis(now.state)

        def curve(name: str, of: Settings, marker: str, style: str) -> Curve:
            return Curve(name, now.rows(*curve_jobs(of, x.high)), marker, style, of)

        curves = []
        for number, pin in _pins(now.state).items():
            name = wording.describe(
                pin, *wording.telling_apart([pin, settings], "memories", "top1")
            )
            name += "" if source_of(pin) == now.state.source else f", {wording.source(pin)}"
            curves.append(curve(name, pin, str(number), SERIES[number]))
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
            curves,
            x,
            beside=_head_pins(now)[1],
            marks=marks,
            cursor=settings.memories,
            has_legend=True,
            key=key,
        )
        return [weights_pane(now, settings), chart_pane(now, chart)]
