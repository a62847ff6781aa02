"""The whole screen, as lines: a header, the view or an open page, and a footer."""

from memtui.errors import printable
from memtui.explorer import pages
from memtui.explorer.snapshot import Pane, Snapshot
from memtui.explorer.state import ROWS
from memtui.explorer.views import VIEWS, view_of
from memtui.render import words
from memtui.render.pen import ACCENT, BOLD, DIM, WARNING, Cell, Line, fit, length

SMALLEST = (60, 18)


def _tabs(now: Snapshot, roomy: bool, named: bool) -> Line:
    cells: list[Cell] = []
    for number, name in enumerate(VIEWS, start=1):
        if name == now.state.view:
            cells += [" " * (not roomy), (f"[{number} {name.title()}]", f"bold {ACCENT}")]
        else:
            cells += [f" {number}", (f" {name.title()}" * named + " " * roomy, DIM)]
    return now.pen.line(*cells, " " * (not roomy))


def _header(now: Snapshot, width: int) -> Line:
    """The views keep their names for as long as they can: the subject is also shown below."""
    pen, (subject, *extras) = now.pen, view_of(now.state).heading(now.state)
    left, title = pen.line((" memtui ", f"bold reverse {ACCENT}")), pen.line((f" {subject}", BOLD))
    right = _tabs(now, roomy=True, named=True)
    if length(left + title + right) > width:
        right = _tabs(now, roomy=False, named=True)
    if length(left + right) > width:
        right = _tabs(now, roomy=True, named=False)
    for more in [title, *(pen.line(f"  {extra}") for extra in extras)]:
        if length(left + more + right) <= width:
            left += more
        elif more is title:
            break
    return fit(left, width - length(right)) + right


def _hints(now: Snapshot) -> list[str]:
    """Most needed first."""
    state, view = now.state, view_of(now.state)
    if state.page:
        return [
            "esc close",
            "up/down scroll",
            *(["s next store"] if state.page == "explain" and not view.explanation() else []),
        ]
    return ["? help", "q quit", *view.hints(state)]


def _footer(now: Snapshot, width: int, busy: str) -> list[Line]:
    state, pen = now.state, now.pen
    if state.typing is not None:
        option = ROWS[state.picked]
        prompt = pen.line(
            (f" {option.label} = ", f"bold {ACCENT}"), printable(state.typing), ("_", BOLD)
        )
        return [prompt + pen.line((f"  {option.help}; esc cancels", DIM))]
    if state.notice:
        return [pen.line(" ") + line for line in pen.wrap(state.notice, width - 2, WARNING)[:4]]
    status = pen.line((busy, DIM))
    if state.zoom and "memories" not in view_of(state).unused:
        status += pen.line(
            (f" {words.describe(view_of(state).subject(state), 'memories', 'key_dim')} ", BOLD)
        )
    hints, room = [], width - length(status)
    for hint in _hints(now):
        if (room := room - len(hint) - 2) >= -1:
            hints.append(hint)
    ordered = hints if state.page else [*hints[2:], *hints[:2]]
    cells = [
        cell
        for hint in ordered
        for key, action in [hint.split(" ", 1)]
        for cell in ((f" {key}", BOLD), (f" {action} ", DIM))
    ]
    return [fit(pen.line(*cells), width - length(status)) + status]


def last_scroll(now: Snapshot, width: int, height: int) -> int:
    return max(0, len(pages.page(now.pen, now.state, width - 4)[1]) - (height - 4))


def _body(now: Snapshot, width: int, height: int) -> list[Line]:
    state, view = now.state, view_of(now.state)
    if state.page:
        title, lines = pages.page(now.pen, state, width - 4)
        more: list[Cell] = [("▾ more", BOLD)] if len(lines) - state.scroll > height - 2 else []
        return Pane(title, lambda *_: lines[state.scroll :], more).draw(now.pen, width, height)
    if state.zoom:
        return view.panes(now)[state.zoom - 1].draw(now.pen, width, height)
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
        lines = [_header(now, width), *_body(now, width, height - 2)][
            : height - len(footer)
        ] + footer
    return [fit(line, width) for line in lines]
