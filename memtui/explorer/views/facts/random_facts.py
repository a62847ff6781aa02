"""The Facts view on random facts: each store's share correct against M, and its bits."""

from functools import cached_property, partial
from typing import Any

from memtui.commands.facts import naming, report
from memtui.commands.facts.question import FactCount, FactsQuestion
from memtui.core import words
from memtui.core.answer import Answer
from memtui.core.chart import Curves, Series, tight_axis
from memtui.core.report import Table
from memtui.core.words import DIM, Cell
from memtui.draw import terminal
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line
from memtui.errors import InputError
from memtui.experiments.fact_cases import MAX_FACTS, USUAL_STORES, FactCase
from memtui.explorer.actions import Binding, why_not
from memtui.explorer.jobs import AnyJob, Drafts, Job, JobKind, drafts_of
from memtui.explorer.layout import ROOMY, Box, Pane, Row
from memtui.explorer.panes import table_pane, waiting_pane
from memtui.explorer.sidebar import sidebar_width
from memtui.explorer.state import State
from memtui.explorer.views.base import Saying
from memtui.explorer.views.facts.base import FactsView
from memtui.progress import Progress
from memtui.stores.families import colour_of, name_style
from memtui.stores.registry import neuron_note

# The loads on a curve, as multiples of the capacity. Training far past it is slow.
_WRITTEN_LOADS, _TRAINED_LOADS = (0.25, 1, 1.4, 2, 2.8, 4, 8), (0.25, 1, 1.1, 1.3, 2)
_MOST_CURVE_FACTS = 2**18
_FIRST_SHOWN = ("outer", "softmax", "trained-matrix", "trained-swiglu")  # where room is short
_WIDE = 70  # columns that hold every store's line
_SIDEBAR = 35  # columns that hold the table, without its parameters


@JobKind(to_save_memory="lower M, d_k or the width")
def _count(progress: Progress, case: FactCase, loads: tuple[int, ...]) -> Drafts[Answer[Any]]:
    """Find a case's capacity or, given `loads`, its share correct at each. Its own M is ignored."""
    options = {name: value for name, value in case.columns().items() if value is not None}
    store, trials = case.trained or case.settings.store, 1 if loads and case.trained else None
    more = {"store": store, "memories": loads or None, "trials": trials, "threads": case["threads"]}
    return drafts_of(FactsQuestion(**options | more), progress)


