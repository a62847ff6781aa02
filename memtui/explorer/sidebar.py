"""The column on the left: the settings, any tables, the measured figures, and an explanation."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

from memtui.core.words import ACCENT, BOLD, DIM, Cell
from memtui.draw.pen import Line, Pen, fit, length
from memtui.explorer.layout import Box, Pane, Section, SettingTarget, framed
from memtui.explorer.state import row_options
from memtui.stores.families import colour_of

_FEWEST_TABLE_ROWS = 2
_NEIGHBOURS_IN_SIGHT = 3  # the fewest further settings that show once the list has unfolded
_AMPLE = 1000  # rows


def sidebar_width(screen_width: int) -> int:
    return 28 if screen_width < 76 else 30 if screen_width < 130 else 40


@dataclass(frozen=True)
class SettingsList:
    """The sidebar's settings. Only a few show, until one of the rest is picked or there is room."""

    pen: Pen
    rows: Sequence[str]
    leading: Sequence[str]  # the rows that always show; picking any other row unfolds the rest
    changed: Sequence[str]  # settings that differ from their defaults; some, like seed, have no row
    picked: str
    values: Mapping[str, str]  # the text of each row and changed setting
    meanings: Mapping[str, str]  # a few words to follow some values
    shows_all: bool = False

    @property
    def _is_unfolded(self) -> bool:
        return self.picked in self.rows and self.picked not in self.leading

    @property
    def _all(self) -> list[str]:
        return list(dict.fromkeys([*self.rows, *self.changed]))

    @property
    def least_rows(self) -> int:
        always = len({*self.leading, *self.changed})
        return min(always + (_NEIGHBOURS_IN_SIGHT if self._is_unfolded else 1), len(self._all))

    def most_rows(self, width: int) -> int:
        return len(self.section(width, _AMPLE)[1])

    def _shown(self, room: int) -> list[str]:
        picked, every = self.picked, self._all
        wanted = [*self.changed, *self.leading]
        if picked in self.rows:
            near = sorted(self.rows, key=lambda row: abs(every.index(row) - every.index(picked)))
            wanted = [picked, *wanted, *(near if self._is_unfolded else ())]
        kept = list(dict.fromkeys(every if self.shows_all else wanted))[:room]
        return [row for row in every if row in kept]

    def _lines(self, row: str, width: int, may_wrap: bool) -> list[Line]:
        mark, style = ("▸ ", f"bold {ACCENT}") if row == self.picked else ("  ", "")
        pen, label, value = self.pen, mark + (row_options()[row].label or row), self.values[row]
        if (meaning := self.meanings.get(row)) is None:
            return [pen.apart((label, style), (value, style), width)]
        style = style or BOLD
        own = f"bold {colour_of(value)}" if row == "store" else style
        line = pen.line((f"{label:7} ", style), (pen.cut(value, width - 8), own))
        said = pen.line((meaning, DIM))
        if length(line + said) <= width:
            return [line + said]
        below = pen.line((meaning.lstrip(", ").rjust(width), DIM))
        return [line, below] if may_wrap else [line]

    def section(self, width: int, room: int) -> Section:
        shown, lines = self._shown(room), list[Line]()
        for index, row in enumerate(shown):
            own = self._lines(row, width - 4, len(lines) + len(shown) - index < room)
            lines += [self.pen.clickable(fit(each, width - 4), SettingTarget(row)) for each in own]
        title = [("Settings", BOLD)]
        if hidden := len(self._all) - len(shown):
            if len(lines) < room:
                following = next(row for row in self._all if row not in shown)
                more = self.pen.line((f"  {hidden} more below", DIM))
                lines.append(self.pen.clickable(more, SettingTarget(following)))
            else:
                title.append((f" ({hidden} more)", DIM))
        if self._is_unfolded:
            about = self.pen.wrap(row_options()[self.picked].help, width - 4, f"italic {DIM}")
            lines += about if len(lines) + len(about) <= room else []
        return title, lines, room


@dataclass(frozen=True)
class Sidebar(Box):
    """The settings, then the tables, figures and explanation that fit. Callables take a width."""

    settings: SettingsList
    tables: Sequence[Pane]
    figures: Callable[[int], Mapping[str, Sequence[Line]]]
    abouts: Callable[[int], Sequence[tuple[str, Sequence[Line]]]]  # the first that fits is shown
    formula: str

    def draw(self, pen: Pen, width: int, height: int) -> list[Line]:
        least = min(self.settings.least_rows, height - 2)
        spare, sections = height - 2 - least, list[Section]()
        spellings = (f"f(x) = {self.formula}", self.formula) if self.formula else ()
        fitting = [each for each in spellings if len(pen.spell(each)) < width - 4]
        caption: Sequence[Cell] = fitting[:1]
        for table in self.tables:
            if (rows := min(table.rows or spare, spare - 1)) >= _FEWEST_TABLE_ROWS:
                sections.append((table.heading(rows), table.lines(pen, width - 4, rows), rows))
                spare, caption = spare - 1 - rows, table.caption or caption
        for title, lines in self.figures(width - 4).items():
            if len(lines) >= spare:
                break
            sections.append(([(title, BOLD)], lines, len(lines)))
            spare -= 1 + len(lines)
        room = min(self.settings.most_rows(width), least + spare)
        sections.insert(0, self.settings.section(width, room))
        spare -= room - least
        for title, lines in self.abouts(width - 4):
            if len(lines) < spare:
                sections.append(([(title, BOLD)], lines, len(lines)))
                spare -= 1 + len(lines)
                break
        whole = replace(self.settings, shows_all=True)
        may_fit = len(whole.rows) <= room + spare  # counting the lines exactly means drawing them
        if may_fit and 0 < (more := whole.most_rows(width) - room) <= spare:
            sections[0], spare = whole.section(width, room + more), spare - more
        heading, lines, rows = sections.pop()
        return framed(pen, [*sections, (heading, lines, rows + spare)], width, caption)
