"""A store that a program can write to and recall from."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memtui.engines import engine_for
from memtui.engines.rows import Array, Stored
from memtui.errors import InputError
from memtui.options.parsing import Real
from memtui.progress import silent
from memtui.settings import MAX_DIM, Settings, check_names
from memtui.stores import STORE_SETTINGS

_OPTIONS = (*sorted(STORE_SETTINGS - {"age"}), "threads")
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _vectors(name: str, given: ArrayLike, width: int | None) -> tuple[Array, bool]:
    """`given` as checked float32 rows, and whether it was a single vector."""
    try:
        array = np.asarray(given)
    except (TypeError, ValueError):
        raise InputError(
            f"{name} must be an array of numbers, with rows of equal length."
        ) from None
    if array.dtype.kind not in "biuf" and array.dtype.name != "bfloat16":
        raise InputError(f"{name} must hold real numbers, not {array.dtype}.")
    if array.ndim not in (1, 2) or array.shape[-1] == 0:
        raise InputError(f"{name} must be one vector or a matrix of rows; got shape {array.shape}.")
    if width is not None and array.shape[-1] != width:
        raise InputError(
            f"{name} must have length {width} for this store; got shape {array.shape}."
        )
    rows = array.reshape(-1, array.shape[-1])
    if rows.dtype != np.float32 or not rows.flags.carray:
        with np.errstate(over="ignore"):
            rows = np.array(rows, np.float32, order="C")
    finite = np.isfinite(rows)
    if not finite.all():
        row = int(np.argmin(finite.all(axis=1)))
        raise InputError(f"row {row} of {name} has NaN, inf or a number beyond float32; remove it.")
    return rows, array.ndim == 1


def _checked(result: Array) -> Array:
    if not np.isfinite(result).all():
        raise InputError("the weights overflow float32; scale the keys or the queries down.")
    return result


class Memory:
    """A key-value memory that recalls f(x) = Σ wᵢ(x) vᵢ.

    Vectors are used as given, not scaled to unit length, and are kept as float32. The options
    are `beta`, `beta_rule`, `ref_length`, `bias`, `lr`, `decay` and `threads`.
    """

    def __init__(self, store: str = "outer", **options: Any) -> None:
        check_names(options, _OPTIONS)
        self._settings = Settings(store=store, **options)
        self._written: list[tuple[Array, Array]] = []
        self._count = 0
        self._widths: tuple[int | None, int | None] = (None, None)
        self._recaller: Callable[[Array], Array] | None = None
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self._count

    def __repr__(self) -> str:
        return f"<Memory {self._settings.store}, {self._count:,} memories>"

    def write(self, keys: ArrayLike, values: ArrayLike) -> None:
        """Add (M, d_k) keys with their (M, d_v) values, or one pair. They are copied."""
        with self._lock:
            key_rows, _ = _vectors("keys", keys, self._widths[0])
            value_rows, _ = _vectors("values", values, self._widths[1])
            if len(key_rows) != len(value_rows):
                raise InputError(
                    f"got {len(key_rows):,} keys but {len(value_rows):,} values; give one of each a"
                    " memory."
                )
            if not 2 <= key_rows.shape[1] <= MAX_DIM:
                raise InputError(
                    f"keys must have length 2 to {MAX_DIM:,}; got {key_rows.shape[1]:,}."
                )
            self._written.append((key_rows.copy(), value_rows.copy()))
            self._count += len(key_rows)
            self._widths = (key_rows.shape[1], value_rows.shape[1])
            self._recaller = None

    def gradient_step(self, inputs: ArrayLike, gradients: ArrayLike, lr: float = 1.0) -> None:
        """W ← W − lr · ȳxᵀ, for inputs x and the loss's gradients ȳ at the layer's output.

        In an `outer` store that is a write, of the key x and the value −lr · ȳ.
        """
        if self._settings.store != "outer":
            raise InputError("only an 'outer' store is a plain linear layer; use Memory('outer').")
        rate = Real(0, _FLOAT32_MAX)("lr", lr)
        self.write(
            inputs, -rate * _vectors("gradients", gradients, self._widths[1])[0].astype(float)
        )

    def recall(self, queries: ArrayLike) -> NDArray[np.float64]:
        """f(x) for each of (Q, d_k) queries, as (Q, d_v); one vector for one query."""
        with self._lock:
            if self._recaller is None:
                settings, keys, values = self._contents()
                self._recaller = engine_for(settings).recaller(settings, keys, values)
            recaller, (key_dim, value_dim) = self._recaller, self._widths
        rows, single = _vectors("queries", queries, key_dim)
        if len(rows) == 0:
            return np.empty((0, value_dim or 0))
        recalled = _checked(recaller(rows))
        return recalled[0] if single else recalled

    def weights(self, query: ArrayLike) -> NDArray[np.float64]:
        """The (M,) weights that one query gives the memories, in the order written."""
        with self._lock:
            settings, keys, _ = self._contents()
        rows, _ = _vectors("query", query, settings.key_dim)
        if len(rows) != 1:
            raise InputError(f"weights takes one query; got {len(rows):,}.")
        pieces = list(engine_for(settings).weights(settings, Stored(keys), rows[0], silent))
        largest = max(log_factor for _, _, log_factor in pieces)
        weights = np.zeros(len(keys))
        for start, piece, log_factor in pieces:
            weights[start : start + len(piece)] = _checked(piece) * np.exp(log_factor - largest)
        is_softmax = settings.kind.weight and settings.kind.weight.in_logs
        return weights / weights.sum() if is_softmax else weights

    def _contents(self) -> tuple[Settings, Array, Array]:
        if self._count == 0:
            raise InputError("the memory is empty; write to it first.")
        if len(self._written) > 1:
            keys, values = map(np.concatenate, zip(*self._written, strict=True))
            self._written = [(keys, values)]
        [(keys, values)] = self._written
        return self._settings.but(memories=len(keys), key_dim=keys.shape[1]), keys, values
