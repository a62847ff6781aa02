"""The Bytes view of a real model: ways to hold its KV cache, and what each costs."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from memtui.commands.cache import CachePlan, CacheQuestion, report
from memtui.commands.cache.plans import UNCOMPRESSED, Plan
from memtui.core import words
from memtui.core.number_formats import FORMATS, UNROUNDED
from memtui.core.words import BOLD, DIM, GOOD, WARNING, Cell
from memtui.draw.data import as_dicts
from memtui.draw.pen import Line, side_by_side
from memtui.errors import InputError, printable
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.explorer import sidebar
from memtui.explorer.binding import Action, Binding, sets
from memtui.explorer.jobs import Ask, Job
from memtui.explorer.model_jobs import CaptureCache
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane, framed, stacked, waiting_pane
from memtui.explorer.state import State
from memtui.explorer.views.base import View
from memtui.sources.recipe import ROUNDING

_FORMAT_ROWS = ("key_format", "value_format")
_CHOICES = tuple(name for name in FORMATS if name != UNROUNDED)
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


def _next_plan(direction: int) -> Action:
    def action(now: Snapshot) -> State:
        state, picked = now.state, _picked(now.state)
        usual = next((now.value(job) for job in _tries(now)[-1:]), None)
        plans = usual.cases if usual else CacheQuestion(rotate=picked.rotate).plans()
        plan = plans[(plans.index(picked) + direction) % len(plans) if picked in plans else 0]
        formats = {row: getattr(plan, row) for row in _FORMAT_ROWS}
        try:
            settings = state.settings.but(**formats)
        except InputError:  # the other views' dimensions give way
            settings = state.settings.but(
                **formats, **{d: DEFAULTS[d] for d in ("key_dim", "value_dim")}
            )
        return state.but(settings=settings)

    return action


class PlansView(View):
    summary = ""
    is_about_model = True
    unused = ("memories", "key_dim")
    first_row = "key_format"
    bindings = (
        Binding(
            "n N",
            "go to the next {smaller|larger} plan",
            [_next_plan(1), _next_plan(-1)],
            "plan",
            0,
        ),
        Binding("f", "flip to the textbook stores", [sets(textbook=True, zoom=0)], "textbook", 3),
    )

    def choices(self, row: str) -> Sequence[str]:
        return _CHOICES if row in _FORMAT_ROWS else ()

    def subject(self, state: State) -> Settings:
        plan = _picked(state)
        return state.settings.but(key_format=plan.key_format, value_format=plan.value_format)

    def uses(self, state: State, name: str) -> bool:
        return name in (*ROUNDING, "seed", "threads")

    def rows(self, state: State) -> list[str]:
        return list(ROUNDING)

    def heading(self, state: State) -> list[str]:
        return [printable(_reading(state).model.source).removeprefix("hf:")]

    def explanation(self) -> tuple[str, dict[str, str]]:
        return "Bytes: a real model's KV cache", _EXPLANATION

    def jobs(self, state: State) -> list[Job]:
        return [_reading(state)]

    def later_jobs(self, now: Snapshot) -> list[Job]:
        return list(_tries(now))

    def refusal(self, now: Snapshot) -> str:
        jobs = [_reading(now.state), *_tries(now)]
        return next(filter(None, (now.outcome(job).refusal for job in jobs)), "")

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
        if not tries and not now.outcome(reading).done:
            source, share = printable(reading.model.source), now.outcome(reading).share
            said = f"Loading and running {source}… {share:.0%}"
            return Pane(title, lambda width, _: [[], *now.pen.wrap(said, width, BOLD)])
        if not (tries and now.outcome(tries[-1]).done and rows and (run := rows[0].run)):
            return waiting_pane(now, title, tries[-1] if tries else reading)
        said = f"on the last {run.scored_tokens:,} tokens"
        if run.input == "probe":
            said += " of the probe"
        elif reading.is_of_passage and reading.model.is_run:
            said += " of memtui's passage"
        return chart_pane(now, report.error_chart(rows, place, [[(said, DIM)]]))

    def _layers(self, now: Snapshot, whole: CachePlan | None) -> Pane:
        picked, tries = _picked(now.state), _tries(now)
        title = f"Error by layer under {picked.key_format}/{picked.value_format}"
        if not tries:
            return Pane(title, lambda *_: [], share=5)
        if refusal := self.refusal(now):
            return Pane(title, lambda width, _: now.pen.wrap(refusal, width, WARNING), share=5)
        if (row := whole or now.row(tries[0])) is None:
            return waiting_pane(now, title, tries[0], share=5)
        return chart_pane(
            now, report.layer_chart(row, now.value(_reading(now.state)).layers, bool(whole)), 5
        )

    def panes(self, now: Snapshot) -> list[Pane]:
        pen, picked, rows = now.pen, _picked(now.state), _rows(now)
        place = list(rows).index(picked) if picked in rows else -1

        def table(width: int, height: int) -> list[Line]:
            cells: list[list[Cell]] = []
            for index, row in enumerate(rows.values()):
                name = row.key_format if row.key_format == row.value_format else report.name(row)
                texts = [
                    f"{report.mark(index)}{'▸' if index == place else ' '}{name}",
                    words.number(row.error, 2),
                ]
                texts.append(words.size_in_bytes(row.bytes_per_token))
                cells.append(
                    [(text, f"{GOOD} reverse" if index == place else "") for text in texts]
                )
            first = max(0, place + 2 - height)
            return pen.table(["<keys/values", "error", "a token"], cells[first:], width)

        errors = self._errors(now, list(rows.values()), place)
        return [errors, self._layers(now, rows.get(picked)), Pane("Plans", table)]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        pen, left, rows = (
            now.pen,
            max(sidebar.width_for(width), 32 if width >= 76 else 0),
            self.rows(now.state),
        )
        *charts, table = self.panes(now)
        room = height - len(rows) - 3
        settings = sidebar.settings_section(now, self.subject(now.state), rows, left, len(rows))
        plans = [(table.title, BOLD)], table.body(left - 4, room), room
        return side_by_side(
            framed(pen, [settings, plans], left), stacked(pen, charts, width - left, height)
        )
