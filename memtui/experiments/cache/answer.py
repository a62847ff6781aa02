"""From a question to its rows: one run for every plan's error, and more to verify."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from memtui.errors import InputError, quoted
from memtui.experiments.cache.engines import Engine
from memtui.experiments.cache.errors import Damage, measure_damage, overall, scored
from memtui.experiments.cache.keeping import with_heads_chosen
from memtui.experiments.cache.plans import Plan, Shape, bytes_per_token
from memtui.experiments.cache.question import DEFAULT_MAX_ERROR, DEFAULT_MAX_KL, Question
from memtui.experiments.cache.verifying import Verdict, Verifier, smallest_within
from memtui.progress import Progress, part, parts
from memtui.results import CachePlan, CacheRun
from memtui.sources.captures.capture import Capture, Layer
from memtui.sources.captures.prompts import Prompt
from memtui.sources.captures.source import CaptureSource
from memtui.sources.models import open_source

if TYPE_CHECKING:
    from memtui.sources.models.source import ModelSource

PASSAGE = Path(__file__).with_name("passage.txt")
_PASSAGE_TOKENS = 1024
_FEWEST_TOKENS = 8


def passage_for(source: CaptureSource, tokens: Any = None) -> Prompt:
    if tokens is None:
        tokens = min(_PASSAGE_TOKENS, source.context or _PASSAGE_TOKENS)
    return Prompt(text=PASSAGE, tokens=tokens)


def row_of(
    plan: Plan,
    errors: Mapping[int, float],
    shapes: Sequence[Shape],
    length: int,
    engine: Engine,
    run: CacheRun | None = None,
) -> CachePlan:
    """A plan's row from its error in each layer, with nothing verified."""
    kept = None if plan.kept is None else tuple(f"{n}.{head}" for n, head in sorted(plan.kept))
    # Where the engine would not rotate anyway, there is nothing to switch off.
    can_rotate = any(map(engine.can_rotate, shapes))
    return CachePlan(
        key_format=plan.key_format,
        value_format=plan.value_format,
        rotate=any(any(engine.rotations(plan, shape)) for shape in shapes),
        keep=plan.keep,
        kept_heads=kept,
        bytes_per_token=bytes_per_token(plan, shapes, length),
        error=overall(errors.values()),
        worst_layer=max(errors, key=errors.__getitem__),
        flags=engine.flags(plan),
        environment=engine.environment(plan) if can_rotate else None,
        layer_errors=tuple(errors.items()),
        run=run,
    )


class _Survey:
    """Measures each layer as the model produces it. The layer is then dropped."""

    def __init__(self, question: Question, threads: int | None, progress: Progress) -> None:
        self._question, self._threads, self._progress = question, threads, progress
        self._reached = 0.0
        self.plans = list(question.plans)
        self.left_out: dict[Plan, str] = {}
        self.layers: list[Damage] = []

    def report(self, share: float) -> None:
        self._reached = max(self._reached, share)
        self._progress(self._reached)

    def _admit(self, capture: Capture, shape: Shape) -> None:
        question, engine = self._question, self._question.engine
        engine.check(capture)
        if capture.length < _FEWEST_TOKENS:
            raise InputError(
                f"the input is too short to judge a cache by; give at least {_FEWEST_TOKENS}"
                " tokens, and better a thousand."
            )
        if question.must_rotate and not engine.can_rotate(shape):
            raise InputError(
                f"{engine.name or 'memtui'} does not rotate heads of size {shape.key_dim}; drop"
                " --rotate."
            )
        for plan in list(self.plans):
            if objection := engine.objection(plan, shape):
                if question.is_named:
                    raise InputError(f"{objection}.")
                self.plans.remove(plan)
                self.left_out[plan] = objection.partition(";")[0]

    def visit(self, capture: Capture, layer: Layer) -> None:
        self._admit(capture, Shape.of(layer))
        share = parts(self.report, [1] * len(capture.layers))[len(self.layers)]
        engine = self._question.engine
        self.layers.append(measure_damage(capture, layer, self.plans, engine, self._threads, share))


