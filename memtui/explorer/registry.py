"""The list of views. A view's module is imported only when needed, so start-up stays quick."""

import functools
import pkgutil
from typing import Any, NamedTuple

from memtui.explorer.view_states import ViewState
from memtui.options.declaring import Option, flag


class ViewEntry(NamedTuple):
    view: str  # the View class, as "module:name"
    state: str = "memtui.explorer.view_states:ViewState"  # the class of the view's own settings


# In the order of their number keys: 1 to 9, and then 0. The palette opens any later view.
VIEWS = {
    "recall": ViewEntry(
        "memtui.explorer.views.recall:RecallView", "memtui.explorer.view_states:RecallState"
    ),
    "ladder": ViewEntry(
        "memtui.explorer.views.ladder:LadderView", "memtui.explorer.view_states:LadderState"
    ),
    "character": ViewEntry(
        "memtui.explorer.views.character:CharacterView",
        "memtui.explorer.view_states:CharacterState",
    ),
    "age": ViewEntry("memtui.explorer.views.age:AgeView"),
    "keys": ViewEntry(
        "memtui.explorer.views.keys:KeysView", "memtui.explorer.view_states:KeysState"
    ),
    "context": ViewEntry("memtui.explorer.views.context:ContextView"),
    "heads": ViewEntry("memtui.explorer.views.heads:HeadsView"),
    "bytes": ViewEntry(
        "memtui.explorer.views.bytes:BytesView", "memtui.explorer.view_states:BytesState"
    ),
    "ask": ViewEntry(
        "memtui.explorer.views.ask.view:AskView", "memtui.explorer.view_states:AskState"
    ),
    "facts": ViewEntry(
        "memtui.explorer.views.facts.table:TableView", "memtui.explorer.facts_state:FactsState"
    ),
}
VIEW_KEYS = dict(zip(VIEWS, "1234567890", strict=False))


@functools.cache
def state_class(view: str) -> type[ViewState]:
    return pkgutil.resolve_name(VIEWS[view].state)


@functools.cache
def owners() -> dict[str, str]:
    """Return {option name: view name} for every option that a view's ViewState declares.

    Views may share an option, which then belongs to the first of them.
    """
    found: dict[str, str] = {}
    for view in VIEWS:
        for name, option in state_class(view).options().items():
            first = found.setdefault(name, view)
            is_same = state_class(first).options()[name] is option
            assert is_same, f"{first} and {view} both have {flag(name)}"
    return found


def owner(name: str, open_view: str) -> str:
    """Return the view that a flag is for: the open one if it has that flag, else the first."""
    return open_view if name in state_class(open_view).options() else owners()[name]


def view_options() -> dict[str, Option[Any]]:
    return {name: state_class(view).options()[name] for name, view in owners().items()}
