"""CSV, TSV and whitespace text as people save it: find the block of numbers among the rest."""

import contextlib
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from memtui.errors import InputError, quoted
from memtui.problems.formats.tensor import Tensor, from_array
from memtui.problems.formats.text_cells import SAMPLE_ROWS, Row, is_number, read_rows
from memtui.problems.rows import Array

MAX_BYTES = 2**31
_LABEL_NAME = re.compile(
    r"|#|unnamed: ?\d+|(\w+[ _])?(id|idx|index|row|no\.?|number|label|class|target)", re.I
)
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #DIV/0!
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.I)


class _Table:
    """Most of the first rows agree on a width and on which columns are numbers."""

    def __init__(self, path: Path, sample: list[Row]) -> None:
        self.path, self.notes = path, list[str]()
        numeric = [row.cells for row in sample if any(map(is_number, row.cells))]
        if not numeric:
            raise self.error("has no rows of numbers; give one key a row")
        widths = Counter(map(len, numeric))
        self.width = max(widths, key=lambda width: (widths[width], width))
        full = [cells for cells in numeric if len(cells) == self.width]
        self.columns = [
            i
            for i in range(self.width)
            if 2 * sum(is_number(cells[i]) for cells in full) > len(full)
        ]
        if not self.columns:
            raise self.error("has no column of numbers; give one key a row")
        for gap in set(range(self.columns[0], self.columns[-1])) - set(self.columns):
            if any(cells[gap] for cells in full[1:]) and self.columns[1] == self.columns[0] + 1:
                self.columns.append(gap)  # text amid the numbers is a fault, not a label
        self.columns.sort()
        self.header: list[str] | None = None
        self.decimal_marks: dict[str, int] = {}
        if labels := self.width - len(self.columns):
            self.notes.append(f"left out {labels} column{'s' * (labels > 1)} of labels")

    def error(self, fault: str, line: int | None = None) -> InputError:
        return InputError(f"{f'line {line} of ' if line else ''}{quoted(self.path)} {fault}.")

    def is_prose(self, cells: list[str]) -> bool:
        """A title, header, comment or footnote, as opposed to a row of numbers with a fault."""
        is_comment = _COMMENT.match(cells[0]) is not None
        if len(cells) == self.width and any(is_number(cells[i]) for i in self.columns):
            # A comment, or pandas' ",0,1,2" above an index column.
            numbered = not is_number(cells[0]) and cells[1:] == list(
                map(str, range(self.width - 1))
            )
            return self.columns[0] == 0 and (numbered or is_comment)
        words = sum(bool(cell) and not is_number(cell) for cell in cells[self.columns[0] :])
        return is_comment or words >= max(sum(map(is_number, cells)), len(cells) > 1)

    def numbers(self, row: Row) -> Array:
        if len(row.cells) != self.width:
            raise self.error(
                f"has {len(row.cells)} cells where the other rows have {self.width}; mend the"
                " ragged row",
                row.line,
            )
        cells = [row.cells[i] for i in self.columns]
        text = " ".join(cells)
        for mark in ".,":
            if mark in text:
                self.decimal_marks.setdefault(mark, row.line)
        if len(self.decimal_marks) > 1:
            raise self.error(
                f"has numbers with points (line {self.decimal_marks['.']}) and with commas (line "
                f"{self.decimal_marks[',']}); use one decimal mark and no thousands separators"
            )
        with contextlib.suppress(ValueError):
            values = np.array(
                [cell.replace(",", ".") for cell in cells] if "," in text else cells, np.float64
            )
            if np.isfinite(values).all() and "_" not in text:
                return values
        column, cell = next(
            (i, cell) for i, cell in zip(self.columns, cells, strict=True) if not _is_finite(cell)
        )
        found = quoted(cell, 30) if cell else "an empty cell"
        raise self.error(
            f"has {found} in column {column + 1}, not a finite number; mend or remove the row",
            row.line,
        )

    def read(self, rows: Iterable[Row]) -> Array:
        data: list[Array] = []
        first = last = Row(0, [])
        skipped, trailing = 0, None
        for row in rows:
            is_word2vec_count = (
                not data and row.cells[1:] == [str(len(self.columns))] and self.width > 2
            )
            if not (is_word2vec_count or self.is_prose(row.cells)):
                if trailing:
                    raise self.error("is text amid the rows of numbers; remove it", trailing)
                data.append(self.numbers(row))
                first, last = first if first.line else row, row
                continue
            skipped += 1
            if not data and len(row.cells) == self.width:
                self.header = row.cells
            elif data and row.cells != self.header and not _COMMENT.match(row.cells[0]):
                trailing = trailing or row.line
        if not data:
            raise self.error("has no rows of numbers; give one key a row")
        if skipped:
            self.notes.append(f"skipped {skipped} line{'s' * (skipped > 1)} of text")
        return self._without_index(
            self._without_summary(self._without_numbered_header(np.array(data), first), last)
        )

    def _without_numbered_header(self, matrix: Array, first: Row) -> Array:
        if (
            self.header
            or len(matrix) < 2
            or not _counts_up(matrix[0])
            or not first.cells[self.columns[-1]].isdigit()
        ):
            return matrix
        if _all_whole(matrix[1:]) and first.cells[0]:
            raise self.error(
                "counts up from left to right: is it a header or a key? Put a header of names above"
                " the keys",
                first.line,
            )
        self.header = first.cells
        self.notes.append("skipped a header of column numbers")
        return matrix[1:]

    def _without_summary(self, matrix: Array, last: Row) -> Array:
        if len(matrix) > 2 and _SUMMARY.fullmatch(last.cells[0]):
            total = matrix[:-1].sum(axis=0)
            if any(
                np.allclose(matrix[-1], total / n, rtol=1e-2, atol=1e-2)
                for n in (1, len(matrix) - 1)
            ):
                self.notes.append("skipped a row of totals")
                return matrix[:-1]
        return matrix

    def _without_index(self, matrix: Array) -> Array:
        """Drop the columns of whole numbers at either edge that are indexes or labels."""
        for edge, rest in ((-1, slice(-1)), (0, slice(1, None))):
            while matrix.shape[1] > 2 and self._is_index(
                self.columns[edge], matrix[:, edge], matrix[:, rest]
            ):
                self.notes.append(
                    f"left out column {self.columns.pop(edge) + 1} as an index or a label"
                )
                matrix = matrix[:, rest]
        return matrix

    def _is_index(self, position: int, column: Array, others: Array) -> bool:
        if not _all_whole(column):
            return False
        named = self.header is not None and _LABEL_NAME.fullmatch(self.header[position])
        counts = len(column) > 2 and _counts_up(column)
        if named or (counts and not _all_whole(others)):
            return True
        stands_out = len(column) > 4 and sum(map(_all_whole, others.T)) <= len(others.T) // 4
        distinct = len(np.unique(column))
        if stands_out and (
            distinct == len(column) or (distinct > 1 and position == self.width - 1)
        ):
            raise self.error(
                f"has only whole numbers in column {position + 1}: an index or a coordinate? "
                "Head it 'id' to leave it out, or save the keys as .npy to keep it"
            )
        if counts and not self.header and position == 0:
            raise self.error(
                "counts up in column 1: an index or a coordinate? Add a header, with 'id' for an"
                " index"
            )
        return False


def _is_finite(cell: str) -> bool:
    return (
        is_number(cell)
        and cell.count(",") + cell.count(".") < 2
        and math.isfinite(float(cell.replace(",", ".")))
    )


def _all_whole(numbers: Array) -> bool:
    return bool((numbers == np.round(numbers)).all())


def _counts_up(numbers: Array) -> bool:
    return len(numbers) > 1 and numbers[0] in (0, 1) and bool((np.diff(numbers) == 1).all())


def read_text(path: Path) -> list[Tensor]:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{quoted(path)} is past the limit of 2 GiB for text; save it as .npy.")
    rows = read_rows(path)
    with contextlib.closing(rows):  # type: ignore[type-var]
        sample = list(itertools.islice(rows, SAMPLE_ROWS))
        table = _Table(path, sample)
        matrix = table.read(itertools.chain(sample, rows))
    return [from_array(path.name, matrix, tuple(table.notes))]
