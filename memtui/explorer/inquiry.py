"""What the Ask view puts to the model, and how any text is typed on one line."""

import re
from typing import Any, NamedTuple

from memtui.core.address import Address, joined
from memtui.draw.pen import Pen
from memtui.errors import printable
from memtui.explorer.options import ExploreOptions

_HELPS = {
    "prompt": r"The text for the model to go on from. Type or paste it; \n is a line break.",
    "answer": "a word, or id:N",
    "rival": "a word, or id:N",
}
TYPED = {name: ExploreOptions.options[name].but(label=name, help=_HELPS[name]) for name in _HELPS}
_ESCAPE = re.compile(r"\\(?:[\\nrt]|x[0-9a-f]{2}|u[0-9a-f]{4}|U000[0-9a-f]{5}|U0010[0-9a-f]{4})")


def with_escapes(text: str, pen: Pen) -> str:
    """Whatever the terminal cannot show is escaped, since a look-alike would be another token."""
    shown = printable(text)
    return shown.encode("ascii", "backslashreplace").decode() if pen.ascii or pen.console else shown


def to_edit(text: str, pen: Pen) -> str:
    """What gives this text when it is typed."""
    return with_escapes(text.replace("\\", "\\\\"), pen)


class Inquiry(NamedTuple):
    """Each field is the option of its name. What is None is chosen for the user."""

    prompt: str | None = None
    answer: str | None = None
    rival: str | None = None
    chat: bool = False
    without: tuple[Address, ...] = ()  # in the order that they were silenced
    pick: Address | None = None

    def with_typed(self, name: str, typed: str) -> "Inquiry":
        """Another prompt keeps the silences, so that they can be tried on it."""
        text = _ESCAPE.sub(lambda escape: escape[0].encode().decode("unicode_escape"), typed)
        text = TYPED[name].parse(name, text)
        if name == "answer":
            return self._replace(answer=text, rival=None if text == self.rival else self.rival)
        if name == "rival":
            return self._replace(rival=text, answer=None if text == self.answer else self.answer)
        if text == self.prompt:
            return self
        return Inquiry(text, chat=self.chat, without=self.without)

    def options(self) -> dict[str, Any]:
        written = {"without": joined(self.without), "pick": self.pick and str(self.pick)}
        return {name: value for name, value in (self._asdict() | written).items() if value}
