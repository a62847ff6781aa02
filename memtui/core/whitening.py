"""A matrix T with TTᵀ = (KᵀK)⁺, which makes the keys KT white."""

import contextlib
import functools
import threading
import weakref
from typing import NamedTuple

import numpy as np
from threadpoolctl import ThreadpoolController

from memtui.core.limits import check_rank
from memtui.core.rows import Array, Rows, pieces
from memtui.progress import Progress, silent
from memtui_kernels.product import product, self_product

_WELL_CONDITIONED = 1e12
# Rounding dependent keys to float32 leaves eigenvalues of about 1e-15 where there should be none.
_NOISE_FLOOR = 1e-13
_blas = functools.cache(ThreadpoolController)


class _OneBlasThread:
    """BLAS has one limit for the whole process, so it holds until the last thread has left."""

    def __init__(self) -> None:
        self._lock, self._inside, self._limit = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit.enter_context(_blas().limit(limits=1, user_api="blas"))
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.close()


one_blas_thread = _OneBlasThread()


def _invert_lower(matrix: Array, threads: int | None) -> Array:
    """By halves: NumPy has no triangular inverse, and its general one does eight times the work."""
    half = len(matrix) // 2
    if half <= 48:
        return np.linalg.inv(matrix)
    inverse = np.zeros_like(matrix)
    top = inverse[:half, :half] = _invert_lower(matrix[:half, :half], threads)
    bottom = inverse[half:, half:] = _invert_lower(matrix[half:, half:], threads)
    inverse[half:, :half] = -product(bottom, product(matrix[half:, :half], top, threads), threads)
    return inverse


def from_gram(gram: Array, threads: int | None) -> Array:
    # On one thread LAPACK gives the same bits everywhere, and leaves no threads spinning.
    with one_blas_thread:
        try:
            whitener = _invert_lower(np.linalg.cholesky(gram), threads).T
            if np.trace(gram) * np.vdot(whitener, whitener) < _WELL_CONDITIONED:
                return whitener
        except np.linalg.LinAlgError:
            pass  # dependent keys
        eigenvalues, axes = np.linalg.eigh(gram)
    kept = eigenvalues > _NOISE_FLOOR * eigenvalues[-1]
    return axes[:, kept] / np.sqrt(eigenvalues[kept])


def gram_of(keys: Rows, count: int, threads: int | None, progress: Progress = silent) -> Array:
    """KᵀK, or with fewer keys than dimensions the smaller KKᵀ. Their eigenvalues are the same."""
    check_rank(count, keys.width)
    if count < keys.width:
        return self_product(keys.read(0, count).T, threads)
    gram = np.zeros((keys.width, keys.width))
    for start, stop in pieces(count, keys.width):
        gram += self_product(keys.read(start, stop), threads)
        progress(stop / count)
    return gram


class Whitening(NamedTuple):
    gram: Array
    whitener: Array


_solved = weakref.WeakKeyDictionary[Rows, tuple[int, Whitening]]()


def known(keys: Rows, count: int) -> Whitening | None:
    kept_count, kept = _solved.get(keys, (0, None))
    return kept if kept_count == count else None


def of(keys: Rows, count: int, threads: int | None, progress: Progress = silent) -> Whitening:
    """For the first `count` keys. It is kept as long as they are: an analysis asks thrice."""
    if kept := known(keys, count):
        return kept
    gram = gram_of(keys, count, threads, progress)
    root = from_gram(gram, threads)
    if count < keys.width:
        root = product(product(keys.read(0, count).T, root, threads), root.T, threads)
    _solved[keys] = count, (found := Whitening(gram, root))
    return found
