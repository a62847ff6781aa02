"""A store that a program can write to and recall from."""

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from memtui.engines import engine_for
from memtui.engines.rows import Array, Stored
from memtui.engines.solution import Solution
from memtui.errors import InputError, quoted
from memtui.options.parsing import Real
from memtui.progress import silent
from memtui.settings import MAX_DIM, Settings, check_names
from memtui.stores import STORE_SETTINGS

_OPTIONS = (*sorted(STORE_SETTINGS - {"age"}), "threads")
_STATE_VERSION = 1
_FLOAT32 = np.dtype(np.float32)
_FLOAT32_MAX = float(np.finfo(np.float32).max)


def _is_finite(array: Array) -> bool:
    return b"\0" not in np.isfinite(array).tobytes()  # `all` takes longer to start than this to run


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
    rows = array[None] if array.ndim == 1 else array
    if rows.dtype != _FLOAT32 or not rows.flags.carray:
        with np.errstate(over="ignore"):
            rows = np.array(rows, np.float32, order="C")
    if not _is_finite(rows):
        row = int(np.argmin(np.isfinite(rows).all(axis=1)))
        raise InputError(f"row {row} of {name} has NaN, inf or a number beyond float32; remove it.")
    return rows, array.ndim == 1


def _checked(result: Array) -> Array:
    if not _is_finite(result):
        raise InputError("the weights overflow float32; scale the keys or the queries down.")
    return result


def _appended(buffer: Array, count: int, rows: Array) -> Array:
    """The buffer, or a larger one, with `rows` after its first `count`. Those never change."""
    needed = count + len(rows)
    if needed > len(buffer) or count == 0:
        larger = np.empty((max(needed, 2 * count), rows.shape[1]), np.float32)
        if count:
            larger[:count] = buffer[:count]
        buffer = larger
    buffer[count:needed] = rows
    return buffer


class Memory:
    """A key-value memory that recalls f(x) = Σ wᵢ(x) vᵢ.

    Vectors are used as given, not scaled to unit length, and are kept as float32. Threads may
    share a memory. A copy or a pickle of it is whole and independent.

    Args:
        store: The kind of memory, such as "outer", "relu2", "softmax", "lstsq" or "delta".
        beta: The sharpness of softmax and its Taylor series. None means √d_k.
        beta_rule: How β grows with the number of memories.
        ref_length: The number of memories at which a β rule gives the base β.
        bias: The ReLU's threshold.
        lr: The delta rule's learning rate η.
        decay: The delta rule's decay γ, applied before each write.
        threads: The most threads to use. None means the CPUs allowed.
    """

    def __init__(
        self,
        store: str = "outer",
        *,
        beta: float | None = None,
        beta_rule: str = "fixed",
        ref_length: int = 1024,
        bias: float = 0.0,
        lr: float = 1.0,
        decay: float = 1.0,
        threads: int | None = None,
        **unknown: Any,
    ) -> None:
        check_names(unknown, _OPTIONS)
        self._settings = Settings(
            store=store,
            beta=beta,
            beta_rule=beta_rule,
            ref_length=ref_length,
            bias=bias,
            lr=lr,
            decay=decay,
            threads=threads,
        )
        self._keys = self._values = np.empty((0, 0), np.float32)  # with spare rows at the end
        self._count = 0
        self._widths: tuple[int | None, int | None] = (None, None)
        self._recaller: Callable[[Array], Array] | None = None
        is_solved = self._settings.store == "lstsq"
        self._solution = Solution(self._settings.threads) if is_solved else None
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        with self._lock:
            keys, values = self._keys[: self._count], self._values[: self._count]
            options = {name: getattr(self._settings, name) for name in ("store", *_OPTIONS)}
        return {"version": _STATE_VERSION, "options": options, "keys": keys, "values": values}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state.get("version") != _STATE_VERSION:
            raise InputError(
                f"this Memory was saved in format version {quoted(state.get('version'))}, and this"
                f" memtui reads version {_STATE_VERSION}; upgrade memtui."
            )
        Memory.__init__(self, **state["options"])
        if state["keys"].shape[1]:
            Memory.write(self, state["keys"], state["values"])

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
            self._keys = _appended(self._keys, self._count, key_rows)
            self._values = _appended(self._values, self._count, value_rows)
            self._widths = (key_rows.shape[1], value_rows.shape[1])
            self._recaller = None
            self._count += len(key_rows)  # last: until now the new rows were spare ones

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
            recaller = self._recaller or self._prepare()
            rows, single = _vectors("queries", queries, self._widths[0])
            if len(rows) == 0:
                return np.empty((0, self._values.shape[1]))
            # A solution changes in place. Other stores read only rows that never change.
            recalled = recaller(rows) if self._solution else None
        recalled = _checked(recaller(rows) if recalled is None else recalled)
        return recalled[0] if single else recalled

    def weights(self, query: ArrayLike) -> NDArray[np.float64]:
        """The (M,) weights that one query gives the memories, in the order written."""
        with self._lock:
            keys, values = self._contents()
            rows, _ = _vectors("query", query, keys.shape[1])
            if len(rows) != 1:
                raise InputError(f"weights takes one query; got {len(rows):,}.")
            if self._solution:
                self._solution.update(keys, values)
                return _checked(self._solution.weights(keys, rows[0]))
            settings = self._settings.but(memories=len(keys), key_dim=keys.shape[1])
        pieces = list(engine_for(settings).weights(settings, Stored(keys), rows[0], silent))
        largest = max(log_factor for _, _, log_factor in pieces)
        weights = np.zeros(len(keys))
        for start, piece, log_factor in pieces:
            weights[start : start + len(piece)] = _checked(piece) * np.exp(log_factor - largest)
        is_softmax = settings.kind.weight and settings.kind.weight.in_logs
        return weights / weights.sum() if is_softmax else weights

    def _contents(self) -> tuple[Array, Array]:
        if self._count == 0:
            raise InputError("the memory is empty; write to it first.")
        return self._keys[: self._count], self._values[: self._count]

    def _prepare(self) -> Callable[[Array], Array]:
        """f for the memories so far, kept until the next write."""
        keys, values = self._contents()
        if self._solution:
            self._solution.update(keys, values)
            self._recaller = self._solution.outputs
            return self._recaller
        # Checking settings takes longer than a small recall, and only a β rule reads their M.
        if self._settings.key_dim != keys.shape[1] or self._settings.beta_varies:
            self._settings = self._settings.but(memories=len(keys), key_dim=keys.shape[1])
        self._recaller = engine_for(self._settings).recaller(self._settings, keys, values)
        return self._recaller
