"""The trials of one experiment and, for its chart, one recall up close."""

import functools
from collections.abc import Callable, Iterator, Mapping
from functools import partial

from memtui.commands import gates
from memtui.commands.recall import RecallQuestion, report
from memtui.commands.recall.up_close import profile
from memtui.core.answer import Answer
from memtui.core.chart import Weights
from memtui.core.question import Draft
from memtui.experiments import trials
from memtui.experiments.rows import Measurement
from memtui.experiments.settings import Settings
from memtui.progress import Progress, parts


def drafts(question: RecallQuestion, progress: Progress) -> Iterator[Draft]:
    [settings] = question.points
    measuring, charting = parts(progress, [settings.sampling.trials, 0.5])

    @functools.cache
    def chart() -> Weights:
        return report.weights_chart(profile(settings, charting))

    def answer(so_far: Callable[[], Mapping[Settings, Measurement]]) -> Answer[Measurement]:
        row = so_far()[settings]
        return Answer(
            [row],
            gates.too_high(question.max_ratio, {row.store: row}),
            chart,
            lambda: report.report(settings, row, chart()),
            cases=[settings],
            **question.what_was_read(),
        )

    for so_far in trials.refine([settings], measuring):
        yield partial(answer, so_far)
