"""Answer `ask`: first each memory's push on the logit margin, then the margin with it ablated."""

from collections.abc import Iterator, Sequence
from functools import partial

from memtui.commands.ask import report
from memtui.commands.ask.question import USUAL_TOP, AskQuestion, Push
from memtui.core.answer import Answer
from memtui.core.question import Draft
from memtui.errors import InputError, quoted
from memtui.progress import Progress, parts
from memtui.sources.models.opening import open_source


def _check_input(question: AskQuestion) -> None:
    given = [name for name in ("prompt", "text", "ids") if name in question.given]
    if not given:
        raise InputError('there is no prompt; add one in quotes, such as "Rome is in", or --text.')
    if len(given) > 1:
        raise InputError(f"{' and '.join(given)} each give the prompt; give only one.")
    if question.chat and question.ids is not None:
        raise InputError("ids are used as given, so --chat has no effect; give text, or drop it.")


def _answer(rows: Sequence[Push]) -> Answer[Push]:
    run = rows[0].run
    return Answer(
        rows,
        chart=partial(report.by_layer, run),
        report=partial(report.report, rows),
        notes=[report.lead(run), *run.notes],
        extras={"runs": [run.as_dict()]},
    )


def drafts(question: AskQuestion, progress: Progress) -> Iterator[Draft]:
    _check_input(question)
    opening, reading, silencing = parts(progress, [1, 6, 2])
    source = open_source(question.source, question.device, question.threads, opening)
    if not source.is_model:
        raise InputError(
            f"this is a capture of {quoted(source.name)}, which cannot be run on a prompt; give"
            " the model, as hf:owner/name or a folder."
        )
    from memtui.commands.ask.asking import Attribution  # late, since it imports PyTorch

    asking = Attribution(question, source, reading)
    rows = asking.rows(question.top)
    yield partial(_answer, rows)
    count = question.top or USUAL_TOP
    yield partial(_answer, [*asking.with_ablations(rows[:count], silencing), *rows[count:]])
