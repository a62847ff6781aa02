"""What a view is. Each asks Questions and lays out their Answers, and computes nothing."""

import functools
import importlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from memtui.core.words import BOLD, DIM
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line
from memtui.errors import printable
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.explorer import sidebar
from memtui.explorer.actions import Binding, refusal_of
from memtui.explorer.jobs import Job, Measure
from memtui.explorer.settings_list import SettingsList
from memtui.explorer.snapshot import ROOMY, Pane, Section, Snapshot, beside
from memtui.explorer.state import OWN_ROWS, ROWS, Pin, State, as_curve, curve_text
from memtui.options.shell import command_line
from memtui.sources.keyset import ASKED_THEMSELVES
from memtui.stores.base import BaseStore

_PREMISE = (
    "A recall is the target plus noise (interference) from the other memories. At ratio 1 it fails."
)
_RATIO = "The noise from the other memories, over the signal. At 1, recall fails."


class Saying(NamedTuple):
    """What a view shows now and what that means; and keys, of which the first that works is named.

    Saying("32 memories fit.", {"c": "to fill it up"})
    """

    sentence: str
    then: Mapping[str, str]


def to_play(state: State) -> dict[str, str]:
    return {"space": "to pause" if state.playing else "to add memories"}


class View(ABC):
    """A new one needs only `summary`, `jobs`, `say` and `panes`."""

    summary: str  # for the help page
    explanation: tuple[str, Mapping[str, str]] | None = None  # or else `e` explains the store
    leading: tuple[str, ...] = ("store", "memories", "key_dim")  # the rows that are always in sight
    defaults: Mapping[str, Any] | Settings = DEFAULTS
    has_a_store = True  # for the sidebar to describe
    unused: tuple[str, ...] = ()  # settings that have no effect here
    stores: Sequence[str] = ()  # those that it is held to, if it is
    formats: Sequence[str] = ()  # and the number formats
    more_stores: Sequence[BaseStore] = ()  # that s steps through here, beside the ladder's
    uses_a_head = False  # it can show the memories of one
    takes_a_paste = False  # as if enter had been pressed first
    bindings: Sequence[Binding] = ()  # its own keys, which come before the shared ones
    play_waits_for: int | None = None  # how many of its jobs make a frame; with None, all

    @abstractmethod
    def jobs(self, state: State) -> Sequence[Job]:
        """Most urgent first."""

    def later_jobs(self, now: Snapshot) -> Sequence[Job]:
        """Those that depend on the results so far."""
        return []

    def jobs_ahead(self, now: Snapshot) -> Sequence[Job]:
        """What the likeliest next key needs. Nothing on screen waits for them."""
        return []

    @abstractmethod
    def say(self, now: Snapshot) -> Saying: ...

    @abstractmethod
    def panes(self, now: Snapshot) -> list[Pane]:
        """From the top. A figure has the chart of each."""

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        """The rows behind this view, for export."""
        return as_dicts(now.rows(*self.jobs(now.state)))

    def details(self, now: Snapshot) -> dict[str, Any]:
        """What the exported JSON holds beside the rows."""
        return {}

    def refusal(self, now: Snapshot) -> str:
        """Why there is no answer, for where there is no screen to say it on."""
        return now.refusal(*self.jobs(now.state)[:1])

    def variant(self, state: State) -> "View":
        """The view that stands under this one's key."""
        return self

    def subject(self, state: State) -> Settings:
        """The experiment that the sidebar describes."""
        if self.stores and state.settings["store"] not in self.stores:
            return state.settings.but(store=self.stores[0])
        return state.settings

    def shown(self, state: State) -> list[Settings]:
        """Every experiment on screen."""
        return [self.subject(state)]

    def note(self, now: Snapshot) -> str:
        """Under the sentence: what is shown in place of the source, or how to get a head's."""
        state = now.state
        head = state.model and f"{state.head_name} of {model_name(state)}"
        if state.on_head:
            return f"This view cannot use {state.head_name}, so it shows random keys."
        if state.source == "keys" and self.subject(state).recipe.keys is None:
            return "This view cannot use your keys, so it shows random ones."
        notes = keys.notes if (keys := state.settings.recipe.keys) else ()
        if any(note.startswith(ASKED_THEMSELVES) for note in notes) and state.key_sets:
            real = command_line("", {"model": state.key_sets.given["keys"], "source": "head"})
            return f"{ASKED_THEMSELVES.capitalize()}. For the model's real queries: {real}"
        if head and state.source == "random" and view_of(state.but(on_head=True)).uses_a_head:
            return (
                f"These keys are random. Press {'o' if state.own_keys is None else 'O'} for {head}."
            )
        return ""

    def texts(self, now: Snapshot) -> dict[str, str]:
        """What the settings panel shows in place of some values."""
        return {}

    def for_changing(self, state: State) -> State:
        """The state in which a setting is changed from here."""
        return state

    def moved(self, now: Snapshot, row: str, direction: int, big: bool) -> State | None:
        """A step of a setting whose steps depend on the results; or else None."""
        return None

    def pin(self, now: Snapshot) -> Pin:
        return as_curve(self.subject(now.state))

    def heading(self, state: State) -> list[str]:
        """For the header, most needed first."""
        subject = self.subject(state)
        source = [] if subject.recipe.keys is None else [printable(subject.recipe.keys.name)]
        return [subject.store.name, *source, subject.store.about.layer]

    def uses(self, state: State, name: str) -> bool:
        return name not in self.unused and any(each.uses(name) for each in self.shown(state))

    def rows(self, state: State) -> list[str]:
        return sorted(self.settable(state), key=lambda row: row not in self.leading)

    def settable(self, state: State) -> list[str]:
        """This store's settings, and any that were changed for another on screen."""
        subject = self.subject(state)
        hidden = (*self.unused, "store" if len(self.stores) == 1 else "")
        return ["source"] + [
            name
            for name, option in OPTIONS.items()
            if option.step
            and name not in hidden
            and (subject.uses(name) or (subject[name] != DEFAULTS[name] and self.uses(state, name)))
        ]

    def why_fixed(self, state: State, row: str) -> str:
        """Why a setting cannot be changed here, or "" if it can."""
        if not (rows := self.rows(state)):
            return "this view has no such setting; ? lists its keys."
        if row == "store" and len(self.stores) == 1:
            return f"this view is about {self.stores[0]}; press 1 to change the store."
        if row == "key_dim" and state.settings.recipe.keys is not None:
            return f"the keys fix d_k at {state.settings.key_dim:,}."
        if not (row in rows if ROWS[row].step else self.uses(state, row)):
            return f"{ROWS[row].label} does nothing in this view; ? lists its keys."
        return ""

    def try_next(self, now: Snapshot) -> str:
        """Those of the store's tips that can be followed from here."""
        subject = self.subject(now.state)
        no_capacity = refusal_of(lambda now: sidebar.capacity_of(now, subject))

        def obstacle(need: str) -> object:
            if need in ROWS:
                return self.why_fixed(now.state, need)
            if need == "capacity":
                return obstacle("memories") or no_capacity(now)
            return need == f"view:{now.state.view}"

        tips = subject.store.about.try_next
        return " ".join(tip.text for tip in tips if not any(map(obstacle, tip.needs.split())))

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        return self.with_sidebar(now, self.panes(now), width, height)

    def results(self, now: Snapshot, width: int) -> list[Section]:
        """What the sidebar has under the settings."""
        return []

    def changed(self, state: State) -> list[str]:
        """The settings that count here and differ from their defaults."""
        subject, rows = self.subject(state), self.rows(state)

        def differs(row: str) -> bool:
            if row in OWN_ROWS:
                return state.value(row) not in (ROWS[row].default, "random")
            return subject[row] != self.defaults[row]

        unlisted = [name for name in ("queries", "seed") if self.uses(state, name)]
        return list(filter(differs, [*rows, *unlisted]))

    def _about(self, now: Snapshot, width: int) -> list[Section]:
        """How the store works, or as much of that as there may be room for."""
        pen, about = now.pen, self.subject(now.state).store.about
        why = pen.wrap(about.why, width - 4)
        tip = [Line(), *pen.wrap(self.try_next(now), width - 4, DIM)]
        texts = [(f"Why: {about.layer}", why + tip), (f"Why: {about.layer}", why)]
        texts += [("The ratio", pen.wrap(text, width - 4, DIM)) for text in (_PREMISE, _RATIO)]
        return [([(title, BOLD)], lines, len(lines)) for title, lines in texts]

    def column(
        self, now: Snapshot, width: int, height: int, tables: Sequence[Pane] = ()
    ) -> list[Line]:
        state, subject, rows = now.state, self.subject(now.state), self.rows(now.state)
        leading = [row for row in rows if row in self.leading]
        settings = SettingsList(now, subject, rows, leading, self.changed(state), self.texts(now))
        about = self._about(now, width) if self.has_a_store else []
        formula = subject.store.about.formula if self.has_a_store else ""
        results = self.results(now, width)
        return sidebar.column(settings, tables, results, about, formula, width, height)

    def with_sidebar(
        self,
        now: Snapshot,
        panes: Sequence[Pane],
        width: int,
        height: int,
        tables: Sequence[Pane] = (),
    ) -> list[Line]:
        column = self.column(now, sidebar.width_for(width), height, tables)
        return beside(now.pen, column, panes, width)

    def over_a_table(self, now: Snapshot, width: int, height: int) -> list[Line]:
        """For a chart and a table. Where rows are few, the table goes into the sidebar."""
        chart, table = self.panes(now)
        if height >= ROOMY + (table.rows or 0):
            return self.with_sidebar(now, [chart, table], width, height)
        return self.with_sidebar(now, [chart], width, height, [table])


