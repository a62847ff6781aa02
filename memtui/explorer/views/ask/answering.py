"""The Ask view's one job, and what there is of its answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from memtui.commands.ask.question import AskQuestion, AskRun, Push
from memtui.core.address import Address
from memtui.errors import InputError
from memtui.explorer.inquiry import Inquiry
from memtui.explorer.jobs import SoFar
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import Model, OnModel, State
from memtui.progress import Progress, parts

EXAMPLE = "She lives in Spain and speaks fluent"
_LISTED = 16  # one batch of silences


@dataclass(frozen=True)
class AskModel(OnModel):
    inquiry: Inquiry  # with nothing picked
    is_bulky = True
    to_save_memory = "shorten the prompt"

    def run(self, progress: Progress) -> Iterator[Any]:
        opening, asking = parts(progress, [1, 4])
        options = _prompt_of(self.model, self.inquiry) | self.inquiry.options()
        question = AskQuestion(source=self.model.open(opening), top=_LISTED, **options)
        for draft in question.drafts(asking):
            yield SoFar(answer := draft())
        yield answer


def _prompt_of(model: Model, inquiry: Inquiry) -> dict[str, Any]:
    """Until one is typed, it is the model's own input if that is a whole file."""
    own = model.prompt
    if inquiry.prompt or own.is_probe or own.tokens:
        return {"prompt": inquiry.prompt or EXAMPLE}
    return {"text": own.text, "ids": own.ids}


def prompt_text(state: State) -> str:
    """Nothing, if the prompt is in a file."""
    assert state.model
    return _prompt_of(state.model, state.inquiry).get("prompt", "")


def job_of(state: State) -> AskModel:
    assert state.model
    return AskModel(state.model, state.inquiry._replace(pick=None))


class Answered(NamedTuple):
    run: AskRun
    rows: dict[Address, Push]  # without those that are silenced
    listed: Sequence[Address]  # with them, first
    picked: Address
    is_current: bool  # or else it is an earlier answer to this prompt, until the new one comes


def answered(now: Snapshot) -> Answered | None:
    """The keys move over an earlier answer meanwhile, so that none waits for the model."""
    if now.state.model is None:
        return None
    job, inquiry = job_of(now.state), now.state.inquiry
    earlier = (
        each
        for each in reversed(list(now.outcomes))
        if isinstance(each, AskModel)
        and each.model == job.model
        and (each.inquiry.prompt, each.inquiry.chat) == (inquiry.prompt, inquiry.chat)
    )
    answer = now.value(job) or next(filter(None, map(now.value, earlier)), None)
    if answer is None:
        return None
    rows = {row.address: row for row in answer.rows if row.address not in inquiry.without}
    listed = [*inquiry.without, *rows]
    picked = inquiry.pick if inquiry.pick and inquiry.pick in listed else [*rows, *listed][0]
    return Answered(answer.rows[0].run, rows, listed, picked, answer is now.value(job))


def needed(now: Snapshot) -> Answered:
    if found := answered(now):
        return found
    raise InputError("there is no answer yet; enter types a prompt.")