def _budget(question: Question, can_run: bool) -> tuple[float | None, float | None]:
    """The most KL, and the most error."""
    if question.max_kl is not None or question.max_error is not None:
        return question.max_kl, question.max_error
    return (DEFAULT_MAX_KL, None) if can_run else (None, DEFAULT_MAX_ERROR)


def _recommend(
    rows: Mapping[Plan, CachePlan],
    run: CacheRun,
    verifier: Verifier | None,
    verify_all: bool,
    progress: Progress,
) -> tuple[Plan | None, dict[Plan, Verdict]]:
    verdicts: dict[Plan, Verdict] = {}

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


def _input_of(capture: Capture, prompt: Prompt, is_model: bool) -> str:
    if capture.pairs:
        return "probe"
    if not is_model:
        return "capture"
    return "passage" if prompt.text == PASSAGE else "text" if prompt.text else "ids"


def answer(
    source: Any,
    question: Question,
    inputs: Mapping[str, Any],
    save: Any,
    device: str | None,
    threads: int | None,
    progress: Progress,
) -> list[CachePlan]:
    """`inputs` are the fields of a Prompt. The rows are largest first."""
    has_input = any(inputs[name] is not None for name in ("pairs", "text", "ids"))
    prompt = Prompt(**inputs) if has_input or question.keeps else None
    opening, running, verifying = parts(progress, [1, 5, 4 * (question.verify is not False)])
    opened = open_source(source, device, threads, opening)
    if not opened.is_model and (question.verify or question.max_kl is not None):
        raise InputError(
            f"{quoted(source)} is a capture, and a KL comes only from running the model; give the"
            " model, or use --max-error without --verify and --max-kl."
        )
    if prompt is None and opened.is_model:
        prompt = passage_for(opened, inputs["tokens"])
    elif prompt is None:
        prompt = Prompt(seed=inputs["seed"]) if inputs["tokens"] is None else passage_for(opened)
    survey = _Survey(question, threads, running)
    capture = opened.capture(prompt, survey.visit, save, survey.report, needs_targets=False)
    shapes = [damage.shape for damage in survey.layers]

    verifier = None
    if opened.is_model and question.verify is not False:
        probe = prompt if prompt.is_probe else None
        if question.keeps:  # heads that were chosen on a probe must prove themselves on another
            probe = Prompt(capture.pairs, seed=prompt.seed ^ 1)
        judged_on = probe if probe and prompt.is_probe else prompt
        model = cast("ModelSource", opened)
        verifier = Verifier(model, capture, judged_on, probe, question.engine, threads)
    max_kl, max_error = _budget(question, verifier is not None)
    run = CacheRun(
        source=capture.name,
        input=_input_of(capture, prompt, opened.is_model),
        tokens=capture.length,
        scored_tokens=len(scored(capture)),
        engine=question.engine.name,
        kv_heads=sum(shape.kv_heads for shape in shapes),
        f16_bytes_per_token=bytes_per_token(Plan(), shapes, capture.length),
        copy_accuracy=verifier.unchanged_copy_accuracy(part(verifying, 0, 0)) if verifier else None,
        max_kl=max_kl,
        max_error=max_error,
        left_out=tuple(
            (f"{plan.key_format}/{plan.value_format}", why) for plan, why in survey.left_out.items()
        ),
        notes=capture.notes,
    )
    rows = {}
    for plan in (with_heads_chosen(plan, survey.layers) for plan in survey.plans):
        errors = {damage.shape.number: damage.error(plan) for damage in survey.layers}
        rows[plan] = row_of(plan, errors, shapes, capture.length, question.engine, run)
    best, verdicts = _recommend(rows, run, verifier, question.verify or question.keeps, verifying)
    for plan, verdict in verdicts.items():
        rows[plan] = replace(rows[plan], **verdict._asdict())
    if best:
        rows[best] = replace(rows[best], recommended=True)
    progress(1.0)
    return sorted(rows.values(), key=lambda row: (-row.bytes_per_token, row.error))
