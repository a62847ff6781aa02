"""From a question to its rows: one run for every plan's error, and more to verify."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from memtui.commands.cache import (
    DEFAULT_MAX_ERROR,
    DEFAULT_MAX_KL,
    CachePlan,
    CacheQuestion,
    CacheRun,
    report,
)
from memtui.commands.cache.errors import (
    LayerErrors,
    measure_errors,
    scored,
    with_heads_chosen,
)
from memtui.commands.cache.plans import Plan, Shape, bytes_per_token, engine_named
from memtui.commands.cache.verifying import Verified, Verifier, smallest_within
from memtui.core.answer import Answer
from memtui.core.question import Draft
from memtui.errors import InputError, quoted
from memtui.progress import Progress, part, parts
from memtui.sources.captures import Capture, Layer
from memtui.sources.captures.prompts import Prompt
from memtui.sources.captures.source import CaptureSource
from memtui.sources.models import open_source

if TYPE_CHECKING:
    from memtui.sources.models.source import ModelSource

PASSAGE = Path(__file__).with_name("passage.txt")
_PASSAGE_TOKENS = 1024
_FEWEST_TOKENS = 8


def _recommend(
    rows: Mapping[Plan, CachePlan],
    run: CacheRun,
    verifier: Verifier | None,
    verify_all: bool,
    progress: Progress,
) -> tuple[Plan | None, dict[Plan, Verified]]:
    verdicts: dict[Plan, Verified] = {}

    def kl_of(plan: Plan) -> float:
        assert verifier
        if plan not in verdicts:
            # A search does not know its length, so each of its runs takes half of what is left.
            steps = len(verdicts), len(verdicts) + 1
            start, end = (n / len(rows) if verify_all else 1 - 0.5**n for n in steps)
            verdicts[plan] = verifier(plan, part(progress, start, end))
        return verdicts[plan].kl

    errors = {plan: row.error for plan, row in rows.items()}
    fitting = [plan for plan in rows if errors[plan] <= (run.max_error or math.inf)]
    fitting.sort(key=lambda plan: (rows[plan].bytes_per_token, errors[plan]))
    if verifier and verify_all:
        kls = {plan: kl_of(plan) for plan in rows}
        fitting = [plan for plan in fitting if kls[plan] <= (run.max_kl or math.inf)]
    elif run.max_kl is not None:
        return smallest_within(run.max_kl, fitting, errors, kl_of), verdicts
    elif verifier and fitting:
        kl_of(fitting[0])
    return next(iter(fitting), None), verdicts


def passage_for(source: CaptureSource, tokens: Any = None) -> Prompt:
    if tokens is None:
        tokens = min(_PASSAGE_TOKENS, source.context or _PASSAGE_TOKENS)
    return Prompt(text=PASSAGE, tokens=tokens)


class _CacheTrial:
    """Makes an answer of the layers so far, and of the model's verdicts once they are all there."""

    def __init__(self, question: CacheQuestion, progress: Progress) -> None:
        self._question, self._engine = question, engine_named(question.engine)
        self._plans = question.plans()
        inputs, prompt = (question.pairs, question.text, question.ids), None
        if question.keep or any(each is not None for each in inputs):
            prompt = Prompt(*inputs, question.tokens, question.seed)
        self.source = open_source(question.source, question.device, question.threads, progress)
        if not self.source.is_model and (question.verify or question.max_kl is not None):
            raise InputError(
                f"{quoted(question.source)} is a capture, and a KL comes only from running the"
                " model; give the model, or use --max-error without --verify and --max-kl."
            )
        if prompt is None and (self.source.is_model or question.tokens is not None):
            prompt = passage_for(self.source, question.tokens)
        self.prompt = prompt or Prompt(seed=question.seed)

    def _objections(self, shapes: Sequence[Shape]) -> dict[Plan, str]:
        """Why some of the plans do not fit these layers."""
        engine, found = self._engine, dict[Plan, str]()
        for shape, plan in product(shapes, self._plans):
            if self._question.rotate and not engine.can_rotate(shape):
                raise InputError(
                    f"{engine.name or 'memtui'} does not rotate heads of size {shape.key_dim}; drop"
                    " --rotate."
                )
            if objection := engine.objection(plan, shape):
                if self._question.names_plans:
                    raise InputError(f"{objection}.")
                found.setdefault(plan, objection.partition(";")[0])
        return found

    def measure(self, capture: Capture, layer: Layer, progress: Progress) -> LayerErrors:
        self._engine.check(capture)
        if capture.length < _FEWEST_TOKENS:
            raise InputError(
                f"the input is too short to judge a cache by; give at least {_FEWEST_TOKENS}"
                " tokens, and better a thousand."
            )
        left_out = self._objections([Shape.of(layer)])
        plans = [plan for plan in self._plans if plan not in left_out]
        return measure_errors(capture, layer, plans, self._engine, self._question.threads, progress)

    def _verifier(self, capture: Capture) -> Verifier | None:
        question, prompt = self._question, self.prompt
        if not self.source.is_model or question.verify is False:
            return None
        probe = prompt if prompt.is_probe else None
        if question.keep:  # heads that were chosen on a probe must prove themselves on another
            probe = Prompt(capture.pairs, seed=prompt.seed ^ 1)
        judged_on = probe if probe and prompt.is_probe else prompt
        model = cast("ModelSource", self.source)
        return Verifier(model, capture, judged_on, probe, self._engine, question.threads)

    def _input(self, capture: Capture) -> str:
        if capture.pairs:
            return "probe"
        if not self.source.is_model:
            return "capture"
        return "passage" if self.prompt.text == PASSAGE else "text" if self.prompt.text else "ids"

    def _row(self, plan: Plan, layers: Sequence[LayerErrors], run: CacheRun) -> CachePlan:
        """With nothing verified."""
        engine, shapes = self._engine, [layer.shape for layer in layers]
        errors = {layer.shape.number: layer.error(plan) for layer in layers}
        kept = None if plan.kept is None else tuple(f"{n}.{head}" for n, head in sorted(plan.kept))
        return CachePlan(
            key_format=plan.key_format,
            value_format=plan.value_format,
            rotate=any(any(engine.rotations(plan, shape)) for shape in shapes),
            keep=plan.keep,
            kept_heads=kept,
            bytes_per_token=bytes_per_token(plan, shapes, run.tokens),
            error=math.hypot(*errors.values()) / math.sqrt(len(errors)),
            worst_layer=max(errors, key=errors.__getitem__),
            flags=engine.flags(plan),
            # Where the engine would not rotate anyway, there is nothing to switch off.
            environment=engine.environment(plan) if any(map(engine.can_rotate, shapes)) else None,
            layer_errors=tuple(errors.items()),
            run=run,
        )

    def answer(
        self, capture: Capture, layers: Sequence[LayerErrors], progress: Progress
    ) -> Answer[CachePlan]:
        question, shapes = self._question, [layer.shape for layer in layers]
        verifier, left_out = self._verifier(capture), self._objections(shapes)
        max_kl, max_error = question.max_kl, question.max_error
        if not (is_gate := max_kl is not None or max_error is not None):
            max_kl, max_error = (DEFAULT_MAX_KL, None) if verifier else (None, DEFAULT_MAX_ERROR)
        run = CacheRun(
            source=capture.name,
            input=self._input(capture),
            tokens=capture.length,
            scored_tokens=len(scored(capture)),
            engine=self._engine.name,
            kv_heads=sum(shape.kv_heads for shape in shapes),
            f16_bytes_per_token=bytes_per_token(Plan(), shapes, capture.length),
            copy_accuracy=verifier.unchanged_copy_accuracy(part(progress, 0, 0))
            if verifier
            else None,
            max_kl=max_kl,
            max_error=max_error,
            left_out=tuple(
                (f"{p.key_format}/{p.value_format}", why) for p, why in left_out.items()
            ),
            notes=capture.notes,
        )
        rows = {}
        for plan in (with_heads_chosen(p, layers) for p in self._plans if p not in left_out):
            rows[plan] = self._row(plan, layers, run)
        best, verdicts = _recommend(
            rows, run, verifier, bool(question.verify or question.keep), progress
        )
        for plan, verdict in verdicts.items():
            rows[plan] = replace(rows[plan], **verdict._asdict())
        if best:
            rows[best] = replace(rows[best], recommended=True)
        plans = sorted(rows, key=lambda plan: (-rows[plan].bytes_per_token, rows[plan].error))
        ordered = [rows[plan] for plan in plans]
        return Answer(
            ordered,
            [f"no plan tried stays within {report.budget(run)}"] if is_gate and not best else [],
            partial(report.error_chart, ordered),
            partial(report.report, ordered, run, question.save),
            extras={"runs": [run.as_dict()]},
            cases=plans,
        )


def drafts(question: CacheQuestion, progress: Progress) -> Iterator[Draft]:
    opening, running, verifying = parts(progress, [1, 5, 0 if question.verify is False else 4])
    trial = _CacheTrial(question, opening)
    walk = trial.source.walk(
        trial.prompt, trial.measure, running, question.save, needs_targets=False
    )
    for capture, layers in walk:
        yield partial(trial.answer, capture, layers, verifying)
