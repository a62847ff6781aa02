"""The Textual app: keys in, frames out. What they mean is the session's business."""

import asyncio
import os
import select
import signal
import sys
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.style import Style
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.geometry import Region
from textual.strip import Strip
from textual.timer import Timer
from textual.widget import Widget

from memtui.draw.pen import Line, length
from memtui.explorer import exporting, keymap
from memtui.explorer.frame import field
from memtui.explorer.session import Session
from memtui.explorer.views import view_of
from memtui_kernels.whole_files import discard_unfinished

if TYPE_CHECKING:
    from memtui.explorer.app.input_field import InputField

_PLAY_EVERY = 0.14  # seconds
_RESULTS_EVERY = 0.06  # results are painted no oftener, so that a held key builds no backlog
_FIRST_RESULT = 0.02  # after a key's own frame, which is still longer than a held key's pause
_BUSY_EVERY = 0.5
_HOLD_PICTURES = 0.25
_PLAIN = Style()


def _changed_span(old: Line, new: Line) -> tuple[int, int]:
    """The columns between the segments that two lines share at their start and at their end."""
    shared = min(len(old), len(new))
    head = next((i for i in range(shared) if old[i] != new[i]), shared)
    tail = next((i for i in range(shared - head) if old[-1 - i] != new[-1 - i]), shared - head)
    return length(new[:head]), length(new[: len(new) - tail])


class Canvas(Widget):
    """Over SSH it is the bytes that cost, so a key press sends a few spans and not the screen."""

    DEFAULT_CSS = "Canvas { layer: frame; width: 100%; height: 100%; }"
    ALLOW_SELECT = False

    def __init__(self) -> None:
        super().__init__()
        self.lines: Sequence[Line] = ()

    def show(self, lines: Sequence[Line]) -> None:
        old, self.lines = self.lines, lines
        if len(old) != len(lines) or (old and length(old[0]) != length(lines[0])):
            self.refresh()
            return
        changed = []
        for row, (before, after) in enumerate(zip(old, lines, strict=True)):
            if before != after:
                start, end = _changed_span(before, after)
                changed.append(Region(start, row, end - start, 1))
        if changed:
            self.refresh(*changed)

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else []
        # Textual's filters expect every segment to have a style.
        styled = [segment if segment.style else segment._replace(style=_PLAIN) for segment in line]
        return Strip(styled).simplify().adjust_cell_length(self.size.width, _PLAIN)


class QuietApp(App[None], inherit_bindings=False):
    """On an error it restores the terminal and prints nothing, so the caller can say one line.

    This is all that we use of Textual's private names. It has no public hook for an uncaught error.
    """

    crash: BaseException | None = None

    def _handle_exception(self, error: Exception) -> None:
        self.crash = self.crash or error
        super()._handle_exception(error)
        self._exit_renderables.clear()


