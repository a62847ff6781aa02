"""Attention over long contexts, under each rule for β."""

from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job, Measure, Stretch, stretches
from memtui.explorer.snapshot import Pane, Snapshot
from memtui.explorer.state import State, as_curve
from memtui.explorer.views.base import View
from memtui.render import curves, words
from memtui.render.curves import Curve
from memtui.render.loglog import Axis
from memtui.render.pen import DIM, Cell, Line
from memtui.stores.attention import RULES

_SIZES = [2**n for n in range(1, 24, 2)]
_CURVE_TRIALS = 2  # β changes with M, so every point is a pass of its own


class ContextView(View):
    name = "context"
    summary = "softmax under the four β rules, out to M = 2^23"
    only_store = "softmax"

    def shown(self, state: State) -> list[Settings]:
        return [self.subject(state).but(beta_rule=rule) for rule in RULES]

    def rows(self, state: State) -> list[str]:
        """The reference length matters here whichever rule is picked."""
        return super().rows(state.with_value("beta_rule", "su"))

    def _points(self, settings: Settings) -> list[Stretch]:
        return stretches(
            as_curve(settings.but(trials=min(settings.sampling.trials, _CURVE_TRIALS))), _SIZES
        )

    def jobs(self, state: State) -> list[Job]:
        shown = self.shown(state)
        result, *capacity = sidebar.result_jobs(self.subject(state))
        points = sorted(
            (job for rule in shown for job in self._points(rule)), key=lambda job: job.sizes
        )
        return list(
            dict.fromkeys(
                [result, *(Measure(rule.without_unused()) for rule in shown), *points, *capacity]
            )
        )

    def panes(self, now: Snapshot) -> list[Pane]:
        pen, shown, subject = now.pen, self.shown(now.state), self.subject(now.state)
        lines = [
            Curve(rule, now.rows(self._points(rule)), rule["beta_rule"][0], curves.look(i)[1])
            for i, rule in enumerate(shown)
        ]

        def chart(width: int, height: int) -> list[Line]:
            x = Axis(
                0, max(curves.memory_axis([subject]).high, 7 if subject.recipe.keys is None else 1)
            )
            named = [line._replace(name=line.settings["beta_rule"]) for line in lines]
            named.sort(key=lambda line: line.settings == subject)  # on top, where rules agree
            drawn = curves.ratio_chart(pen, named, x, width, height, "ratio_median", named=True)
            drawn.cursor(subject.memories)
            return drawn.lines()

        def table(width: int, _: int) -> list[Line]:
            cells: list[list[Cell]] = []
            for curve in lines:
                rule = curve.settings
                here = next(iter(now.rows([Measure(rule.without_unused())])), None)
                far = next((row for row in curve.measured if row.memories == 2**21), None)
                cells.append(
                    [
                        (
                            f"{curve.marker} {rule['beta_rule']}",
                            curve.style + " bold reverse" * (rule == subject),
                        ),
                        f"{rule.beta:.4g}",
                        words.number(here.ratio_median) if here else "…",
                        words.number(theory.ratio(rule)),
                        words.number(far.ratio_median, 2) if far else words.NONE,
                        (RULES[rule["beta_rule"]].formula, DIM),
                    ]
                )
            return pen.table(
                ["<rule", "β", "median", "theory", "median at 2^21", "<β(M)"], cells, width
            )

        key: list[Cell] = [("letters: measured medians", DIM)]
        if theory.ratio(subject) is not None:
            key.append((f"  {curves.THEORY_SWATCH} theory", DIM))
        return [
            Pane(curves.RATIO_TITLE, chart, key),
            Pane(f"The rules at M = {subject.memories:,}", table, rows=len(RULES) + 1),
        ]
