"""A running explorer, with no terminal: the state, the compute threads, and the frame."""

from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from memtui.core.chart import Chart
from memtui.draw import json_csv
from memtui.draw.pen import Line, Pen
from memtui.errors import InputError
from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.explorer import exporting, flags, history, mouse, scenes
from memtui.explorer.actions import Action, AppRequest, FollowUpRequest, TextEntry
from memtui.explorer.bindings import action_for
from memtui.explorer.editing import stepped, with_a_row_picked
from memtui.explorer.frame import frame, panes_of
from memtui.explorer.jobs import AnyJob
from memtui.explorer.key_sets import KeySets
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import Complaint, Scene, State
from memtui.explorer.views.base import View, view_of
from memtui.explorer.worker import Worker
from memtui.extras import require
from memtui.options.shell import command_line
from memtui_kernels.status import compiling

_DRAWING = " Drawing a PDF…"
_PLAY_PAST_CAPACITY, _PLAY_UP_TO = 8, 2**24
_KEEP_PLAYING = (AppRequest.HELP, AppRequest.EXPLAIN, AppRequest.EXPORT)
_MOST_COPIED = 70_000  # bytes. Many terminals ignore a longer request
_CLICKER = {"pagedown": "]", "pageup": "["}  # the keys that a presenter's remote sends


def _holds_old_keys(job: AnyJob, sets: KeySets) -> bool:
    """Return whether a job's arguments or result keep keys in memory that `sets` has dropped."""
    match job.arguments:
        case (KeySets() as own, index):
            return own is not sets or index not in sets.loaded
        case (Settings() as settings, *_) if settings.recipe.keys is not None:
            return settings.recipe.keys not in sets.loaded.values()
    return False


