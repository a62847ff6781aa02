"""The Ask view's keys."""

from typing import Any

from memtui.errors import InputError
from memtui.explorer.actions import Action, Binding, both_ways, refusal_of, sets
from memtui.explorer.inquiry import to_edit
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import State
from memtui.explorer.views.ask.answering import Answered, needed, prompt_text


def _with(now: Snapshot, **changes: Any) -> State:
    return now.state.but(inquiry=now.state.inquiry._replace(**changes))


def _tokens(now: Snapshot, found: Answered) -> list[str]:
    """The answer and the rival as text: those on screen, unless others have been chosen since."""
    shown = [found.run.spellings[token] for token in found.run.ids]
    answer, rival = now.state.inquiry.answer, now.state.inquiry.rival
    if found.is_current:
        return shown
    answer = answer or next(text for text in shown if text != rival)
    return [answer, rival or next(text for text in reversed(shown) if text != answer)]


def _pick(now: Snapshot, steps: int) -> State:
    found = needed(now)
    place = found.listed.index(found.picked) + steps
    return _with(now, pick=found.listed[min(max(place, 0), len(found.listed) - 1)])


def _silence(now: Snapshot) -> State:
    """The two tokens are then held, so that the margin keeps its meaning."""
    found, without = needed(now), now.state.inquiry.without
    others = tuple(each for each in without if each != found.picked)
    answer, rival = _tokens(now, found)
    without = others if found.picked in without else (*without, found.picked)
    return _with(now, without=without, pick=found.picked, answer=answer, rival=rival)


def _undo(now: Snapshot) -> State:
    *others, last = now.state.inquiry.without
    return _with(now, without=tuple(others), pick=last)


def _nothing_silenced(now: Snapshot) -> str:
    return "" if now.state.inquiry.without else "nothing is silenced; space silences a memory."


def _along_the_likeliest(side: int) -> list[Action]:
    """Side 0 is the answer, and 1 the rival. One that meets the other changes places with it."""

    def step(now: Snapshot, steps: int) -> State:
        found = needed(now)
        likeliest = [found.run.spellings[each.id] for each in found.run.likeliest]
        tokens = _tokens(now, found)
        place = likeliest.index(tokens[side]) if tokens[side] in likeliest else len(likeliest)
        wanted = likeliest[min(max(place + steps, 0), len(likeliest) - 1)]
        if wanted == tokens[1 - side]:
            tokens.reverse()
        tokens[side] = wanted
        return _with(now, answer=tokens[0], rival=tokens[1])

    return both_ways(step)


def _edit(now: Snapshot) -> State:
    if not (text := prompt_text(now.state)):
        raise InputError("this prompt is in a file; enter types another.")
    return now.state.but(picked="prompt", typing=to_edit(text, now.pen))


def _no_template(now: Snapshot) -> str:
    if now.state.inquiry.chat:
        return ""
    if reason := _no_answer(now):
        return reason
    return "" if needed(now).run.has_chat_template else "this model has no chat template."


def _chat(now: Snapshot) -> State:
    return _with(now, chat=not now.state.inquiry.chat, answer=None, rival=None, pick=None)


def _no_model(now: Snapshot) -> str:
    return "" if now.state.model else "there is no model to ask; press g to open one."


def _no_answer(now: Snapshot) -> str:
    return _no_model(now) or refusal_of(needed)(now)


def _typing(key: str, name: str, does: str, hint: str, rank: int) -> Binding:
    return Binding(key, does, [sets(picked=name, typing="")], hint, rank, _no_model)


BINDINGS = (
    _typing("enter", "prompt", "type or paste a prompt", "prompt", 1),
    Binding("i", "edit this prompt", [_edit], "edit", 6, _no_model),
    Binding(
        "up down, k j", "pick the memory {above|below}", both_ways(_pick), "pick", 1, _no_answer
    ),
    Binding(
        "space", "silence the picked memory, or bring it back", [_silence], "silence", 0, _no_answer
    ),
    Binding("u", "undo the last silence", [_undo], "undo", 2, _nothing_silenced),
    Binding(
        "U", "undo every silence", [lambda now: _with(now, without=())], unless=_nothing_silenced
    ),
    Binding(
        "left right, h l",
        "take the {likelier|less likely} token as the answer",
        _along_the_likeliest(0),
        "answer",
        3,
        _no_answer,
    ),
    Binding(
        "H L",
        "take the {likelier|less likely} token as the rival",
        _along_the_likeliest(1),
        "rival",
        4,
        _no_answer,
        also="shift+left shift+right",
    ),
    _typing("a", "answer", "type the answer", "", 5),
    _typing("r", "rival", "type the rival", "", 5),
    Binding(
        "c", "put the prompt in the chat template, or take it out", [_chat], unless=_no_template
    ),
)
