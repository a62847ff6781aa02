"""The least-squares solution W = K⁺V of a growing store, kept up to date a key at a time."""

import numpy as np

from memtui.core import subspace, whitening
from memtui.core.limits import check_rank
from memtui.core.rows import Array, Stored
from memtui.core.subspace import blocks, coordinates, inverse
from memtui_kernels.potter import Span, add_row
from memtui_kernels.product import product, self_product

# Bounds on the squared condition number. A solve from KᵀK loses that factor of precision, and an
# update only its root.
_SOLVABLE, _UPDATABLE = 1e10, 1e12
_NEW_DIRECTION = 1e-8  # the share of a key's squared length that is clearly no rounding error
_MILD_SCALES = 1e3
_WHOLE_SPACE = Span(np.empty((0, 0)), np.empty(0), False)
_FEW = 8  # updates cost less than a solve for this many keys, or for one in this many


def _is_sound(gram: Array, root: Array) -> bool:
    condition = np.sqrt(np.square(gram).sum()) * np.square(root).sum()
    return root.shape[1] == len(gram) and bool(condition < _SOLVABLE)


class Solution:
    """W, and T with TTᵀ = (KᵀK)⁺. It is changed in place, so threads must take turns.

    Keys whose scales are far apart have no W that float64 can apply. Then T and W are for the
    keys' coordinates in a basis that levels them.
    """

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self._count = self._solved_at = 0
        self._basis: Array | None = None
        self._root: Array = np.empty((0, 0))
        self._matrix: Array = np.empty((0, 0))
        self._span = _WHOLE_SPACE
        self._left_out = 0.0  # the keys' squared shares outside the span, since the last solve
        self._key_squares = self._root_squares = 0.0  # their product bounds the condition

    def update(self, keys: Array, values: Array) -> None:
        """Absorb the new rows, given all float32 rows so far."""
        done, count = self._count, len(keys)
        if count == done:
            return
        check_rank(count, keys.shape[1])
        self._count = 0  # if this is interrupted, the next call starts afresh
        if done and count < 2 * self._solved_at and count - done <= max(_FEW, done // _FEW):
            while done < count and self._absorb(keys[done], values[done], done):
                done += 1
        if done < count:
            self._solve(keys, values)
        self._count = count

    def outputs(self, queries: Array) -> Array:
        """What each of (Q, d_k) queries recalls."""
        return product(self._mapped(queries), self._matrix, self._threads)

    def weights(self, keys: Array, query: Array) -> Array:
        """The (M,) weights of one query, given the keys of the last update."""
        threads = self._threads
        white = product(self._mapped(query[None]), self._root, threads)
        solved = product(self._root, white.T, threads)
        parts = [product(self._mapped(block), solved, threads) for block in blocks(keys)]
        return np.concatenate(parts)[:, 0]

    def _mapped(self, rows: Array) -> Array:
        return rows if self._basis is None else coordinates(rows, self._basis, self._threads)

    def _absorb(self, key: Array, value: Array, count: int) -> bool:
        """Add one pair, or return False if it takes a full solve."""
        key = key.astype(float)
        mapped = key if self._basis is None else self._mapped(key[None])[0]
        self._key_squares += float(mapped.dot(mapped))
        if self._key_squares * self._root_squares > _UPDATABLE:
            return False  # extreme leverage, at once or little by little
        # What is left outside the span must stay too little for a solve to keep.
        most = subspace.NOISE_FLOOR * max(count / self._root.shape[1], 1) - self._left_out
        share, outside = add_row((self._root, self._matrix), (mapped, value), key, self._span, most)
        if share <= most:
            self._left_out += share
            return True
        is_new = self._basis is None and outside.dot(outside) > _NEW_DIRECTION * key.dot(key)
        return bool(is_new) and self._extend(key, value, outside)

    def _extend(self, key: Array, value: Array, outside: Array) -> bool:
        """Greville's update: the new direction fits this key exactly, and moves no other."""
        squared = outside.dot(outside)
        gain = outside / squared
        self._matrix += np.outer(gain, value - np.einsum("i,ij->j", key, self._matrix))
        white = np.einsum("i,ij->j", key, self._root)
        self._root = np.column_stack([self._root - np.outer(gain, white), gain])
        self._root_squares = float(np.einsum("ij,ij->", self._root, self._root))
        axes, units, _ = self._span
        axes = np.column_stack([axes, outside / np.sqrt(squared)])
        units = np.where(units > 0, units, inverse(np.abs(key) / np.abs(key).max()))
        self._span = Span(axes, units, False) if axes.shape[1] < len(key) else _WHOLE_SPACE
        return self._key_squares * self._root_squares <= _UPDATABLE

    def _solve(self, keys: Array, values: Array) -> None:
        threads, (count, key_dim) = self._threads, keys.shape
        self._basis, self._solved_at, self._left_out = None, count, 0.0
        self._span = _WHOLE_SPACE
        gram = whitening.gram_of(Stored(keys), count, threads)
        root = whitening.from_gram(gram, threads)
        if not _is_sound(gram, root):
            gram, root = self._solve_in_span(keys, float(np.trace(gram)))
        elif count < key_dim:
            axes, scales = product(keys.T, root, threads), np.ones(key_dim)
            self._span = Span(axes, inverse(subspace.column_scales(keys, scales)), False)
            root = product(axes, root.T, threads)
        outer = np.zeros((len(root), values.shape[1]))
        step = max(2048, key_dim)
        for start in range(0, count, step):
            mapped = self._mapped(keys[start : start + step])
            outer += product(mapped.T, values[start : start + step], threads)
        self._root = np.array(root, order="C")
        self._matrix = product(root, product(root.T, outer, threads), threads)
        self._key_squares, self._root_squares = float(np.trace(gram)), float(np.square(root).sum())

    def _solve_in_span(self, keys: Array, key_squares: float) -> tuple[Array, Array]:
        """KᵀK and T for dependent or badly scaled keys, in a basis if they need one."""
        threads = self._threads
        with whitening.one_blas_thread:
            scales, axes = subspace.span(keys)
        key_dim, rank = axes.shape
        if rank < key_dim:
            self._span = Span(np.array(axes, order="C"), inverse(scales), rank > 0)
        is_dependent = rank < np.count_nonzero(scales)  # columns of zeros aside
        if is_dependent and subspace.hides_entries(keys, scales):
            self._left_out = np.inf  # only a solve can tell whether a key is inside the span
        if rank == 0:
            return np.zeros((1, 1)), np.zeros((key_dim, 1))
        is_mild = scales.max() < _MILD_SCALES * scales[scales > 0].min()
        basis = scales[:, None] * axes if is_dependent else np.eye(key_dim)[:, scales > 0]
        if is_dependent and not is_mild:
            basis = coordinates(basis, subspace.levelling(basis, np.asarray), threads)
        gram, root = self._solve_in(keys, basis)
        if not _is_sound(gram, root):
            levelling = subspace.levelling(keys, self._mapped)
            assert self._basis is not None
            return self._solve_in(keys, coordinates(self._basis, levelling, threads))
        assert self._basis is not None
        plain_root = product(self._basis, root, threads)
        if not is_mild or key_squares * np.square(plain_root).sum() > _SOLVABLE:
            return gram, root
        if rank < key_dim:  # merely dependent: with no basis, `_extend` can add directions
            whitener = whitening.from_gram(self_product(basis, threads), threads)
            self._span = Span(product(basis, whitener, threads), inverse(scales), False)
        self._basis = None
        return np.array([[key_squares]]), plain_root

    def _solve_in(self, keys: Array, basis: Array) -> tuple[Array, Array]:
        """Adopt this basis, scaled so that the keys' coordinates have unit columns."""
        threads = self._threads
        gram = np.zeros((basis.shape[1],) * 2)
        for block in blocks(keys):
            gram += self_product(coordinates(block, basis, threads), threads)
        units = inverse(np.sqrt(np.diag(gram)))
        self._basis, gram = basis * units, gram * np.outer(units, units)
        return gram, whitening.from_gram(gram, threads)
