"""Attention over long contexts, under each rule for β."""

from collections.abc import Sequence

from memtui.commands.sweep.report import memory_axis, ratio_chart
from memtui.core import words
from memtui.core.chart import theory_key
from memtui.core.report import Table
from memtui.core.words import DIM, SERIES, Cell
from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, Stretch, stretches
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane, table_pane
from memtui.explorer.state import State, as_curve
from memtui.explorer.views import CurvesView, View, on_a_head
from memtui.stores.attention import RULES

_SIZES = [2**n for n in range(1, 24, 2)]
_CURVE_TRIALS = 2  # β changes with M, so every point is a pass of its own


class ContextView(CurvesView):
    summary = "softmax under the four β rules, out to M = 2^23"
    stores = ("softmax",)
    play_waits_for = 1  # the ratio

    def variant(self, state: State) -> View:
        return on_a_head("context") if state.on_head else self

    def shown(self, state: State) -> list[Settings]:
        return [self.subject(state).but(beta_rule=rule) for rule in RULES]

    def rows(self, state: State) -> list[str]:
        """The reference length matters here whichever rule is picked."""
        return super().rows(state.with_value("beta_rule", "su"))

    def _points(self, settings: Settings) -> list[Stretch]:
        trials = min(settings.sampling.trials, _CURVE_TRIALS)
        return stretches(as_curve(settings.but(trials=trials)), _SIZES)

    def pane_jobs(self, state: State) -> list[Job]:
        shown = self.shown(state)
        points = (job for rule in shown for job in self._points(rule))
        return [*map(sidebar.result_job, shown), *sorted(points, key=lambda job: job.sizes)]

    def _table(self, now: Snapshot, curves: Sequence[Curve]) -> Table:
        cells: list[list[Cell]] = []
        for curve, rule in zip(curves, self.shown(now.state), strict=True):
            here = now.row(sidebar.result_job(rule))
            far = next((row for row in curve.rows if row.memories == 2**21), None)
            style = f"{curve.style} bold reverse" if curve.is_picked else curve.style
            cells.append(
                [
                    (f"{curve.marker} {curve.name}", style),
                    f"{rule.beta:.4g}",
                    words.number(here.ratio_median) if here else "…",
                    words.number(theory.ratio(rule)),
                    words.number(far.ratio_median, 2) if far else words.NONE,
                    (RULES[curve.name].formula, DIM),
                ]
            )
        return Table(["<rule", "β", "median", "theory", "median at 2^21", "<β(M)"], cells)

    def panes(self, now: Snapshot) -> list[Pane]:
        subject = self.subject(now.state)
        curves = [
            Curve(
                name, now.rows(*self._points(rule)), name[0], SERIES[index], rule, rule == subject
            )
            for index, (name, rule) in enumerate(zip(RULES, self.shown(now.state), strict=True))
        ]
        x = memory_axis([subject])
        if subject.recipe.keys is None:
            x = x._replace(high=max(x.high, 1e7))
        key: list[list[Cell]] = [[("letters: measured medians", DIM)]]
        if theory.ratio(subject) is not None:
            key.append(theory_key())
        chart = ratio_chart(
            curves, x, "ratio_median", cursor=subject.memories, names="on lines", key=key
        )
        title = f"The rules at M = {subject.memories:,}"
        return [chart_pane(now, chart), table_pane(now, title, self._table(now, curves))]
