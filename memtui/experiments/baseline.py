"""Today's rows beside those of an earlier run's JSON."""

import json
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from memtui.errors import InputError, quoted
from memtui.results import Analysis, Head
from memtui.sources.text import read_bytes

Row = Mapping[str, Any]
Compared = TypeVar("Compared", Analysis, Head)

_ROUNDING = 1e-6  # a smaller ratio is rounding error, unless the weights are exponential


def _place(row: Row) -> Hashable:
    """For two files of one kind: a plain matrix is named after its file, and prefixes vary."""
    name = str(row["tensor"])
    indices = name.rpartition("[")[2] if name.endswith("]") else ""
    return row["store"], row.get("layer"), row.get("expert"), indices


# Ways to tell which rows are the same, strictest first.
_IDENTITIES: dict[str, list[Callable[[Row], Hashable]]] = {
    "analyze": [lambda row: (row["tensor"], row["store"]), _place],
    "heads": [lambda row: (row["layer"], row["head"], row["tokens"])],
}


class Baseline:
    """Read before the work starts, so that a wrong file is refused at once."""

    def __init__(self, path: Any, command: str) -> None:
        self._path, self._identities = path, _IDENTITIES[command]
        data = read_bytes(path)
        try:
            document = json.loads(data)
            self._rows: list[Row] = list(document["rows"])
            for row in self._rows:
                hash(tuple(identity(row) for identity in self._identities))
                float(row["ratio"] or 0), row["ratio_median"]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{quoted(path)} is not a baseline; make one with 'memtui {command} SOURCE --json'."
            ) from None
        if document.get("schema") != 1:
            raise InputError(
                f"{quoted(path)} has schema {quoted(document.get('schema'))}; upgrade memtui."
            )

    def beside(self, rows: Sequence[Compared]) -> list[Compared]:
        """With `ratio_before`, for the rows that have one, and only one, match."""
        now = [row.as_dict() for row in rows]
        for identity in self._identities:
            old, new = (Counter(map(identity, side)) for side in (self._rows, now))
            before = {
                name: math.inf if row["ratio"] is None else float(row["ratio"])
                for row in self._rows
                if old[name := identity(row)] == new[name] == 1
            }
            if before:
                pairs = zip(rows, map(identity, now), strict=True)
                return [replace(row, ratio_before=before.get(name)) for row, name in pairs]
        raise InputError(
            f"no row of {quoted(self._path)} matches these; make it with the same stores, layers"
            " and input."
        )


def growth(row: Analysis | Head) -> float | None:
    """How many times larger the ratio has become."""
    if (before := row.ratio_before) is None:
        return None
    floor = _ROUNDING if isinstance(row, Analysis) and row.beta is None else 1e-300
    return 1.0 if row.ratio == before else max(row.ratio, floor) / max(before, floor)
