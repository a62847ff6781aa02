"""What every view has in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from memtui.draw.data import as_dicts
from memtui.draw.pen import Line, side_by_side
from memtui.errors import printable
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.explorer import sidebar
from memtui.explorer.binding import Binding, refusal_of
from memtui.explorer.jobs import Job, Measure, Weigh
from memtui.explorer.snapshot import UPDATING, Pane, Snapshot, chart_pane, stacked, waiting_pane
from memtui.explorer.state import ROWS, State, curve_text


class View(ABC):
    summary: str  # for the help page
    only_store: str | None = None
    unused: tuple[str, ...] = ()  # settings that have no effect here
    shows_result = True
    has_settings = True  # without them, the keys that change settings are off
    bindings: Sequence[Binding] = ()  # its own keys, which come before the shared ones
    is_about_model = False
    first_row = "memories"  # picked when the view lacks the row that was

    def variant(self, state: State) -> "View":
        """The view that stands under this one's key."""
        return self

    def choices(self, row: str) -> Sequence[str]:
        """The values that a row is held to here, if it is."""
        return ()

    def heading(self, state: State) -> list[str]:
        """For the header, most needed first."""
        subject = self.subject(state)
        source = [] if subject.recipe.keys is None else [printable(subject.recipe.keys.name)]
        return [subject.store.name, *source, subject.store.about.layer]

    def why_fixed(self, state: State, row: str) -> str:
        """Why a setting cannot be changed here, or "" if it can."""
        if not self.has_settings:
            return "this view has no settings; ? lists its keys."
        if row == "store" and self.only_store:
            return f"this view is about {self.only_store}; press 1 to change the store."
        if row == "key_dim" and state.settings.recipe.keys is not None:
            return f"the keys fix d_k at {state.settings.key_dim:,}."
        if not (row in self.rows(state) if ROWS[row].step else self.uses(state, row)):
            return f"{ROWS[row].label} does nothing in this view; ? lists its keys."
        return ""

    def try_next(self, now: Snapshot) -> str:
        """Those of the store's tips that can be followed from here."""
        subject = self.subject(now.state)

        def obstacle(need: str) -> object:
            if need in ROWS:
                return self.why_fixed(now.state, need)
            if need == "capacity":
                return obstacle("memories") or refusal_of(
                    lambda now: sidebar.capacity_of(now, subject)
                )(now)
            return need == f"view:{now.state.view}"

        tips = subject.store.about.try_next
        return " ".join(tip.text for tip in tips if not any(map(obstacle, tip.needs.split())))

    def explanation(self) -> tuple[str, dict[str, str]] | None:
        """A title and paragraphs by heading, if `e` should not explain the store."""
        return None

    def subject(self, state: State) -> Settings:
        """The experiment that the sidebar describes."""
        return state.settings.but(store=self.only_store) if self.only_store else state.settings

    def shown(self, state: State) -> list[Settings]:
        """Every experiment on screen."""
        return [self.subject(state)]

    def uses(self, state: State, name: str) -> bool:
        return name not in self.unused and any(
            settings.uses(name) for settings in self.shown(state)
        )

    def rows(self, state: State) -> list[str]:
        """The settings panel: this store's, and any that were changed for another on screen."""
        subject = self.subject(state)
        hidden = (*self.unused, "store" if self.only_store else "")
        return [
            name
            for name, option in OPTIONS.items()
            if option.step
            and name not in hidden
            and (subject.uses(name) or (subject[name] != DEFAULTS[name] and self.uses(state, name)))
        ]

    @abstractmethod
    def jobs(self, state: State) -> list[Job]:
        """Most urgent first."""

    def later_jobs(self, now: Snapshot) -> list[Job]:
        """Those that depend on the results so far."""
        return []

    def refusal(self, now: Snapshot) -> str:
        """Why there is no answer, for where there is no screen to say it on."""
        return next((now.outcome(job).refusal for job in self.jobs(now.state)), "")

    def jobs_for_a_frame(self, state: State) -> list[Job]:
        """Those that must have a result before play moves on."""
        return [Measure(self.subject(state).without_unused())]

    @abstractmethod
    def panes(self, now: Snapshot) -> list[Pane]:
        """From the top. A figure has the chart of each."""

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        """The rows behind this view, for export."""
        return as_dicts(now.rows(*self.jobs(now.state)))

    def details(self, now: Snapshot) -> dict[str, Any]:
        """What the exported JSON holds beside the rows."""
        return {}

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        left = sidebar.width_for(width)
        return side_by_side(
            self.sidebar(now, left, height, self.shows_result),
            stacked(now.pen, self.panes(now), width - left, height),
        )

    def sidebar(self, now: Snapshot, width: int, height: int, results: bool) -> list[Line]:
        return sidebar.sidebar(
            now,
            self.subject(now.state),
            self.rows(now.state),
            width,
            height,
            results,
            self.try_next(now),
        )


def rows_by_curve(now: Snapshot, jobs: Iterable[Job]) -> list[dict[str, Any]]:
    """The measurements among these, each with its curve as --pin takes it."""
    answers = filter(None, (now.value(job) for job in jobs if isinstance(job, Measure)))
    rows = {point: row for answer in answers for point, row in answer.by_case.items()}
    return [row.as_dict() | {"curve": curve_text(point)} for point, row in rows.items()]


def weights_job(settings: Settings) -> Weigh:
    plain = settings.but(trials=1, top1=False, value_dim=1, value_format=DEFAULTS["value_format"])
    return Weigh(plain.without_unused())


def weights_pane(now: Snapshot, settings: Settings) -> Pane:
    chart, is_current = now.picture_of(job := weights_job(settings), "weights")
    if chart is None:
        return waiting_pane(now, "Weight of each memory, relative to the target", job, share=5)
    pane = chart_pane(now, chart, share=5)
    return pane if is_current else replace(pane, caption=[UPDATING], chart=None)
