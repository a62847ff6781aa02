"""The Bytes view of a real model: ways to hold its KV cache, and what each costs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from memtui.commands.cache import CachePlan, CacheQuestion, charts
from memtui.commands.cache.engines import NO_ENGINE
from memtui.commands.cache.plans import UNCOMPRESSED, Plan
from memtui.core import words
from memtui.core.number_formats import FORMATS, UNROUNDED
from memtui.core.words import DIM, GOOD, WARNING, Cell
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line
from memtui.errors import InputError, printable
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.explorer import sidebar
from memtui.explorer.jobs import Ask, Job
from memtui.explorer.snapshot import (
    Pane,
    Snapshot,
    beside,
    chart_pane,
    loading_pane,
    text_pane,
    waiting_pane,
)
from memtui.explorer.state import OnModel, State
from memtui.explorer.views import Binding, ModelView, both_ways, sets
from memtui.progress import Progress, parts
from memtui.sources.recipe import ROUNDING

_FORMAT_ROWS = ("key_format", "value_format")
_EXPLANATION = {
    "Plans": (
        "A plan is a number format for the cache's keys, and one for its values. The chart has the"
        " usual ones and yours. Its line joins those that no other beats in both bytes and error."
    ),
    "Error": (
        "How far attention's output moves when the cache is rounded, over its length, on the second"
        " half of the tokens. Each layer is given its true input, so errors do not compound here. A"
        " plan's error is the root mean square of its layers'."
    ),
    "Before you use one": (
        "An error is not the model's loss. 'memtui cache SOURCE' runs the model on the changed"
        " cache and measures the KL; with --engine it follows that engine and prints its flags."
    ),
}


class CaptureCache(OnModel):
    """On the input that `memtui cache` would take, so that the two give the same figures."""

    @property
    def is_of_passage(self) -> bool:
        prompt = self.model.prompt
        return prompt.is_probe and prompt.pairs is None

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.cache.trial import passage_for

        opening, running = parts(progress, [1, 6])
        source, prompt = self.model.open(opening), self.model.prompt
        if source.is_model and self.is_of_passage:
            prompt = passage_for(source)
        yield source.capture(prompt, running, needs_targets=False)


def _picked(state: State) -> Plan:
    """An engine's uncompressed cache has 16 bits."""
    keys, values = (state.settings[row].replace(UNROUNDED, UNCOMPRESSED) for row in _FORMAT_ROWS)
    return Plan(keys, values, state.settings["rotate"])


def _reading(state: State) -> CaptureCache:
    assert state.model
    return CaptureCache(state.model)


def _tries(now: Snapshot) -> list[Ask]:
    """The picked plan goes first and alone, unless the usual ones already answer for it."""
    reading, picked = _reading(now.state), _picked(now.state)
    if (capture := now.value(reading)) is None:
        return []
    ask = partial(
        CacheQuestion, source=capture, rotate=picked.rotate, threads=reading.model.threads
    )
    usual = Ask(ask())
    if (outcome := now.outcome(usual)).done and outcome.value and picked in outcome.value.cases:
        return [usual]
    return [Ask(ask(key_format=picked.key_format, value_format=picked.value_format)), usual]


def _rows(now: Snapshot) -> dict[Plan, CachePlan]:
    """Only those of every layer, largest first. With no KL, none of them is recommended."""
    answers = [now.value(job) for job in _tries(now)[::-1] if now.outcome(job).done]
    rows = {plan: row for each in answers if each for plan, row in each.by_case.items()}
    largest_first = sorted(rows, key=lambda plan: -rows[plan].bytes_per_token)
    return {plan: replace(rows[plan], recommended=False) for plan in largest_first}


def _next_plan(now: Snapshot, direction: int) -> State:
    picked = _picked(now.state)
    usual = next((now.value(job) for job in _tries(now)[-1:]), None)
    plans = usual.cases if usual else CacheQuestion(rotate=picked.rotate).plans(NO_ENGINE)
    plan = plans[(plans.index(picked) + direction) % len(plans) if picked in plans else 0]
    formats = {row: getattr(plan, row) for row in _FORMAT_ROWS}
    try:
        return now.state.but(settings=now.state.settings.but(**formats))
    except InputError:  # the other views' dimensions give way
        usual_sizes = {name: DEFAULTS[name] for name in ("key_dim", "value_dim")}
        return now.state.but(settings=now.state.settings.but(**formats, **usual_sizes))


