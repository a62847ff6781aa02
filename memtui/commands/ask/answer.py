"""Answer `ask` in steps: the pushes, their silences, the neurons at earlier tokens, and the map."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from memtui.commands.ask import report, stored_report
from memtui.commands.ask.question import USUAL_TOP, AskQuestion, AskRun, Push
from memtui.core.answer import Answer
from memtui.core.question import Draft
from memtui.errors import InputError, quoted
from memtui.progress import Progress, parts, silent
from memtui.sources.models.opening import open_source


def _check_input(question: AskQuestion) -> None:
    given = [name for name in ("prompt", "text", "ids") if name in question.given]
    if not given:
        raise InputError('there is no prompt; add one in quotes, such as "Rome is in", or --text.')
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each give the prompt; give only one.")
    if question.chat and question.ids is not None:
        raise InputError("ids are used as given, so --chat has no effect; give text, or drop it.")


def _open_model(question: AskQuestion, progress: Progress) -> Any:
    _check_input(question)
    source = open_source(question.source, question.device, question.threads, progress)
    if not source.is_model:
        raise InputError(
            f"this is a capture of {quoted(source.name)}, which cannot be run on a prompt; give"
            " the model, as hf:owner/name or a folder."
        )
    return source


def expected_seconds(question: AskQuestion) -> float:
    """Estimate the time of the map, before any weights are loaded."""
    if not question.map:
        return 0
    source = _open_model(question, silent)
    from memtui.commands.ask.posing import TokenisedQuestion  # late, since it imports PyTorch

    seconds: float = source.map_seconds(len(TokenisedQuestion(question, source.files).ids))
    return seconds


def _answer(rows: Sequence[Push], run: AskRun) -> Answer[Push]:
    rows = [row if row.run is run else replace(row, run=run) for row in rows]
    not_in_csv = (
        f"--json also has the neurons at earlier tokens{', and the map' if run.map else ''}"
    )
    return Answer(
        rows,
        chart=partial(report.chart, run),
        more_charts=lambda: [report.by_layer(run)] if run.map else [],
        report=partial(report.report, rows),
        notes=[
            report.lead(run),
            stored_report.story(run).removesuffix("."),
            *run.notes,
            not_in_csv,
        ],
        extras={"runs": [run.as_dict()]},
    )


def drafts(question: AskQuestion, progress: Progress) -> Iterator[Draft]:
    opening, rest = parts(progress, [1, 20])
    source = _open_model(question, opening)
    from memtui.commands.ask.asking import Attribution  # late, since it imports PyTorch
    from memtui.commands.ask.posing import TokenisedQuestion

    tokenised, count = TokenisedQuestion(question, source.files), question.top or USUAL_TOP
    costs = [6, 1, 10, count + 1, len(tokenised.ids) * 4 if question.map else 0]
    reading, silencing, tracing, measuring, mapping = parts(rest, costs)
    asking = Attribution(tokenised, source, reading)
    rows = asking.rows(question.top)
    yield partial(_answer, rows, asking.run)
    rows = [*asking.with_ablations(rows[:count], silencing), *rows[count:]]
    yield partial(_answer, rows, asking.run)
    locator = asking.locator(count, tracing)
    yield partial(_answer, rows, locator.run)
    locator.measure(measuring)
    yield partial(_answer, rows, locator.run)
    for _ in locator.fill_map(mapping) if question.map else ():
        yield partial(_answer, rows, locator.run)
