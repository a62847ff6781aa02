"""The Textual app. It passes keys to the session or to the open dialog, and paints the frames."""

import asyncio
import os
import re
import select
import signal
import sys
import threading
from collections.abc import Sequence
from dataclasses import replace

from rich.cells import cell_len
from rich.segment import Segment
from textual import events
from textual.app import App, ComposeResult
from textual.binding import Binding
from textual.color import Color
from textual.filter import LineFilter
from textual.timer import Timer
from textual.widgets import OptionList

from memtui.draw.pen import Pen
from memtui.explorer import exporting
from memtui.explorer.actions import AppRequest, FollowUpRequest, Menu, TextEntry
from memtui.explorer.screens.dialog import Dialog, FollowUp
from memtui.explorer.screens.frame_widget import FrameWidget, SidebarEdge
from memtui.explorer.session import Session
from memtui.explorer.state import Complaint
from memtui_kernels.whole_files import discard_unfinished

# In seconds.
_PLAY_EVERY = 0.14
_RESULTS_EVERY = 0.06  # results are painted no more often, so that a held key builds no backlog
_FIRST_RESULT = 0.02  # the first result's delay after a key; longer than a held key's pause
_BUSY_EVERY = 0.5
_HOLD_PICTURES = 0.25  # how long an old picture stands in for a missing one
_NOTICE_LASTS = 86_400  # in effect, until the next key
# Under kitty's keyboard protocol, shift arrives as a key of its own before every capital.
_MODIFIER = re.compile(r"(^|\+)((left|right|iso_level\d)_\w+|\w+_lock)$")


class _Respelling(LineFilter):
    """Replaces the borders and ellipses that Textual draws with glyphs that the terminal has."""

    def __init__(self, pen: Pen) -> None:
        super().__init__()
        self._pen = pen

    def _respelled(self, glyph: str) -> str:
        """Return a substitute for the glyph: one character, or else a "?" for each cell."""
        spelled = self._pen.spell(glyph.replace("…", "."))
        return spelled if len(spelled) == 1 else "?" * cell_len(glyph)

    def apply(self, segments: list[Segment], background: Color) -> list[Segment]:
        return [
            each
            if self._pen.spell(each.text) == each.text
            else each._replace(text="".join(map(self._respelled, each.text)))
            for each in segments
        ]


class QuietApp(App[None], inherit_bindings=False):
    """An app that keeps an uncaught error in `crash`, and exits without printing a traceback.

    Textual has no public hook for an uncaught error, so these are the only private names we use.
    """

    crash: BaseException | None = None

    def _handle_exception(self, error: Exception) -> None:
        self.crash = self.crash or error
        super()._handle_exception(error)
        self._exit_renderables.clear()


