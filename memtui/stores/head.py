"""A real model's attention head: the softmax store, with the model's own scale, cap and sink."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from memtui.problems.problem import Problem
from memtui.problems.rows import Array
from memtui.progress import silent
from memtui.stores.attention import SOFTMAX, Softmax
from memtui.stores.base import About
from memtui.stores.scored import Weight


def _capped_exponent(s: Any, weight: Weight) -> Any:
    cap = weight.softcap
    return weight.beta * (cap * np.tanh(s / cap) if cap else s)


@dataclass(frozen=True, kw_only=True)
class AttentionHead(Softmax):
    about: About = field(default=SOFTMAX.about, compare=False, repr=False)
    scale: float
    softcap: float = 0.0  # on the scaled score
    sink: float = -math.inf  # one more scaled score, with no value

    def weight(self, memories: int, key_dim: int) -> Weight:
        return Weight("exp", _capped_exponent, 1, self.scale, softcap=self.softcap / self.scale)

    def log_total(self, log_weights: Array) -> Array:
        """The model goes on with the normalised output, so that is what its figures are of."""
        return np.logaddexp(log_weights, self.sink)

    def shares(self, problem: Problem, threads: int | None = None) -> Array:
        blocks = self.weights(problem.asking(slice(1)), threads, silent)
        with np.errstate(divide="ignore"):
            logs = np.concatenate([np.log(block.weights[0]) + block.log_factor for block in blocks])
        return np.exp(logs - self.log_total(np.logaddexp.reduce(logs)))

    @property
    def has_uneven_signals(self) -> bool:
        return True
