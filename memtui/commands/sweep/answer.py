"""Answer `sweep`: run the trials of many experiments, sharing passes where possible."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

from memtui.commands.sweep import report
from memtui.commands.sweep.question import SweepQuestion
from memtui.core.answer import Answer
from memtui.core.question import Draft
from memtui.experiments import trials
from memtui.experiments.rows import Measurement
from memtui.experiments.settings import Settings
from memtui.progress import Progress


def drafts(question: SweepQuestion, progress: Progress) -> Iterator[Draft]:
    def answer(so_far: Callable[[], Mapping[Settings, Measurement]]) -> Answer[Measurement]:
        rows = so_far()
        return Answer(
            list(rows.values()),
            chart=partial(report.chart, rows),
            report=partial(report.report, rows),
            cases=list(rows),
            **question.notes_on_keys(),
        )

    for so_far in trials.refine(question.points, progress):
        yield partial(answer, so_far)
