"""Which directions a set of keys spans, and coordinates for them, whatever their scales.

Rounding to float32 changes each number by a share of itself. So noise stays noise when rows and
columns are rescaled, while a real direction that was merely small comes up to full size.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from memtui.core.rows import Array, Rows, row_dots
from memtui.progress import Progress, parts, silent
from memtui_kernels.product import product

NOISE_FLOOR = 1e-13  # of the largest squared singular value; float32 leaves about 1e-15
_CANCELLED = 1e-12  # a sum this far below its terms is float64's error, not float32's data
_HIDDEN = 1e-9  # a share of a balanced key that chance all but never gives
_ALIKE = 1e3  # the ratio of rows' squared lengths within which none drowns another
_BLOCK = 1024
_SWEEPS, _LOG_SWEEPS = 3, 12


@dataclass(frozen=True)
class Blocks:
    """The first `count` rows in float64, for as many passes as it takes."""

    rows: Rows
    count: int

    def __iter__(self) -> Iterator[Array]:
        step = max(_BLOCK, 2 * self.rows.width)
        for start in range(0, self.count, step):
            yield self.rows.read(start, min(start + step, self.count)).astype(float)


def inverse(scales: Array) -> Array:
    """1 / scales, with 0 for 0."""
    return np.divide(1.0, scales, out=np.zeros_like(scales), where=scales > 0)


def _balanced(block: Array, scales: Array) -> Array:
    block = block * inverse(scales)
    return block * inverse(np.sqrt(row_dots(block, block)))[:, None]


def column_scales(keys: Blocks, scales: Array) -> Array:
    """From a first guess, scales that give the columns one length once the rows have one."""
    for _ in range(_SWEEPS):
        squares = sum(np.square(_balanced(block, scales)).sum(axis=0) for block in keys)
        scales = scales * np.sqrt(squares)
        scales = scales / (scales.max() or 1)
    return scales


def _geometric_scales(keys: Blocks) -> Array:
    """A guess from the logarithms, which zeros among the keys' numbers do not mislead."""
    logs = np.zeros(keys.rows.width)
    counts = np.maximum(sum(np.count_nonzero(block, axis=0) for block in keys), 1)
    for _ in range(_LOG_SWEEPS):
        total = np.zeros_like(logs)
        for block in keys:
            present = block != 0
            left = (np.log(np.abs(block) + ~present) - logs) * present
            means = left.sum(axis=1) / np.maximum(present.sum(axis=1), 1)
            total += (left - means[:, None] * present).sum(axis=0)
        logs += total / counts
    return np.exp(logs - logs.max())


def _span_from(keys: Blocks, guess: Array) -> tuple[Array, Array]:
    scales = column_scales(keys, guess)
    triangle: Any = np.empty((0, keys.rows.width))
    for block in keys:
        triangle = np.linalg.qr(np.vstack([triangle, _balanced(block, scales)]), mode="r")
    _, lengths, axes = np.linalg.svd(triangle, full_matrices=False)
    return scales, axes[lengths**2 > NOISE_FLOOR * lengths[0] ** 2].T


def span(keys: Blocks) -> tuple[Array, Array]:
    """Column scales, and (d_k, rank) orthonormal axes for the span of keys / scales."""
    scales, axes = _span_from(keys, np.ones(keys.rows.width))
    is_short = axes.shape[1] < min(keys.count, np.count_nonzero(scales))
    if is_short and not all(block.all() for block in keys):
        other_scales, other_axes = _span_from(keys, _geometric_scales(keys))
        if other_axes.shape[1] > axes.shape[1]:
            return other_scales, other_axes
    return scales, axes


def hides_entries(keys: Blocks, scales: Array) -> bool:
    """Whether these scales leave a sparse key's number unseen, which later keys may need."""
    for block in keys:
        sizes = np.abs(_balanced(block[((block == 0) & (scales > 0)).any(axis=1)], scales))
        if ((sizes > 0) & (sizes < _HIDDEN)).any():
            return True
    return False


def are_alike(keys: Blocks, scales: Array) -> bool:
    """Whether these scales alone balance the keys, so that a Gram matrix shows their rank."""
    factors = inverse(scales) ** 2
    squares = np.concatenate([np.einsum("ij,ij,j->i", block, block, factors) for block in keys])
    shortest = squares.min(initial=np.inf, where=squares > 0)
    return squares.max() < _ALIKE * shortest and not hides_entries(keys, scales)


def coordinates(
    rows: Array, basis: Array, threads: int | None, progress: Progress = silent
) -> Array:
    """rows · basis, with 0 where the terms cancel: a long key's error would drown a short key."""
    first, second = parts(progress, [1, 1])
    result = product(rows, basis, threads, first)
    result[np.abs(result) < _CANCELLED * product(np.abs(rows), np.abs(basis), threads, second)] = 0
    return result


def _eliminate(rows: Array) -> tuple[Array, Array]:
    """Column operations with complete pivoting: (the pivots' rows, the operations as a matrix)."""
    count, width = rows.shape
    columns = np.hstack([rows.T, np.eye(width)])
    terms = np.abs(columns)
    pivots: list[int] = []
    for done in range(min(count, width)):
        sizes = np.abs(columns[done:, :count])
        column, row = divmod(int(sizes.argmax()), count)
        if sizes[column, row] == 0:
            break
        pivots.append(row)
        for array in (columns, terms):
            array[[done, done + column]] = array[[done + column, done]]
        columns[done] /= columns[done, row]
        rest, rest_terms = columns[done + 1 :], terms[done + 1 :]
        taken = np.outer(rest[:, row], columns[done])
        rest -= taken
        rest_terms += np.abs(taken, out=taken)
        rest[np.abs(rest) < _CANCELLED * rest_terms] = 0
    return rows[pivots], columns[: len(pivots), count:].T


def levelling(blocks: Iterable[Array]) -> Array:
    """N such that these rows · N are well conditioned, however the rows and columns are scaled.

    Each block's rows compete with the pivots so far, so the longest keys are eliminated first.
    """
    pivots = None
    for block in blocks:
        pivots, operations = _eliminate(block if pivots is None else np.vstack([pivots, block]))
    return operations
