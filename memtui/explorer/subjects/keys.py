"""Random keys, or a user's own. The Settings say which, and both are measured in the same way."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from memtui.commands.sweep.report import at_memories, point_of, ratio_chart, ratio_series
from memtui.core import words
from memtui.core.answer import Answer
from memtui.core.chart import RANDOM_THEORY, Mark, Point, Series
from memtui.core.words import DIM
from memtui.draw.pen import Line
from memtui.errors import printable
from memtui.experiments import theory, wording
from memtui.experiments.rows import Measurement
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.experiments.wording import Curve
from memtui.explorer.jobs import AnyJob, weights
from memtui.explorer.layout import Pane
from memtui.explorer.panes import UPDATING, chart_pane, waiting_pane
from memtui.explorer.pins import as_curve, as_flag, source_of
from memtui.explorer.subjects import capacities, keys_figures
from memtui.explorer.subjects.base import CurveSpan, Subject
from memtui.explorer.subjects.keys_figures import result_job
from memtui.options.shell import command_line
from memtui.sources.keyset import ASKED_THEMSELVES, CaptureNote

_FAR = 2**21  # the M at which the comparison gives a second median


class KeysSubject(Subject):
    length_row = "memories"
    defaults = DEFAULTS

    def settable(self, unused: Sequence[str]) -> list[str]:
        def applies(name: str) -> bool:
            # The bias and β decide how stores rank, so they are offered whichever one is picked.
            matters = name in ("bias", "beta") or self.settings[name] != DEFAULTS[name]
            return self.settings.uses(name) or (matters and self.uses(name))

        steppable = (name for name, option in OPTIONS.items() if option.step)
        return ["source", *(name for name in steppable if name not in unused and applies(name))]

    def uses(self, name: str) -> bool:
        return any(each.uses(name) for each in self.shown)

    def why_fixed(self, row: str) -> str:
        settings = self.now.state.settings
        is_fixed = row == "key_dim" and settings.recipe.keys is not None
        return f"the keys fix d_k at {settings.key_dim:,}." if is_fixed else ""

    def pin(self) -> Settings:
        return as_curve(self.settings)

    def heading(self) -> list[str]:
        store, keys = self.settings.store, self.settings.recipe.keys
        return [store.name, *([] if keys is None else [printable(keys.name)]), store.about.layer]

    def note(self) -> str:
        state, keys = self.now.state, self.settings.recipe.keys
        if state.on_head:
            return f"This view cannot use {state.head.name}, so it shows random keys."
        if state.source == "keys" and keys is None:
            return "This view cannot use your keys, so it shows random ones."
        notes = keys.notes if keys else ()
        if any(isinstance(note, CaptureNote) for note in notes) and state.key_choice:
            flags = {"model": state.key_choice.sets.given["keys"], "source": "head"}
            real = command_line("", flags)
            return f"{ASKED_THEMSELVES.capitalize()}. For the model's real queries: {real}"
        return ""

    def figure_jobs(self) -> tuple[Sequence[AnyJob], Sequence[AnyJob]]:
        later = [
            *keys_figures.top1_jobs(self.now, self.settings),
            *capacities.jobs_without_theory(self.settings),
        ]
        return [result_job(self.settings)], later

    def refusal(self, jobs: Sequence[AnyJob]) -> str:
        return self.now.refusal(*jobs[:1])

    def data(self, jobs: Sequence[AnyJob]) -> list[dict[str, Any]]:
        """Return each distinct Measurement of these jobs, with its curve as --pin takes it."""
        answers = (each for each in map(self.now.value, jobs) if isinstance(each, Answer))
        rows = {case: row for answer in answers for case, row in answer.by_case.items()}
        return [
            row.as_dict() | {"curve": as_flag(case)}
            for case, row in rows.items()
            if isinstance(row, Measurement)
        ]

    @property
    def length_name(self) -> str:
        return at_memories(self.settings.memories)[1]

    def figures(self, width: int) -> dict[str, list[Line]]:
        is_pooled = self.settings.store.forgets and self.settings.in_use("age") is None
        title = "Measured, over all ages" if is_pooled else "Measured"
        return {
            title: keys_figures.measured(self.now, self.settings, width),
            "Theory": keys_figures.predicted(self.now, self.settings, width),
        }

    def outcome(self) -> tuple[str, dict[str, str]]:
        return keys_figures.outcome(self.now, self.settings)

    def here(self) -> list[Point]:
        return [point_of(row, row.memories) for row in self.now.rows(result_job(self.settings))]

    def comparison_jobs(self) -> list[AnyJob]:
        return [result_job(each) for each in self.shown]

    def comparison(self, settings: Settings, span: CurveSpan) -> dict[str, str]:
        here, curve = self.now.row(result_job(settings)), self.now.rows(*span.jobs([settings]))
        far = next((row.ratio_median for row in curve if row.memories == _FAR), None)
        return {
            "β": f"{settings.beta:.4g}",
            "median": words.number(here.ratio_median) if here else "…",
            "theory": words.number(theory.ratio(settings)),
            "median at 2^21": words.number(far, 2),
        }

    def weights_jobs(self) -> list[AnyJob]:
        return [weights(self.settings)]

    def weights_pane(self) -> Pane:
        chart, is_current = self.now.latest(job := weights(self.settings), "weights")
        if chart is None:
            return waiting_pane(self.now, "Weight of each memory, relative to the target", job, 10)
        pane = chart_pane(self.now, chart, share=10)
        return pane if is_current else replace(pane, caption=[UPDATING], key=(), chart=None)

    def curve_jobs(self, several: Sequence[Settings], span: CurveSpan) -> Sequence[AnyJob]:
        return span.jobs(several)

    def series(self, curve: Curve, span: CurveSpan) -> Series:
        assert curve.settings
        rows = self.now.rows(*span.jobs([curve.settings]))
        return ratio_series(curve._replace(rows=rows), span.axis, span.column)

    def pinned_keys(self, pin: Settings, span: CurveSpan) -> tuple[Sequence[AnyJob], Series]:
        differing = wording.label_settings([pin, self.settings], "memories", "top1")
        name = wording.describe(pin, *differing)
        name += "" if source_of(pin) == self.now.state.source else f", {wording.source(pin)}"
        return span.jobs([pin]), self.series(Curve(name, (), words.PINNED, "", pin), span)

    def random_keys_theory(self, span: CurveSpan) -> Series | None:
        if theory.ratio(self.settings, memories=2) is not None:
            return None
        random = as_curve(self.settings).but(keys=None, key_family="random")
        series = ratio_series(Curve(RANDOM_THEORY, (), "", DIM, random), span.axis, span.column)
        return series if series.theory else None

    def capacity_marks(self) -> list[Mark]:
        capacity = theory.capacity(self.settings) or math.inf
        text = f"capacity {words.count(capacity)}"
        return [Mark((capacity, 1), text=text)] if capacity < math.inf else []

    def curves_pane(
        self, series: Sequence[Series], span: CurveSpan, ratios: tuple[float, float], **more: Any
    ) -> Pane:
        cursor = at_memories(self.settings.memories)
        chart = ratio_chart((), span.axis, span.column, *ratios, series, cursor=cursor, **more)
        return chart_pane(self.now, chart, share=13)

    @cached_property
    def capacities(self) -> list[Curve]:
        return capacities.curves(self.now, self.shown, self.settings)

    def ranking_jobs(self) -> list[AnyJob]:
        return [capacities.capacity_job(each) for each in self.shown]

    def ranking_pane(self) -> Pane:
        return capacities.table_pane(self.now, self.capacities)

    def ranking_sentence(self) -> str:
        ending = capacities.sentence(self.capacities, self.settings)
        return f"A store is full where its line reaches 1{ending}"

    def landmark(self, settings: Settings, series: Series) -> Point:
        """Return (capacity, 1). The capacity is the theory's, else the measured one, else inf."""
        measured = self.now.row(capacities.capacity_job(settings))
        predicted = theory.capacity(capacities.over_all_ages(settings))
        return predicted or (measured and measured.capacity) or math.inf, 1
