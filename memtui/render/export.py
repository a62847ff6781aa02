"""Rows as JSON and CSV, and the options that repeat a run."""

import csv
import io
import json
import math
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from memtui import __version__
from memtui.errors import printable
from memtui.options.declaring import flag
from memtui.stores.base import BaseStore

SCHEMA = 1
Row = Mapping[str, Any]


def _strict(value: Any) -> Any:
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, BaseStore):
        return str(value)
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        return _strict(value._asdict())
    return [_strict(item) for item in value] if isinstance(value, list | tuple) else value


def to_json(settings: Mapping[str, Any], rows: Sequence[Row], **more: Any) -> str:
    document = {
        "schema": SCHEMA,
        "version": __version__,
        "settings": settings,
        "rows": rows,
        **more,
    }
    return json.dumps(_strict(document), indent=2, allow_nan=False) + "\n"


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, tuple):
        value = " ".join(map(str, value))
    if not isinstance(value, str):
        return _strict(value)
    text = printable(value)
    # A spreadsheet would run a tensor's name as a formula if it began with one of these.
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def to_csv(rows: Sequence[Row]) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(
        text, list(dict.fromkeys(key for row in rows for key in row)), lineterminator="\n"
    )
    writer.writeheader()
    writer.writerows({key: _cell(value) for key, value in row.items()} for row in rows)
    return text.getvalue()


def typed(value: Any) -> str:
    """A value as it would be typed, with no digit lost."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)


def command_line(command: str, options: Mapping[str, Any]) -> str:
    words = ["memtui", *command.split()]
    for name, value in options.items():
        for item in value if isinstance(value, list) else [value]:
            if item is True:
                words.append(flag(name))
            elif typed(item).startswith("-"):
                words.append(f"{flag(name)}={typed(item)}")
            elif item is not None and item is not False:
                words += [flag(name), typed(item)]
    return printable(shlex.join(words))
