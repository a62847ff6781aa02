"""JSON and JSON Lines: records, lists of vectors, an API's response, and pandas' orients."""

import itertools
import json
from collections.abc import Iterable
from pathlib import Path
from typing import IO, Any

import numpy as np

from memtui.errors import InputError, quoted
from memtui.sources.files import tables
from memtui.sources.files.columns import LABEL_NAME, is_number, is_vector, stem
from memtui.sources.files.tables import SAMPLE_ROWS, Picks, Row, TableBuilder, choice_of
from memtui.sources.files.tensor import Tensor, from_array, listed

Record = dict[Any, Any]  # by a field's name, or by its place in a list
_INDEX = "index"


def _parse(path: Path, text: str, line: int = 1) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {line + error.doc.rstrip().count(chr(10), 0, error.pos)} of {quoted(path)} is"
            f" not JSON ({error.msg}); mend it, or save the file again."
        ) from None
    except (ValueError, RecursionError):
        raise InputError(f"{quoted(path)} has too deep a list or too long a number.") from None


def _flat(record: Record, prefix: str = "") -> Record:
    flat: Record = {}
    for name, value in record.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{name}.")
        else:
            flat[prefix + name] = value
    return flat


def _are(kind: type, values: Any) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(v, kind) for v in values)


def _records(value: Any) -> list[Record]:
    """One, or as many as there are in a response's list of vectors."""
    if not isinstance(value, dict):
        is_mixed = isinstance(value, list) and not all(map(is_number, value[:1] + value[-1:]))
        return [dict(enumerate(value)) if is_mixed else {0: value}]
    flat = _flat(value)
    inner = [
        name
        for name, items in flat.items()
        if _are(dict, items) and any(map(is_vector, _flat(items[0]).values()))
    ]
    if len(inner) != 1 or any(map(is_vector, flat.values())):
        return [flat]
    items = flat.pop(inner[0])
    return [flat | _flat(item) for item in items]


def _is_outer(path: Path, picks: Picks, guess: bool | None) -> bool:
    """Whether the outer names are the keys' own, and not their columns'."""
    if picks.key_axis is not None:
        return picks.key_axis == 0
    if guess is None:
        raise InputError(
            f"{quoted(path)} can be read two ways; add --key-axis 0 if each outer entry is a key,"
            " or --key-axis 1 if it is a column, as in pandas' default to_json."
        )
    return guess


def _from_mappings(path: Path, document: dict[str, Record], picks: Picks) -> list[Record]:
    outer, inner = list(document), list(next(iter(document.values())))

    def varies(values: Iterable[Any]) -> bool:
        return len({type(v) for v in values if v is not None} - {int}) > 1

    def are_row_numbers(names: list[str], others: list[str]) -> bool:
        are_digits = all(map(str.isdigit, names)) and not all(map(str.isdigit, others))
        return len(others) == 1 or (are_digits and len(names) > len(others))

    across = varies(document[outer[0]].values())
    down = varies(entry.get(name) for entry in document.values() for name in inner[:1])
    if across == down:
        across, down = are_row_numbers(outer, inner), are_row_numbers(inner, outer)
    if _is_outer(path, picks, None if across == down else across):
        return [{_INDEX: name} | entry for name, entry in document.items()]
    rows = dict.fromkeys(name for entry in document.values() for name in entry)
    return [{_INDEX: row} | {name: document[name].get(row) for name in outer} for row in rows]


