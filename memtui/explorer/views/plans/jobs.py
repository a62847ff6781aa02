"""The work behind the Bytes view of a real model, and the rows that it has given so far."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

from memtui.commands.cache import CachePlan, CacheQuestion
from memtui.commands.cache.engines import Engine, engine_named
from memtui.commands.cache.plans import UNCOMPRESSED, Plan
from memtui.core.number_formats import UNROUNDED
from memtui.explorer.jobs import Ask
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import Model, OnModel, State
from memtui.progress import Progress, parts

if TYPE_CHECKING:
    from memtui.sources.captures import Capture

_OF_A_CONTEXT = ("bytes_per_token", "cache_bytes", "flags")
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


class CaptureCache(OnModel):
    """The Capture or, where the bytes are all that can be known, the reason as text."""

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.commands.cache.trial import prompt_for
        from memtui.sources.models.place import CannotRun

        opening, running = parts(progress, [1, 19])
        try:
            question = _question(self.model, opening)
            prompt = prompt_for(question, question.source)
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

    def run(self, progress: Progress) -> Iterator[Any]:
        options = _of_plan(self.plan, self.engine)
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


def reading(state: State) -> CaptureCache:
    assert state.model
    return CaptureCache(state.model)


def laying_out(state: State) -> LayOut:
    assert state.model
    return LayOut(state.model)


def capture_of(now: Snapshot) -> "Capture | None":
    found = now.value(reading(now.state))
    return None if isinstance(found, str) else found


def kl_job(state: State, plan: Plan) -> MeasureKl:
    assert state.model
    return MeasureKl(state.model, plan, engine_of(state))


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
        verified = now.state.verifying and now.value(kl_job(now.state, plan))
        for other, names in ((at_context, _OF_A_CONTEXT), (verified, _OF_A_RUN)):
            changes |= {name: getattr(other, name) for name in names if other}
        rows[plan] = replace(row, **changes)
    return dict(sorted((sized | rows).items(), key=lambda item: -item[1].bytes_per_token))
