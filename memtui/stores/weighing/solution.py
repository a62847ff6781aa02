"""The least-squares solution W = K⁺V of a growing store, kept up to date a key at a time."""

import numpy as np

from memtui.core import subspace, whitening
from memtui.core.limits import check_rank
from memtui.core.rows import Array, Stored
from memtui.core.subspace import Blocks, inverse
from memtui.core.whitening import Whitening
from memtui.stores.weighing.by_solving import weights_of
from memtui_kernels.product import product
from memtui_kernels.row_update import Span, add_row

_UPDATABLE = 1e12  # the squared condition number: an update loses its root in precision
_NEW_DIRECTION = 1e-8  # the share of a key's squared length that is clearly no rounding error
_WHOLE_SPACE = Span(np.empty((0, 0)), np.empty(0), False)
_FEW = 8  # updates cost less than a solve for this many keys, or for one in this many


class Solution:
    """A `Whitening` and its W, in the same basis. Both change in place, so threads take turns."""

    def __init__(self, threads: int | None) -> None:
        self._threads = threads
        self._count = self._solved_at = 0
        self._matrix: Array = np.empty((0, 0))
        self._solved = Whitening(self._matrix, self._matrix)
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
            self._solve(Blocks(Stored(keys), count), values)
        self._count = count

    def outputs(self, queries: Array) -> Array:
        """What each of (Q, d_k) queries recalls."""
        return product(self._solved.mapped(queries, self._threads), self._matrix, self._threads)

    def weights(self, keys: Array, query: Array) -> Array:
        """The (M,) weights of one query, given the keys of the last update."""
        white = self._solved.white(query[None], self._threads)
        blocks = weights_of(white, Blocks(Stored(keys), len(keys)), self._solved, self._threads)
        return np.concatenate([block.weights[0] for block in blocks])

    def _absorb(self, key: Array, value: Array, count: int) -> bool:
        """Add one pair, or return False if it takes a full solve."""
        key, root, basis = key.astype(float), self._solved.root, self._solved.basis
        mapped = key if basis is None else self._solved.mapped(key[None], self._threads)[0]
        self._key_squares += float(mapped.dot(mapped))
        if self._key_squares * self._root_squares > _UPDATABLE:
            return False  # extreme leverage, at once or little by little
        # What is left outside the span must stay too little for a solve to keep.
        most = subspace.NOISE_FLOOR * max(count / root.shape[1], 1) - self._left_out
        share, outside = add_row((root, self._matrix), (mapped, value), key, self._span, most)
        if share <= most:
            self._left_out += share
            return True
        is_new = basis is None and outside.dot(outside) > _NEW_DIRECTION * key.dot(key)
        return bool(is_new) and self._extend(key, value, outside)

    def _extend(self, key: Array, value: Array, outside: Array) -> bool:
        """Greville's update: the new direction fits this key exactly, and moves no other."""
        squared = outside.dot(outside)
        gain = outside / squared
        self._matrix += np.outer(gain, value - np.einsum("i,ij->j", key, self._matrix))
        root = self._solved.root
        root = np.column_stack([root - np.outer(gain, np.einsum("i,ij->j", key, root)), gain])
        self._solved = self._solved._replace(root=root)
        self._root_squares = float(np.einsum("ij,ij->", root, root))
        axes, units, _ = self._span
        axes = np.column_stack([axes, outside / np.sqrt(squared)])
        units = np.where(units > 0, units, inverse(np.abs(key) / np.abs(key).max()))
        self._span = Span(axes, units, False) if axes.shape[1] < len(key) else _WHOLE_SPACE
        return self._key_squares * self._root_squares <= _UPDATABLE

    def _solve(self, keys: Blocks, values: Array) -> None:
        threads = self._threads
        solved = whitening.solve(keys, whitening.gram_of(keys, threads), threads)
        gram, root, basis, axes, scales = solved
        self._solved_at, self._left_out, self._span = keys.count, 0.0, _WHOLE_SPACE
        if axes is not None and axes.shape[1] < len(axes):
            is_scaled = scales is not None and basis is not None
            if scales is None:
                scales = subspace.column_scales(keys, np.ones(len(axes)))
            elif basis is None:  # `_extend` needs the span of the keys as they are
                axes = whitening.orthonormal(scales[:, None] * axes)
            self._span = Span(np.array(axes, order="C"), inverse(scales), is_scaled)
            is_dependent = axes.shape[1] < np.count_nonzero(scales)  # columns of zeros aside
            is_in_doubt = basis is not None or axes.shape[1] < keys.count
            if is_dependent and is_in_doubt and subspace.hides_entries(keys, scales):
                self._left_out = np.inf  # only a solve can tell whether a key is inside the span
        outer = solved.outer(keys, Stored(values), threads)
        self._key_squares = float(np.trace(gram)) if basis is None else len(root)
        if basis is None and self._key_squares * np.square(root).sum() > _UPDATABLE / 10:
            # White coordinates leave room for updates.
            basis, root, self._key_squares = root, np.eye(root.shape[1]), root.shape[1]
        self._solved = Whitening(np.empty((0, 0)), np.array(root, order="C"), basis)
        self._matrix = product(root, outer, threads)
        self._root_squares = float(np.square(root).sum())
