"""The Age view: the ratio against a memory's age, which shows how stores forget."""

from functools import cached_property
from typing import Any

from memtui.commands.sweep.question import SweepQuestion
from memtui.commands.sweep.report import age_chart
from memtui.core import words
from memtui.core.answer import Answer
from memtui.core.chart import measured_key
from memtui.core.words import faint
from memtui.experiments import wording
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer.jobs import AnyJob, Drafts, Job, drafts_of, measure, question_about, simulation
from memtui.explorer.layout import ROOMY, Box, Pane
from memtui.explorer.panes import chart_pane, waiting_pane
from memtui.explorer.views import explanations
from memtui.explorer.views.base import Saying, to_play
from memtui.explorer.views.kinds import CurvesView
from memtui.progress import Progress
from memtui.stores.attention import SOFTMAX
from memtui.stores.families import colour_of
from memtui.stores.linear import OUTER
from memtui.stores.registry import STORES

_ALL_IN_THE_WINDOW = "The window store forgets nothing yet, because it has room for every memory."
_PICKABLE = tuple(name for name, store in STORES.items() if store.has_uneven_signals)
_STYLES = {name: colour_of(name) for name in (OUTER.name, *_PICKABLE)}
_OF_EVERY_CURVE = dict.fromkeys(  # the settings that are offered whichever store is picked
    name for store in _STYLES for name in STORES[store].options if name not in SOFTMAX.options
)


def _oldest(settings: Settings) -> int:
    """Return the greatest age to measure: 16 d_k, or twice any window if more, but under M."""
    first_edge = next(iter(settings.store.edges(settings.memories)), 0)
    return min(settings.memories - 1, max(16 * settings.key_dim, 2 * first_edge))


@simulation
def _by_age(progress: Progress, settings: Settings) -> Drafts[Answer[Any]]:
    ages = {0, _oldest(settings)} | {round(2 ** (n / 2)) for n in range(40)}
    ages |= {edge - before for edge in settings.store.edges(settings.memories) for before in (0, 1)}
    asked = [age for age in sorted(ages) if age <= _oldest(settings)]
    question = question_about(settings, SweepQuestion, memories=settings.memories, age=asked)
    return drafts_of(question, progress)


class AgeView(CurvesView):
    summary = "how delta and window forget, beside outer and topk"
    explanation = explanations.AGE
    stores = _PICKABLE
    play_waits_for = 2 + len(_STYLES)  # the ratio, the weights and the curves

    @cached_property
    def shown(self) -> list[Settings]:
        return [self.state.settings.but(store=store) for store in _STYLES]

    def settable(self) -> list[str]:
        """Return the usual rows, with the other curves' settings added before `similarity`."""
        rows = super().settable()
        place = rows.index("similarity")
        return [*rows[:place], *(row for row in _OF_EVERY_CURVE if row not in rows), *rows[place:]]

    @cached_property
    def _curves(self) -> dict[str, Job[Answer[Any]]]:
        plain = (each.but(age=0, top1=False).without_unused() for each in self.shown)
        return {each["store"]: (_by_age if each.store.forgets else measure)(each) for each in plain}

    def pane_jobs(self) -> list[AnyJob]:
        return [*self.subject.weights_jobs(), *self._curves.values()]

    def note(self) -> str:
        window = next(each.store for each in self.shown if each.store.name == "window")
        has_all = window.kept(self.settings.memories) == self.settings.memories
        return super().note() or _ALL_IN_THE_WINDOW * has_all

    def say(self) -> Saying:
        job, said = self._curves[self.settings["store"]], "measuring"
        rows = sorted(self.now.rows(job), key=lambda row: row.age or 0)
        lost = next((row for row in rows if row.ratio >= 1), None)
        if rows and rows[0].age is None:
            said = f"age does not matter, and {words.percent(rows[0].failed_share)} are swamped"
        elif lost and lost.age:
            said = f"the newest are clear, but by age {lost.age:,} interference exceeds the signal"
        elif lost:
            said = "interference exceeds the signal even for the newest"
        elif rows and self.now.are_done(job):
            first, last = (words.number(round(row.ratio, 5), 2) for row in (rows[0], rows[-1]))
            said = f"the ratio is {first} for the newest, and {last} at age {rows[-1].age:,}"
        is_seen = (lost or not self.settings.store.forgets) and not self.state.playing
        then = {"s": "for the next store"} if is_seen else to_play(self.state)
        return Saying(f"{wording.held(self.settings)}: {said}.", then)

    def panes(self) -> list[Pane]:
        now, age = self.now, self.settings.in_use("age")
        curves = [
            Curve(name, now.rows(self._curves[name]), "●", style, is_picked=True)
            if name == self.settings["store"]
            else Curve(name, now.rows(self._curves[name]), "", faint(style))
            for name, style in _STYLES.items()
        ]
        chart = age_chart(
            curves,
            oldest=max(_oldest(each) for each in self.shown if each.store.forgets),
            highest=30,
            cursor=None if age is None else (age + 1, f"age {age:,}"),
            key=[measured_key()],
        )
        waiting = waiting_pane(now, chart.title, self._curves[OUTER.name], share=13)
        return [
            self.subject.weights_pane(),
            chart_pane(now, chart, 13) if chart.series else waiting,
        ]

    def layout(self, width: int, height: int) -> Box:
        weights, chart = self.panes()
        return self.beside_sidebar(width, [weights.only_in(ROOMY), chart])
