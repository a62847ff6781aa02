"""The Ladder's map of M against d_k, for the picked store."""

from functools import cached_property, partial
from typing import Any

from memtui.commands.sweep.size_map import size_map
from memtui.core import words
from memtui.core.answer import Answer
from memtui.core.chart import SizeMap
from memtui.core.number_formats import FORMATS
from memtui.draw import size_map as drawing
from memtui.draw import terminal
from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.explorer.actions import Binding, both_ways
from memtui.explorer.jobs import AnyJob, Job, sweeps
from memtui.explorer.layout import Pane
from memtui.explorer.pins import as_curve
from memtui.explorer.state import State
from memtui.explorer.subjects.keys_figures import result_job
from memtui.explorer.views.base import Saying
from memtui.explorer.views.kinds import CurvesView

_MEMORIES, _KEY_DIMS = [2**n for n in range(1, 25)], [2**n for n in range(2, 11)]
_MOST_NUMBERS, _MOST_MEMORIES, _TRIALS = 2**21, 2**16, 4  # for a cell to be measured; M · d_k
_EXPLANATION = {
    "The picture": (
        "Each cell is the picked store at one M, going up, and one d_k, going across. Its shade is"
        " the ratio of interference to signal: blank or green where the signal is larger, and red"
        " and dense where the interference is. A cell with a dot is measured, and the others are"
        " theory."
    ),
    "The line": (
        "The line marks where the store is full. Both axes double at each step, so its slope is the"
        " power of d_k by which the capacity grows: 1 for a matrix, 2 for a gated MLP, and ever"
        " steeper for attention."
    ),
    "Try next": "The arrows set M and d_k. Press s, and watch the line tilt.",
}


def _nearest(sizes: list[int], size: int) -> int:
    return min(sizes, key=lambda each: max(each / size, size / each))


class SizeMapView(CurvesView):
    summary = "the ratio at each M and d_k, and the line where the store is full"
    explanation = "The map of M against d_k", _EXPLANATION
    unused = ("age", "top1")
    play_waits_for = 1

    @cached_property
    def settings(self) -> Settings:
        return self.state.settings.but(keys=None, age=None)

    def before_changing(self) -> State:
        """Return the state on random keys, since a user's keys have only one d_k."""
        return self.state.with_source("random") if self.state.source == "keys" else self.state

    def why_fixed(self, row: str) -> str:
        return "" if row == "key_dim" else super().why_fixed(row)

    @cached_property
    def _key_dims(self) -> list[int]:
        block = FORMATS[self.settings.recipe.key_format].block
        wider = [d for d in (2**n for n in range(11, 15)) if d <= self.settings.key_dim]
        return [d for d in (*_KEY_DIMS, *wider) if d % block == 0]

    @cached_property
    def _picked(self) -> tuple[int, int]:
        settings = self.settings
        return _nearest(_MEMORIES, settings.memories), _nearest(self._key_dims, settings.key_dim)

    @cached_property
    def _sweeps(self) -> list[Job[Answer[Any]]]:
        curve = as_curve(self.settings).but(trials=min(self.settings["trials"], _TRIALS))
        columns = (
            sweeps(
                curve.but(key_dim=d),
                [m for m in _MEMORIES if m <= min(_MOST_NUMBERS / d, _MOST_MEMORIES)],
            )
            for d in self._key_dims
        )
        return [
            job for _, job in sorted((p for c in columns for p in enumerate(c)), key=lambda p: p[0])
        ]

    def pane_jobs(self) -> list[AnyJob]:
        return list(self._sweeps)

    @cached_property
    def _map(self) -> SizeMap:
        curve, rows = as_curve(self.settings), self.now.rows(*self._sweeps)
        return size_map(curve.store.name, curve, (_MEMORIES, self._key_dims), rows, self._picked)

    def say(self) -> Saying:
        settings, growth = self.settings, self._map.growth or "the line is being measured"
        here = f"At M = {settings.memories:,} and d_k = {settings.key_dim:,}, the ratio is"
        if row := self.now.row(result_job(settings)):
            here += f" {words.number(row.ratio, 2) if row.ratio > 1e-5 or row.beta else 0}"
        elif (predicted := theory.ratio(settings)) is not None:
            here += f" {words.number(predicted, 2)} in theory"
        else:
            here += " being measured"
        hint = "until relu2 tilts the line" if growth.endswith("as d_k") else "for the next store"
        return Saying(f"For {settings.store.name}, {growth}. {here}.", {"s": hint})

    def panes(self) -> list[Pane]:
        chart, title = self._map, "The ratio, by d_k (across) and M (up)"
        body = partial(terminal.chart, self.pen, chart)
        return [Pane(title, body, chart=chart, key=drawing.legend(self.pen, chart))]

    def clicked(self, cell: tuple[int, int]) -> State:
        state = self.before_changing().with_value("age", None)
        return state.with_value("key_dim", cell[1]).with_value("memories", cell[0])

    def _move(self, row: str, direction: int) -> State:
        """Go to the next cell's M or d_k, and leave the other as it is."""
        sizes, here = _MEMORIES if row == "memories" else self._key_dims, self.settings[row]
        onward = [size for size in sizes[::direction] if (size - here) * direction > 0]
        state = self.before_changing().with_value("age", None)
        return state.with_value(row, onward[0]) if onward else self.state

    def bindings(self) -> list[Binding]:
        up = both_ways(partial(self._move, "memories"), 1)
        across = both_ways(partial(self._move, "key_dim"))
        return [
            Binding("up down", "{double|halve} M", up, "M", 1),
            Binding("left right", "{halve|double} d_k", across, "d_k", 1),
        ]
