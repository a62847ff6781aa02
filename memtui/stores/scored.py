"""Stores that weigh each memory by a function σ of its own score s = kᵢ·x.

For random keys and values, ratio² = (M − 1) E[σ(s)²] / σ(ρ)², which is their theory.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from memtui.progress import Progress
from memtui.stores.base import BaseStore, Block, Ideal

if TYPE_CHECKING:
    from memtui.problems.problem import Problem
    from memtui.problems.rows import Array
    from memtui.stores.recall import Recall


class Weight(NamedTuple):
    """A σ: its name and parameters in the kernels, and the same function for NumPy arrays."""

    kind: str
    formula: Callable[[Any, Weight], Any]
    order: int = 1
    beta: float = 0.0
    bias: float = 0.0
    compiled: Any = None  # a user's function
    softcap: float = 0.0  # above 0, σ is of softcap · tanh(s / softcap)

    @property
    def in_logs(self) -> bool:
        """Whether calling it gives ln σ, since σ itself would overflow."""
        return self.kind == "exp"

    def __call__(self, scores: Any) -> Any:
        return self.formula(scores, self)


def _exp(x: float) -> float:
    return math.exp(x) if x < 709 else math.inf  # also for NaN: no signal, and no interference


@dataclass(frozen=True)
class Scored(BaseStore):
    """A family writes `weight`, and gets the kernels and the theory."""

    def weight(self, memories: int, key_dim: int) -> Weight:
        raise NotImplementedError

    def log_total(self, log_weights: Array) -> Array | None:
        """ln of what exponential weights with this ln of their sum are divided by, in a Recall.

        None leaves them relative to the target's. Dividing scales a query's signal and
        interference alike, and would only discount the worst queries when they are pooled.
        """
        return None

    def weights(self, problem: Problem, threads: int | None, progress: Progress) -> Iterator[Block]:
        from memtui.stores.weighing import by_score

        return by_score.weights(self, problem, threads, progress)

    def recall_at(
        self, problem: Problem, counts: Sequence[int], threads: int | None, progress: Progress
    ) -> Iterator[Recall]:
        from memtui.stores.weighing import by_score

        return by_score.recall_at(self, problem, counts, threads, progress)

    def outputs(self, problem: Problem, threads: int | None = None) -> Array:
        import memtui.stores.weighing.by_score as by_score  # the quickest form: this is a hot path

        return by_score.outputs(self, problem, threads)

    def cost(self, key_dim: int, value_dim: int, queries: int) -> float:
        drawing = 40
        return (2 * max(queries, 16) + drawing) * (key_dim + value_dim)

    @property
    def adds_up(self) -> bool:
        return True

    def _log_each(self, ideal: Ideal, score: float | None = None) -> float:
        """ln of what one other memory adds to ratio²: a random one, or one with this score."""
        from memtui.stores import cosines

        weight = self.weight(ideal.memories, ideal.key_dim)
        if score is None:
            added = cosines.log_moment(weight, 2, ideal.key_dim)
        else:
            added = cosines.log_square(weight, score)
        return added - cosines.log_square(weight, ideal.similarity)

    def theory(self, ideal: Ideal) -> float | None:
        m, d = ideal.memories, ideal.key_dim
        if not ideal.orthogonal:
            return _exp((math.log(m - 1) + self._log_each(ideal)) / 2) if m > 1 else 0.0
        if ideal.similarity < 1:
            return None
        # Keys of one basis meet at s = 0; keys of different bases meet as random keys do.
        whole, rest = divmod(m, d)
        same_basis = (whole * d * (d - 1) + rest * (rest - 1)) / m
        pairs = [
            (same_basis, self._log_each(ideal, 0)),
            (m - 1 - same_basis, self._log_each(ideal)),
        ]
        return math.hypot(*(math.sqrt(n) * _exp(log / 2) for n, log in pairs if n > 0))

    def theory_capacity(self, ideal: Ideal) -> float | None:
        if ideal.orthogonal or self.changes_with_size:
            return super().theory_capacity(ideal)
        return 1.0 if math.isnan(each := self._log_each(ideal)) else 1 + _exp(-each)

    def pairs_for_one_event(self, ideal: Ideal) -> float | None:
        """E[σ⁴]/E[σ²]²."""
        from memtui.stores import cosines

        weight = self.weight(ideal.memories, ideal.key_dim)
        fourth, second = (cosines.log_moment(weight, power, ideal.key_dim) for power in (4, 2))
        return _exp(fourth - 2 * second) if second > -math.inf else None

    def extrapolate(self, memories: int, key_dim: int, ratio: float, median: float) -> float | None:
        """ratio² grows in proportion to M − 1, so one measurement gives the whole line."""
        return 1 + (memories - 1) / ratio / ratio if ratio else math.inf
