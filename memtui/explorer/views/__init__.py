"""The views, in the order of their number keys."""

from memtui.explorer.state import State
from memtui.explorer.views.age import AgeView
from memtui.explorer.views.base import View
from memtui.explorer.views.bytes import BytesView
from memtui.explorer.views.character import CharacterView
from memtui.explorer.views.context import ContextView
from memtui.explorer.views.heads import HeadsView
from memtui.explorer.views.keys import KeysView
from memtui.explorer.views.ladder import LadderView
from memtui.explorer.views.recall import RecallView

_ALL = (
    RecallView(),
    LadderView(),
    CharacterView(),
    AgeView(),
    KeysView(),
    ContextView(),
    HeadsView(),
    BytesView(),
)
VIEWS: dict[str, View] = {view.name: view for view in _ALL}


def view_of(state: State) -> View:
    return VIEWS[state.view].variant(state)
