"""The Ask view's key bindings."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

from memtui.core.address import Address
from memtui.errors import InputError
from memtui.explorer.actions import Binding, TextEntry, both_ways, why_not
from memtui.explorer.escapes import escaped, unescaped
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import State
from memtui.explorer.view_states import AskState
from memtui.explorer.views.ask.answering import Answered, prompt_options
from memtui.options import stepping

_ANSWER, _RIVAL = 0, 1
_PROMPT_HELP = r"The text for the model to go on from. Type or paste it; \n is a line break."


@dataclass(frozen=True)
class AskMoves:
    now: Snapshot
    answered: Answered | None

    @property
    def _asked(self) -> AskState:
        return self.now.state.of(AskState)

    @property
    def _no_model(self) -> str:
        return "" if self.now.state.model else "there is no model to ask; press g to open one."

    @property
    def _found(self) -> Answered:
        if self.answered is None:
            raise InputError(self._no_model or "there is no answer yet; enter types a prompt.")
        return self.answered

    def _with(self, **changes: Any) -> State:
        return self.now.state.change(AskState, **changes)

    def _tokens(self) -> list[str]:
        """Return [answer, rival]: those on screen, or those chosen since if the screen is stale."""
        shown = [self._found.run.spellings[token] for token in self._found.run.ids]
        if self._found.is_current:
            return shown
        answer = self._asked.answer or next(text for text in shown if text != self._asked.rival)
        return [answer, self._asked.rival or next(text for text in shown[::-1] if text != answer)]

    def _pick(self, steps: int) -> State:
        return self._with(pick=stepping.shifted(self._found.listed, self._found.picked, steps))

    def _with_silences(self, without: Iterable[Address], **changes: Any) -> State:
        """Keep the answer and the rival as they are on screen, so that margins compare."""
        answer, rival = self._tokens()
        return self._with(without=tuple(without), answer=answer, rival=rival, **changes)

    def silence(self, memories: Iterable[Address]) -> State:
        return self._with_silences(dict.fromkeys([*self._asked.without, *memories]))

    def toggle(self, memory: Address) -> State:
        """Silence a memory, or restore it if it is silenced."""
        without = self._asked.without
        others = [each for each in without if each != memory]
        return self._with_silences(others if memory in without else [*without, memory], pick=memory)

    def _undo(self) -> State:
        *others, last = self._asked.without
        return self._with(without=tuple(others), pick=last)

    def _along_likeliest(self, role: int, steps: int) -> State:
        """Move the token in `role` (_ANSWER or _RIVAL) `steps` down the likeliest tokens.

        If it lands on the other role's token, the two swap.
        """
        run, tokens = self._found.run, self._tokens()
        likeliest = [run.spellings[each.id] for each in run.likeliest]
        place = likeliest.index(tokens[role]) if tokens[role] in likeliest else len(likeliest)
        wanted = likeliest[min(max(place + steps, 0), len(likeliest) - 1)]
        if wanted == tokens[1 - role]:
            tokens.reverse()
        tokens[role] = wanted
        return self._with(answer=tokens[_ANSWER], rival=tokens[_RIVAL])

    def _type(self, name: str, text: str = "") -> TextEntry:
        def apply(typed: str) -> State:
            return self.now.state.with_value(name, unescaped(typed))

        about = _PROMPT_HELP if name == "prompt" else "a word, or id:N"
        return TextEntry(name, about, apply, escaped(text, self.now.pen), "exact")

    def _edit(self) -> TextEntry:
        assert self.now.state.model
        if not (text := prompt_options(self.now.state.model, self._asked).get("prompt")):
            raise InputError("this prompt is in a file; enter types another.")
        return self._type("prompt", text)

    def _toggle_chat(self) -> State:
        if not (self._asked.chat or self._found.run.has_chat_template):
            raise InputError("this model has no chat template.")
        return self.now.state.with_view_state(
            self._asked.for_other_tokens(chat=not self._asked.chat)
        )

    def bindings(self) -> list[Binding]:
        no_model, no_answer = self._no_model, why_not(lambda: self._found)
        no_silence = "" if self._asked.without else "nothing is silenced; space silences a memory."
        answers, rivals = (both_ways(partial(self._along_likeliest, n)) for n in (_ANSWER, _RIVAL))
        prompt, answer, rival = ([partial(self._type, n)] for n in ("prompt", "answer", "rival"))
        picks, silence, chat = (
            both_ways(self._pick),
            [lambda: self.toggle(self._found.picked)],
            self._toggle_chat,
        )
        as_the = "take the {likelier|less likely} token as the"
        # A silence that came with a flag or a scene is not in the history that u usually undoes.
        lift = Binding("u", "undo the last silence", [self._undo], "undo", 2)
        to_map = partial(self._with, map=not self._asked.map)
        shifted = "shift+left shift+right"
        return [
            Binding("enter", "type or paste a prompt", prompt, "prompt", 1, no_model),
            Binding(
                "#",
                "show or hide the map of layers against tokens",
                [to_map],
                "back" if self._asked.map else "map",
                0 if self._asked.map else 1,
                no_model,
            ),
            Binding("i", "edit this prompt", [self._edit], "edit", 6, no_model),
            Binding("up down, k j", "pick the memory {above|below}", picks, "pick", 1, no_answer),
            Binding(
                "space",
                "silence the picked memory at the last token, or restore it",
                silence,
                "silence",
                0,
                no_answer,
            ),
            *([] if no_silence or self.now.state.past else [lift]),
            Binding(
                "U", "undo every silence", [lambda: self._with(without=())], blocked=no_silence
            ),
            Binding("left right, h l", f"{as_the} answer", answers, "answer", 3, no_answer),
            Binding("H L", f"{as_the} rival", rivals, "rival", 4, no_answer, shifted),
            Binding("a", "type the answer", answer, blocked=no_model),
            Binding("r", "type the rival", rival, blocked=no_model),
            Binding("c", "add or remove the chat template", [chat], blocked=why_not(chat)),
        ]
