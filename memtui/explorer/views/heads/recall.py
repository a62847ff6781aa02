"""One store on a real head: one query's weights, and the median against the context's length."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from memtui.commands.heads.swaps import MODEL, described
from memtui.core.chart import Series
from memtui.core.words import PINNED, SERIES
from memtui.experiments import wording
from memtui.experiments.settings import Settings
from memtui.explorer.jobs import Job, Stretch, stretches
from memtui.explorer.snapshot import Pane, Snapshot
from memtui.explorer.views import Saying
from memtui.explorer.views.heads import moves, panes, pins
from memtui.explorer.views.heads.base import HeadView, outcome
from memtui.explorer.views.heads.focus import Focus, focus_of


def _other_pins(focus: Focus) -> Iterator[tuple[int, Settings, list[Stretch]]]:
    """Those of random keys or a user's, at as many memories as the head has tokens."""
    sizes = [round(on.tokens) for on in focus.inputs]
    for number, pin in enumerate(focus.now.state.pins, 1):
        if isinstance(pin, Settings):
            yield number, pin, stretches(pin, sizes)


class HeadRecallView(HeadView):
    own_bindings = moves.OVER_QUERIES

    def head_jobs(self, focus: Focus) -> list[Job]:
        others = (job for _, _, jobs in _other_pins(focus) for job in jobs)
        return [*focus.query_jobs, *focus.curve_jobs([focus.swap]), *pins.jobs(focus.now), *others]

    def details(self, now: Snapshot) -> dict[str, Any]:
        return panes.details(focus) if (focus := focus_of(now)) else {}

    def say_of(self, focus: Focus) -> Saying:
        how = "As trained" if focus.swap == MODEL else f"With {described(focus.swap.columns)}"
        return Saying(f"{how}, {outcome(focus)}.", {"s": "for the next store"})

    def head_panes(self, focus: Focus) -> list[Pane]:
        pinned = pins.series(focus.now)
        for number, pin, jobs in _other_pins(focus):
            points = [(row.memories, row.ratio_median) for row in focus.now.rows(*jobs)]
            name = f"{wording.source(pin)}, {wording.describe(pin, 'store', 'key_dim')}"
            pinned.append(Series(name, points, (), (), PINNED, SERIES[number], True))
        return [replace(panes.weights(focus), share=4), panes.curve(focus, pinned)]