class CurvesView(View):
    """Curves of measurements, beside a sidebar that has the subject's own figures."""

    @abstractmethod
    def pane_jobs(self, state: State) -> Sequence[Job]:
        """They come after the sidebar's ratio, and before its capacity."""

    def jobs(self, state: State) -> Sequence[Job]:
        subject = self.subject(state)
        return [
            sidebar.result_job(subject),
            *self.pane_jobs(state),
            *sidebar.capacity_jobs(subject),
        ]

    def results(self, now: Snapshot, width: int) -> list[Section]:
        return sidebar.result_sections(now, self.subject(now.state), width)

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        """Each measurement, with its curve as --pin takes it."""
        answers = (now.value(job) for job in self.jobs(now.state) if isinstance(job, Measure))
        rows = {point: row for each in answers if each for point, row in each.by_case.items()}
        return [row.as_dict() | {"curve": curve_text(point)} for point, row in rows.items()]


class ModelView(View):
    """It is about the user's model, which is run on one seed."""

    unused = ("memories", "key_dim")

    def heading(self, state: State) -> list[str]:
        return [printable(state.model.source).removeprefix("hf:") if state.model else "no model"]

    def note(self, now: Snapshot) -> str:
        state = now.state
        if state.model is None or state.source == "random":
            return ""
        instead = f"only {state.head_name}" if state.on_head else "your keys"
        return f"This view shows all of {model_name(state)}, and not {instead}."

    def until_it_runs(self, now: Snapshot, job: Job) -> Saying:
        """What to say of a model that has given no result."""
        if now.refusal(job):
            return Saying(f"{model_name(now.state)} cannot be used here.", {"g": "to open another"})
        meanwhile = {"o": "for random keys meanwhile"} if now.state.on_head else {}
        said = f"{model_name(now.state)} is being loaded and run."
        return Saying(said, meanwhile or {"1": "to explore meanwhile"})


def short_name(source: str) -> str:
    name = printable(source.removeprefix("hf:").rstrip("/").rpartition("/")[2])
    return name if len(name) <= 40 else f"{name[:22]}…{name[-12:]}"


def model_name(state: State) -> str:
    assert state.model
    return short_name(state.model.source)


@functools.cache
def view_named(name: str) -> View:
    """Each is imported when it is first needed, so the first frame waits for only one."""
    return getattr(importlib.import_module(f"{__name__}.{name}"), f"{name.title()}View")()


@functools.cache
def on_a_head(name: str) -> View:
    """What stands in for that view when the memories are a head's."""
    module = importlib.import_module(f"{__name__}.heads.{name}")
    return getattr(module, f"Head{name.title()}View")()


def view_of(state: State) -> View:
    return view_named(state.view).variant(state)
