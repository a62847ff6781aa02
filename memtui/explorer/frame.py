"""The whole screen, as lines: a header, the view and its sentence or else a page, and a footer."""

import functools
from collections.abc import Iterator

from rich.console import Console
from rich.text import Text

from memtui.core.words import ACCENT, BOLD, DIM, WARNING, Cell
from memtui.draw.pen import Line, fit, length
from memtui.errors import printable
from memtui.experiments import wording
from memtui.explorer import keymap, opening, pages
from memtui.explorer.bindings import QUIT, bindings_of
from memtui.explorer.options import VIEW_NAMES
from memtui.explorer.snapshot import ROOMY, Snapshot, inset
from memtui.explorer.state import ROWS
from memtui.explorer.views import Saying, view_of

SMALLEST = (60, 18)
_FIELD = 20  # columns to type in
_WIDE = 170  # columns that hold any view's sentence
_ROWS_TO_SPEAK, _ROWS_TO_SAY_MORE = 20, 22
_ARROWS = {"left/right": "←→", "up/down": "↑↓"}
Hint = tuple[str, str]  # a key, and what it does
_QUIT: Hint = (QUIT.first_keys[0], "quit")
_PROMPTS = {"palette": " find: ", "open": " open: "}
_SET = ("enter", "set"), ("esc", "cancel")


@functools.lru_cache(maxsize=16)
def _wrapped(text: str, width: int) -> list[str]:
    """By cells, as a caption may be in any script."""
    return [row.plain.rstrip() for row in Text(text).wrap(Console(), width, overflow="fold")]


def _has_caption(now: Snapshot) -> bool:
    return bool(now.state.deck and now.state.deck.scenes[now.state.scene].caption)


def _caption(now: Snapshot, width: int, most: int) -> list[Line]:
    """The scene's, between the view and the footer. One that is being typed stands in for it."""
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
    lines = [first, *(pen.line(" ", row) for row in rows[1:])]
    return pen.first(lines, most, width, "… enlarge for more")


def _tabs(now: Snapshot, has_names: bool, gap: str) -> Line:
    cells: list[Cell] = []
    for number, name in enumerate(VIEW_NAMES, start=1):
        if name == now.state.view:
            cells += ["" if gap else " ", (f"[{number} {name.title()}]", f"bold {ACCENT}")]
        else:
            cells += [f" {number}", (f" {name.title()}{gap}" if has_names else gap, DIM)]
    return now.pen.line(*cells)


def _header(now: Snapshot, width: int) -> Line:
    """The views by name and, where there is room, what they are about."""
    pen = now.pen
    choices = [_tabs(now, True, " "), _tabs(now, True, ""), _tabs(now, False, " ")]
    tabs = next(each for each in choices if length(each) <= width)
    left, badge = Line(), pen.line((" memtui ", f"bold reverse {ACCENT}"))
    for more in (badge, *(pen.line(f" {each} ") for each in view_of(now.state).heading(now.state))):
        if length(left + more + tabs) > width:
            break
        left += more
    return fit(left, width - length(tabs)) + tabs if left else tabs


def next_key(now: Snapshot, saying: Saying) -> Hint:
    """The first of those offered that works now."""
    bindings = {key: each for each in reversed(bindings_of(now.state)) for key in each.first_keys}
    offered = (hint for hint in saying.then.items() if not bindings[hint[0]].unless(now))
    return next(offered, ("?", "for every key"))


def _sentence(now: Snapshot, width: int) -> list[Line]:
    """Always on as many rows, so that the panes under it stay put. A scene names its own key."""
    pen, saying = now.pen, view_of(now.state).say(now)
    rows, tip = 1 if width >= _WIDE else 2, Line()
    if not now.state.deck:
        key, does = next_key(now, saying)
        tip = pen.line((" Press ", ACCENT), (key, f"bold {ACCENT}"), (f" {does}.", ACCENT))
    lines = inset(pen.wrap(saying.sentence, width - 2, BOLD))
    if length(lines[-1] + tip) < width and len(lines) >= rows:
        lines[-1] += tip
    elif tip:
        lines.append(tip)
    return lines + [Line()] * (0 if now.state.deck else rows - len(lines))


def _ranked_hints(now: Snapshot) -> Iterator[tuple[int, Hint]]:
    """Most needed first. The footer shows those of a rank below 0 last."""
    if now.state.page:
        yield from [(-1, _QUIT), (0, ("esc", "close")), (1, ("up/down", "scroll"))]
        if keymap.steps_stores(now):
            yield 2, ("s", "next store")
        return
    for binding in sorted(bindings_of(now.state), key=lambda binding: binding.rank):
        word = binding.hint if isinstance(binding.hint, str) else binding.hint(now.state)
        if word and not binding.unless(now):
            yield binding.rank, ("/".join(binding.first_keys).replace("escape", "esc"), word)


