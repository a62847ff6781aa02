"""How a store that is written by gradient steps forgets."""

from memtui.explorer import sidebar
from memtui.explorer.jobs import Ages, Job, Measure
from memtui.explorer.snapshot import Pane, Snapshot
from memtui.explorer.state import State
from memtui.explorer.views.base import View, weights_job, weights_pane
from memtui.render import curves
from memtui.render.curves import Curve
from memtui.render.pen import ACCENT, DIM, SERIES, Cell, Line


class AgeView(View):
    name = "age"
    summary = "how delta forgets, beside outer, which does not"
    only_store = "delta"

    def _curves(self, state: State) -> tuple[Ages, Measure]:
        plain = self.subject(state).but(age=0, top1=False)
        return Ages(plain.without_unused()), Measure(plain.but(store="outer").without_unused())

    def jobs(self, state: State) -> list[Job]:
        subject = self.subject(state)
        result, *capacity = sidebar.result_jobs(subject)
        by_age, outer = self._curves(state)
        return [result, weights_job(subject), outer, by_age, *capacity]

    def jobs_for_a_frame(self, state: State) -> list[Job]:
        return self.jobs(state)[:4]

    def panes(self, now: Snapshot) -> list[Pane]:
        subject, (by_age, outer) = self.subject(now.state), self._curves(now.state)

        def body(width: int, height: int) -> list[Line]:
            if not now.value(by_age):
                return now.waiting(by_age, width, height)
            delta = Curve(subject, now.rows([by_age]), "●", ACCENT)
            flat = now.rows([outer])
            chart = curves.age_chart(now.pen, [delta], flat, by_age.oldest, width, height)
            if subject.recipe.age is not None:
                chart.cursor(subject.recipe.age + 1)
            return chart.lines(curves.age_ticks(by_age.oldest))

        key: list[Cell] = [
            ("●", ACCENT),
            (" delta  ", DIM),
            (curves.THEORY_SWATCH, SERIES[1]),
            (" outer; both measured", DIM),
        ]
        return [
            weights_pane(now, subject),
            Pane("Interference / signal against age (0 is newest)", body, key),
        ]
