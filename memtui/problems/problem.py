"""The one input of every store."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from memtui.problems.rows import Array, Rows, row_dots

NO_TARGETS = np.empty(0, np.int64)


class Sight(NamedTuple):
    """Query i sees the memories up to `last[i]` or, with a window, the newest and first of them."""

    last: Array
    window: int = 0
    sinks: int = 0

    def sees(self, memories: Array) -> Array:
        """Whether each query sees its own one of these or, given (1, n) of them, each of those."""
        last = self.last if memories.ndim == 1 else self.last[:, None]
        kept = (memories > last - self.window) | (memories < self.sinks) if self.window else True
        return (memories <= last) & kept


class Problem(NamedTuple):
    """Memories in the order written, and queries that are each after one of them."""

    keys: Rows
    values: Rows | None  # None asks for the interference to expect of random unit values
    memories: int  # how many of the rows the store holds; drawn rows never end
    queries: Array  # (Q, d_k), C-ordered float32
    targets: Array  # each query's memory, or NO_TARGETS where only the outputs matter
    sight: Sight | None = None  # None lets every query see every memory
    labels: Sequence[str] | None = None  # one a memory
    is_unit: bool = False  # keys and queries have about unit length, so that scores are cosines
    true_values: Rows | None = None  # where `values` are rounded, what they were before

    @property
    def key_dim(self) -> int:
        return self.keys.width

    @property
    def wanted_values(self) -> Rows | None:
        """What a perfect recall would give."""
        return self.values and (self.true_values or self.values)

    def target_scores(self) -> Array:
        return row_dots(self.queries, self.keys.take(self.targets))

    def but(self, **changes: Any) -> "Problem":
        return self._replace(**changes)

    def asking(self, which: slice | Array) -> "Problem":
        """The same memories, with only some of the queries."""
        return self.but(
            queries=self.queries[which],
            targets=self.targets[which] if len(self.targets) else NO_TARGETS,
            sight=self.sight and self.sight._replace(last=self.sight.last[which]),
        )
