"""CSV, TSV, word vectors and printed lists: the rows of data among titles, headers and notes."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import multimode
from typing import Any, TextIO

import numpy as np

from memtui.core.words import plural
from memtui.errors import InputError, quoted
from memtui.sources.files import tables
from memtui.sources.files.columns import as_number, counts_up, is_missing, is_number, is_vector
from memtui.sources.files.json_files import read_json
from memtui.sources.files.tables import SAMPLE_CELLS, SAMPLE_ROWS, Picks, Row, TableBuilder
from memtui.sources.files.tensor import Tensor, count_notes
from memtui.sources.text import UNICODE, decoded

MAX_BYTES = 2**31
_HEAD = 2**16
_ENCODINGS = [*UNICODE, "utf_16_le", "utf_16_be", "utf_32", "cp1252"]
_LIST = re.compile(r"\[[-+.,\deE\s]{3,}(\]|$)")  # one cell, whatever separates its numbers
_JSON = re.compile(r'\s*(\{\s*"[^"\n]*"\s*:|\[\s*(\{|\[\s*\[|\[[^\]]*"|\[?\s*"[^"\n]*"\s*,))')
_WORD = re.compile(r'"[^"\s][^"]*"(?=\s|$)|[^ \t\r\n]+')
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # but not a spreadsheet's #DIV/0!
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.I)


def _open(path: Path) -> TextIO:
    with path.open("rb") as file:
        head = file.read(_HEAD)
    while len(head) > _HEAD // 2 and head[-1] > 127:  # so as not to end within a character
        head = head[:-4]
    match = decoded(head, _ENCODINGS)
    if match is None or re.search(r"[\x01-\x08]|\0\0", str(match)):
        raise InputError(
            f"{quoted(path)} is in no format that memtui reads; give .npy, .safetensors, Parquet,"
            " JSON or CSV."
        )
    return path.open(encoding=match.encoding.replace("utf_8", "utf-8-sig"), errors="replace")


def _split(lines: Iterable[str], separator: str, quotes: bool) -> Iterator[Row]:
    if separator == " ":
        for number, line in enumerate(lines, 1):
            is_plain = line.isascii() and '"' not in line
            words = line.split() if is_plain else _WORD.findall(line)
            if not is_plain:
                words = [w[1:-1] if len(w) > 2 and w[0] == w[-1] == '"' else w for w in words]
            if words:
                yield Row(number, words)
        return
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    reader = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)
    number = 1
    for found in reader:
        if any(found := [cell.strip() for cell in found]):
            yield Row(number, found)
        number = reader.line_num + 1


def _is_data(cell: str) -> bool:
    return is_number(cell) or is_vector(cell)


def _dialect(head: str) -> tuple[str, bool]:
    """The separator, and whether quotation marks enclose cells or are words of a vocabulary."""
    from clevercsv import Detector  # slow to import

    lines = _LIST.sub("0", head).replace("\0", "").splitlines(keepends=True)
    whole = len(lines) - 1 if len(head) == _HEAD else len(lines)  # the last may be cut short
    sample = "".join(lines[: min(whole, SAMPLE_ROWS) or 1])
    dialect = Detector().detect(sample, delimiters=list("\t;,| "))
    separator = (dialect and dialect.delimiter) or ","
    if separator == "\t" and '"' in sample:
        return separator, bool(dialect and dialect.quotechar == '"')
    return separator, separator != " "


def _trailing_numbers(row: Row) -> int:
    return sum(1 for _ in itertools.takewhile(is_number, reversed(row.cells)))


def _with_one_label(row: Row, width: int) -> Row:
    """A word2vec or GloVe row, whose label may hold spaces."""
    words = row.cells[:-width]
    if len(words) < 2 or any(is_number(w) and not w.isdigit() for w in words[1:]):
        return row
    return Row(row.number, [" ".join(words), *row.cells[-width:]])


class _RowLayout:
    """Most of the first rows agree on a width, and on which cells are data."""

    def __init__(self, path: Path, sample: list[Row]) -> None:
        self.path, self.skipped = path, list[int]()
        rows = [row.cells for row in sample if any(map(_is_data, row.cells))]
        if not rows:
            raise tables.no_rows(path)
        self.width = max(multimode(map(len, rows)))
        full = [row for row in rows if len(row) == self.width]
        self.filled = max(i for row in full for i, cell in enumerate(row, 1) if cell)
        self.data = [
            i for i in range(self.width) if 2 * sum(_is_data(row[i]) for row in full) > len(full)
        ] or list(range(self.width))
        self.header: list[str] | None = None
        self.start = 0
        for self.start, row in enumerate(sample):
            if not (self._is_numbered(row, sample[self.start + 1 :]) or self._is_prose(row.cells)):
                break
            self.skipped.append(row.number)
            self._try_header(row)
        else:
            raise tables.no_rows(path)

    def error(self, row: int, fault: str) -> InputError:
        return InputError(f"line {row} of {quoted(self.path)} {fault}.")

    def _try_header(self, row: Row) -> None:
        names = [row.cells[0].removeprefix("# "), *row.cells[1:]]
        names = names[1:] if names[0] == "#" and len(names) > self.width else names
        if len(names) == self.width - 1:  # R gives its row names no heading
            names = ["", *names] if self.filled == self.width else [*names, ""]
        names = names if any(names[self.width :]) else names[: self.width]
        if len(names) != self.width:
            return
        if 2 * sum(bool(names[i]) for i in self.data) >= len(self.data):
            self.header, self.header_row = names, row

    def _is_numbered(self, row: Row, below: list[Row]) -> bool:
        """A header such as pandas' ",0,1,2"."""
        digits = [cell for cell in row.cells if is_number(cell)]
        if self.header or len(row.cells) != self.width or not all(map(str.isdigit, digits)):
            return False
        if not (digits == ["0"] or counts_up(np.array(digits, float))):
            return False
        if any(not _is_data(row.cells[i]) for i in self.data):
            return True
        rest = {as_number(cell) for other in below for cell in other.cells if is_number(cell)}
        if any(value % 1 for value in rest) or (len(digits) > 3 and rest <= {-1, 0, 1}):
            return True
        if len(digits) < 3:
            return False
        raise self.error(
            row.number,
            "counts up from left to right: is it a header or a key? Put a header of names above the"
            " keys",
        )

    def _is_prose(self, row: list[str]) -> bool:
        """A title, header, comment or footnote, as opposed to a row of numbers with a fault."""
        is_comment = _COMMENT.match(row[0]) is not None
        if len(row) == self.width and any(_is_data(row[i]) for i in self.data):
            return is_comment and self.data[0] == 0
        if len(row) == self.width and all(row[i] and is_missing(row[i]) for i in self.data):
            return False
        if len(row) == self.width and self.header and len(self.data) == 1:
            return row == self.header  # a record whose vector is missing
        words = sum(bool(cell) and not _is_data(cell) for cell in row[self.data[0] :])
        numbers = sum(map(_is_data, row))
        return is_comment or words >= numbers

    def rows(self, rows: Iterable[Row]) -> Iterator[Row]:
        text_at = None
        for row in rows:
            is_header = self.header is not None and row.cells == self.header_row.cells
            if is_header or self._is_prose(row.cells):
                if "\n" in row.cells[-1]:
                    raise self.error(
                        row.number, "opens a quotation mark that is never closed; remove it"
                    )
                self.skipped.append(row.number)
                if not (is_header or _COMMENT.match(row.cells[0])):
                    text_at = text_at or row.number
                continue
            if text_at:
                raise self.error(text_at, "is text amid the rows of numbers; mend or remove it")
            if len(row.cells) < self.filled or any(row.cells[self.width :]):
                raise self.error(
                    row.number,
                    f"has {len(row.cells)} cells where the other rows have {self.width}; mend the"
                    " ragged row",
                )
            yield Row(row.number, (row.cells + [""] * self.width)[: self.width])

    def notes(self) -> list[str]:
        lines = [n for n in self.skipped if not self.header or n != self.header_row.number]
        return [f"skipped {plural(len(lines), 'line')} of text"] if lines else []