class Session:
    def __init__(self, state: State, pen: Pen, tour: Callable[[], State] | None = None) -> None:
        """`tour` returns the tour's first state. It is passed in because the CLI reads scenes."""
        self.state, self.pen, self._tour = state, pen, tour
        self.on_change: Callable[[], object] = lambda: None  # called from a compute thread
        self.worker = Worker(lambda: self.on_change())
        self.dialog_jobs: Sequence[AnyJob] = ()  # while there are any, the view's jobs wait
        # matplotlib takes a second or two, and is not safe on two threads at once.
        self._figure_thread = ThreadPoolExecutor(1, "memtui-figure")
        self._figures: list[Future[str]] = []
        self._recent: dict[object, Any] = {}
        self._view: View | None = None
        self._jobs: tuple[View | None, list[AnyJob]] = (None, [])
        self._caption = ""  # kept after a failed save of a scene, to be offered again

    @property
    def view(self) -> View:
        """The open view. It is made again only when the state or the results have changed."""
        view, statuses = self._view, self.worker.statuses
        is_current = view and view.state is self.state and view.now.statuses is statuses
        if not (view and is_current and view.pen == self.pen):
            view = self._view = view_of(Snapshot(self.state, self.pen, statuses, self._recent))
        return view

    @property
    def now(self) -> Snapshot:
        return self.view.now

    # Work.

    @property
    def jobs(self) -> Sequence[AnyJob]:
        if self.dialog_jobs:
            return self.dialog_jobs
        view, loading = self.view, self.state.key_choice and self.state.key_choice.loading
        if loading and not view.now.refusal(loading):
            return [loading]
        if self._jobs[0] is not view:
            jobs = list(view.jobs())
            if self.state.playing and not view.subject.is_a_head:
                # The jobs that play waits for, at this M and the next, come first.
                following = view.at(stepped(view, "memories", 1))
                first = slice(view.play_waits_for)
                jobs = [*jobs[first], *following.jobs()[first], *jobs]
            self._jobs = view, list(dict.fromkeys(jobs))
        return self._jobs[1]

    @property
    def is_busy(self) -> bool:
        return not self.now.are_done(*self.jobs)

    @property
    def share_done(self) -> float:
        shares = [status.share for status in map(self.now.status, self.jobs)] or [1.0]
        return sum(shares) / len(shares)

    def work(self) -> None:
        """Hand the worker the jobs that are needed now, and then any that are worth doing ahead."""
        ahead = [] if self.view.stores else self.view.subject.jobs_ahead()
        self.worker.want([*self.jobs, *ahead])

    def finish(self) -> None:
        """Do the view's jobs, and those that their results lead to, on the caller's thread."""
        while self.is_busy:
            self.worker.finish(self.jobs)
            self._take_up_results()

    def finish_figures(self) -> None:
        wait(self._figures)
        self._take_up_results()

    def _take_up_results(self) -> None:
        """Update the state for a set of keys that has loaded, and for figures that are drawn."""
        choice = self.state.key_choice
        if choice and choice.loading and (keys := self.now.value(choice.loading)):
            self.switch_to(self.state.with_keys(keys), is_a_change=False)
        for drawn in [each for each in self._figures if each.done()]:
            self._figures.remove(drawn)
            said, _, later = self.state.notice.rpartition(_DRAWING)
            notice = f"{said} {drawn.result()} {later}"  # a later notice may end in a command
            self.state = self.state.but(notice=notice.strip())

    def switch_to(self, state: State, is_a_change: bool = True) -> None:
        """Adopt a state with other keys or another model, and free the results it cannot use.

        Results for sets of keys that its `KeySets` still caches are kept.
        """
        has_new_model, choice = state.model is not self.state.model, state.key_choice

        def is_outdated(job: AnyJob) -> bool:
            if job.arguments and isinstance(job.arguments[0], Settings | KeySets):
                return choice is not None and _holds_old_keys(job, choice.sets)
            return has_new_model or job in self.dialog_jobs

        self.worker.forget(is_outdated)
        self.drop_old_pictures()

        def holds_an_old_source(past: State) -> bool:
            keys = (None, state.own_keys, *(choice.sets.loaded.values() if choice else ()))
            return past.model not in (None, state.model) or past.own_keys not in keys

        # A set of keys that finishes loading is part of the change that asked for it.
        state = history.recorded(self.state, state) if is_a_change else state
        self.state = with_a_row_picked(self.view.at(history.pruned(state, holds_an_old_source)))

    def drop_old_pictures(self) -> None:
        self._recent.clear()

    # Keys.

    def dismiss_notice(self) -> None:
        if self.state.notice:  # a new state would make the view again
            self.state = self.state.but(notice="")

    def press(self, key: str) -> FollowUpRequest | None:
        """Run the action bound to a key, if any, and return what `act` returns.

        The key is a character or a key's name. A blocked key stops play and shows why as a notice.
        """
        self.dismiss_notice()
        key = _CLICKER.get(key, key) if self.state.deck else key
        action = action_for(self.view, key)
        return action and self.act(action)

    def point(
        self, size: tuple[int, int], place: tuple[int, int], wheel: int = 0
    ) -> FollowUpRequest | None:
        """Click at a (column, row) of a screen of this size or, with `wheel` ±1, scroll there."""
        self.dismiss_notice()
        view, target = self.view, mouse.target_at(self.view, size, *place)
        action = mouse.turn_wheel(view, target, wheel) if wheel else mouse.click(view, target)
        return action and self.act(action)

    def act(self, action: Action) -> FollowUpRequest | None:
        """Run an action. Adopt a State and return None, or return a request or prompt for the app.

        An InputError becomes a notice. It stops play, as does any prompt, and any request but help,
        explain and export. A request to save a scene is returned as a prompt for its caption.
        """
        try:
            effect = action()
            if effect is AppRequest.TOUR and self._tour:
                effect = self._tour()
        except InputError as error:
            effect = self.state.but(playing=False, notice=Complaint(error))
        if effect is AppRequest.UNDO:
            self.state = history.undone(self.state)
            return None
        if isinstance(effect, State):
            self._move_to(effect)
            return None
        if effect not in _KEEP_PLAYING:
            meanwhile = effect.meanwhile if isinstance(effect, TextEntry) else None
            self.state = (meanwhile or self.state).but(playing=False)
        if effect is AppRequest.SAVE_SCENE:
            return TextEntry(
                "caption", "what to look at in this scene", self._save_scene, self._caption
            )
        return effect

    def submit(self, entry: TextEntry, text: str) -> None:
        """Apply typed text, or nothing if it is blank. Bad text raises InputError."""
        self._move_to(entry.apply(text) if text.strip() else self.state)

    def _move_to(self, state: State) -> None:
        before, after = self.view, self.view.at(state)
        is_another_view = state.view != before.state.view
        leaves_the_source = is_another_view and after.before_changing() is not state
        if state.playing and (leaves_the_source or after.why_fixed("memories")):
            state = state.but(playing=False)
        # A row that always showed in the last view must not unfold this view's settings.
        was_leading = is_another_view and before.state.picked in before.always_shown
        if was_leading and state.picked not in after.always_shown:
            state = state.but(picked="memories")
        self._view = after.at(history.recorded(self.state, state))
        self.state = with_a_row_picked(self._view)
        self._take_up_results()

    def play(self) -> None:
        """Raise M a step if the next frame is ready, and stop playing far past every capacity.

        On a head, step the context length once all jobs are done, and stop at the longest.
        """
        view = self.view
        if view.subject.is_a_head:  # a head has only a few lengths, and each is shown complete
            if not self.is_busy and not view.refusal():
                length = self.state.head.length
                self.act(lambda: stepped(view, "memories", 1))
                self.state = self.state.but(playing=self.state.head.length != length)
            return
        following = view.at(stepped(view, "memories", 1))
        statuses = map(view.now.status, following.jobs()[: view.play_waits_for])
        if all(each.value is not None or each.done for each in statuses):
            capacity = max(theory.capacity(each) or 16 * each.key_dim for each in following.shown)
            end = min(_PLAY_PAST_CAPACITY * capacity, _PLAY_UP_TO)
            before, after = self.state.value("memories"), following.state.value("memories")
            self.state = following.state.but(playing=after > before and not before < end <= after)

    # Output.

    def frame(self, width: int, height: int) -> list[Line]:
        self._take_up_results()
        busy = ""
        if self.is_busy and not self.state.playing:
            busy = (
                " compiling " if compiling.is_set() else f" {min(self.share_done, 0.99):.0%} done "
            )
        return frame(self.view, width, height, busy)

    def command(self) -> str:
        """Return the command that reopens this state."""
        options = flags.options_of(self.state) | {"ascii": self.pen.ascii}
        return command_line("", options, self.pen.ascii)

    def data(self) -> dict[str, str]:
        """Return the view's rows as JSON and as CSV, by file suffix."""
        rows, settings = self.view.data(), flags.options_of(self.state, with_defaults=True)
        document = json_csv.to_json(
            settings, rows, complete=not self.is_busy, **self.view.details()
        )
        return {".json": document, ".csv": json_csv.to_csv(rows)}

    def copy(self, wanted: AppRequest) -> str:
        """Return the command or the view's CSV to copy, or "" if it cannot be. Set a notice."""
        is_data = wanted is AppRequest.COPY_DATA
        text = self.data()[".csv"] if is_data else self.command()
        what = f"the data{' so far' if self.is_busy else ''}, as CSV," if is_data else "this"
        notice = f"Sent {what} to the clipboard, if your terminal allows it"
        notice += "." if is_data else f": {text}"
        if not text.strip():
            text, notice = "", Complaint("there is no data to copy yet.")
        elif len(text.encode()) > _MOST_COPIED:
            text, notice = (
                "",
                Complaint("that is too much for a terminal to copy; x writes a file."),
            )
        self.state = self.state.but(notice=notice)
        return text

    def charts(self) -> list[Chart]:
        """Return the charts of the view's panes, for a figure. Raise InputError if it has none."""
        is_loading = self.state.key_choice and self.state.key_choice.loading
        panes = [] if is_loading else panes_of(self.view)
        if charts := [each.chart for each in panes if each.chart]:
            return charts
        raise InputError(f"the {self.state.view.title()} view has nothing to draw as a figure.")

    def _save_scene(self, caption: str) -> State:
        state, deck, self._caption = self.state, self.state.deck, caption
        file = (deck and deck.file) or scenes.USUAL_FILE
        options = flags.options_of(state)
        options = {name: options[name] for name in options if name not in ("threads", "device")}
        try:
            number = scenes.append(file, options, caption)
        except InputError as error:
            return state.but(notice=Complaint(f"Not saved: {error} + brings your caption back."))
        self._caption = ""
        if deck and deck.file:
            added = Scene(state.but(deck=None), caption)
            state = state.but(deck=deck._replace(scenes=(*deck.scenes, added)))
        opener = command_line("", {"scenes": str(file)}, self.pen.ascii)
        return state.but(notice=f"Saved as scene {number}. To open: {opener}")

    def export(self, screenshot: str) -> None:
        """Write JSON, CSV and the SVG `screenshot` to new files, and start a PDF in the background.

        The outcome, even a failure to write, is reported in the state's notice.
        """
        contents = self.data() | {".svg": screenshot}
        try:
            stem = exporting.write_new_files(contents)
        except InputError as error:
            self.state = self.state.but(notice=Complaint(error))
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
