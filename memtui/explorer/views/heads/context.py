"""What β, and each rule that raises it with the context, does to a real head."""

from dataclasses import replace
from typing import Any

from memtui.commands.heads.head_report import MEDIAN
from memtui.commands.heads.swap_report import error_text
from memtui.commands.heads.swaps import Swap
from memtui.core import words
from memtui.core.chart import Axis, Curves, Mark, Series, axis_around, measured_key
from memtui.core.report import Table
from memtui.core.words import ACCENT, DIM, SERIES, TARGET, Cell, faint
from memtui.draw.pen import Line
from memtui.experiments.settings import Settings
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane, table_pane, waiting_pane
from memtui.explorer.state import State
from memtui.explorer.views import Saying
from memtui.explorer.views.context import NEXT_RULE
from memtui.explorer.views.heads import panes
from memtui.explorer.views.heads.base import HeadView, beta_at, outcome
from memtui.explorer.views.heads.focus import Focus, focus_of
from memtui.stores.attention import RULES

_DOUBLINGS = (-2, -1, -0.5, 0, 0.5, 1, 2)  # of the model's scale
_ROOM_FOR_ALL = 36  # rows


class HeadContextView(HeadView):
    stores = ("softmax",)
    leading = ("length", "key_dim", "beta", "beta_rule")
    own_bindings = (NEXT_RULE,)

    def shown(self, state: State) -> list[Settings]:
        return [self.subject(state).but(beta_rule=rule) for rule in RULES]

    def settable(self, state: State) -> list[str]:
        """The reference length matters here whichever rule is picked."""
        return super().settable(state.with_value("beta_rule", "su"))

    def swaps(self, focus: Focus) -> list[Swap]:
        state = focus.now.state
        return [Swap.of(settings, state.center) for settings in self.shown(state)]

    def _betas(self, focus: Focus) -> list[Swap]:
        return [focus.swap.but(beta=beta_at(focus.trained.scale, each)) for each in _DOUBLINGS]

    def head_jobs(self, focus: Focus) -> list[Job]:
        return [focus.measuring(focus.input, of) for of in (self.swaps(focus), self._betas(focus))]

    def details(self, now: Snapshot) -> dict[str, Any]:
        rows = focus.rows(focus.input, self._betas(focus)) if (focus := focus_of(now)) else {}
        return {"betas": [row.as_dict() for row in rows.values()]}

    def say_of(self, focus: Focus) -> Saying:
        rule = focus.swap.settings["beta_rule"]
        how = "At a fixed sharpness β" if rule == "fixed" else f"With β rising by the {rule} rule"
        return Saying(f"{how}, {outcome(focus)}.", {"n": "for the next rule"})

    def _against_beta(self, focus: Focus) -> Pane:
        betas, scale, title = self._betas(focus), focus.trained.scale, "Median ratio against β"
        if not (rows := focus.rows(focus.input, betas)):
            return waiting_pane(focus.now, title, focus.measuring(focus.input, betas))
        points = [(row.beta or scale, row.ratio_median) for row in rows.values()]
        here = [(row.beta or scale, row.ratio_median) for row in filter(None, [focus.row])]
        along = [beta for beta, _ in (*points, *here)]
        ticks = [(beta, f"{beta:.3g}") for beta in (scale, min(along), max(along), *along)]
        chart = Curves(
            title,
            Axis("β", min(along) / 1.1, max(along) * 1.1, ticks),
            axis_around(MEDIAN, [1, *(ratio for _, ratio in (*points, *here))], 1e-12, 1e12),
            [Series(focus.input.name, points, (), (), "●", ACCENT, True)],
            [Mark(point, "◉", TARGET, name="this β") for point in here],
            level=1,
            cursor=(scale, "the model's"),
            key=[[("●", ACCENT), (" measured", DIM)], [("◉", TARGET), (" this β", DIM)]],
        )
        return chart_pane(focus.now, chart)

    def _table(self, focus: Focus, rules: list[Swap]) -> Pane:
        rows, cells = focus.rows(focus.input, rules), []
        for style, swap, (name, rule) in zip(SERIES, rules, RULES.items(), strict=False):
            style += " bold reverse" if swap == focus.swap else ""
            figures = ["…", "", "", ""]
            if row := rows.get(swap):
                beta = (row.beta or row.scale) * rule.factor(
                    row.memories, swap.settings["ref_length"]
                )
                figures = [f"{beta:.3g}", words.number(row.ratio_median)]
                figures += [words.percent(row.failed_share), error_text(row.error)]
            line: list[Cell] = [(name, style), *figures, (rule.formula, DIM)]
            cells.append(line)
        table = Table(["<rule", "last β", "median", "fails", "error", "<β(M)"], cells)
        pane = table_pane(focus.now, f"Rules at {focus.input.name}", table)
        if (length := focus.now.state.settings["ref_length"]) < focus.along[-1].tokens:
            return pane
        return replace(pane, caption=[(f"rules raise β past {length:,}", DIM)])

    def head_panes(self, focus: Focus) -> list[Pane]:
        rules = self.swaps(focus)
        curves = {swap: focus.curve(swap, rules) for swap in rules}
        series = [
            Series(
                name,
                [(tokens, row.ratio_median) for tokens, row in curves[swap]],
                marker="●" if swap == focus.swap else "",
                errors=[None] * len(curves[swap]),  # measured, so a paper marks each
                style=style if swap == focus.swap else faint(style),
                is_joined=True,
                is_picked=swap == focus.swap,
            )
            for style, swap, name in zip(SERIES, rules, RULES, strict=False)
        ]
        title, key = "Median ratio against tokens", [measured_key()]
        chart = panes.against_tokens(focus, rules, title, series, has_names=True, key=key)
        return [chart, self._against_beta(focus), self._table(focus, rules)]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        if height >= _ROOM_FOR_ALL or focus_of(now) is None:
            return super().draw(now, width, height)
        lengths, betas, table = self.panes(now)
        is_about_beta = now.state.picked == "beta"
        return self.with_sidebar(now, [betas if is_about_beta else lengths], width, height, [table])
