"""How stores forget."""

import itertools
from collections.abc import Iterator
from typing import Any

from memtui.commands.sweep.question import SweepQuestion
from memtui.commands.sweep.report import age_chart
from memtui.core import words
from memtui.core.chart import measured_key
from memtui.core.words import ACCENT, SERIES, faint
from memtui.draw.pen import Line
from memtui.experiments import wording
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer.jobs import Ask, Job, Measure
from memtui.explorer.snapshot import ROOMY, Pane, Snapshot, chart_pane, waiting_pane
from memtui.explorer.state import State
from memtui.explorer.views import CurvesView, Saying, to_play
from memtui.explorer.views.weights import weights_job, weights_pane
from memtui.progress import Progress
from memtui.stores.attention import SOFTMAX
from memtui.stores.linear import OUTER
from memtui.stores.registry import STORES

_SUBJECTS = tuple(name for name, store in STORES.items() if store.has_uneven_signals)
_COLOURS = itertools.cycle([SERIES[1], ACCENT, SERIES[2], SERIES[4], SERIES[3]])
_STYLES = dict(zip((OUTER.name, *_SUBJECTS), _COLOURS, strict=False))
_ALWAYS = dict.fromkeys(
    name for store in _STYLES for name in STORES[store].options if name not in SOFTMAX.options
)


class Ages(Measure):
    @property
    def oldest(self) -> int:
        """Beyond some 16 d_k writes there is nothing left to measure."""
        settings = self.settings
        first_edge = next(iter(settings.store.edges(settings.memories)), 0)
        return min(settings.memories - 1, max(16 * settings.key_dim, 2 * first_edge))

    def run(self, progress: Progress) -> Iterator[Any]:
        ages = {0, self.oldest} | {round(2 ** (n / 2)) for n in range(40)}
        edges = self.settings.store.edges(self.settings.memories)
        ages |= {edge - before for edge in edges for before in (0, 1)}
        asked = [age for age in sorted(ages) if age <= self.oldest]
        question = self.question(SweepQuestion, memories=self.settings.memories, age=asked)
        yield from Ask(question).run(progress)


class AgeView(CurvesView):
    summary = "how delta and window forget, beside outer and topk"
    stores = _SUBJECTS
    play_waits_for = 2 + len(_STYLES)  # the ratio, the weights and the curves

    def shown(self, state: State) -> list[Settings]:
        return [state.settings.but(store=store) for store in _STYLES]

    def settable(self, state: State) -> list[str]:
        """The other curves' settings follow the subject's own."""
        rows = super().settable(state)
        place = rows.index("similarity")
        return [*rows[:place], *(row for row in _ALWAYS if row not in rows), *rows[place:]]

    def _curves(self, state: State) -> list[Measure]:
        plain = (each.but(age=0, top1=False).without_unused() for each in self.shown(state))
        return [(Ages if each.store.forgets else Measure)(each) for each in plain]

    def pane_jobs(self, state: State) -> list[Job]:
        return [weights_job(self.subject(state)), *self._curves(state)]

    def say(self, now: Snapshot) -> Saying:
        subject, jobs = self.subject(now.state), self._curves(now.state)
        [job] = (job for job in jobs if job.settings["store"] == subject["store"])
        rows, said = sorted(now.rows(job), key=lambda row: row.age or 0), "measuring"
        lost = next((row for row in rows if row.ratio >= 1), None)
        if rows and rows[0].age is None:
            said = f"age does not matter, and {words.percent(rows[0].failed_share)} of recalls fail"
        elif lost and lost.age:
            said = f"the newest are recalled, but by age {lost.age:,} recall fails"
        elif lost:
            said = "recall fails even for the newest"
        elif rows and now.are_done(job):
            said = f"on average, recall works at every age up to {rows[-1].age:,}"
        is_seen = (lost or not subject.store.forgets) and not now.state.playing
        then = {"s": "for the next store"} if is_seen else to_play(now.state)
        return Saying(f"{wording.held(subject)}: {said}.", then)

    def panes(self, now: Snapshot) -> list[Pane]:
        subject, jobs = self.subject(now.state), self._curves(now.state)
        picked, age = subject["store"], subject.in_use("age")
        curves = [
            Curve(name, now.rows(job), "●", style, is_picked=True)
            if name == picked
            else Curve(name, now.rows(job), "", faint(style))
            for job, (name, style) in zip(jobs, _STYLES.items(), strict=True)
        ]
        chart = age_chart(
            curves,
            oldest=max(job.oldest for job in jobs if isinstance(job, Ages)),
            highest=30,
            cursor=None if age is None else (age + 1, f"age {age:,}"),
            key=[measured_key()],
        )
        if not chart.series:
            return [weights_pane(now, subject), waiting_pane(now, chart.title, jobs[0], share=13)]
        return [weights_pane(now, subject), chart_pane(now, chart, share=13)]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        panes = self.panes(now)
        return self.with_sidebar(now, panes if height >= ROOMY else panes[1:], width, height)
