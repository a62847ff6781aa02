"""The Bytes view of a real model: ways to hold its KV cache, and what each costs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from memtui.commands.cache import charts, summary
from memtui.commands.cache.engine import Engine
from memtui.commands.cache.engines import ENGINES, NO_ENGINE
from memtui.commands.cache.question import CachePlan, CacheQuestion
from memtui.core import words
from memtui.core.number_formats import UNROUNDED
from memtui.core.words import BOLD, DIM, GOOD, WARNING, Cell
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line
from memtui.errors import InputError, printable
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.explorer import sidebar
from memtui.explorer.actions import Binding, both_ways, sets
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import (
    ROOMY,
    Pane,
    Snapshot,
    beside,
    chart_pane,
    inset,
    loading_pane,
    text_pane,
    waiting_pane,
)
from memtui.explorer.state import ROWS, State
from memtui.explorer.views import ModelView, Saying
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
from memtui.sources.recipe import ROUNDING

_FORMAT_ROWS = ("key_format", "value_format")
_EXPLANATION = {
    "Plans": (
        "A plan is a number format for the cache's keys, and one for its values. The chart has the"
        " usual ones and yours. Its line joins those that no other beats in both bytes and error."
    ),
    "Error": (
        "How far attention's output moves when the cache is rounded, over its length, on a chat's"
        " replies or a text's second half. Each layer is given its true input, so errors do not"
        " compound here. A plan's error is the root mean square of its layers'."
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
    return summary.only_bytes(found) if isinstance(found, str) else ""


class PlansView(ModelView):
    explanation = "Bytes: a real model's KV cache", _EXPLANATION
    leading = (*ROUNDING, "engine", "context")
    has_a_store = False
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

    def changed(self, state: State) -> list[str]:
        return []  # every row leads

    def texts(self, now: Snapshot) -> dict[str, str]:
        context = now.state.context
        engine = engine_of(now.state).name or "any"
        return {"engine": engine, "context": f"{context:,}" if context else "any"}

    def moved(self, now: Snapshot, row: str, direction: int, big: bool) -> State | None:
        """A GGUF file is served only by llama.cpp."""
        if row == "engine" and now.state.model and now.state.model.is_gguf:
            return now.state.but(engine=None)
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
        job, asked, title = reading(now.state), tries(now), "Attention's error against bytes"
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

    def _trouble(self, now: Snapshot) -> tuple[str, str] | None:
        """Why there are no errors, and the style to say it in."""
        if not ((asked := tries(now)) or _why_not_run(now)):
            return None
        if refusal := self.refusal(now):
            return refusal, WARNING
        if capture_of(now) is None:
            return _why_not_run(now), ""
        answer = now.value(asked[0])
        is_unmeasured = answer and answer.by_case[picked_plan(now.state)].error is None
        return (" ".join(answer.notes), "") if is_unmeasured else None

    def _layers(self, now: Snapshot) -> Pane:
        picked, asked, capture = picked_plan(now.state), tries(now), capture_of(now)
        title = f"Error by layer under {picked.key_format}/{picked.value_format}"
        if trouble := self._trouble(now):
            return replace(text_pane(now, title, *trouble), share=4)
        if not (asked and capture):
            return Pane(title, lambda *_: [], share=4)
        if (answer := now.value(asked[0])) is None:
            return waiting_pane(now, title, asked[0], share=4)
        chart = charts.layer_chart(answer.by_case[picked], capture.layers, now.are_done(asked[0]))
        return chart_pane(now, chart, share=4)

    def _table(self, now: Snapshot, rows: Sequence[CachePlan], place: int) -> Pane:
        context = now.state.context

        def body(width: int, _: int) -> list[Line]:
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
            return now.pen.table(header, cells, width)

        return Pane("Plans", body, rows=len(rows) + 1, picked=place)

    def say(self, now: Snapshot) -> Saying:
        plan, state = picked_plan(now.state), now.state
        if (row := rows_of(now).get(plan)) is None:
            return self.until_it_runs(now, reading(state))
        size = f"{words.size_in_bytes(row.bytes_per_token)} a token"
        if row.cache_bytes and state.context and row.run:
            whole = ", the model's most" if row.run.is_context_capped else ""
            size = f"{words.size_in_bytes(row.cache_bytes)} at {row.run.context:,} tokens{whole}"
        said = (
            f"With {plan.key_format} keys and {plan.value_format} values, the KV cache takes {size}"
        )
        then = {"n": "for a smaller plan"}
        outcome = now.outcome(job := kl_job(state, plan))
        if row.agreement is not None:
            said += f", at a KL of {summary.kl_text(row)}"
            said += f" and the same next token {row.agreement:.1%} of the time"
        elif job in state.verifying and not outcome.refusal:
            said += f"; measuring its KL… {outcome.share:.0%}"
        elif row.error is not None:
            said += f", with an error of {words.number(row.error, 2)} in attention"
            then = {"v": "to measure the model's KL"} | then
        return Saying(f"{said}.", then)

    def _flags(self, now: Snapshot, row: CachePlan | None) -> tuple[str, str]:
        if refusal := now.refusal(kl_job(now.state, picked_plan(now.state))):
            return refusal, WARNING
        if (engine := engine_of(now.state)).name:
            flags = (row and row.flags) or ""
            is_slow = flags and not engine.is_portable(picked_plan(now.state))
            return flags + ("  # not for every GPU" if is_slow else ""), BOLD
        return "Pick an engine, for its own plans and flags.", DIM

    def panes(self, now: Snapshot) -> list[Pane]:
        picked, by_plan = picked_plan(now.state), rows_of(now)
        rows = list(by_plan.values())
        place = list(by_plan).index(picked) if picked in by_plan else -1
        return [self._errors(now, rows, place), self._layers(now), self._table(now, rows, place)]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        errors, layers, table = self.panes(now)
        text, style = self._flags(now, rows_of(now).get(picked_plan(now.state)))
        below = inset(now.pen.brief(text, width - 2, 2, style) or [[]])
        # Where it has no chart, the lower pane says why.
        plots = [errors, layers] if height >= ROOMY or self._trouble(now) else [errors]
        left = max(sidebar.width_for(width), 32 if width >= 76 else 0)
        column = self.column(now, left, height - len(below), [table])
        return beside(now.pen, column, plots, width) + below


_VIEWS = {engine: PlansView(engine) for engine in (NO_ENGINE, *ENGINES.values())}


def plans_view(state: State) -> PlansView:
    return _VIEWS[engine_of(state)]
