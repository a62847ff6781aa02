"""The one input of every store."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from memtui.core.rows import Array, Rows, row_dots

NO_TARGETS = np.empty(0, np.int64)


def is_seen(memory: Any, last: Any, window: int = 0, sinks: int = 0) -> Any:
    """Whether a query sees a memory. It takes NumPy's arrays and PyTorch's alike.

    A query sees the memories up to its `last` or, with a window, the newest and the first of them.
    """
    is_earlier = memory <= last
    return is_earlier & ((memory > last - window) | (memory < sinks)) if window else is_earlier


class Mask(NamedTuple):
    """What each query sees, as `is_seen` has it."""

    last: Array
    window: int = 0
    sinks: int = 0
    limit: int = 0  # a wider window, outside which not even a sink is seen

    def sees(self, memories: Array) -> Array:
        """Whether each query sees its own one of these or, given (1, n) of them, each of those."""
        last = self.last if memories.ndim == 1 else self.last[:, None]
        seen = is_seen(memories, last, self.window, self.sinks)
        return seen & is_seen(memories, last, self.limit) if self.limit else seen

    @property
    def spans(self) -> Array:
        """Each query's first and last memory."""
        assert not self.sinks, "sinks leave a gap"
        first = np.maximum(self.last + 1 - self.window, 0) if self.window else 0 * self.last
        return np.column_stack([first, self.last]).astype(np.int64)

    def narrowed(self, window: int, sinks: int) -> "Mask":
        """Of the memories that a query sees, those within this window or among these sinks."""
        assert not self.sinks
        return Mask(self.last, min(window, self.window or window), sinks, self.window)


class Scoring(NamedTuple):
    """How a real head turns a query's dot products into scores, and shares out its weight."""

    scale: float
    softcap: float = 0.0  # above 0, a scaled score s becomes softcap · tanh(s / softcap)
    sink: float = -np.inf  # one more score in the softmax, with no value

    def scores(self, dots: Array) -> Array:
        scaled, cap = self.scale * dots, self.softcap
        return cap * np.tanh(scaled / cap) if cap else scaled


class Sums(NamedTuple):
    """What a kernel found over every memory but each query's target."""

    others: Array  # Σ wᵢvᵢ, or its squared length
    peak: Array  # the score that exponential weights are relative to
    mass: Array  # their sum
    rival: Array | None = None


class Survey(NamedTuple):
    """One pass over a problem's scores, with the sums of each σ that shared it."""

    own_scores: Array  # of the targets
    with_values: Mapping[Hashable, Sums]
    without_values: Mapping[Hashable, Sums]
    nearest: Array | None = None  # each query's best key, other than its target
    nearest_scores: Array | None = None
    histogram: Array | None = None  # of all the scores


class Problem(NamedTuple):
    """Memories in the order written, and queries that are each after one of them."""

    keys: Rows
    values: Rows | None  # None asks for the interference to expect of random unit values
    memories: int  # how many of the rows the store holds; drawn rows never end
    queries: Array  # (Q, d_k), C-ordered float32
    targets: Array  # each query's memory, or NO_TARGETS where only the outputs matter
    mask: Mask | None = None  # None lets every query see every memory
    labels: Sequence[str] | None = None  # one a memory
    # A real head's. It takes the place of a store's β, and the model goes on with its normalised
    # output, so that is its Recall. Without one, exponential weights are relative to the target's:
    # dividing by their sum would only discount the worst queries when they are pooled.
    scoring: Scoring | None = None
    wants_outputs: bool = False  # of the stores that normalise, and not only their lengths
    is_unit: bool = False  # keys and queries have about unit length, so that scores are cosines
    true_values: Rows | None = None  # where `values` are rounded, what they were before
    survey: Survey | None = None  # a pass that has been made already, which a store may read
    best: tuple[Array, Array] | None = None  # likewise a search: each query's keys and scores

    @property
    def key_dim(self) -> int:
        return self.keys.width

    @property
    def wanted_values(self) -> Rows | None:
        """What a perfect recall would give."""
        return self.values and (self.true_values or self.values)

    def target_scores(self) -> Array:
        if not len(self.targets):
            return np.empty(0)
        return self.scores(row_dots(self.queries, self.keys.take(self.targets)))

    def scores(self, dots: Array) -> Array:
        return self.scoring.scores(dots) if self.scoring else dots

    def but(self, **changes: Any) -> "Problem":
        """A pass is of one problem, with or without its values, so other changes drop it."""
        is_same = changes.keys() == {"values"} and changes["values"] is None
        return self._replace(**(changes if is_same else {"survey": None, "best": None, **changes}))

    def asking(self, which: slice | Array) -> "Problem":
        """The same memories, with only some of the queries."""
        return self.but(
            queries=self.queries[which],
            targets=self.targets[which] if len(self.targets) else NO_TARGETS,
            mask=self.mask and self.mask._replace(last=self.mask.last[which]),
        )
