"""The palette, which finds any command, view, store or setting by name.

Textual's own CommandPalette searches in the background, so an enter that is typed ahead, as it
often is over SSH, would run an entry that matched only the first few letters.
"""

from rich.text import Text
from textual.app import ComposeResult

from memtui.core.words import BOLD, DIM
from memtui.explorer import palette
from memtui.explorer.screens.dialog import FollowUp, ListDialog
from memtui.explorer.session import Session

_TITLE = "Find a command, view, store or setting"


class PaletteScreen(ListDialog):
    def __init__(self, session: Session) -> None:
        super().__init__(session, _TITLE, "find")
        self._entries = self._found = palette.entries(session.view)

    def compose(self) -> ComposeResult:
        yield from super().compose()
        yield self.hints(("up/down", "pick"), ("enter", "go"), ("esc", "close"))

    def _option(self, entry: palette.PaletteEntry) -> Text:
        name, about = self.pen.spell(entry.name).ljust(13), f" {entry.about}".rstrip()
        return self.text((f"{entry.kind:9}", DIM), name, (about, DIM), (f"  {entry.key}", BOLD))

    def narrow(self) -> None:
        self._found = palette.matching(self._entries, self.input.value)
        self.show_options(map(self._option, self._found))
        nothing = "Nothing that can be done here has that name"
        self.options.border_title = self.text(_TITLE if self._found else nothing)

    async def press(self, key: str, character: str | None) -> FollowUp:
        if key == "enter" and self.options.highlighted is not None:
            self.is_done = True
            return self.session.act(self._found[self.options.highlighted].action)
        return await super().press("down" if key == "tab" else key, character)