class ExplorerApp(QuietApp, inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = None
    CSS = "Screen { overflow: hidden; layers: frame prompt; }"
    BINDINGS = [  # noqa: RUF012 - Textual's own declaration
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process", priority=True),
    ]

    def __init__(self, session: Session) -> None:
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # the terminal's own colours and background, dark or light
        self.session, self.canvas = session, Canvas()
        self._field: InputField | None = None
        self._painted_at = 0.0
        self._result_gap = _RESULTS_EVERY
        self._paint_call: asyncio.TimerHandle | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._player: Timer | None = None

    def compose(self) -> ComposeResult:
        yield self.canvas

    def on_mount(self) -> None:
        self._event_loop = asyncio.get_running_loop()
        self.session.on_change = self._results_changed
        self._player = self.set_interval(_PLAY_EVERY, self._play, pause=True)
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh(layout=True))
        if not self.is_headless:
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                self._event_loop.add_signal_handler(number, self.exit, None, 128 + number)
        self._paint()

    def on_unmount(self) -> None:
        self.session.on_change = lambda: None
        self.session.worker.stop()

    async def on_resize(self) -> None:
        await self._place_field()
        self._paint_soon(0)

    async def on_key(self, event: events.Key) -> None:
        character = event.character if event.is_printable else None
        if not keymap.edits(self.session.state, event.key):
            await self._press(character if character and event.key != "space" else event.key)
        elif self._field:
            await self._field.edit(event.key, character)
            self._typed(self._field.value)

    async def on_paste(self, event: events.Paste) -> None:
        """Pasted text fills a prompt, and is never taken for commands."""
        state = self.session.state
        if state.typing is None and not state.page and view_of(state).takes_a_paste:
            await self._press("enter")
        if self._field and self.session.state.typing is not None:
            self._field.paste(event.text)
            self._typed(self._field.value)

    def _typed(self, text: str) -> None:
        self.session.type(text)
        self._paint_soon(0)

    async def _place_field(self) -> None:
        text = self.session.state.typing
        if self._field is None and text is not None:
            # The first frame need not wait for this import.
            from memtui.explorer.app.input_field import InputField

            self._field = InputField(self.session.pen)
            await self.mount(self._field)
        if self._field:
            is_verbatim = keymap.is_verbatim(self.session.state)
            self._field.show(text, is_verbatim, *field(self.session.now, self.size.width))

    async def _press(self, key: str) -> None:
        self.session.press(key)
        request, self.session.state = self.session.state.request, self.session.state.but(request="")
        if request == "quit":
            self.exit()
        elif request == "export":
            self.session.export(exporting.to_svg(self.session.frame(*self.size)))
        await self._place_field()
        self._result_gap = _FIRST_RESULT
        if self._expiry is None:
            self._expiry = self._event_loop.call_later(_HOLD_PICTURES, self._expire_pictures)
        self._paint_soon(0)

    def _expire_pictures(self) -> None:
        self._expiry = None
        self.session.drop_old_pictures()
        self._paint_soon(0)

    def _play(self) -> None:
        if self.session.state.playing:
            self.session.play()
        self._paint_soon(0)

    def _results_changed(self) -> None:
        gap, self._result_gap = self._result_gap, _RESULTS_EVERY
        self._event_loop.call_soon_threadsafe(self._paint_soon, gap)

    def _paint_soon(self, gap: float) -> None:
        """Paint `gap` after the last paint, behind any keys that are waiting, unless due sooner."""
        loop, due = asyncio.get_running_loop(), self._painted_at + gap
        if self._paint_call is not None:
            if self._paint_call.when() <= due:
                return
            self._paint_call.cancel()
        self._paint_call = loop.call_at(due, self.call_later, self._paint)

    def _paint(self) -> None:
        self._paint_call = None
        if self.session.worker.crash:
            raise self.session.worker.crash
        self.canvas.show(self.session.frame(*self.size))
        self._painted_at = self._event_loop.time()
        if self._field and self.session.state.typing is None:  # as once something has opened
            self._field.show(None, False, 0, 1)
        if self.session.is_busy:  # compiling reports nothing, and should still be seen
            self._paint_soon(_BUSY_EVERY)
        if self._player:
            (self._player.resume if self.session.state.playing else self._player.pause)()
        # Computing holds the GIL now and then, so it starts once this frame is out.
        self.call_after_refresh(self.session.work)


def _exit_when_terminal_goes() -> None:
    """With SIGHUP ignored, Textual would spin on the dead terminal for ever."""
    watcher = select.poll()
    watcher.register(sys.stdin, select.POLLHUP)
    # macOS cannot poll a terminal, and says so with POLLNVAL.
    if any(event & (select.POLLHUP | select.POLLERR) for _, event in watcher.poll()):
        discard_unfinished()
        os._exit(128 + signal.SIGHUP)


def run(session: Session) -> int:
    """The exit status. An internal error is raised once the terminal has been restored."""
    threading.Thread(target=_exit_when_terminal_goes, name="memtui-hangup", daemon=True).start()
    sys.setswitchinterval(0.001)  # compiling is Python code, and must not hold up the keys
    app = ExplorerApp(session)
    errors = sys.__stderr__
    sys.__stderr__ = sys.__stdout__  # type: ignore[misc]  # Textual draws there, even if redirected
    try:
        app.run(mouse=False)  # which leaves the mouse to select figures for quoting
    finally:
        sys.__stderr__ = errors  # type: ignore[misc]
    if app.crash:
        raise app.crash
    return app.return_code or 0
