"""A user's real queries, each aimed at one of their keys."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from memtui.errors import InputError, printable, quoted
from memtui.problems.keyset import KeySet
from memtui.problems.problem import Problem
from memtui.problems.rows import Array
from memtui.problems.text import read_text


@dataclass(frozen=True, eq=False)
class Queries:
    unit: Array
    targets: Array  # among the keys that were kept
    row_numbers: Array  # in their own source
    notes: tuple[str, ...]

    def __len__(self) -> int:
        return len(self.unit)

    def problem(self, keys: KeySet, chosen: Array | None = None) -> Problem:
        asked = keys.problem(self.targets[:0]).but(queries=self.unit, targets=self.targets)
        return asked if chosen is None else asked.asking(chosen)


def _read_targets(targets: Any) -> Array:
    if not isinstance(targets, str | Path):
        numbers = np.asarray(targets)
        if numbers.ndim != 1 or numbers.dtype.kind not in "iu":
            raise InputError("targets must be a file, or one list of whole numbers.")
        return numbers.astype(np.int64)
    words = read_text(targets).split()
    for word in (word for word in words if not (word.isdecimal() and len(word) < 19)):
        raise InputError(
            f"{quoted(word, 30)} in {quoted(targets)} is not a row number; give one a line,"
            " counting from 0, with no header."
        )
    return np.array(list(map(int, words)), np.int64)


def aimed(keys: KeySet, vectors: KeySet, targets: Any = None) -> Queries:
    """Query i aims at the key in row i of its source, or in row `targets[i]`."""
    key_rows, query_rows = (len(each) + each.dropped_rows for each in (keys, vectors))
    if vectors.key_dim != keys.key_dim:
        raise InputError(
            f"the queries have {vectors.key_dim:,} dimensions and the keys {keys.key_dim:,}; give"
            " both from the same model."
        )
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
    for query in np.flatnonzero((rows < 0) | (rows >= key_rows)):
        raise InputError(
            f"query {query} aims at row {rows[query]}, but the keys' rows run from 0 to"
            f" {key_rows - 1:,}; count from 0."
        )
    place = np.full(key_rows, -1)
    place[keys.row_numbers] = np.arange(len(keys))
    places = place[rows[vectors.row_numbers]]
    if not (usable := places >= 0).any():
        raise InputError("every query aims at a zero row of the keys; check --targets.")
    notes = [f"{query_rows:,} real queries from {printable(vectors.name)}"]
    notes[0] += ", each after the key in the same row" * (targets is None)
    notes[0] += f" ({', '.join(vectors.notes).replace('the keys', 'them')})" * bool(vectors.notes)
    if left_out := query_rows - int(usable.sum()):
        notes.append(f"left out {left_out:,} of the queries, which are zero or after a zero key")
    return Queries(vectors.unit[usable], places[usable], vectors.row_numbers[usable], tuple(notes))
