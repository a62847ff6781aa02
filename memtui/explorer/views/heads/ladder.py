"""Every store on one real head, against the context's length."""

from memtui.commands.heads import head_report, swap_charts
from memtui.commands.heads.swaps import Swap
from memtui.core import words
from memtui.core.chart import measured_key
from memtui.core.report import Table
from memtui.core.words import ACCENT, DIM, GOOD, SERIES, Cell, faint
from memtui.draw.pen import Line
from memtui.experiments.settings import Settings
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import Pane, Section, Snapshot, table_pane
from memtui.explorer.state import State
from memtui.explorer.views import Saying
from memtui.explorer.views.heads import panes
from memtui.explorer.views.heads.base import HeadView
from memtui.explorer.views.heads.focus import Focus, focus_of
from memtui.stores.registry import LADDER, in_order


class HeadLadderView(HeadView):
    def shown(self, state: State) -> list[Settings]:
        stores = in_order(*LADDER, *state.own_stores, state.settings.store)
        return [state.settings.but(store=store) for store in stores]

    def swaps(self, focus: Focus) -> list[Swap]:
        state = focus.now.state
        return [Swap.of(settings, state.center) for settings in self.shown(state)]

    def head_jobs(self, focus: Focus) -> list[Job]:
        return [focus.measuring(focus.input, self.swaps(focus))]

    def say_of(self, focus: Focus) -> Saying:
        swaps, then = self.swaps(focus), {"s": "to pick the next store"}
        where = (
            f"head {head_report.name(focus.trained)} of {focus.model_name} at {focus.input.name}"
        )
        if not (rows := focus.rows(focus.input, swaps)):
            return Saying(f"Every store is being put in the place of {where}.", then)
        best = min(rows, key=lambda swap: rows[swap].ratio_median).store.name
        count = f"{sum(row.recalls for row in rows.values())} of {len(rows)} stores recall"
        return Saying(f"In the place of {where}, {count}; {best} has the least noise.", then)

    def _table(self, focus: Focus, swaps: list[Swap]) -> Pane:
        rows, cells = focus.rows(focus.input, swaps), []
        for swap in swaps:
            is_picked = swap == focus.swap
            line: list[Cell] = [(swap.store.name, f"{ACCENT} bold reverse" if is_picked else "")]
            if row := rows.get(swap) or (is_picked and focus.row):
                median = words.number(row.ratio_median), GOOD if row.recalls else ""
                line += [
                    median,
                    (words.number(focus.theory(swap, row), 2), DIM),
                    words.percent(row.failed_share),
                ]
            cells.append(line if row else [*line, "…", "", ""])
        table = Table(["<store", "median", "theory", "fails"], cells)
        return table_pane(
            focus.now,
            f"At {focus.input.name}",
            table,
            caption=[("theory: for random keys", DIM)],
            chart=swap_charts.by_store(list(rows.values())) if rows else None,
            picked=swaps.index(focus.swap) if focus.swap in swaps else 0,
        )

    def head_panes(self, focus: Focus) -> list[Pane]:
        swaps, series = self.swaps(focus), []
        for swap in swaps:
            points = [(tokens, row.ratio_median) for tokens, row in focus.curve(swap, swaps)]
            rung = swap_charts.rung(swap.store.name, points)
            picked = rung._replace(marker="●", style=ACCENT, is_picked=True)
            series.append(picked if swap == focus.swap else rung)
        key = [measured_key("stores, measured")]
        if theory := panes.theory(focus):
            name, note = "random-key theory", focus.swap.store.name
            series.append(theory._replace(name=name, style=faint(SERIES[1]), note=note))
        title = f"Median ratio of head {head_report.name(focus.trained)} by tokens"
        chart = panes.against_tokens(focus, swaps, title, series, has_names=True, key=key)
        return [chart, self._table(focus, swaps)]

    def results(self, now: Snapshot, width: int) -> list[Section]:
        return []

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        if focus_of(now) is None:
            return super().draw(now, width, height)
        return self.over_a_table(now, width, height)
