"""Problem, the input of every store, and its parts."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from memtui.core.rows import Array, Rows, row_dots

NO_TARGETS = np.empty(0, np.int64)
FEW_QUERIES = 256


def is_seen(memory: Any, last: Any, window: int = 0, sinks: int = 0) -> Any:
    """Return whether a query may attend to a memory, for NumPy arrays or PyTorch tensors.

    A query sees the memories up to index `last`. With a `window`, it sees only that many of the
    newest, and the first `sinks`.
    """
    is_earlier = memory <= last
    return is_earlier & ((memory > last - window) | (memory < sinks)) if window else is_earlier


class Mask(NamedTuple):
    """An attention mask: which memories each query sees, by the rule of `is_seen`."""

    last: Array
    window: int = 0
    sinks: int = 0
    limit: int = 0  # a wider window, outside which not even a sink is seen

    def sees(self, memories: Array) -> Array:
        """Return whether query i sees `memories[i]`. Shape (1, n) gives a (queries, n) result."""
        last = self.last if memories.ndim == 1 else self.last[:, None]
        seen = is_seen(memories, last, self.window, self.sinks)
        return seen & is_seen(memories, last, self.limit) if self.limit else seen

    @property
    def spans(self) -> Array:
        """The (first, last) memory that each query sees, as (queries, 2). Sinks must be 0."""
        assert not self.sinks, "sinks leave a gap"
        first = np.maximum(self.last + 1 - self.window, 0) if self.window else 0 * self.last
        return np.column_stack([first, self.last]).astype(np.int64)

    def narrowed(self, window: int, sinks: int) -> "Mask":
        """Return this mask, further restricted to a sliding window and the first `sinks` keys."""
        assert not self.sinks
        return Mask(self.last, min(window, self.window or window), sinks, self.window)


class Scoring(NamedTuple):
    """How a real attention head turns dot products into scores: scale, soft cap and sink."""

    scale: float
    softcap: float = 0.0  # above 0, a scaled score s becomes softcap · tanh(s / softcap)
    sink: float = -np.inf  # one more score in the softmax, with no value

    def scores(self, dots: Array) -> Array:
        scaled, cap = self.scale * dots, self.softcap
        return cap * np.tanh(scaled / cap) if cap else scaled


class Sums(NamedTuple):
    """A kernel's sums for each query, over every memory except that query's target."""

    others: Array  # Σ wᵢvᵢ, or its squared length
    peak: Array  # the score that exponential weights are relative to
    mass: Array  # the sum of the exponential weights
    rival: Array | None = None


class Survey(NamedTuple):
    """The results of one pass over a problem's scores, with the sums for each σ that shared it."""

    own_scores: Array  # of the targets
    with_values: Mapping[Hashable, Sums]
    without_values: Mapping[Hashable, Sums]
    nearest: Array | None = None  # each query's best key, other than its target
    nearest_scores: Array | None = None
    histogram: Array | None = None  # of all the scores


class Problem(NamedTuple):
    """Memories in the order written, and queries that each try to recall one of them."""

    keys: Rows
    values: Rows | None  # None gives the interference expected of random unit values
    memories: int  # how many of the rows the store holds; drawn rows never end
    queries: Array  # (Q, d_k), C-ordered float32
    targets: Array  # each query's memory, or NO_TARGETS where only the outputs matter
    mask: Mask | None = None  # None lets every query see every memory
    labels: Sequence[str] | None = None  # one for each memory
    # Set for a real head. It replaces the store's β, and the Recall is then the normalised output
    # that the model uses. Otherwise exponential weights are relative to the target's weight,
    # because dividing by their sum would discount the worst queries when they are pooled.
    scoring: Scoring | None = None
    # Keep the output vectors. Under a mask, with more than FEW_QUERIES, only softmax is sure to.
    wants_outputs: bool = False
    is_unit: bool = False  # keys and queries have about unit length, so that scores are cosines
    true_values: Rows | None = None  # the values before rounding, if they are rounded
    survey: Survey | None = None  # the results of an earlier pass, which a store may reuse
    best: tuple[Array, Array] | None = None  # an earlier top-k search's keys and scores

    @property
    def key_dim(self) -> int:
        return self.keys.width

    @property
    def wanted_values(self) -> Rows | None:
        """The unrounded values, which a perfect recall returns; None if there are no values."""
        return self.values and (self.true_values or self.values)

    def target_scores(self) -> Array:
        if not len(self.targets):
            return np.empty(0)
        return self.scores(row_dots(self.queries, self.keys.take(self.targets)))

    def scores(self, dots: Array) -> Array:
        return self.scoring.scores(dots) if self.scoring else dots

    def but(self, **changes: Any) -> "Problem":
        """Return a copy with these fields changed, and without the cached `survey` and `best`.

        They are kept only if the sole change is `values=None`.
        """
        is_same = changes.keys() == {"values"} and changes["values"] is None
        return self._replace(**(changes if is_same else {"survey": None, "best": None, **changes}))

    def asking(self, which: slice | Array) -> "Problem":
        """Return a problem with the same memories, and only the selected queries."""
        return self.but(
            queries=self.queries[which],
            targets=self.targets[which] if len(self.targets) else NO_TARGETS,
            mask=self.mask and self.mask._replace(last=self.mask.last[which]),
        )
