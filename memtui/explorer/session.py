"""A running explorer: the state, the compute thread, and the frame that they make."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

from memtui.core.chart import Chart
from memtui.draw import json_csv
from memtui.draw.pen import Line, Pen
from memtui.errors import InputError
from memtui.experiments import theory
from memtui.explorer import exporting, keymap, opening, pages, saving, scenes
from memtui.explorer.bindings import moved, stepped
from memtui.explorer.frame import frame
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import Deck, Scene, State
from memtui.explorer.views import view_of
from memtui.explorer.worker import Worker
from memtui.extras import require
from memtui.options.shell import command_line
from memtui_kernels.status import compiling

_DRAWING = " Drawing a PDF…"
_PLAY_PAST_CAPACITY, _PLAY_UP_TO = 8, 2**24


class Session:
    def __init__(self, state: State, pen: Pen) -> None:
        self.state, self.pen = state, pen
        # matplotlib takes a second or two, and is not safe on two threads at once.
        self._figure_thread = ThreadPoolExecutor(1, "memtui-figure")
        self._figures: list[Future[str]] = []
        self.on_change: Callable[[], object] = lambda: None  # called from the compute thread
        self.worker = Worker(lambda: self.on_change())
        self._recent: dict[object, Any] = {}
        self._jobs: tuple[State | None, list[Job]] = (None, [])

    @property
    def now(self) -> Snapshot:
        return Snapshot(self.state, self.pen, self.worker.outcomes, self._recent)

    @property
    def jobs(self) -> list[Job]:
        state, view = self.state, view_of(self.state)
        if state.page == "open":
            return opening.jobs(state)
        if state.loading and not self.now.refusal(state.loading):
            return [state.loading]
        if self._jobs[0] is not state:
            jobs = list(view.jobs(state))
            if state.playing and not view.uses_a_head:  # this frame and the next come first
                jobs = [*jobs[: view.play_waits_for], *self._next_frame()[1], *jobs]
            self._jobs = state, list(dict.fromkeys(jobs))
        return [*self._jobs[1], *view.later_jobs(self.now)]

    def work(self) -> None:
        """Set the compute threads on what is wanted now."""
        self.worker.want([*self.jobs, *view_of(self.state).jobs_ahead(self.now)])

    def _next_frame(self) -> tuple[State, Sequence[Job]]:
        """Where play goes next, and the jobs that must have a result first."""
        view, following = view_of(self.state), stepped(self.state, "memories", 1)
        return following, view.jobs(following)[: view.play_waits_for]

    def finish(self) -> None:
        """Do the view's jobs, and those that their results lead to, on the caller's thread."""
        while self.is_busy:
            self.worker.finish(self.jobs)
            self._take_up_results()

    def _take_up_results(self) -> None:
        """Those that change the state: what has been opened or loaded, and figures drawn."""
        if self.state.opening and self.now.are_done(self.state.opening):
            before, self.state = self.state, keymap.with_a_row_picked(opening.taken_up(self.now))
            self.worker.forget(partial(opening.is_outdated, before, self.state))
            self.drop_old_pictures()
        if self.state.loading and (keys := self.now.value(self.state.loading)):
            self.state = self.state.with_keys(keys)
            self.drop_old_pictures()
        for drawn in [each for each in self._figures if each.done()]:
            self._figures.remove(drawn)
            said, _, later = self.state.notice.rpartition(_DRAWING)
            notice = f"{said} {drawn.result()} {later}"  # a later notice may end in a command
            self.state = self.state.but(notice=notice.strip())

    def finish_figures(self) -> None:
        wait(self._figures)
        self._take_up_results()

    @property
    def is_busy(self) -> bool:
        return not self.now.are_done(*self.jobs)

    @property
    def share_done(self) -> float:
        shares = [outcome.share for outcome in map(self.now.outcome, self.jobs)] or [1.0]
        return sum(shares) / len(shares)

    def press(self, key: str) -> None:
        if not keymap.is_modifier(key):
            self.state = self.state.but(notice="", request="")
            self.state = keymap.press(self.now, key)
            self._take_up_results()
            if self.state.request == "scene":
                self._save_scene()

    def type(self, text: str) -> None:
        """The prompt now holds this text."""
        if text != self.state.typing:
            self.state = self.state.but(typing=text, scroll=0, opening=None)

    def _save_scene(self) -> None:
        state, deck = self.state.but(request=""), self.state.deck
        file = (deck and deck.file) or scenes.USUAL_FILE
        options = saving.options_of(state)
        options = {name: options[name] for name in options if name not in ("threads", "device")}
        try:
            number = scenes.append(file, options, state.caption)
        except InputError as error:
            self.state = state.but(notice=f"Not saved: {error} + brings your caption back.")
            return
        if deck and deck.file:
            scene = Scene(state.but(deck=None), state.caption)
            state = state.but(deck=Deck((*deck.scenes, scene), file))
        opener = command_line("", {"scenes": str(file)}, self.pen.ascii)
        self.state = state.but(caption="", notice=f"Saved as scene {number}. To open: {opener}")

    def drop_old_pictures(self) -> None:
        self._recent.clear()

    def play(self) -> None:
        """Move M on if the next frame is ready. Stop once every store on screen is long full."""
        if view_of(self.state).uses_a_head:  # it has only a few lengths, and each is shown whole
            if not self.is_busy and not view_of(self.state).refusal(self.now):
                self._play_on_a_head()
            return
        following, jobs = self._next_frame()
        if all(each.value is not None or each.done for each in map(self.now.outcome, jobs)):
            shown = view_of(following).shown(following)
            capacity = max(theory.capacity(each) or 16 * each.key_dim for each in shown)
            end = min(_PLAY_PAST_CAPACITY * capacity, _PLAY_UP_TO)
            before, after = self.state.settings.memories, following.settings.memories
            self.state = following.but(playing=after > before and not before < end <= after)

    def _play_on_a_head(self) -> None:
        try:
            following = moved(self.now, "memories", 1)
            self.state = following.but(playing=following.length != self.state.length)
        except InputError as error:
            self.state = self.state.but(playing=False, notice=str(error))

    def frame(self, width: int, height: int) -> list[Line]:
        self._take_up_results()
        if self.state.page and self.state.typing is None:
            last = pages.last_scroll(self.now, width, height)
            self.state = self.state.but(scroll=last) if self.state.scroll > last else self.state
        if not self.is_busy or self.state.playing:
            busy = ""
        elif compiling.is_set():
            busy = " compiling "
        else:
            busy = f" {min(self.share_done, 0.99):.0%} done "
        return frame(self.now, width, height, busy)

    def command(self) -> str:
        options = saving.options_of(self.state)
        return command_line("", options | {"ascii": self.pen.ascii}, self.pen.ascii)

    def data(self) -> dict[str, str]:
        """The view's rows as JSON and as CSV, by suffix."""
        view = view_of(self.state)
        rows = view.data(self.now)
        settings = saving.options_of(self.state, with_defaults=True)
        document = json_csv.to_json(
            settings, rows, complete=not self.is_busy, **view.details(self.now)
        )
        return {".json": document, ".csv": json_csv.to_csv(rows)}

    def charts(self) -> list[Chart]:
        """Those of the view's panes, for a figure."""
        panes = [] if self.state.loading else view_of(self.state).panes(self.now)
        if charts := [pane.chart for pane in panes if pane.chart]:
            return charts
        raise InputError(f"the {self.state.view.title()} view has nothing to draw as a figure.")

    def export(self, screenshot: str) -> None:
        contents = self.data() | {".svg": screenshot}
        try:
            stem = exporting.write_new_files(contents)
        except InputError as error:
            self.state = self.state.but(notice=str(error))
            return
        so_far = ", with the figures so far" if self.is_busy else ""
        notice = f"Wrote {stem}{', '.join(contents)}{so_far}."
        try:
            charts, path = self.charts(), Path(stem + exporting.FIGURE).absolute()
            require("plot")
        except InputError as error:
            self.state = self.state.but(notice=f"{notice} No PDF: {error}")
            return
        figure = self._figure_thread.submit(exporting.write_figure, charts, path, self.command())
        figure.add_done_callback(lambda _: self.on_change())
        self._figures.append(figure)
        self.state = self.state.but(notice=notice + _DRAWING)
