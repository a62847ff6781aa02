"""What a key does, and the binding that names it."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from memtui.errors import InputError
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import State

Action = Callable[[Snapshot], State]
Obstacle = Callable[[Snapshot], str]  # why something cannot be done now, or "" if it can
_EITHER = re.compile(r"\{(.*?)\|(.*?)\}")


class Binding(NamedTuple):
    """A row of the table that feeds the keys, the footer, the help and the palette.

    One action, or two opposite ones: Binding("m M", "{lower|raise} M", [lower, raise_]).
    """

    keys: str  # one for each action; other sets may follow, after ", "
    does: str
    actions: Sequence[Action]
    hint: str | Callable[[State], str] = ""  # a word or two for the footer
    rank: int = 5  # the footer has room for the lowest
    unless: Obstacle = lambda _: ""
    also: str = ""  # more keys, which the help does not list

    @property
    def help(self) -> str:
        return _EITHER.sub(r"\1 or \2", self.does)

    @property
    def first_keys(self) -> list[str]:
        return self.keys.split(", ")[0].split()

    def name(self, index: int) -> str:
        """What one of its actions does."""
        return _EITHER.sub(lambda either: either[index + 1], self.does)

    def by_key(self) -> dict[str, Action]:
        sets = filter(None, [*self.keys.split(", "), *self.also.split(", ")])
        return {
            key: act for keys in sets for key, act in zip(keys.split(), self.actions, strict=True)
        }


def sets(**changes: object) -> Action:
    return lambda now: now.state.but(**changes)


def both_ways(move: Callable[[Snapshot, int], State], first: int = -1) -> list[Action]:
    """A move by `first`, and its opposite."""
    return [lambda now: move(now, first), lambda now: move(now, -first)]


def refusal_of(attempt: Callable[[Snapshot], object]) -> Obstacle:
    """For what is quick enough to find out by trying."""

    def obstacle(now: Snapshot) -> str:
        try:
            attempt(now)
        except InputError as error:
            return str(error)
        return ""

    return obstacle
