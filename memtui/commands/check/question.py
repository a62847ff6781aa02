"""The options and result row of `memtui check`, which tests this install on this machine."""

from dataclasses import dataclass
from typing import Any

from memtui.commands.options import Number
from memtui.core.answer import Result
from memtui.core.question import Question
from memtui.experiments.settings import OPTIONS
from memtui.options.declaring import Option


@dataclass(frozen=True, kw_only=True)
class Check(Result):
    name: str
    passed: bool
    detail: str


class CheckQuestion(Question):
    """Compare the kernels with plain NumPy, and the measurements with the theory, on
    this machine. Exits 1 if any check fails.
    """

    answered_by = "memtui.commands.check.answer:answer"
    examples = ("memtui check",)
    forms = ("json", "csv")

    threads: Option[Number] = OPTIONS["threads"]

    def settings(self) -> dict[str, Any]:
        return {"threads": self.threads} if self.threads else {}