def _unwrap(path: Path, document: Any, picks: Picks) -> tuple[list[Any], list[str]]:
    """A document's rows, and the names of what else it holds."""
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [], []
    values = list(document.values())
    if isinstance(document.get("columns"), list) and _are(list, document.get("data")):  # "split"
        names, data = [_INDEX, *map(str, document["columns"])], document["data"]
        index = document.get(_INDEX) or range(len(data))
        return [
            dict(zip(names, [i, *row], strict=True)) for i, row in zip(index, data, strict=True)
        ], []
    if _are(dict, values) and len({frozenset(entry) for entry in values}) == 1:
        first = next(iter(values[0].values()), None)
        if not (_are(list, first) or _are(dict, first)):
            return _from_mappings(path, document, picks), []
    if len(values) > 1 and all(_are(object, v) and is_number(v[0]) for v in values):
        like_columns = all(stem(name) or len(name) == 1 for name in document) or any(
            map(LABEL_NAME.fullmatch, document)
        )
        if _is_outer(path, picks, None if like_columns and len(values[0]) > len(values) else True):
            return [{"name": name, "vector": vector} for name, vector in document.items()], []
    flat = _flat(document)
    if "schema.fields" in flat:  # "table"
        flat = {"data": flat.get("data")}
    for name, value in flat.items():  # the answer to one query, of several that could be asked
        if _are(list, value) and len(value) == 1:
            flat[name] = value[0]
    lists = {name: value for name, value in flat.items() if _are(object, value)}
    nested = [name for name, value in lists.items() if isinstance(value[0], list | dict)]
    if picks.column in nested:
        nested = [picks.column]
    if len({len(lists[name]) for name in nested}) > 1:
        raise InputError(
            f"{quoted(path)} has lists of several lengths ({', '.join(map(quoted, nested[:9]))});"
            " pick one with --column."
        )
    count = len(lists[nested[0]]) if nested else max(map(len, lists.values()), default=0)
    lists = {name: value for name, value in lists.items() if len(value) == count}
    rows: list[Any] = [{name: lists[name][i] for name in lists} for i in range(count)]
    if len(lists) == 1 and _are(dict, only := next(iter(lists.values()))):
        rows = only
    return rows, [name for name in flat if name not in lists]


def _table(path: Path, values: Iterable[tuple[int, Any]], picks: Picks, unit: str) -> Tensor:
    values = iter(values)
    head = list(itertools.islice(values, SAMPLE_ROWS))
    sample = [record for _, value in head for record in _records(value)]
    names = list(dict.fromkeys(name for record in sample for name in record))
    if not names:
        raise tables.no_rows(path)
    rows = [[record.get(name) for name in names] for record in sample[:SAMPLE_ROWS]]
    choice = choice_of(path, [n if isinstance(n, str) else None for n in names], rows, picks)
    if unit == "line" and tables.suits_arrow(path) and sample == [value for _, value in head]:
        from memtui.sources.files.arrow_files import parse_json_lines

        if table := parse_json_lines(path, choice, names):
            return table.tensor()
    every = (
        Row(number, [record.get(name) for name in names])
        for number, value in itertools.chain(head, values)
        for record in _records(value)
    )
    return TableBuilder(path, choice, unit).add_rows(every).tensor()


def _is_lines(file: IO[str]) -> bool:
    first, *more = [*itertools.islice(filter(str.strip, file), 2)] or [""]
    file.seek(0)
    return bool(more) and first.rstrip()[-1] in "]}" and more[0].lstrip()[0] in "[{"


def read_json(path: Path, file: IO[str], picks: Picks) -> Tensor:
    if _is_lines(file):
        lines = ((n, _parse(path, line, n)) for n, line in enumerate(file, 1) if line.strip())
        return _table(path, lines, picks, "line")
    document = _parse(path, file.read())
    try:
        if _are(list, document) and _are(list, document[0]):
            return from_array(path.name, np.array(document, np.float64))
        if _are(list, document) and document[0] and all(map(is_number, document[0])):
            if len(set(map(len, document))) > 1:
                raise ValueError
            numbered = itertools.starmap(Row, enumerate(document, 1))
            return tables.without_header(path, numbered, picks, "row")
        rows, others = _unwrap(path, document, picks)
    except InputError:
        raise
    except (TypeError, ValueError):
        raise InputError(f"{quoted(path)} has lists of unequal length; mend them.") from None
    tensor = _table(path, enumerate(rows, 1), picks, "record")
    return tensor.noting(f"left out {listed(others, 9)}") if others else tensor
