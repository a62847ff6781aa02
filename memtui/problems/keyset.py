"""A user's keys, checked and scaled to unit length."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memtui.errors import InputError, quoted
from memtui.problems.problem import Problem
from memtui.problems.rows import Array, Stored
from memtui.problems.transforms import to_unit

EXACT_NUMBERS = 2**23  # a larger table is read, and a larger matrix scaled, in float32 throughout
_FLOATS_A_BLOCK = 2**16
_ROUNDING = 2.0**-24  # a row this much smaller than most would vanish if added to one


class EmptyKeys(InputError):
    """A matrix with nothing to measure, which need not stop the others of its source."""


@dataclass(frozen=True, eq=False)
class KeySet:
    name: str
    unit: Array  # C-ordered float32
    row_numbers: Array  # in the source, which differ once zero rows are dropped
    dropped_rows: int
    values: Array | None = None
    layer: int | None = None
    notes: tuple[str, ...] = ()  # what the reader assumed or left out
    labels: Sequence[str] | None = None  # one for each kept key, as the user wrote it
    stack: str | None = None  # of a model, such as "decoder" or "vision"
    expert: int | None = None
    head: int | None = None  # as --head takes it
    place: tuple[int, ...] = ()  # that head's indices along the leading axes

    def __len__(self) -> int:
        return len(self.unit)

    @property
    def key_dim(self) -> int:
        return self.unit.shape[1]

    def problem(self, targets: Array | None = None) -> Problem:
        """All the keys, with these of them, or all, as the queries."""
        values = None if self.values is None else Stored(self.values)
        queries = self.unit if targets is None else self.unit[targets]
        targets = np.arange(len(self)) if targets is None else targets
        return Problem(
            Stored(self.unit), values, len(self), queries, targets, labels=self.labels, is_unit=True
        )

    def check_fits(self, memories: int, key_dim: int, key_family: str) -> None:
        if memories > len(self):
            raise InputError(
                f"M must be at most {len(self):,}, the number of keys in {quoted(self.name)}; got"
                f" {memories:,}."
            )
        if key_dim != self.key_dim:
            raise InputError(f"the keys fix d_k at {self.key_dim:,}; leave it out.")
        if key_family != "random":
            raise InputError("give either your own keys or a key family, not both.")


def row_blocks(matrix: Array) -> list[slice]:
    step = max(1, _FLOATS_A_BLOCK // matrix.shape[1])
    return [slice(start, start + step) for start in range(0, len(matrix), step)]


def row_sizes(matrix: Array, name: str) -> Array:
    """Each row's largest magnitude, which must be finite."""
    sizes = np.concatenate([np.abs(matrix[block]).max(axis=1) for block in row_blocks(matrix)])
    if not np.isfinite(sizes).all():
        row = int(np.argmin(np.isfinite(sizes)))
        fault = "NaN" if np.isnan(sizes[row]) else "inf"
        raise InputError(
            f"row {row} of {quoted(name)} holds {fault} (rows count from 0); mend or remove it."
        )
    return sizes


def _lengths(matrix: Array, name: str) -> tuple[Array, bool]:
    """Each row's length, and True; or, where squares would leave the type's range, its size."""
    if matrix.size > EXACT_NUMBERS and matrix.dtype == np.float32:
        with np.errstate(all="ignore"):
            squares = np.einsum("ij,ij->i", matrix, matrix)
        if np.isfinite(squares).all() and np.median(squares) > 1e-12:
            return np.sqrt(squares), True
    return row_sizes(matrix, name), False


def normalise(matrix: Array, name: str) -> tuple[Array, Array, int]:
    """The non-zero rows at unit length, their row numbers, and how many were only nearly zero.

    A float32 matrix is overwritten.
    """
    sizes, are_lengths = _lengths(matrix, name)
    nonzero = sizes[sizes > 0]
    usual = np.quantile(nonzero, 0.9, method="lower") if len(nonzero) else 0
    kept = np.flatnonzero(sizes > usual * _ROUNDING)
    if len(kept) < 2:
        raise EmptyKeys(
            f"{quoted(name)} has {len(kept)} non-zero row{'s' * (len(kept) != 1)}; give at least"
            " two keys."
        )
    unit = matrix if matrix.dtype == np.float32 else np.empty(matrix.shape, np.float32)
    unit = unit[: len(kept)]
    for block in row_blocks(unit):
        rows = block if len(kept) == len(matrix) else kept[block]
        if are_lengths:
            np.divide(matrix[rows], sizes[rows, None], out=unit[block])
        else:
            unit[block] = to_unit(matrix[rows])
    return unit, kept, len(nonzero) - len(kept)
