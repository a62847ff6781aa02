"""Attention over long contexts, under each rule for β."""

from collections.abc import Sequence

from memtui.commands.sweep.report import at_memories, memory_axis, ratio_chart
from memtui.core import words
from memtui.core.chart import theory_key
from memtui.core.report import Table
from memtui.core.words import DIM, SERIES, Cell, faint
from memtui.draw.pen import Line
from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer import sidebar
from memtui.explorer.actions import Binding, both_ways
from memtui.explorer.jobs import Job, Stretch, stretches
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane, table_pane
from memtui.explorer.state import State, as_curve
from memtui.explorer.views import CurvesView, Saying, View, on_a_head
from memtui.options.stepping import around
from memtui.stores.attention import RULES

_SIZES = [2**n for n in range(1, 24, 2)]
_CURVE_TRIALS = 2  # β changes with M, so every point is a pass of its own


def _next_rule(now: Snapshot, direction: int) -> State:
    rule = around(list(RULES))(now.state.settings["beta_rule"], direction, False)
    return now.state.with_value("beta_rule", rule)


NEXT_RULE = Binding("n N", "go to the {next|previous} β rule", both_ways(_next_rule, 1), "rule", 3)


class ContextView(CurvesView):
    summary = "softmax under the four β rules, out to M = 2^23"
    stores = ("softmax",)
    leading = ("memories", "key_dim", "beta_rule")
    bindings = (NEXT_RULE,)
    play_waits_for = 1  # the ratio

    def variant(self, state: State) -> View:
        return on_a_head("context") if state.on_head else self

    def shown(self, state: State) -> list[Settings]:
        return [self.subject(state).but(beta_rule=rule) for rule in RULES]

    def settable(self, state: State) -> list[str]:
        """The reference length matters here whichever rule is picked."""
        return super().settable(state.with_value("beta_rule", "su"))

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
            colour = curve.style.split()[-1]
            cells.append(
                [
                    (curve.name, f"{colour} bold reverse" if curve.is_picked else colour),
                    f"{rule.beta:.4g}",
                    words.number(here.ratio_median) if here else "…",
                    words.number(theory.ratio(rule)),
                    words.number(far.ratio_median, 2) if far else words.NONE,
                    (RULES[curve.name].formula, DIM),
                ]
            )
        return Table(["<rule", "β", "median", "theory", "median at 2^21", "<β(M)"], cells)

    def say(self, now: Snapshot) -> Saying:
        subject = self.subject(now.state)
        rows, rule = now.rows(*self._points(subject)), subject["beta_rule"]
        how = "at a fixed sharpness β" if rule == "fixed" else f"with β rising by the {rule} rule"
        lost = next((row for row in rows if row.ratio_median >= 1), None)
        said = "is being measured"
        if lost:
            held = [row.memories for row in rows if row.memories < lost.memories]
            since = f"between {max(held):,} and" if held else "by"
            said = f"fails {since} {lost.memories:,}"
        elif rows:
            said = f"holds as far as was measured, to {rows[-1].memories:,} tokens"
        sentence = f"Each token of a context is a memory: {how}, typical recall {said}."
        return Saying(
            sentence, {"n": "to raise β with M" if rule == "fixed" else "for the next rule"}
        )

    def panes(self, now: Snapshot) -> list[Pane]:
        subject = self.subject(now.state)
        curves = [
            Curve(name, now.rows(*self._points(rule)), "●", colour, rule, is_picked=True)
            if rule == subject
            else Curve(name, now.rows(*self._points(rule)), "", faint(colour), rule)
            for name, rule, colour in zip(RULES, self.shown(now.state), SERIES, strict=False)
        ]
        x = memory_axis([subject])
        if subject.recipe.keys is None:
            x = x._replace(high=max(x.high, 1e7))
        key: list[list[Cell]] = [["●", (" measured medians", DIM)]]
        if theory.ratio(subject) is not None:
            key.append(theory_key("pooled theory"))
        else:
            key.append(theory_key("others, measured"))
        cursor = at_memories(subject.memories)
        chart = ratio_chart(curves, x, "ratio_median", cursor=cursor, has_names=True, key=key)
        title = f"Rules at M = {subject.memories:,}"
        caption = [(f"su = logn past {subject['ref_length']:,}", DIM)]
        table = table_pane(now, title, self._table(now, curves), caption=caption)
        return [chart_pane(now, chart), table]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        return self.over_a_table(now, width, height)
