"""The question in a model's own terms: the prompt's ids, the two tokens, and the silences."""

from collections.abc import Mapping, Sequence

import numpy as np

from memtui.commands.ask import AskQuestion
from memtui.core import words
from memtui.core.address import Address
from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.sources.captures.prompts import Prompt, checked_ids
from memtui.sources.models import prompting
from memtui.sources.models.folder import Folder

_SPACE_AT_THE_END = (
    "The prompt ends in a space. Most tokenizers join that to the next word, so the model may"
    " predict oddly; drop it"
)


def labels_of(folder: Folder, ids: Sequence[int] | Array) -> list[str]:
    return folder.labels(np.asarray(ids)) or [f"id:{token}" for token in ids]


class Posing:
    """It needs no weights, so bad input is refused before any are fetched."""

    def __init__(self, question: AskQuestion, folder: Folder) -> None:
        self._folder, self.notes = folder, list[str]()
        self.ids = checked_ids(self._prompt(question), folder, "shorten the prompt")
        self._given = {
            name: self._first_token(name, question.given[name])
            for name in ("answer", "rival")
            if name in question.given
        }
        if len(self._given) == 2 and len(set(self._given.values())) == 1:
            [label] = labels_of(folder, [self._given["answer"]])
            fix = "put it at the end of the prompt" if self.notes else "give another rival"
            raise InputError(f"the answer and the rival are both the token {quoted(label)}; {fix}.")
        if question.prompt and question.prompt.endswith(" ") and not question.chat:
            self.notes.append(_SPACE_AT_THE_END)

    def _prompt(self, question: AskQuestion) -> Sequence[int]:
        file = Prompt(text=question.text, ids=question.ids)
        if question.ids is not None:
            return file.given_ids()
        # An editor ends a file with a line break, which would be the prompt's last token.
        text = question.prompt or file.given_text().rstrip()
        return prompting.prompt_ids(self._folder, text, question.chat)

    def _first_token(self, name: str, text: str) -> int:
        tokens = prompting.following(self._folder, self.ids, name, text)
        if len(tokens) > 1:
            [first] = labels_of(self._folder, tokens[:1])
            self.notes.append(
                f"The {name} {words.token(text)} is {len(tokens):,} tokens, and only the first,"
                f" {words.token(first)}, is used"
            )
        return tokens[0]

    def tokens(self, likeliest: Sequence[int]) -> tuple[int, int]:
        """The answer and the rival."""
        free = (token for token in likeliest if token not in self._given.values())
        answer = self._given["answer"] if "answer" in self._given else next(free)
        return answer, self._given["rival"] if "rival" in self._given else next(free)


def check_silences(silences: Sequence[Address], counts: Mapping[Address, int], model: str) -> None:
    """`counts` has how many memories follow on from each first one."""
    for address in silences:
        kind, layer = address.kind, address.layer
        own = {first: count for first, count in counts.items() if first.kind == kind}
        here = [
            index
            for first, count in own.items()
            if first.layer == layer
            for index in range(first.index, first.index + count)
        ]
        if address.index in here:
            continue
        if here:
            fix = f"choose from layer {layer}'s {kind}s {words.listed(here)}"
        elif own:
            fix = f"choose from layers {words.listed(sorted({first.layer for first in own}))}"
        else:
            fix = "write a name from its table, such as 0.1"
        raise InputError(f"{quoted(model)} has no {kind} {address}; {fix}.")