def _without_totals(table: TableBuilder) -> list[str]:
    if table.count < 3 or not table.labels or not _SUMMARY.fullmatch(table.labels[-1]):
        return []
    last = table.blocks[-1][-1]
    total = sum(block.sum(axis=0, dtype=np.float64) for block in table.blocks) - last
    if not any(np.allclose(last, total / n, rtol=1e-2, atol=1e-2) for n in (1, table.count - 1)):
        return []
    table.blocks[-1], table.count = table.blocks[-1][:-1], table.count - 1
    return [f"left out the last row, {quoted(table.labels.pop())}"]


def _sample(path: Path, rows: Iterator[Row], picks: Picks) -> list[Row]:
    sample, size = [], 0
    for row in rows:
        if picks.column is None:
            tables.check_width(path, len(row.cells) // 2, picks)
        sample.append(row)
        size += len(row.cells)
        if len(sample) == SAMPLE_ROWS or (size > SAMPLE_CELLS and len(sample) > 6):
            break
    return sample


def _read_table(path: Path, file: TextIO, head: str, picks: Picks) -> Tensor:
    separator, quotes = _dialect(head)
    lines = (line.replace("\x1a", "").replace("\0", "") for line in file)
    rows = _split(lines, separator, quotes)
    sample, claimed, labels = _sample(path, rows, picks), None, []
    if separator == " " and sample:
        width = max(multimode(map(_trailing_numbers, sample[1:] or sample)))
        first = sample[0].cells
        if len(first) == 2 and all(map(str.isdecimal, first)) and len(sample[-1].cells) > 2:
            claimed, stated = map(int, sample.pop(0).cells)
            if width not in (stated, stated + 1) or not stated:
                raise InputError(
                    f"line 1 of {quoted(path)} says that a vector has {stated:,} numbers, but most"
                    f" have {width:,}; mend or remove that line."
                )
            width = stated
        if width > 1 and 2 * sum(len(row.cells) > width for row in sample) > len(sample):
            sample, labels = [_with_one_label(row, width) for row in sample], [0]
            rows = (_with_one_label(row, width) for row in rows)
    layout = _RowLayout(path, sample)
    body = layout.rows(itertools.chain(sample[layout.start :], rows))
    sample = list(itertools.islice(body, len(sample)))
    names: list[str | None] = [*layout.header] if layout.header else [None] * layout.width
    choice = tables.choice_of(path, names, [row.cells for row in sample], picks, labels)
    table = None
    if tables.suits_arrow(path) and file.encoding == "utf-8-sig" and not choice.in_one_cell:
        from memtui.sources.files.arrow_files import parse_csv

        table = parse_csv(path, choice, sample[0], separator, quotes)
    table = table or TableBuilder(path, choice).add_rows(itertools.chain(sample, body))
    for label in (label for label in table.labels if "\n" in label):
        found = label.partition("\n")[0].split(separator)
        if sum(map(is_number, found)) >= table.blocks[0].shape[1]:
            raise InputError(
                f"{quoted(path)} has a stray quotation mark before {quoted(label, 30)}, which joins"
                " rows; remove it."
            )
    notes = [*layout.notes(), *_without_totals(table)]
    return table.tensor(
        [*notes, *count_notes(table.count if claimed is None else claimed, table.count)]
    )


def _printed_lists(path: Path, file: TextIO) -> Iterator[Row]:
    """Lists as Python or NumPy prints them, which may run over several lines."""
    held, start = "", 1
    for number, line in enumerate(file, 1):
        held, start = held + line, start if held.strip() else number
        if "]" in line:
            *lists, held = held.split("]")
            for text in lists:
                before, bracket, inside = text.rpartition("[")
                if not re.fullmatch(r"[\s,\[]*(\w+\(\[*)?", before if bracket else inside):
                    raise InputError(
                        f"line {start} of {quoted(path)} has {quoted(text.strip(), 30)} between its"
                        " lists; save the keys with np.save."
                    )
                if bracket:
                    yield Row(start, [f"[{inside}]"])
            held = re.sub(r"^(,\s*dtype=\w+)?\)|^[\s,]+", "", held)
    if held.strip():
        yield Row(start, [held.strip()])


def read_text_file(path: Path, picks: Picks) -> Tensor:
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{quoted(path)} is past the limit of 2 GiB for text; save it as .npy.")
    csv.field_size_limit(2**31 - 1)  # a cell may hold a whole vector
    with _open(path) as file:
        head = file.read(_HEAD)
        file.seek(0)
        if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _JSON.match(head):
            return read_json(path, file, picks)
        start = head.lstrip()
        is_list = re.match(r"(\w+\()?\[", start) and is_vector(start)
        if is_list and not re.search(r"\][,\t;]\w", start):
            return tables.without_header(path, _printed_lists(path, file), picks)
        return _read_table(path, file, head, picks)
