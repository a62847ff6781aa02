"""Rows as JSON and CSV."""

import csv
import io
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from memtui import extras
from memtui.core.answer import Result
from memtui.errors import printable

SCHEMA = 1
_Row = Mapping[str, Any]


def as_dicts(rows: Iterable[Result]) -> list[dict[str, Any]]:
    return [row.as_dict() for row in rows]


def _json_safe(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {key: _json_safe(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return _json_safe(value._asdict())
    return [_json_safe(item) for item in value] if isinstance(value, list | tuple) else value


def to_json(settings: Mapping[str, Any], rows: Sequence[_Row], **more: Any) -> str:
    document = {"schema": SCHEMA, "version": extras.VERSION, "settings": settings, "rows": rows}
    return json.dumps(_json_safe(document | more), indent=2, allow_nan=False, default=str) + "\n"


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list):  # its strings may contain any separator
        return json.dumps(value)
    if isinstance(value, tuple):
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        return _json_safe(value)
    text = printable(value)
    # A spreadsheet would run a tensor's name as a formula if it began with one of these.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_csv(rows: Sequence[_Row]) -> str:
    text = io.StringIO()
    columns = list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.DictWriter(text, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()
