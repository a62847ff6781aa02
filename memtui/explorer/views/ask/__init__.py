"""The Ask view."""

from dataclasses import replace
from typing import Any

from memtui.commands.ask import report
from memtui.core import words
from memtui.core.words import DIM, WARNING
from memtui.draw.pen import Line, side_by_side
from memtui.errors import printable
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import UPDATING, Pane, Snapshot, inset, inviting_pane, loading_pane
from memtui.explorer.state import State
from memtui.explorer.views import ModelView, Saying, model_name
from memtui.explorer.views.ask import moves, panes
from memtui.explorer.views.ask.answering import Answered, answered, job_of

_TITLE = "Which memories answer a prompt"
_INVITATION = (
    "Here you type a prompt, see which heads and neurons gave the next token, and silence them. It"
    " takes a model."
)
_EXPLANATION = {
    "The margin": (
        "The answer's logit less the rival's, at the prompt's last token. Every head and neuron"
        " adds to one sum there, and with the norms' divisors held, the margin is linear in that"
        " sum. The rest is the embedding's and the biases' terms. A model whose terms do not add up"
        " to its real margin is refused."
    ),
    "Push, and without": (
        f"{report.PUSH}. They may offset the loss of a memory, or amplify it, so the two can differ"
        " widely; ! marks where they do."
    ),
    "A head": (
        "It reads the token that gave most of its push. That need not have the most weight: the"
        " first token often takes much, and gives little."
    ),
    "A neuron": (
        "Its activation is how strongly its key matched. It promotes the tokens whose logits it"
        " raises most; many neurons promote nothing that makes sense alone."
    ),
    "Try next": (
        "Press space on the memory that pushed most, and watch the next token change. Silences add"
        " up, and u undoes them. Then press enter, and try them on another prompt."
    ),
}


def _without_an_answer(now: Snapshot) -> Pane:
    if (model := now.state.model) is None:
        return inviting_pane(
            now, _TITLE, _INVITATION, "memtui --model hf:distilbert/distilgpt2 --view ask"
        )
    doing = f"{'Asking' if model.is_run else 'Opening'} {printable(model.source)}"
    return loading_pane(now, _TITLE, job_of(now.state), doing)


def _verdict(now: Snapshot, found: Answered, width: int) -> list[Line]:
    """On the picked memory, unless there is a refusal to give."""
    pen, row = now.pen, found.rows.get(found.picked)
    if refusal := now.refusal(job_of(now.state)):
        return pen.brief(refusal, width, 3, WARNING)
    if row and found.is_current and row.margin_without is not None:
        return pen.brief(report.silenced(row), width, 2)
    if without := now.state.inquiry.without:
        said = f"Silenced: {', '.join(map(str, without))}. Press u to undo the last."
        return pen.brief(said, width, 1, DIM)
    return [[]]


class AskView(ModelView):
    summary = "a prompt, and the heads and neurons that answered it"
    explanation = "Ask: which memories answered", _EXPLANATION
    bindings = moves.BINDINGS
    takes_a_paste = True

    def jobs(self, state: State) -> list[Job]:
        return [job_of(state)] if state.model else []

    def uses(self, state: State, name: str) -> bool:
        return state.model is not None and name in ("seed", "threads")

    def rows(self, state: State) -> list[str]:
        return []

    def note(self, now: Snapshot) -> str:
        found = answered(now)
        notes = found.run.notes if found and found.is_current else ()
        return " ".join([*(f"{note}." for note in notes), super().note(now)]).strip()

    def say(self, now: Snapshot) -> Saying:
        if now.state.model is None:
            said = "Heads and neurons are memories that together answer a prompt; no model is open."
            return Saying(said, {"g": "to open one"})
        if (found := answered(now)) is None:
            return self.until_it_runs(now, job_of(now.state))
        first, row, without = (
            found.run.likeliest[0],
            found.rows.get(found.picked),
            found.run.without,
        )
        who = model_name(now.state)
        who = f"With {len(without)} silenced, {who}" if without else who
        said = f"{who} predicts {words.token(first.token)} ({words.percent(first.probability)})"
        if row is None:
            return Saying(f"{said}.", {"u": "to undo the last silence"})
        way = "for" if row.push > 0 else "against"
        answer = "it" if first.id == found.run.ids[0] else words.token(found.run.answer)
        pushed = f"{report.named(row)} pushes {way} {answer} by {abs(row.push):.2f} logits"
        return Saying(f"{said}; {pushed}.", {"space": f"to silence that {row.kind}"})

    def try_next(self, now: Snapshot) -> str:
        return _EXPLANATION["Try next"]

    def details(self, now: Snapshot) -> dict[str, Any]:
        return {"runs": [row.run.as_dict() for row in now.rows(*self.jobs(now.state))[:1]]}

    def panes(self, now: Snapshot) -> list[Pane]:
        if (found := answered(now)) is None:
            return [_without_an_answer(now)]
        shown = [
            panes.memories(now, found),
            panes.picked(now, found),
            panes.by_layer(now, found),
            panes.likeliest(now, found),
        ]
        if found.is_current:
            return shown
        stale = ("the earlier answer", WARNING) if self.refusal(now) else UPDATING
        return [replace(pane, caption=[stale], key=(), chart=None) for pane in shown]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        pen, found = now.pen, answered(now)
        if found is None:
            return _without_an_answer(now).draw(pen, width, height)
        prompt = panes.prompt(pen, found, width - 2, max(height // 12, 1))
        opening = inset([*prompt, panes.margin(pen, found, width - 2)])
        verdict = inset(_verdict(now, found, width - 2))
        memories, picked, by_layer, likeliest = self.panes(now)
        room = height - len(opening) - len(verdict)
        upper = min(max(room * 9 // 19, 7), len(found.listed) + 3)
        left, half = (
            min(max(width * 3 // 10, 23), 36),
            max(width * 11 // 20 - 2, min(42, width - 28)),
        )
        return [
            *opening,
            *side_by_side(
                likeliest.draw(pen, left, upper), memories.draw(pen, width - left, upper)
            ),
            *verdict,
            *side_by_side(
                by_layer.draw(pen, half, room - upper), picked.draw(pen, width - half, room - upper)
            ),
        ]