def _hint(now: Snapshot, *hints: Hint) -> Line:
    cells: list[Cell] = []
    for key, word in hints:
        cells += [(f" {key if now.pen.ascii else _ARROWS.get(key, key)}", BOLD), (f" {word} ", DIM)]
    return now.pen.line(*cells)


def _hints(now: Snapshot, width: int) -> Line:
    first, last = Line(), Line()
    for rank, hint in _ranked_hints(now):
        more = _hint(now, hint)
        if length(first + more + last) > width + 1:  # the last space may go
            break
        first, last = (first, more + last) if rank < 0 else (first + more, last)
    return first + last


def _prompt(now: Snapshot) -> Line:
    label = _PROMPTS.get(now.state.page or "") or f" {ROWS[now.state.picked].label} = "
    return now.pen.line((label, f"bold {ACCENT}"))


def field(now: Snapshot, width: int) -> tuple[int, int]:
    """Where on the last line the typed text starts, and its width."""
    start, page = length(_prompt(now)), now.state.page
    if page == "open":
        return start, width - start - 1
    is_long = now.state.picked == "prompt" and not page
    return start, max(width - start - length(_hint(now, *_SET)), _FIELD) if is_long else _FIELD


def _typing(now: Snapshot, width: int) -> list[Line]:
    state, pen = now.state, now.pen
    _, room = field(now, width)
    typed = _prompt(now) + fit(pen.line(printable(state.typing or "")[-room:]), room)
    if state.page == "open":
        return [typed]
    if state.page == "palette":
        return [typed + _hint(now, ("up/down", "pick"), ("enter", "go"), ("esc", "close"))]
    about = inset(pen.brief(ROWS[state.picked].help, width - 2, 3, DIM))
    keys = _hint(now, *_SET)
    beside = typed + about[0] + pen.line(" ") + keys
    return [beside] if len(about) == 1 and length(beside) <= width else [*about, typed + keys]


def _footer(now: Snapshot, width: int, busy: str) -> list[Line]:
    state, pen = now.state, now.pen
    if state.typing is not None:
        return inset(pen.brief(state.notice, width - 2, 6, WARNING)) + _typing(now, width)
    if state.notice:
        leave = _hint(now, _QUIT)
        room = width - length(leave)
        *lines, last = inset(pen.brief(state.notice, room - 1, 5, WARNING) or [[]])
        return [*lines, fit(last, room) + leave]
    status = pen.line((busy, DIM))
    if state.zoom and "memories" not in view_of(state).unused:
        subject = view_of(state).subject(state)
        sizes = wording.describe(subject, "memories", "key_dim")
        status += pen.line((f" {wording.source(subject)}, {sizes} ", BOLD))
    return [fit(_hints(now, width - length(status)), width - length(status)) + status]


def _body(now: Snapshot, width: int, height: int) -> list[Line]:
    state, view = now.state, view_of(now.state)
    if state.page == "open":
        return opening.pane(now).draw(now.pen, width, height)
    if state.page:
        return pages.pane(now, width, height).draw(now.pen, width, height)
    if state.zoom:  # there may be fewer panes than there were, as while something loads
        return view.panes(now)[: state.zoom][-1].draw(now.pen, width, height)
    return view.draw(now, width, height)


def frame(now: Snapshot, width: int, height: int, busy: str = "") -> list[Line]:
    """Exactly `height` lines of `width` cells."""
    if width < SMALLEST[0] or height < SMALLEST[1]:
        need = (
            f"memtui needs {SMALLEST[0]}×{SMALLEST[1]}; this is {width}×{height}. Enlarge it, or"
            " press q."
        )
        lines = [*now.pen.wrap(need, width), *[Line()] * height][:height]
    else:
        footer = _footer(now, width, busy)
        said = _caption(now, width, max(height - SMALLEST[1], 2))
        note = "" if now.state.page else view_of(now.state).note(now)
        # Where rows are few, the panes come first, and a scene's caption speaks for the view.
        is_silent = now.state.page or height < (ROOMY if _has_caption(now) else _ROWS_TO_SPEAK)
        to_say, to_note = (3, 2) if height >= _ROWS_TO_SAY_MORE else (2, 1)
        above = [] if is_silent else now.pen.first(_sentence(now, width), to_say, width)
        above += inset(now.pen.brief(note, width - 2, to_note, DIM))
        body = _body(now, width, height - 2 - len(said) - len(above))
        lines = [_header(now, width), *above, *body]
        lines = lines[: height - len(said) - len(footer)] + said + footer
    return [fit(line, width) for line in lines]
