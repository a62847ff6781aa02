"""The Bytes view's background work: what a budget holds, and what a plan costs a model."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from memtui.experiments import crossings, sizing
from memtui.experiments.cache.engines import NO_ENGINE
from memtui.experiments.cache.plans import Plan, Shape
from memtui.experiments.settings import Settings
from memtui.explorer.jobs import Draft, Job
from memtui.explorer.model_jobs import OnModel
from memtui.progress import Progress, parts
from memtui.sources.captures.capture import Capture


@dataclass(frozen=True)
class Fill(Job):
    """The most memories in each of some budgets."""

    settings: Settings
    budgets: tuple[int, ...]
    target: float
    to_save_memory = "lower the bytes"

    def run(self, progress: Progress) -> Iterator[Any]:
        found, shares = {}, parts(progress, [1] * len(self.budgets))
        for budget, share in zip(self.budgets, shares, strict=True):
            found[budget] = sizing.most_within(self.settings, budget, self.target, progress=share)
            share(1.0)
        yield found


@dataclass(frozen=True)
class Place(Job):
    crossing: crossings.Crossing
    target: float

    def run(self, progress: Progress) -> Iterator[Any]:
        yield crossings.refined(self.crossing, self.target, progress)


class Cache(NamedTuple):
    capture: Capture
    shapes: tuple[Shape, ...]
    scored_tokens: int
    is_passage: bool

    def objection(self, plan: Plan) -> str | None:
        return next(filter(None, (NO_ENGINE.objection(plan, each) for each in self.shapes)), None)


@dataclass(frozen=True)
class ReadCache(OnModel):
    """On the input that `memtui cache` would take, so that the two give the same figures."""

    is_apart = True

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.experiments.cache.answer import PASSAGE, passage_for
        from memtui.experiments.cache.errors import scored

        opening, running = parts(progress, [1, 6])
        source, prompt = self.model.open(opening), self.model.prompt
        if source.is_model and all(
            each is None for each in (prompt.pairs, prompt.text, prompt.ids)
        ):
            prompt = passage_for(source)
        capture = source.capture(prompt, progress=running, needs_targets=False)
        shapes = tuple(Shape.of(capture.layer(number)) for number in capture.layers)
        yield Cache(capture, shapes, len(scored(capture)), prompt.text == PASSAGE)


@dataclass(frozen=True)
class TryPlans(OnModel):
    """Rows by plan. A draft's rows are of the layers so far."""

    cache: Cache = field(compare=False)
    plans: tuple[Plan, ...]

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.experiments.cache.answer import row_of
        from memtui.experiments.cache.errors import layer_errors

        capture, shapes = self.cache.capture, self.cache.shapes
        errors: dict[Plan, dict[int, float]] = {plan: {} for plan in self.plans}
        for shape, share in zip(shapes, parts(progress, [1] * len(shapes)), strict=True):
            layer = capture.layer(shape.number)
            found = layer_errors(capture, layer, self.plans, NO_ENGINE, self.model.threads, share)
            for plan, error in zip(self.plans, found, strict=True):
                errors[plan][shape.number] = error
            rows = {
                plan: row_of(plan, errors[plan], shapes, capture.length, NO_ENGINE)
                for plan in self.plans
            }
            yield rows if shape is shapes[-1] else Draft(rows)
