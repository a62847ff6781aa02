"""The options of `memtui recall` and `memtui.measure`, which measure one store at one size."""

from memtui.commands.options import MAX_RATIO, AtGivenSizes
from memtui.core.question import library_function
from memtui.experiments import grids
from memtui.experiments.grids import runnable
from memtui.experiments.rows import Measurement
from memtui.experiments.settings import OPTIONS, Settings
from memtui.options.declaring import Option
from memtui.stores.custom import Store


class RecallQuestion(AtGivenSizes, kw_only=False):
    """Measure one store at one size. The ratio is interference over signal: near 0
    recall is clean, and at 1 the store is full.
    """

    answered_by = "memtui.commands.recall.answer:drafts"
    examples = (
        "memtui recall -s relu2 -M 2048",
        "memtui recall -s attention -M 100k --similarity 0.9 --json",
        "memtui recall -s delta -M 600 --age 8 --max-ratio 0.6",
    )

    store: Option[str | Store] = OPTIONS["store"]
    max_ratio = MAX_RATIO

    def _points(self) -> list[Settings]:
        return [runnable(grids.one(self.given))]


measure = library_function("measure", RecallQuestion, Measurement)
