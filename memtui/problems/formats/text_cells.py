"""From a text file to rows of cells: its encoding, its separator, and how it writes numbers."""

import codecs
import contextlib
import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from memtui.errors import InputError, quoted

SAMPLE_ROWS = 100
_SEPARATORS = ("\t", ";", ",", "|", " ")
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_NUMBER = re.compile(r"[-+]?((\d+([.,]\d+)*\.?|[.,]\d+)(e[-+]?\d+)?|nan|inf|infinity)", re.I | re.A)
_PLAIN_CHARACTERS = str.maketrans(
    {"\u2212": "-", "\xa0": " ", "\u202f": " ", "\ufeff": None, "\x1a": None}
)


class Row(NamedTuple):
    line: int
    cells: list[str]


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def _encoding(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(4096)
    encoding = next((name for mark, name in _MARKS if head.startswith(mark)), "utf-8")
    for name, high_bytes in (("utf-16-le", head[1::2]), ("utf-16-be", head[::2])):
        if encoding == "utf-8" and high_bytes.count(0) > 0.8 * len(high_bytes):
            encoding = name
    if re.search(r"[\x00-\x08\x0e-\x19]", head.decode(encoding, "ignore")):
        raise InputError(
            f"{quoted(path)} is in no format that memtui reads; give .npy, .npz, .safetensors or"
            " text."
        )
    return encoding


def _lines(path: Path) -> Iterator[str]:
    # Only labels can hold bytes that do not decode, and labels are not used.
    with path.open(encoding=_encoding(path), errors="replace") as file:
        for line in file:
            yield (
                line if line.isascii() and "\x1a" not in line else line.translate(_PLAIN_CHARACTERS)
            )


def _split(lines: Iterable[str], separator: str) -> Iterator[Row]:
    rows: Iterable[tuple[int, list[str]]]
    if separator == " ":
        # A quoted label may hold spaces; a lone quotation mark is a word in a vocabulary.
        rows = enumerate(
            (
                re.findall(r'"[^"]+"(?=\s)|\S+', line) if '"' in line else line.split()
                for line in lines
            ),
            1,
        )
    else:
        reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
        rows = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
    for line, cells in rows:
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield Row(line, cells)


def _share_of_numbers(lines: list[str], separator: str) -> float:
    cells = []
    with contextlib.suppress(csv.Error):
        for row in _split(lines, separator):
            cells += row.cells[:64] if len(row.cells) > 1 else [""]
    share = sum(map(is_number, cells)) / max(len(cells), 1)
    return share * (0.8 if separator == " " else 1)  # it splits on tabs too, but hides empty cells


def read_rows(path: Path) -> Iterator[Row]:
    """The non-empty rows, split by whichever separator makes the most cells numbers."""
    lines = _lines(path)
    with contextlib.closing(lines):  # type: ignore[type-var]
        sample = list(itertools.islice(lines, SAMPLE_ROWS))
        separator = max(_SEPARATORS, key=lambda separator: _share_of_numbers(sample, separator))
        try:
            yield from _split(itertools.chain(sample, lines), separator)
        except csv.Error:
            raise InputError(
                f"{quoted(path)} has a quotation mark that is never closed; remove it."
            ) from None