class RandomFactsView(FactsView):
    play_waits_for = 1

    @cached_property
    def _cases(self) -> list[FactCase]:
        """A case for each usual store and the picked one, if it fits the weight format."""
        stores = {str(store): store for store in (*USUAL_STORES, self.store)}
        options: Any = self.options() | {"memories": 1}
        makers = [partial(FactCase.of, store, **options) for store in stores.values()]
        return [make() for make in makers if not why_not(make)]

    def _is_picked(self, case: FactCase) -> bool:
        return case["store"] == self.case["store"]

    def uses(self, name: str) -> bool:
        return name == "width" or super().uses(name)

    def note(self) -> str:
        mlps = neuron_note([case.name for case in self._cases], "fact")
        return f"≥ is a lower bound, from {self.own.steps:,} steps. {mlps}"

    def _capacity(self, case: FactCase) -> FactCount | None:
        return self.now.row(_count(case, ()))

    def _curve(self, case: FactCase) -> list[Job[Answer[Any]]]:
        """Return the job that measures around the capacity, once that is known."""
        if (found := self._capacity(case)) is None or found.memories > _MOST_CURVE_FACTS:
            return []
        multiples = _TRAINED_LOADS if case.trained else _WRITTEN_LOADS
        loads = {min(max(round(each * (found.memories or 1)), 1), MAX_FACTS) for each in multiples}
        return [_count(case, tuple(sorted(loads)))]

    @cached_property
    def _here(self) -> Job[Answer[Any]]:
        return _count(self.case.holding(1), (self.case.memories,))

    def jobs(self) -> list[AnyJob]:
        picked, *others = sorted(self._cases, key=lambda case: not self._is_picked(case))
        first = [self._here, _count(picked, ()), *self._curve(picked)]
        capacities = [_count(case, ()) for case in others]
        return [*first, *capacities, *(job for case in others for job in self._curve(case))]

    def refusal(self) -> str:
        return self.now.refusal(self._here)

    def data(self) -> list[dict[str, Any]]:
        return as_dicts(self.now.rows(*self.jobs()))

    def say(self) -> Saying:
        facts, name = words.plural(self.case.memories, "random fact"), self.store.name
        if (here := self.now.row(self._here)) is None:
            return Saying(f"{name} is being asked {facts}.", {"s": "for the next store"})
        said = f"At d_k {self.case['key_dim']:,}, {name} recalls"
        said += f" {naming.percent_right(here.correct_share)} of {facts}"
        if found := self._capacity(self.case.holding(1)):
            said += f". It holds {report.at_least(found)} with 99% right;"
            said += " view 1 tests the ratio instead"
        return Saying(
            f"{said}.",
            {"S": "for the trained stores"}
            if not self.case.trained
            else {"s": "for the next store"},
        )

    def _chart(self) -> Pane:
        series, title = [], "Share correct against M"
        for case in self._cases:
            if (rows := self.now.rows(*self._curve(case))) and (found := self._capacity(case)):
                line = Series(
                    case.name,
                    [(row.memories, row.correct_share) for row in rows],
                    [row.correct_share_se for row in rows],
                    style=words.faint(colour_of(case.name)),
                    is_joined=True,
                    landmark=(found.memories or 1, 1),
                    rank=_FIRST_SHOWN.index(case.name) if case.name in _FIRST_SHOWN else 9,
                )
                picked = line._replace(marker="●", style=colour_of(case.name), is_picked=True)
                series.append(picked if self._is_picked(case) else line)
        if not series:
            return waiting_pane(self.now, title, _count(self.case.holding(1), ()))
        loads = [self.case.memories, *(x for each in series for x, _ in each.points)]
        here = self.now.row(self._here)
        share = f": {naming.percent_right(here.correct_share)}" if here else ""
        x, cursor = tight_axis(report.LOAD, loads), (loads[0], f"M = {loads[0]:,}{share}")
        chart = Curves(title, x, report.SHARE_AXIS, series, cursor=cursor, has_names=True)
        every = chart._replace(series=[each._replace(landmark=None) for each in series])

        def body(width: int, height: int) -> list[Line]:
            return terminal.chart(self.pen, every if width >= _WIDE else chart, width, height)

        return Pane(title, body, chart=every)

    def _table(self) -> Pane:
        cells: list[list[Cell]] = []
        for case in self._cases:
            name = (case.name, name_style(case.name, self._is_picked(case)))
            if row := self._capacity(case):
                cells.append([name, report.marked(row), f"{row.parameters:,}", report.density(row)])
            else:
                cells.append(
                    [name, "too large" if self.now.refusal(_count(case, ())) else "…", "", ""]
                )
        found = list(filter(None, map(self._capacity, self._cases)))
        densest = max((row.bits_per_parameter for row in found), default=0) or 1
        rows = map(self._capacity, self._cases)
        bars = [
            (row.bits_per_parameter / densest if row else 0, colour_of(row.store) if row else "")
            for row in rows
        ]
        table = Table(
            ["<store", "facts", "parameters", "bits"], cells, "", ["parameters"], bars=bars
        )
        picked = [self._is_picked(case) for case in self._cases].index(True)
        chart = report.against_parameters(found) if found else None
        caption = [("bits for each parameter", DIM)]
        return table_pane(
            self.now,
            "Facts held",
            table,
            picked,
            chart=chart,
            caption=caption,
            pick=self.pick_store([case.trained or case.settings.store for case in self._cases]),
        )

    def panes(self) -> list[Pane]:
        return [self._chart(), self._table()]

    def layout(self, width: int, height: int) -> Box:
        chart, table = self.panes()
        if height >= ROOMY:
            return self.beside_sidebar(width, [chart, table])
        return Row([self.sidebar(width, [table]).sized(max(_SIDEBAR, sidebar_width(width))), chart])

    def _fill(self) -> State:
        if (found := self._capacity(self.case.holding(1))) is None:
            raise InputError("the capacity is still being measured.")
        return self.state.with_value("memories", found.memories or 1)

    def bindings(self) -> list[Binding]:
        fill = Binding(
            "c", "jump M to the capacity", [self._fill], "fill up", 5, why_not(self._fill)
        )
        needs_a_table = "that key acts on a table of facts; press f for it."
        others = (Binding(key, "", [self._fill], blocked=needs_a_table) for key in "tai")
        return [fill, *others, *super().bindings()]
