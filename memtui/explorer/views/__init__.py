"""The views. Each asks Questions and lays out their Answers, and computes nothing."""

import importlib
from collections.abc import Iterator, Mapping

from memtui.explorer.options import VIEW_NAMES
from memtui.explorer.state import State
from memtui.explorer.views.base import View


class _Views(Mapping[str, View]):
    """Each is imported when it is first needed, so the first frame waits for only one."""

    def __init__(self) -> None:
        self._loaded: dict[str, View] = {}

    def __getitem__(self, name: str) -> View:
        if name not in self._loaded:
            if name not in VIEW_NAMES:
                raise KeyError(name)
            module = importlib.import_module(f"{__name__}.{name}")
            self._loaded[name] = getattr(module, f"{name.title()}View")()
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(VIEW_NAMES)

    def __len__(self) -> int:
        return len(VIEW_NAMES)


VIEWS = _Views()


def view_of(state: State) -> View:
    return VIEWS[state.view].variant(state)
