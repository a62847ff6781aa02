"""Recall, the output of every store."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from memtui.core.problem import Problem
from memtui.core.rows import Array, row_dots


def _with_rounding(
    problem: Problem, weight: Array, others: Array, log_scale: Array | float
) -> tuple[Array, Array]:
    """Return `others` plus each target's weighted rounding error, and that sum's new log scale."""
    assert problem.values and problem.true_values and others.ndim == 2
    stored, true = (rows.take(problem.targets) for rows in (problem.values, problem.true_values))
    with np.errstate(all="ignore"):
        error = weight[:, None] * np.subtract(stored, true, dtype=np.float64)
        scale = np.maximum(np.maximum(np.log(np.abs(error).max(axis=1)), log_scale), -700)
        return others * np.exp(log_scale - scale)[:, None] + error / np.exp(scale)[:, None], scale


@dataclass(frozen=True)
class Recall:
    """Each query's output, split as weight · (its target's true value) + e^log_scale · others.

    Where the queries have no targets, `others` is the whole output, and there is no signal.
    """

    weight: Array
    others: Array | None  # None where only its length was kept
    log_scale: Array | float
    signal: Array  # the length of the first term
    interference: Array  # the length of the second term
    rival: Array | None  # the non-target memory of most weight, or −1; None if not tracked

    @staticmethod
    def of(
        problem: Problem,
        weight: Array,
        others: Array,
        log_scale: Array | float = 0.0,
        rival: Array | None = None,
    ) -> "Recall":
        """Build a Recall from each query's `weight` on its target, and its sum over the rest.

        e^log_scale · `others` is that sum, Σ wᵢvᵢ. A 1-D `others` holds the squared lengths of the
        vectors instead. A target value's rounding error counts as interference. If the problem has
        no targets, every query's interference is infinite.
        """
        # With no values, `others` is Σ wᵢ², the squared length expected of random unit values.
        if not len(problem.targets):
            return Recall(weight, others, log_scale, weight, np.full(len(weight), np.inf), rival)
        if problem.values and problem.true_values:
            others, log_scale = _with_rounding(problem, weight, others, log_scale)
        values, vectors = problem.wanted_values, others if others.ndim == 2 else None
        with np.errstate(all="ignore"):
            length = np.sqrt(others if vectors is None else row_dots(others, others))
            interference = np.exp(np.log(length) + log_scale)
        interference[np.isnan(interference)] = np.inf  # overflows of opposite signs
        signal = np.abs(weight) * (1 if values is None else values.lengths(problem.targets))
        return Recall(weight, vectors, log_scale, signal, interference, rival)

    @staticmethod
    def joined(parts: "list[Recall]") -> "Recall":
        """Concatenate the recalls of several batches of queries."""
        if len(parts) == 1:
            return parts[0]

        def column(name: str) -> Any:
            pieces = [getattr(part, name) for part in parts]
            return None if pieces[0] is None else np.concatenate(pieces)

        scales = [np.broadcast_to(part.log_scale, part.weight.shape) for part in parts]
        columns = {name: column(name) for name in vars(parts[0]) if name != "log_scale"}
        return Recall(log_scale=np.concatenate(scales), **columns)

    def only(self, queries: slice | Array) -> "Recall":
        count = len(self.weight)
        if isinstance(queries, slice) and queries.indices(count) == (0, count, 1):
            return self
        arrays = {name: each for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        return Recall(**vars(self) | {name: column[queries] for name, column in arrays.items()})

    @property
    def ratios(self) -> Array:
        """Each query's interference / signal. It is infinite whenever the signal is 0."""
        with np.errstate(all="ignore"):
            return np.where(self.signal == 0, np.inf, self.interference / self.signal)

    def outputs(self, own_values: Array | None = None) -> Array:
        assert self.others is not None
        # Beyond e^200 the signal is lost either way, and the product stays finite.
        scale = np.exp(np.minimum(self.log_scale, 200.0)) * np.ones_like(self.weight)
        others = scale[:, None] * self.others
        return others if own_values is None else self.weight[:, None] * own_values + others
