"""A user's keys at unit length, their real queries, and the changes that are made to both."""

import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import read_array

from memtui.core import transforms
from memtui.core.problem import Problem
from memtui.core.rows import Array, Stored
from memtui.core.transforms import to_unit
from memtui.core.words import plural
from memtui.errors import InputError, printable, quoted
from memtui.options.parsing import OrNone, Whole
from memtui.progress import Progress, silent
from memtui.sources import pairing
from memtui.sources.text import read_bytes, read_text

EXACT_NUMBERS = 2**23  # a larger table is read, and a larger matrix scaled, in float32 throughout
_FLOATS_A_BLOCK = 2**16
_ROUNDING = 2.0**-24  # a row this much smaller than most would vanish if added to one
ASKED_THEMSELVES = "these keys of a capture are asked about themselves"
UNMASKED = "these keys of a capture are asked without its targets, its mask or its scale"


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
    source_labels: Sequence[str] = ()  # with those of the dropped rows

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
        found = plural(len(kept), "non-zero row")
        raise EmptyKeys(f"{quoted(name)} has {found}; give at least two keys.")
    unit = matrix if matrix.dtype == np.float32 else np.empty(matrix.shape, np.float32)
    unit = unit[: len(kept)]
    for block in row_blocks(unit):
        rows = block if len(kept) == len(matrix) else kept[block]
        if are_lengths:
            np.divide(matrix[rows], sizes[rows, None], out=unit[block])
        else:
            unit[block] = to_unit(matrix[rows])
    return unit, kept, len(nonzero) - len(kept)


@dataclass(frozen=True, eq=False)
class Queries:
    unit: Array
    targets: Array  # among the keys that were kept
    row_numbers: Array  # in their own source
    notes: tuple[str, ...]
    labels: Sequence[str] = ()  # by those rows

    def __len__(self) -> int:
        return len(self.unit)

    def only(self, chosen: Array | None) -> "Queries":
        if chosen is None:
            return self
        parts = self.unit[chosen], self.targets[chosen], self.row_numbers[chosen]
        return Queries(*parts, self.notes, self.labels)

    def problem(self, keys: KeySet) -> Problem:
        return keys.problem(self.targets[:0]).but(queries=self.unit, targets=self.targets)


def _is_row_number(word: str) -> bool:
    """NumPy's savetxt writes 3 as 3.000000000000000000e+00."""
    try:
        return float(word).is_integer() and 0 <= float(word) < 2**53
    except ValueError:
        return False


def _read_targets(targets: Any) -> Array:
    if isinstance(targets, str | Path) and str(targets).lower().endswith(".npy"):
        saved = io.BytesIO(read_bytes(targets))
        try:
            targets = read_array(saved)
        except ValueError:
            raise InputError(f"{quoted(targets)} is no array of numbers; save it again.") from None
    if not isinstance(targets, str | Path):
        numbers = np.asarray(targets)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
            raise InputError("targets must be a file, or one list of whole numbers.")
        return numbers.astype(np.int64)
    words = read_text(targets).split()
    if word := next((word for word in words if not _is_row_number(word)), None):
        raise InputError(
            f"{quoted(word, 30)} in {quoted(targets)} is not a row number; give one a line,"
            " counting from 0, with no header."
        )
    return np.array(words, float).astype(np.int64)


def aimed(keys: KeySet, vectors: KeySet, targets: Any = None) -> Queries:
    """Query i aims at the key in row `targets[i]`; or else at the one of its label, or in row i."""
    key_rows, query_rows = (len(each) + each.dropped_rows for each in (keys, vectors))
    if vectors.key_dim != keys.key_dim:
        raise InputError(
            f"the queries have {vectors.key_dim:,} dimensions and the keys {keys.key_dim:,}; give"
            " both from the same model."
        )
    how = ""
    if targets is None:
        targets, doubt = pairing.rows_of(vectors.source_labels, keys.source_labels, "query", "key")
        which = "in the same row" if targets is None else "of its label"
        how = f", each after the key {which}{doubt}"
    if targets is None and query_rows > key_rows:
        raise InputError(
            f"there are {query_rows:,} queries for {key_rows:,} keys; say which key each is after"
            " with --targets FILE."
        )
    rows = np.arange(query_rows) if targets is None else _read_targets(targets)
    if len(rows) != query_rows:
        raise InputError(
            f"there are {len(rows):,} targets for {query_rows:,} queries; give one each."
        )
    if (outside := (rows < 0) | (rows >= key_rows)).any():
        query = outside.argmax()
        raise InputError(
            f"query {query} aims at row {rows[query]}, but the keys' rows run from 0 to"
            f" {key_rows - 1:,}; count from 0."
        )
    place = np.full(key_rows, -1)
    place[keys.row_numbers] = np.arange(len(keys))
    places = place[rows[vectors.row_numbers]]
    if not (usable := places >= 0).any():
        raise InputError("every query aims at a zero row of the keys; check --targets.")
    notes = [f"{query_rows:,} real queries from {printable(vectors.name)}{how}"]
    if vectors.notes:
        notes[0] += f" ({', '.join(vectors.notes).replace('the keys', 'them')})"
    if left_out := query_rows - int(usable.sum()):
        notes.append(f"left out {left_out:,} of the queries, which are zero or after a zero key")
    return Queries(
        vectors.unit[usable],
        places[usable],
        vectors.row_numbers[usable],
        tuple(notes),
        vectors.source_labels,
    )


def _zero_rows(problem: Problem) -> int:
    return int(np.count_nonzero(~problem.keys.read(0, problem.memories).any(axis=1)))


@dataclass(frozen=True)
class Changes:
    """They are made in this order, and each leaves the keys at unit length again."""

    truncate: Any = None
    center: bool = False
    whiten: bool = False

    def apply(
        self,
        keys: KeySet,
        queries: Queries | None = None,
        threads: int | None = None,
        progress: Progress = silent,
    ) -> tuple[KeySet, Queries | None]:
        problem = queries.problem(keys) if queries else keys.problem(np.arange(1))
        said = []
        width = OrNone(Whole(2, keys.key_dim), "all")("truncate", self.truncate)
        if width not in (None, keys.key_dim):
            problem = transforms.unit_length(transforms.truncated(problem, width))
            said.append(f"cut to their first {width:,} dimensions")
        if self.center:
            problem = transforms.unit_length(transforms.centred(problem))
            said.append("centred")
        if self.whiten and _zero_rows(problem) < len(keys):
            problem = transforms.white_units(problem, threads, progress)
            said.append("whitened")
        if not said:
            return keys, queries
        unit, notes = problem.keys.read(0, len(keys)), (*keys.notes, ", then ".join(said))
        if (zeros := _zero_rows(problem)) == len(keys):
            raise InputError(
                f"no keys are left once {quoted(keys.name)} is {notes[-1]}; drop that."
            )
        if zeros:
            notes += (f"{plural(zeros, 'row')} became zero",)
        queries = queries and replace(queries, unit=problem.queries)
        return replace(keys, unit=unit, notes=notes), queries
