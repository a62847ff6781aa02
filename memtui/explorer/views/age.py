"""How stores forget."""

import itertools
from collections.abc import Sequence

from memtui.experiments.settings import Settings
from memtui.explorer import sidebar
from memtui.explorer.jobs import Ages, Job, Measure
from memtui.explorer.snapshot import Pane, Snapshot
from memtui.explorer.state import State
from memtui.explorer.views.base import View, weights_job, weights_pane
from memtui.render import curves
from memtui.render.curves import Curve
from memtui.render.pen import ACCENT, DIM, SERIES, Cell, Line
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
    name = "age"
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

    def panes(self, now: Snapshot) -> list[Pane]:
        subject, jobs = self.subject(now.state), self._curves(now.state)
        oldest = max(job.oldest for job in jobs if isinstance(job, Ages))
        lines = [
            Curve(job.settings, now.rows([job]), "●" * (name == subject["store"]), style)
            for job, (name, style) in zip(jobs, _STYLES.items(), strict=True)
        ]

        def body(width: int, height: int) -> list[Line]:
            if not any(line.measured for line in lines):
                return now.waiting(jobs[0], width, height)
            chart = curves.age_chart(now.pen, lines, oldest, width, height)
            if (age := subject.in_use("age")) is not None:
                chart.cursor(age + 1)
            return chart.lines(curves.age_ticks(oldest))

        key: list[Cell] = [
            ("●", _STYLES[subject["store"]]),
            (f" {subject['store']}; all four are measured", DIM),
        ]
        return [
            weights_pane(now, subject),
            Pane("Interference / signal against age (0 is newest)", body, key, share=7),
        ]