class ExplorerApp(QuietApp, inherit_bindings=False):
    ENABLE_COMMAND_PALETTE = False
    AUTO_FOCUS = "Input"
    CSS_PATH = "app.tcss"
    BINDINGS = [  # noqa: RUF012 - Textual's own declaration
        Binding("ctrl+c", "quit", priority=True),
        Binding("ctrl+z", "suspend_process", priority=True),
    ]

    def __init__(self, session: Session) -> None:
        pen = session.pen
        self._respelling = [_Respelling(pen)] if pen.ascii or pen.console else []
        super().__init__(ansi_color=True)
        self.theme = "ansi-dark"  # the terminal's own colours and background, dark or light
        self.session, self.frame_widget = session, FrameWidget()
        self._sidebar_edge = SidebarEdge()
        self._has_started, self._notice = False, ""
        self._painted_at = 0.0
        self._result_gap = _RESULTS_EVERY
        self._paint_call: asyncio.TimerHandle | None = None
        self._expiry: asyncio.TimerHandle | None = None
        self._player: Timer | None = None

    def get_line_filters(self) -> Sequence[LineFilter]:
        return [*super().get_line_filters(), *self._respelling]

    def compose(self) -> ComposeResult:
        yield self._sidebar_edge
        yield self.frame_widget

    def on_mount(self) -> None:
        self._event_loop = asyncio.get_running_loop()
        self.session.on_change = self._results_changed
        self._player = self.set_interval(_PLAY_EVERY, self._play, pause=True)
        self.app_resume_signal.subscribe(self, lambda _: self.screen.refresh(layout=True))
        if not self.is_headless:
            for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
                self._event_loop.add_signal_handler(number, self.exit, None, 128 + number)
        # plotext takes 0.1 s to import, so the first frame goes out without its charts.
        pen, self.session.pen = self.session.pen, replace(self.session.pen, draws_charts=False)
        self.frame_widget.show(self.session.frame(*self.size))
        self.session.pen = pen
        self.call_after_refresh(self._start_painting)

    def _start_painting(self) -> None:
        self._has_started = True
        self._paint_soon(0)

    def on_unmount(self) -> None:
        self.session.on_change = lambda: None
        self.session.worker.stop()

    def on_resize(self) -> None:
        if self._has_started:
            self._paint_soon(0)

    @property
    def dialog(self) -> Dialog | None:
        return self.screen if isinstance(self.screen, Dialog) else None

    async def on_event(self, event: events.Event) -> None:
        """Handle each key and paste fully before the next, and leave other events to Textual.

        Textual would pass keys through the widgets' own queues, where those typed ahead could
        overtake each other or reach a closed dialog. It still gets ctrl+c and ctrl+z. A modifier
        key pressed alone is ignored.
        """
        if isinstance(event, events.Paste):
            await self._paste(event.text)
        elif not isinstance(event, events.Key) or event.key in ("ctrl+c", "ctrl+z"):
            await super().on_event(event)
        elif event.is_printable or not _MODIFIER.search(event.key):
            character = event.character if event.is_printable else None
            await self._press(
                character if character and event.key != "space" else event.key, character
            )

    async def _press(self, key: str, character: str | None = None) -> None:
        self.session.dismiss_notice()
        dialog = self.dialog
        follow_up = await dialog.press(key, character) if dialog else self.session.press(key)
        await self._after_input(follow_up)

    async def _point(self, event: events.MouseEvent, wheel: int = 0) -> None:
        if self.dialog is None:
            size, place = (self.size.width, self.size.height), (event.screen_x, event.screen_y)
            await self._after_input(self.session.point(size, place, wheel))

    async def on_mouse_down(self, event: events.MouseDown) -> None:
        if event.button == 1:
            await self._point(event)

    async def on_mouse_scroll_up(self, event: events.MouseScrollUp) -> None:
        await self._point(event, -1)

    async def on_mouse_scroll_down(self, event: events.MouseScrollDown) -> None:
        await self._point(event, 1)

    async def on_option_list_option_selected(self, event: OptionList.OptionSelected) -> None:
        """Act on a click in a dialog's list as on enter. The click has moved the highlight."""
        if self.dialog and event.option_list.screen is self.dialog:
            await self._press("enter")

    async def _after_input(self, follow_up: FollowUp) -> None:
        self._close_if_done()
        await self._follow_up(follow_up)
        self._result_gap = _FIRST_RESULT
        if self._expiry is None:
            self._expiry = self._event_loop.call_later(_HOLD_PICTURES, self._expire_pictures)
        self._paint_soon(0)

    async def _paste(self, text: str) -> None:
        if self.dialog is None and self.session.view.takes_a_paste:
            await self._press("enter")
        if self.dialog:
            self.dialog.paste(text)
            self._paint_soon(0)

    async def _follow_up(self, wanted: FollowUp) -> None:
        if wanted is AppRequest.QUIT:
            self.exit()
        elif wanted is AppRequest.EXPORT:
            self.session.export(exporting.to_svg(self.session.frame(*self.size)))
        elif wanted is AppRequest.COPY_COMMAND or wanted is AppRequest.COPY_DATA:
            if text := self.session.copy(wanted):
                self.copy_to_clipboard(text)  # by OSC 52, which passes through SSH
        elif wanted is not None and wanted is not AppRequest.TOUR:
            await self.push_screen(_dialog_for(self.session, wanted))

    def _close_if_done(self) -> None:
        if self.dialog and self.dialog.is_done:
            self.session.dialog_jobs = ()
            self.pop_screen()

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
        """Schedule a paint for `gap` seconds after the last one, unless one is due sooner."""
        loop, due = asyncio.get_running_loop(), self._painted_at + gap
        if self._paint_call is not None:
            if self._paint_call.when() <= due:
                return
            self._paint_call.cancel()
        self._paint_call = loop.call_at(due, self.call_later, self._paint)

    def _paint(self) -> None:
        self._paint_call, session = None, self.session
        if session.worker.crash:
            raise session.worker.crash
        if self.dialog:
            self.dialog.show_results()
            self._close_if_done()
        self.frame_widget.show(session.frame(*self.size))
        self._sidebar_edge.fit_to(self.frame_widget.lines, self.size.width)
        self._painted_at = self._event_loop.time()
        if session.state.notice != self._notice:
            self._notice = session.state.notice
            self.clear_notifications()
            if self._notice:
                self.notify(
                    session.pen.spell(self._notice),
                    severity="error" if isinstance(self._notice, Complaint) else "information",
                    timeout=_NOTICE_LASTS,
                    markup=False,
                )
        if session.is_busy:  # compiling reports no progress, and should still be seen
            self._paint_soon(_BUSY_EVERY)
        if self._player:
            (self._player.resume if session.state.playing else self._player.pause)()
        # Computing holds the GIL now and then, so it starts once this frame is out.
        self.call_after_refresh(session.work)


