"""Measure how often a head's output points at the value that its query asked for."""

import math
from functools import cached_property

import numpy as np

from memtui.core.problem import FEW_QUERIES, Problem, Scoring
from memtui.core.recall import Recall
from memtui.core.rows import Array, row_dots
from memtui.core.summary import Estimate
from memtui.core.transforms import to_unit, unit_length
from memtui.stores.attention import SOFTMAX


def _directions(recall: Recall, own_values: Array) -> Array:
    """Return each output at unit length, or zero if it has no direction.

    The two terms are scaled in logarithms, because a real head's weights can span e^±700.
    """
    assert recall.others is not None
    with np.errstate(all="ignore"):
        log_weight = np.log(np.abs(recall.weight))
        largest = np.maximum(log_weight, recall.log_scale)
        own = np.sign(recall.weight) * np.exp(log_weight - largest)
        others = np.exp(recall.log_scale - largest)
        outputs = own[:, None] * own_values + others[:, None] * recall.others
    return to_unit(np.where(np.isfinite(outputs).all(axis=1, keepdims=True), outputs, 0))


class ValueSearch:
    """Finds the value nearest to a head's output, for an evenly spaced sample of its queries.

    Nearness is the cosine. A real head's values differ in length, so by the dot product even a
    perfect output could be nearest to a longer value than its own.
    """

    def __init__(self, problem: Problem, tokens: Array | None) -> None:
        assert problem.values
        self._count = len(problem.queries)
        evenly = np.linspace(0, self._count - 1, min(self._count, FEW_QUERIES))
        self.sample = evenly.round().astype(int)
        self.problem = problem.asking(self.sample).but(wants_outputs=True)
        self._tokens = np.arange(problem.memories) if tokens is None else tokens
        self._own_values = problem.values.take(self.problem.targets)

    @cached_property
    def _lookup(self) -> Problem:
        """A search among the values at unit length. The copy is made late, to save memory."""
        lookup = self.problem.but(keys=self.problem.values, values=None, queries=self._own_values)
        return unit_length(lookup).but(scoring=Scoring(1.0))

    def share_right(self, recall: Recall, threads: int | None) -> Estimate:
        """Return the share of outputs that are nearest to the target's value, with its error.

        `recall` has the outputs for the sample's queries. Only the values that a query sees
        compete, and another occurrence of the target's token is right too. An output that is zero,
        or that overflowed, finds nothing.
        """
        outputs = _directions(recall, self._own_values)
        lookup = self._lookup.but(queries=outputs)
        rival = SOFTMAX.recall(lookup, threads).rival
        assert lookup.mask and rival is not None
        own, other = (row_dots(outputs, lookup.keys.take(each)) for each in (lookup.targets, rival))
        is_own = ((own > other) | (rival < 0)) & lookup.mask.sees(lookup.targets)
        is_same_token = (rival >= 0) & (self._tokens[rival] == self._tokens[lookup.targets])
        share = float(np.mean((is_own | is_same_token) & outputs.any(axis=1)))
        unsampled = 1 - len(outputs) / self._count
        return Estimate(share, math.sqrt(share * (1 - share) / len(outputs) * unsampled))
