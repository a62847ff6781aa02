"""Keys, their line in the help, and what they do."""

from collections.abc import Callable
from typing import NamedTuple

from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import State

Action = Callable[[Snapshot], State]


class Binding(NamedTuple):
    shown: str
    help: str
    actions: dict[str, Action]


def both(keys: str, action: Action) -> dict[str, Action]:
    return dict.fromkeys(keys.split(), action)