class PlansView(ModelView):
    explanation = "Bytes: a real model's KV cache", _EXPLANATION
    formats = tuple(name for name in FORMATS if name != UNROUNDED)
    bindings = (
        Binding("n N", "go to the next {smaller|larger} plan", both_ways(_next_plan, 1), "plan", 0),
        Binding("f", "flip to the textbook stores", [sets(textbook=True, zoom=0)], "textbook", 3),
    )

    def subject(self, state: State) -> Settings:
        plan = _picked(state)
        return state.settings.but(key_format=plan.key_format, value_format=plan.value_format)

    def uses(self, state: State, name: str) -> bool:
        return name in (*ROUNDING, "seed", "threads")

    def rows(self, state: State) -> list[str]:
        return list(ROUNDING)

    def jobs(self, state: State) -> list[Job]:
        return [_reading(state)]

    def later_jobs(self, now: Snapshot) -> list[Ask]:
        return _tries(now)

    def refusal(self, now: Snapshot) -> str:
        return now.refusal(_reading(now.state), *_tries(now))

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        return as_dicts(_rows(now).values())

    def details(self, now: Snapshot) -> dict[str, Any]:
        if (row := _rows(now).get(_picked(now.state))) is None:
            return {}
        errors = [{"layer": number, "error": error} for number, error in row.layer_errors]
        formats = {name: getattr(row, name) for name in ROUNDING}
        return {"picked": formats | {"layers": errors}}

    def _errors(self, now: Snapshot, rows: Sequence[CachePlan], place: int) -> Pane:
        reading, tries, title = _reading(now.state), _tries(now), "Error against bytes a token"
        if not tries:
            doing = f"Loading and running {printable(reading.model.source)}"
            return loading_pane(now, title, reading, doing)
        if not (now.are_done(tries[-1]) and rows and (run := rows[0].run)):
            return waiting_pane(now, title, tries[-1])
        said = f"on the last {run.scored_tokens:,} tokens"
        if run.input == "probe":
            said += " of the probe"
        elif reading.is_of_passage and reading.model.is_run:
            said += " of memtui's passage"
        return chart_pane(now, charts.error_chart(rows, place, [[(said, DIM)]]))

    def _layers(self, now: Snapshot, whole: CachePlan | None) -> Pane:
        picked, tries = _picked(now.state), _tries(now)
        title = f"Error by layer under {picked.key_format}/{picked.value_format}"
        if not tries:
            return Pane(title, lambda *_: [], share=5)
        if refusal := self.refusal(now):
            return replace(text_pane(now, title, refusal, WARNING), share=5)
        if (row := whole or now.row(tries[0])) is None:
            return waiting_pane(now, title, tries[0], share=5)
        layers = now.value(_reading(now.state)).layers
        return chart_pane(now, charts.layer_chart(row, layers, bool(whole)), share=5)

    def panes(self, now: Snapshot) -> list[Pane]:
        pen, picked, rows = now.pen, _picked(now.state), _rows(now)
        place = list(rows).index(picked) if picked in rows else -1

        def table(width: int, height: int) -> list[Line]:
            cells: list[list[Cell]] = []
            for index, row in enumerate(rows.values()):
                name = row.key_format if row.key_format == row.value_format else charts.name(row)
                mark, style = ("▸", f"{GOOD} reverse") if index == place else (" ", "")
                figures = words.number(row.error, 2), words.size_in_bytes(row.bytes_per_token)
                cells.append(
                    [(text, style) for text in (charts.mark(index) + mark + name, *figures)]
                )
            first = max(0, place + 2 - height)
            return pen.table(["<keys/values", "error", "a token"], cells[first:], width)

        errors = self._errors(now, list(rows.values()), place)
        return [errors, self._layers(now, rows.get(picked)), Pane("Plans", table)]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        *charts, table = self.panes(now)
        left = max(sidebar.width_for(width), 32 if width >= 76 else 0)
        return beside(now.pen, self.column_over(now, table, left, height), charts, width)
