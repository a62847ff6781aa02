"""A user's keys truncated, centred or whitened, with their queries alike."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from memtui.errors import InputError, quoted
from memtui.options.parsing import Whole
from memtui.problems import transforms
from memtui.problems.keyset import KeySet
from memtui.problems.problem import Problem
from memtui.problems.queries import Queries


def _zero_rows(problem: Problem) -> int:
    return int(np.count_nonzero(~problem.keys.read(0, problem.memories).any(axis=1)))


@dataclass(frozen=True)
class Changes:
    """They are made in this order, and each leaves the keys at unit length again."""

    truncate: Any = None
    center: bool = False
    whiten: bool = False

    def apply(
        self, keys: KeySet, queries: Queries | None = None, threads: int | None = None
    ) -> tuple[KeySet, Queries | None]:
        problem = queries.problem(keys) if queries else keys.problem(np.arange(1))
        said = []
        if self.truncate is not None:
            width = Whole(2, keys.key_dim)("truncate", self.truncate)
            problem = transforms.unit_length(transforms.truncated(problem, width))
            said.append(f"cut to their first {width:,} dimensions")
        if self.center:
            problem = transforms.unit_length(transforms.centred(problem))
            said.append("centred")
        if self.whiten and _zero_rows(problem) < len(keys):
            problem = transforms.unit_length(transforms.whitened(problem, threads))
            said.append("whitened")
        if not said:
            return keys, queries
        unit, notes = problem.keys.read(0, len(keys)), (*keys.notes, ", then ".join(said))
        if (zeros := _zero_rows(problem)) == len(keys):
            raise InputError(
                f"no keys are left once {quoted(keys.name)} is {notes[-1]}; drop that."
            )
        if zeros:
            notes += (f"{zeros:,} {'row' if zeros == 1 else 'rows'} became zero",)
        return replace(keys, unit=unit, notes=notes), queries and replace(
            queries, unit=problem.queries
        )
