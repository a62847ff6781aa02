"""The Bytes view of a real model: ways to hold its KV cache, and what each costs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from memtui.commands.cache import CachePlan, CacheQuestion, charts, report
from memtui.commands.cache.engines import ENGINES, NO_ENGINE, Engine
from memtui.core import words
from memtui.core.number_formats import UNROUNDED
from memtui.core.words import BOLD, DIM, GOOD, WARNING, Cell
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line
from memtui.errors import InputError, printable
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.explorer import sidebar
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import (
    Pane,
    Snapshot,
    beside,
    chart_pane,
    loading_pane,
    text_pane,
    waiting_pane,
)
from memtui.explorer.state import ROWS, State
from memtui.explorer.views import Binding, ModelView, both_ways, sets
from memtui.explorer.views.plans.jobs import (
    capture_of,
    engine_of,
    kl_job,
    laying_out,
    picked_plan,
    reading,
    rows_of,
    sizings,
    tries,
)
from memtui.options.stepping import around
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
        "An error is not the model's loss. v runs the model on the picked plan and measures its KL,"
        " in nats; 0.01 is the usual budget. With an engine, the plans, the bytes and the flags are"
        " that engine's. 'memtui cache SOURCE' finds the best plan for your memory."
    ),
}


def _next_plan(now: Snapshot, direction: int) -> State:
    picked, engine = picked_plan(now.state), engine_of(now.state)
    usual = next(filter(None, map(now.value, [*tries(now)[-1:], *sizings(now)[-1:]])), None)
    plans = usual.cases if usual else CacheQuestion(rotate=picked.rotate).plans(engine)
    plan = plans[(plans.index(picked) + direction) % len(plans) if picked in plans else 0]
    formats = {row: getattr(plan, row) for row in _FORMAT_ROWS}
    try:
        return now.state.but(settings=now.state.settings.but(**formats))
    except InputError:  # the other views' dimensions give way
        usual_sizes = {name: DEFAULTS[name] for name in ("key_dim", "value_dim")}
        return now.state.but(settings=now.state.settings.but(**formats, **usual_sizes))


def _next_context(now: Snapshot, direction: int) -> State:
    step = ROWS["context"].step
    assert step
    return now.state.but(context=step(now.state.context, direction, False))


def _verify(now: Snapshot) -> State:
    state, job = now.state, kl_job(now.state, picked_plan(now.state))
    return state.but(verifying=(job, *(each for each in state.verifying if each != job)))


def _cannot_verify(now: Snapshot) -> str:
    if capture_of(now) is None:
        return "the model has not been run."
    if not reading(now.state).model.is_run:
        return "a KL comes only from running the model, and this is a capture."
    return ""


def _why_not_run(now: Snapshot) -> str:
    found = now.value(reading(now.state))
    return report.only_bytes(found) if isinstance(found, str) else ""


class PlansView(ModelView):
    explanation = "Bytes: a real model's KV cache", _EXPLANATION
    bindings = (
        Binding("n N", "go to the next {smaller|larger} plan", both_ways(_next_plan, 1), "plan", 0),
        Binding("v", "measure the picked plan's KL", [_verify], "KL", 0, _cannot_verify),
        Binding("m M", "{lower|raise} the context", both_ways(_next_context)),
        Binding("f", "flip to the textbook stores", [sets(textbook=True, zoom=0)], "textbook", 3),
    )

    def __init__(self, engine: Engine) -> None:
        self.formats = tuple(name for name in engine.formats if name != UNROUNDED)
        formats = _FORMAT_ROWS[:1] if engine.has_one_format else _FORMAT_ROWS
        self._rounding = formats if engine.name else ROUNDING

    def subject(self, state: State) -> Settings:
        plan = picked_plan(state)
        return state.settings.but(key_format=plan.key_format, value_format=plan.value_format)

    def uses(self, state: State, name: str) -> bool:
        return name in (*self._rounding, "seed", "threads")

    def rows(self, state: State) -> list[str]:
        return [*self._rounding, "engine", "context"]

    def texts(self, now: Snapshot) -> dict[str, str]:
        context = now.state.context
        engine = engine_of(now.state).name or "any"
        return {"engine": engine, "context": f"{context:,}" if context else "any"}

    def moved(self, now: Snapshot, row: str, direction: int, big: bool) -> State | None:
        """A GGUF file always has an engine."""
        if row == "engine" and now.state.model and now.state.model.is_gguf:
            return now.state.but(engine=around(list(ENGINES))(engine_of(now.state).name, 1, big))
        return None

    def jobs(self, state: State) -> list[Job]:
        return [laying_out(state), reading(state)]

    def later_jobs(self, now: Snapshot) -> list[Job]:
        return [*sizings(now), *tries(now), *now.state.verifying]

    def refusal(self, now: Snapshot) -> str:
        if _why_not_run(now):
            return now.refusal(laying_out(now.state), *sizings(now))
        return now.refusal(reading(now.state), *tries(now))

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        return as_dicts(rows_of(now).values())

    def details(self, now: Snapshot) -> dict[str, Any]:
        if (row := rows_of(now).get(picked_plan(now.state))) is None:
            return {}
        errors = [{"layer": number, "error": error} for number, error in row.layer_errors]
        formats = {name: getattr(row, name) for name in ROUNDING}
        return {"picked": formats | {"layers": errors}}

    def _errors(self, now: Snapshot, rows: Sequence[CachePlan], place: int) -> Pane:
        job, asked, title = reading(now.state), tries(now), "Error against bytes a token"
        sizes = charts.size_chart(rows, map(charts.mark, range(len(rows))))
        if _why_not_run(now):
            return chart_pane(now, sizes) if rows else Pane(title, lambda *_: [])
        if not asked:
            doing = f"Loading and running {printable(job.model.source)}"
            return loading_pane(now, title, job, doing)
        if not (now.are_done(*asked) and now.value(asked[-1]) and (run := rows[0].run)):
            return waiting_pane(now, title, asked[-1])
        if run.input is None:
            return chart_pane(now, sizes)
        said, prompt = f"on the last {run.scored_tokens:,} tokens", job.model.prompt
        if run.input == "probe":
            said += " of the probe"
        elif run.conversations:
            said = f"on {run.scored_tokens:,} tokens of {words.plural(run.conversations, 'chat')}"
        elif prompt.is_probe and job.model.is_run:
            said += " of memtui's passage"
        return chart_pane(now, charts.error_chart(rows, place, [[(said, DIM)]]))

    def _layers(self, now: Snapshot) -> Pane:
        picked, asked = picked_plan(now.state), tries(now)
        title = f"Error by layer under {picked.key_format}/{picked.value_format}"
        if not (asked or _why_not_run(now)):
            return Pane(title, lambda *_: [], share=5)
        if refusal := self.refusal(now):
            return replace(text_pane(now, title, refusal, WARNING), share=5)
        if (capture := capture_of(now)) is None:
            return replace(text_pane(now, title, _why_not_run(now)), share=5)
        if (answer := now.value(asked[0])) is None:
            return waiting_pane(now, title, asked[0], share=5)
        if (row := answer.by_case[picked]).error is None:
            return replace(text_pane(now, title, " ".join(answer.notes)), share=5)
        chart = charts.layer_chart(row, capture.layers, now.are_done(asked[0]))
        return chart_pane(now, chart, share=5)

    def _table(self, now: Snapshot, rows: Sequence[CachePlan], place: int) -> Pane:
        context = now.state.context

        def body(width: int, height: int) -> list[Line]:
            cells: list[list[Cell]] = []
            for index, row in enumerate(rows):
                name = row.key_format if row.key_format == row.value_format else charts.name(row)
                mark, style = ("▸", f"{GOOD} reverse") if index == place else (" ", "")
                size = row.cache_bytes if context else row.bytes_per_token
                texts = (
                    charts.mark(index) + mark + name,
                    "" if row.error is None else words.number(row.error, 2),
                    words.size_in_bytes(size) if size else "…",
                )
                cells.append([(text, style) for text in texts])
            header = ["<keys/values", "error", "cache" if context else "a token"]
            return now.pen.table(header, cells[max(0, place + 2 - height) :], width)

        return Pane("Plans", body)

    def _verdict(self, now: Snapshot, row: CachePlan | None) -> Pane:
        """The picked plan's KL, and its flags."""
        plan, engine = picked_plan(now.state), engine_of(now.state)
        outcome = now.outcome(job := kl_job(now.state, plan))
        title = f"{plan.key_format}/{plan.value_format}"
        if row and row.agreement is not None:
            title += f": KL {report.kl_text(row)}, and the same next token {row.agreement:.1%}"
        elif job in now.state.verifying and not outcome.refusal:
            title += f": measuring its KL… {outcome.share:.0%}"
        elif row and row.error is not None and not _cannot_verify(now):
            title += ": v measures its KL"
        said: Cell = ("Pick an engine, for its own plans and flags.", DIM)
        if outcome.refusal:
            said = outcome.refusal, WARNING
        elif engine.name:
            said = (row and row.flags) or "", BOLD
        return replace(text_pane(now, title, *said), rows=1)

    def panes(self, now: Snapshot) -> list[Pane]:
        picked, by_plan = picked_plan(now.state), rows_of(now)
        rows = list(by_plan.values())
        place = list(by_plan).index(picked) if picked in by_plan else -1
        return [
            self._errors(now, rows, place),
            self._layers(now),
            self._table(now, rows, place),
            self._verdict(now, by_plan.get(picked)),
        ]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        *plots, table, verdict = self.panes(now)
        left = max(sidebar.width_for(width), 32 if width >= 76 else 0)
        below = verdict.draw(now.pen, width, 2 + max(1, len(verdict.body(width - 4, 2)[:2])))
        column = self.column_over(now, table, left, height - len(below))
        return beside(now.pen, column, plots, width) + below


_VIEWS = {engine: PlansView(engine) for engine in (NO_ENGINE, *ENGINES.values())}


def plans_view(state: State) -> PlansView:
    return _VIEWS[engine_of(state)]
