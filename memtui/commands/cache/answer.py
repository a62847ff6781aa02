"""From a question to its rows: their bytes and, where the model can be run, what they cost it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial

from memtui.commands.cache import CachePlan, CacheQuestion, CacheRun, charts, report
from memtui.commands.cache.engines import Engine, engine_named
from memtui.commands.cache.offer import Offer
from memtui.commands.cache.plans import Plan
from memtui.core.answer import Answer
from memtui.core.question import Draft
from memtui.errors import InputError
from memtui.progress import Progress, parts
from memtui.sources.cache_layout import CacheLayout
from memtui.sources.captures.source import CaptureSource, FixedCapture
from memtui.sources.models import find_source, open_source
from memtui.sources.models.place import CannotRun, Place

_USUAL_CONTEXT = 4096  # for a model that names none


def engine_for(question: CacheQuestion, place: Place | None) -> Engine:
    return engine_named(question.engine, bool(place and place.gguf_names))


def _answer(
    question: CacheQuestion,
    place: Place | None,
    rows: Mapping[Plan, CachePlan],
    run: CacheRun,
    best: Plan | None,
) -> Answer[CachePlan]:
    plans = sorted(rows, key=lambda plan: (-rows[plan].bytes_per_token, rows[plan].error or 0))
    ordered = [replace(rows[plan], recommended=plan == best) for plan in plans]
    is_gate = question.must_fit or question.max_kl is not None or question.max_error is not None
    program = engine_named(run.engine).program(*(place.served() if place else (None, False)))
    return Answer(
        ordered,
        [report.failure(ordered, run)] if is_gate and not best else [],
        partial(charts.chart, ordered),
        partial(report.report, ordered, run, program, question.save),
        notes=run.notes,
        extras={"runs": [run.as_dict()]},
        cases=plans,
    )


def _bytes_alone(
    question: CacheQuestion, name: str, place: Place | None, layout: CacheLayout, why: str = ""
) -> Answer[CachePlan]:
    offer = Offer(question, engine_for(question, place), layout)
    notes = (report.only_bytes(why),) if why else ()
    run = offer.run(layout.context or _USUAL_CONTEXT, notes, source=name)
    best = offer.largest_that_fits() if question.must_fit else None
    return _answer(question, place, {plan: offer.row(plan, run) for plan in offer.plans}, run, best)


def _layout(found: CaptureSource | Place) -> CacheLayout:
    if isinstance(found, FixedCapture):
        return found.first.laid_out([found.first.layer(n).shape for n in found.first.layers])
    place = found if isinstance(found, Place) else found.place
    return place.checked_layout


def _nothing_fits(question: CacheQuestion, place: Place) -> bool:
    """Then there is no need to fetch the weights."""
    if question.must_fit and not question.keep and question.save is None:
        with suppress(InputError):  # the run may yet find the layout
            offer = Offer(question, engine_for(question, place), place.layout())
            return offer.largest_that_fits() is None
    return False


def drafts(question: CacheQuestion, progress: Progress) -> Iterator[Draft]:
    question.check()
    opening, measuring = parts(progress, [1, 99])
    found = find_source(question.source, opening)
    place = found if isinstance(found, Place) else found.place
    if question.sizes or (place and _nothing_fits(question, place)):
        yield partial(_bytes_alone, question, found.name, place, _layout(found))
        return
    from memtui.commands.cache.trial import Outcome, Trial  # and with it Numba

    def measured(outcome: Callable[[], Outcome]) -> Answer[CachePlan]:
        return _answer(question, place, *outcome())

    try:
        source = open_source(found, question.device, question.threads, opening)
        for outcome in Trial(question, source, engine_for(question, place)).drafts(measuring):
            yield partial(measured, outcome)
    except CannotRun as fault:
        if question.needs_a_run:
            raise
        try:
            layout = _layout(found)
        except InputError:
            raise fault from None
        yield partial(_bytes_alone, question, found.name, place, layout, fault.cause)
