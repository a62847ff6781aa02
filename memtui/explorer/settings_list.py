"""The settings in the sidebar: a few with their meanings, and the others when they are wanted."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from memtui.core import words
from memtui.core.words import ACCENT, BOLD, DIM
from memtui.draw.pen import Line, length
from memtui.experiments import wording
from memtui.experiments.settings import Settings
from memtui.explorer.snapshot import Section, Snapshot
from memtui.explorer.state import OWN_ROWS, ROWS, State
from memtui.options.declaring import as_typed

_MEANINGS = {
    "memories": " memories",
    "key_dim": " dims per key",
    "length": " seen",
    "bytes": " per store",
}
_AMPLE = 1000  # rows
_OTHERS_IN_SIGHT = 3  # at least, once they are wanted


def _value(state: State, settings: Settings, row: str) -> str:
    if row not in OWN_ROWS:
        return wording.setting(settings, row)
    if row == "source":
        return state.head_name if state.on_head else wording.source(state.settings)
    if row == "center":
        return "on" if state.center else "off"
    return words.size_in_bytes(state.bytes) if row == "bytes" else as_typed(state.value(row))


@dataclass(frozen=True)
class SettingsList:
    now: Snapshot
    settings: Settings
    rows: Sequence[str]
    leading: Sequence[str]  # of them; picking any other unfolds the rest
    changed: Sequence[str]  # from their defaults; the seed is one that has no row
    texts: Mapping[str, str]  # in place of some values
    is_whole: bool = False  # there is room for every row

    @property
    def _is_unfolded(self) -> bool:
        return self.now.state.picked in self.rows and self.now.state.picked not in self.leading

    @property
    def _all(self) -> list[str]:
        return list(dict.fromkeys([*self.rows, *self.changed]))

    @property
    def least_rows(self) -> int:
        held = len({*self.leading, *self.changed})
        return min(held + (_OTHERS_IN_SIGHT if self._is_unfolded else 1), len(self._all))

    def most_rows(self, width: int) -> int:
        return len(self.section(width, _AMPLE)[1])

    def _shown(self, room: int) -> list[str]:
        """The picked one, then those that were changed, the leading ones, and its neighbours."""
        picked, every = self.now.state.picked, self._all
        wanted = [*self.changed, *self.leading]
        if picked in self.rows:
            near = sorted(self.rows, key=lambda row: abs(every.index(row) - every.index(picked)))
            wanted = [picked, *wanted, *(near if self._is_unfolded else ())]
        kept = list(dict.fromkeys(every if self.is_whole else wanted))[:room]
        return [row for row in every if row in kept]

    def _lines(self, row: str, width: int, may_wrap: bool) -> list[Line]:
        pen, state = self.now.pen, self.now.state
        mark, style = ("▸ ", f"bold {ACCENT}") if row == state.picked else ("  ", "")
        label = mark + ROWS[row].label
        value = self.texts.get(row) or _value(state, self.settings, row)
        meaning = f", {self.settings.store.about.holder}" if row == "store" else _MEANINGS.get(row)
        if meaning is None:
            return [pen.apart((label, style), (value, style), width)]
        line, said = pen.line((f"{label:7} {value}", style or BOLD)), pen.line((meaning, DIM))
        if length(line + said) <= width:
            return [line + said]
        below = pen.line((meaning.lstrip(", ").rjust(width), DIM))
        return [line, below] if may_wrap else [line]

    def section(self, width: int, room: int) -> Section:
        pen, shown = self.now.pen, self._shown(room)
        lines: list[Line] = []
        for index, row in enumerate(shown):
            lines += self._lines(row, width - 4, len(lines) + len(shown) - index < room)
        title = [("Settings", BOLD)]
        if hidden := len(self._all) - len(shown):
            if len(lines) < room:
                lines.append(pen.line((f"  {hidden} more below", DIM)))
            else:
                title.append((f" ({hidden} more)", DIM))
        if self._is_unfolded:
            about = pen.wrap(ROWS[self.now.state.picked].help, width - 4, f"italic {DIM}")
            lines += about if len(lines) + len(about) <= room else []
        return title, lines, room
