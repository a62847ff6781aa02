"""The real app, driven through Textual's Pilot."""

import asyncio
import contextlib

from textual.containers import VerticalScroll
from textual.events import Key, Paste
from textual.geometry import Region

from memtui.explorer.app import ExplorerApp

PATIENCE = 120  # seconds
_PAINTED = "FrameWidget, Static, Input, OptionList, VerticalScroll, Toast"


class User:
    def __init__(self, pilot):
        self.pilot, self.app, self.session = pilot, pilot.app, pilot.app.session

    async def press(self, keys):
        """Press keys that are separated by spaces."""
        await self.pilot.press(*keys.split())

    async def type_ahead(self, text):
        """Send these characters all at once, as a slow connection delivers them."""
        names = {"\r": "enter", "\t": "tab", "\b": "backspace", " ": "space"}
        for character in text:
            self.app.post_message(Key(names.get(character, character), character))
        await self.pilot.pause()

    async def paste(self, text):
        self.app.post_message(Paste(text))
        await self.pilot.pause()

    @property
    def typed(self):
        return self.app.dialog.input.value

    @property
    def screen(self):
        """What the widgets have painted, from the frame up to any notice, as one line."""
        lines = [" " * self.app.size.width] * self.app.size.height
        for screen in self.app.screen_stack:
            for widget in screen.query(_PAINTED):
                place = widget.region
                window = (
                    widget.parent.content_region
                    if isinstance(widget.parent, VerticalScroll)
                    else place
                )
                strips = widget.render_lines(Region(0, 0, *place.size)) if place.area else []
                for row, strip in enumerate(strips, place.y):
                    if row in window.line_range and row < len(lines):
                        lines[row] = lines[row][: place.x] + strip.text + lines[row][place.right :]
        return " ".join(" ".join(lines).replace("│", " ").split())

    async def until(self, condition):
        async def wait():
            while not condition():
                assert self.app.is_running, self.app.crash
                await self.pilot.pause(0.01)

        try:
            await asyncio.wait_for(wait(), PATIENCE)
        except asyncio.TimeoutError:
            raise AssertionError(self.screen) from None

    async def sees(self, *texts):
        """Wait until the app has painted all these texts, and return the screen."""
        await self.until(lambda: all(text in self.screen for text in texts))
        return self.screen


@contextlib.asynccontextmanager
async def running(session, size=(80, 24)):
    async with ExplorerApp(session).run_test(size=size, notifications=True) as pilot:
        yield User(pilot)
