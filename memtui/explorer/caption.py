"""The scene's caption, between the view and the footer."""

import functools

from rich.console import Console
from rich.text import Text

from memtui.errors import printable
from memtui.explorer.snapshot import Snapshot
from memtui.render.pen import ACCENT, DIM, Line, fit, length


@functools.lru_cache(maxsize=16)
def _wrapped(text: str, width: int) -> list[str]:
    """By cells, as a caption may be in any script."""
    return [row.plain.rstrip() for row in Text(text).wrap(Console(), width, overflow="fold")]


def lines(now: Snapshot, width: int, most: int) -> list[Line]:
    """One that is being typed stands in for the scene's."""
    state, pen = now.state, now.pen
    if state.picked == "caption" and state.typing is not None:
        number, text = "new", state.typing
    elif state.deck and not state.page:
        number = f"{state.scene + 1}/{len(state.deck.scenes)}"
        text = state.deck.scenes[state.scene].caption
    else:
        return []
    rows = _wrapped(f" {number}  {pen.spell(printable(text))}", width - 2)
    badge = f" {number} "
    first = pen.line(" ", (badge, f"bold reverse {ACCENT}"), rows[0][len(badge) :])
    shown = [first, *(pen.line(" ", row) for row in rows[1:most])]
    if len(rows) > most:
        more = pen.line(("… enlarge for more", DIM))
        shown[-1] = fit(shown[-1], width - length(more)) + more
    return shown