def _dialog_for(session: Session, wanted: FollowUpRequest) -> Dialog:
    """Return the dialog for a request. The imports are late, to keep the first frame quick."""
    from memtui.explorer import pages
    from memtui.explorer.screens import menu, open_source, page, palette, text_entry

    if isinstance(wanted, TextEntry):
        return text_entry.TextEntryScreen(session, wanted)
    if isinstance(wanted, Menu):
        return menu.MenuScreen(session, wanted)
    if wanted is AppRequest.PALETTE:
        return palette.PaletteScreen(session)
    if wanted is AppRequest.OPEN:
        return open_source.OpenScreen(session)
    if wanted is AppRequest.HELP:
        return page.PageScreen(session, pages.help_page, acts=False)
    return page.PageScreen(session, pages.explanation_page, acts=True)


def _exit_when_terminal_goes() -> None:
    """Block until the terminal closes, then delete half-written files and end the process.

    If SIGHUP is ignored, Textual would never exit. On macOS this returns at once.
    """
    watcher = select.poll()
    watcher.register(sys.stdin, select.POLLHUP)
    # macOS cannot poll a terminal, and says so with POLLNVAL.
    if any(event & (select.POLLHUP | select.POLLERR) for _, event in watcher.poll()):
        discard_unfinished()
        os._exit(128 + signal.SIGHUP)


def run(session: Session, has_mouse: bool) -> int:
    """Run the app and return its exit status. An error is raised after the terminal is restored."""
    threading.Thread(target=_exit_when_terminal_goes, name="memtui-hangup", daemon=True).start()
    sys.setswitchinterval(0.001)  # compiling is Python code, and must not hold up the keys
    for name in ("COLUMNS", "LINES"):  # Textual would prefer these, even stale, to the real size
        os.environ.pop(name, None)
    app = ExplorerApp(session)
    errors = sys.__stderr__
    sys.__stderr__ = sys.__stdout__  # type: ignore[misc]  # Textual draws there, even if redirected
    try:
        app.run(mouse=has_mouse)
    finally:
        sys.__stderr__ = errors  # type: ignore[misc]
    if app.crash:
        raise app.crash
    return app.return_code or 0
