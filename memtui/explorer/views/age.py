"""How stores forget."""

import itertools
from collections.abc import Sequence
from typing import Any

from memtui.commands.sweep.report import age_chart
from memtui.core.words import ACCENT, DIM, SERIES
from memtui.experiments.settings import Settings
from memtui.experiments.wording import Curve
from memtui.explorer import sidebar
from memtui.explorer.jobs import Ages, Job, Measure
from memtui.explorer.snapshot import Pane, Snapshot, chart_pane, waiting_pane
from memtui.explorer.state import State
from memtui.explorer.views.base import View, rows_by_curve, weights_job, weights_pane
from memtui.stores import STORES
from memtui.stores.attention import SOFTMAX
from memtui.stores.linear import OUTER

_SUBJECTS = tuple(name for name, store in STORES.items() if store.has_uneven_signals)
_COLOURS = itertools.cycle([SERIES[1], ACCENT, SERIES[2], SERIES[4], SERIES[3]])
_STYLES = dict(zip((OUTER.name, *_SUBJECTS), _COLOURS, strict=False))
_ALWAYS = dict.fromkeys(
    name for store in _STYLES for name in STORES[store].options if name not in SOFTMAX.options
)


class AgeView(View):
    summary = "how delta and window forget, beside outer and topk"

    def choices(self, row: str) -> Sequence[str]:
        return _SUBJECTS if row == "store" else ()

    def subject(self, state: State) -> Settings:
        settings = state.settings
        return settings if settings["store"] in _SUBJECTS else settings.but(store=_SUBJECTS[0])

    def shown(self, state: State) -> list[Settings]:
        return [state.settings.but(store=store) for store in _STYLES]

    def rows(self, state: State) -> list[str]:
        """The other curves' settings follow the subject's own."""
        rows = super().rows(state)
        place = rows.index("similarity")
        return [*rows[:place], *(row for row in _ALWAYS if row not in rows), *rows[place:]]

    def _curves(self, state: State) -> list[Measure]:
        plain = (each.but(age=0, top1=False).without_unused() for each in self.shown(state))
        return [(Ages if each.store.forgets else Measure)(each) for each in plain]

    def jobs(self, state: State) -> list[Job]:
        subject = self.subject(state)
        result, *capacity = sidebar.result_jobs(subject)
        return list(dict.fromkeys([result, weights_job(subject), *self._curves(state), *capacity]))

    def jobs_for_a_frame(self, state: State) -> list[Job]:
        return [*self.jobs(state)[:2], *self._curves(state)]

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        return rows_by_curve(now, self.jobs(now.state))

    def panes(self, now: Snapshot) -> list[Pane]:
        subject, jobs = self.subject(now.state), self._curves(now.state)
        picked, age = subject["store"], subject.in_use("age")
        curves = [
            Curve(
                name, now.rows(job), "●" if name == picked else "", style, is_picked=name == picked
            )
            for job, (name, style) in zip(jobs, _STYLES.items(), strict=True)
        ]
        chart = age_chart(
            curves,
            oldest=max(job.oldest for job in jobs if isinstance(job, Ages)),
            highest=30,
            cursor=None if age is None else age + 1,
            key=[[("●", _STYLES[picked]), (f" {picked}; all four are measured", DIM)]],
        )
        if not chart.series:
            return [weights_pane(now, subject), waiting_pane(now, chart.title, jobs[0], share=7)]
        return [weights_pane(now, subject), chart_pane(now, chart, share=7)]
