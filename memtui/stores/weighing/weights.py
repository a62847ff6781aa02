"""The two forms in which a store gives its weights: as blocks of numbers, or as a function σ."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from memtui.core.rows import Array


class Block(NamedTuple):
    """Each query's weights for the memories from `start` on, as (queries, memories)."""

    start: int
    weights: Array
    log_factor: float = 0.0  # the true weights are these times e^log_factor, which may overflow


class Weight(NamedTuple):
    """A weight function σ: its name and parameters for the kernels, and its NumPy formula."""

    kind: str
    formula: Callable[[Any, Weight], Any]
    order: int = 1
    beta: float = 0.0
    bias: float = 0.0
    compiled: Any = None  # a user's function
    name: str = ""  # of a user's function, for messages

    @property
    def in_logs(self) -> bool:
        """Whether calling this Weight returns ln σ, because σ itself would overflow."""
        return self.kind == "exp"

    def __call__(self, scores: Any) -> Any:
        return self.formula(scores, self)
