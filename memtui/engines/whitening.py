"""The small solve behind `lstsq`: a matrix T with TTᵀ = (KᵀK)⁺, which makes the keys KT white."""

import functools
import threading

import numpy as np
from threadpoolctl import ThreadpoolController

from memtui.engines.base import pieces
from memtui.engines.rows import Array, Rows
from memtui.errors import InputError
from memtui.progress import Progress, silent
from memtui_kernels.product import product, self_product

MAX_RANK = 8192
_WELL_CONDITIONED = 1e12
# Rounding dependent keys to float32 leaves eigenvalues of about 1e-15 where there should be none.
_NOISE_FLOOR = 1e-13
_blas = functools.cache(ThreadpoolController)
_blas_lock = threading.Lock()  # BLAS has one thread limit for the whole process


def check_size(memories: int, key_dim: int) -> None:
    if min(memories, key_dim) > MAX_RANK:
        raise InputError(f"lstsq needs M or d_k to be at most {MAX_RANK:,}; lower one of them.")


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
    with _blas_lock, _blas().limit(limits=1, user_api="blas"):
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
    check_size(count, keys.width)
    if count < keys.width:
        return self_product(keys.read(0, count).T, threads)
    gram = np.zeros((keys.width, keys.width))
    for start, stop in pieces(count, keys.width):
        gram += self_product(keys.read(start, stop), threads)
        progress(stop / count)
    return gram


def whitener(keys: Rows, gram: Array, threads: int | None) -> Array:
    """T, from what `gram_of` returned for these keys."""
    root = from_gram(gram, threads)
    if len(gram) == keys.width:
        return root
    return product(product(keys.read(0, len(gram)).T, root, threads), root.T, threads)
