"""The views, in the order of their number keys."""

import functools
import importlib
from collections.abc import Iterator, Mapping

from memtui.explorer.state import State
from memtui.explorer.views.base import View

_NAMES = ("recall", "ladder", "character", "age", "keys", "context", "heads", "bytes")


@functools.cache
def _load(name: str) -> View:
    if name not in _NAMES:
        raise KeyError(name)
    return getattr(importlib.import_module(f"{__name__}.{name}"), f"{name.title()}View")()


class _Views(Mapping[str, View]):
    """Each is imported when it is first needed, so the first frame waits for only one."""

    def __getitem__(self, name: str) -> View:
        return _load(name)

    def __iter__(self) -> Iterator[str]:
        return iter(_NAMES)

    def __len__(self) -> int:
        return len(_NAMES)


VIEWS = _Views()


def view_of(state: State) -> View:
    return VIEWS[state.view].variant(state)
