"""Attention over long contexts, under each rule for β."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from memtui.commands.sweep.report import memory_axis
from memtui.core.answer import Answer
from memtui.core.chart import Series, theory_key
from memtui.core.report import Table
from memtui.core.words import DIM, SERIES, Cell, faint, short_count
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer.actions import Binding, both_ways
from memtui.explorer.jobs import AnyJob, Job, sweeps
from memtui.explorer.layout import Box, Pane
from memtui.explorer.panes import table_pane
from memtui.explorer.pins import as_curve
from memtui.explorer.subjects.base import CurveSpan
from memtui.explorer.views import explanations
from memtui.explorer.views.base import Saying
from memtui.explorer.views.kinds import CurvesView
from memtui.stores.attention import RULES

_SIZES = [2**n for n in range(1, 24, 2)]
_CURVE_TRIALS = 2  # β changes with M, so every point is a pass of its own


def _sweeps(rules: Sequence[Settings]) -> list[Job[Answer[Any]]]:
    """Return jobs that measure each rule's curve, with all the short lengths first."""
    few = (each.but(trials=min(each.sampling.trials, _CURVE_TRIALS)) for each in rules)
    tiers = zip(*(sweeps(as_curve(each), _SIZES) for each in few), strict=True)
    return [job for tier in tiers for job in tier]


def _tokens(count: float) -> str:
    return f"{count:,.0f}" if count < 1e5 else short_count(count)


class ContextView(CurvesView):
    summary = "softmax under the four β rules, out to M = 2^23"
    explanation = explanations.CONTEXT
    stores = ("softmax",)
    leading = ("memories", "length", "key_dim", "beta", "beta_rule")
    uses_a_head = True
    play_waits_for = 1  # the ratio

    @cached_property
    def shown(self) -> list[Settings]:
        return [self.settings.but(beta_rule=rule) for rule in RULES]

    def settable(self) -> list[str]:
        """Return the usual rows, always with `ref_length`, since every rule is on screen."""
        rows = [row for row in super().settable() if row != "ref_length"]
        rows.insert(rows.index("beta_rule") + 1, "ref_length")
        return rows

    def bindings(self) -> list[Binding]:
        rules = both_ways(lambda way: self.state.stepped("beta_rule", way), 1)
        return [Binding("n N", "go to the {next|previous} β rule", rules, "rule", 3)]

    @cached_property
    def _span(self) -> CurveSpan:
        axis = memory_axis([self.settings])
        if self.settings.recipe.keys is None:
            axis = axis._replace(high=max(axis.high, 1e7))
        return CurveSpan(axis, _sweeps, "ratio_median")

    def pane_jobs(self) -> list[AnyJob]:
        curves = self.subject.curve_jobs(self.shown, self._span)
        return [*self.subject.comparison_jobs(), *self.subject.beta_jobs(), *curves]

    def details(self) -> dict[str, Any]:
        return self.subject.beta_details()

    @cached_property
    def _series(self) -> list[Series]:
        curves = [
            Curve(name, (), "●", colour, rule, is_picked=True)
            if rule == self.settings
            else Curve(name, (), "", faint(colour), rule)
            for name, rule, colour in zip(RULES, self.shown, SERIES, strict=False)
        ]
        return [self.subject.series(curve, self._span) for curve in curves]

    def say(self) -> Saying:
        rule = self.settings["beta_rule"]
        [medians] = (s.points for s in self._series if s.is_picked)
        how = "At a fixed sharpness β" if rule == "fixed" else f"With β set by the {rule} rule"
        said = "is being measured"
        if lost := next((length for length, median in medians if median >= 1), None):
            held = [length for length, _ in medians if length < lost]
            said = f"exceeds the signal even at {_tokens(lost)} tokens"
            if held:
                said = f"passes the signal between {_tokens(max(held))} and {_tokens(lost)} tokens"
        elif medians:
            said = f"stays under the signal to {_tokens(medians[-1][0])} tokens"
        return Saying(
            f"Attention stores each token. {how}, the median interference {said}.",
            {"n": "for rules that grow β" if rule == "fixed" else "for the next rule"},
        )

    def _table(self) -> Pane:
        cells: list[list[Cell]] = []
        for (name, rule), each, colour in zip(RULES.items(), self.shown, SERIES, strict=False):
            figures = self.subject.comparison(each, self._span)
            style = f"{colour} bold reverse" if each == self.settings else colour
            cells.append([(name, style), *figures.values(), (rule.formula, DIM)])
        table = Table(["<rule", *figures, "<β(M)"], cells)
        caption = [(f"su joins logn at {self.settings['ref_length']:,}", DIM)]
        return table_pane(
            self.now,
            f"Rules at {self.subject.length_name}",
            table,
            [*RULES].index(self.settings["beta_rule"]),
            caption=caption,
            pick=lambda row: self.state.with_value("beta_rule", [*RULES][row]),
        )

    def panes(self) -> list[Pane]:
        has_theory = any(each.theory for each in self._series)
        lines = theory_key("pooled theory" if has_theory else "others, measured")
        more = {"has_names": True, "key": [["●", (" measured medians", DIM)], lines]}
        chart = self.subject.curves_pane(self._series, self._span, (1e-30, 1e6), **more)
        return [chart, *self.subject.beta_panes(), self._table()]

    def layout(self, width: int, height: int) -> Box:
        """Arrange the panes. A short screen has one chart: against β if β is picked, else M."""
        *charts, table = self.panes()
        return self.over_a_table(width, height, charts, table, -(self.state.picked == "beta"))
