"""The work behind the Bytes view of a real model, and the rows that it has given so far."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from memtui.commands.cache.engine import Engine
from memtui.commands.cache.engines import engine_named
from memtui.commands.cache.offer import Offer
from memtui.commands.cache.plans import UNCOMPRESSED, Plan
from memtui.commands.cache.question import CachePlan, CacheQuestion
from memtui.core.number_formats import UNROUNDED
from memtui.errors import InputError
from memtui.explorer.jobs import Ask
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import Model, OnModel, State
from memtui.progress import Progress, parts
from memtui.sources.captures.prompts import Serving
from memtui.sources.refusals import CannotRun

if TYPE_CHECKING:
    from memtui.sources.captures.capture import Capture

_OF_A_CONTEXT = ("bytes_per_token", "cache_bytes", "flags")
_OF_A_SERVED_CONTEXT = ("context", "is_context_capped")
_OF_A_RUN = ("kl", "kl_se", "agreement", "copy_accuracy")


def _question(model: Model, progress: Progress, **more: Any) -> CacheQuestion:
    """The one that `memtui cache` would ask, so that the two give the same figures."""
    inputs = {name: getattr(model.prompt, name) for name in ("pairs", "text", "ids", "tokens")}
    source = model.open(progress)
    return CacheQuestion(
        source=source, seed=model.prompt.seed, threads=model.threads, **inputs, **more
    )


class LayOut(OnModel):
    """The model's Place, which gives its bytes long before a large model has run."""

    def run(self, progress: Progress) -> Iterator[Any]:
        place = self.model.find(progress)
        yield place if place and place.checked_layout else None


@dataclass(frozen=True)
class CaptureCache(OnModel):
    """The Capture or, where the bytes are all that can be known, the reason as text."""

    serving: Serving

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.cache.trial import prompt_for

        opening, running = parts(progress, [1, 19])
        try:
            question = _question(self.model, opening)
            prompt = prompt_for(question, question.source, self.serving)
            yield question.source.capture(prompt, running, needs_targets=False)
        except CannotRun as fault:
            yield fault.cause


def _of_plan(plan: Plan, engine: Engine) -> dict[str, Any]:
    rotate = None if engine.name else plan.rotate
    formats = {"key_format": plan.key_format, "value_format": plan.value_format}
    return {"engine": engine.name, "rotate": rotate, **formats}


@dataclass(frozen=True)
class MeasureKl(OnModel):
    plan: Plan
    engine: Engine
    rope_context: int | None

    def run(self, progress: Progress) -> Iterator[Any]:
        options = _of_plan(self.plan, self.engine) | {"context": self.rope_context}
        [row] = _question(self.model, progress, verify=True, **options).ask(progress).rows
        yield row


def engine_of(state: State) -> Engine:
    assert state.model
    return engine_named(state.engine, state.model.is_gguf)


def picked_plan(state: State) -> Plan:
    """An engine's uncompressed cache has 16 bits, and it rotates or not as it does by default."""
    engine, settings = engine_of(state), state.settings
    keys, values = (
        name if name in engine.formats and name != UNROUNDED else UNCOMPRESSED
        for name in (settings["key_format"], settings["value_format"])
    )
    rotate = engine.rotates if engine.name else settings["rotate"]
    return Plan(keys, keys if engine.has_one_format else values, rotate)


def _serving(state: State) -> Serving:
    """Return only what changes the model's run, so that other settings do not run it again."""
    assert state.model
    engine, layout, context = engine_of(state), state.model.layout, None
    if layout and layout.rope.kind == "longrope":
        with suppress(InputError):  # the sizes' job reports it
            context = Offer(CacheQuestion(context=state.context), engine, layout).rope_context()
    return Serving(state.engine if state.model.prompt.text else None, context)


def reading(state: State) -> CaptureCache:
    assert state.model
    return CaptureCache(state.model, _serving(state))


def laying_out(state: State) -> LayOut:
    assert state.model
    return LayOut(state.model)


def capture_of(now: Snapshot) -> "Capture | None":
    found = now.value(reading(now.state))
    return None if isinstance(found, str) else found


def kl_job(state: State, plan: Plan) -> MeasureKl:
    assert state.model
    return MeasureKl(state.model, plan, engine_of(state), _serving(state).context)


def _asks(now: Snapshot, source: Any, **more: Any) -> list[Ask]:
    """The picked plan goes first and alone, unless the usual ones already answer for it."""
    if source is None:
        return []
    picked, threads = picked_plan(now.state), reading(now.state).model.threads
    options = _of_plan(picked, engine_of(now.state)) | more
    ask = partial(CacheQuestion, source=source, threads=threads, **options)
    usual = Ask(ask(key_format=None, value_format=None))
    if (outcome := now.outcome(usual)).done and outcome.value and picked in outcome.value.cases:
        return [usual]
    return [Ask(ask()), usual]


def tries(now: Snapshot) -> list[Ask]:
    return _asks(now, capture_of(now))


def sizings(now: Snapshot) -> list[Ask]:
    """Apart from the errors, so that they and another context are shown at once."""
    source = now.value(laying_out(now.state)) or capture_of(now)
    return _asks(now, source, sizes=True, context=now.state.context)


def _by_plan(now: Snapshot, jobs: list[Ask]) -> dict[Plan, CachePlan]:
    answers = [now.value(job) for job in jobs[::-1] if now.outcome(job).done]
    return {plan: row for each in answers if each for plan, row in each.by_case.items()}


def rows_of(now: Snapshot) -> dict[Plan, CachePlan]:
    """Largest first, and none recommended. An error is given only once it is of every layer."""
    rows, sized = _by_plan(now, tries(now)), _by_plan(now, sizings(now))
    for plan, row in rows.items():
        changes: dict[str, Any] = {"recommended": False}
        if now.state.context and plan not in sized:
            changes["flags"] = None  # until they have the context
        at_context = now.state.context and sized.get(plan)
        if at_context and row.run and at_context.run:
            served = {name: getattr(at_context.run, name) for name in _OF_A_SERVED_CONTEXT}
            changes["run"] = replace(row.run, **served)
        verified = now.state.verifying and now.value(kl_job(now.state, plan))
        for other, names in ((at_context, _OF_A_CONTEXT), (verified, _OF_A_RUN)):
            changes |= {name: getattr(other, name) for name in names if other}
        rows[plan] = replace(row, **changes)
    return dict(sorted((sized | rows).items(), key=lambda item: -item[1].bytes_per_token))
