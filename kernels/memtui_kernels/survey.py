"""Unit keys against each other, as a `QueryPass`."""

from collections.abc import Sequence

import numpy as np

from memtui_kernels.cpu.simd import Array
from memtui_kernels.many_queries import BINS, GROUP, QueryPass
from memtui_kernels.sigma import Sigma

__all__ = ["BINS", "GROUP", "Survey"]


class Survey(QueryPass):
    """Each of `rows` as a query against all other keys."""

    def __init__(
        self,
        sigmas: Sequence[Sigma],
        keys: Array,
        values: Array | None,
        rows: Array,
        threads: int | None = None,
    ) -> None:
        super().__init__(
            sigmas, keys, values, keys[rows], rows, squares=True, cosines=True, threads=threads
        )

    def squared_weights(self, kind: int) -> Array:
        return self.squares(kind)

    def interference(self, kind: int) -> Array:
        return self.vectors(kind).astype(np.float32)
