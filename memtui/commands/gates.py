"""Limits that turn a command into a check, and the earlier run that one of them is against."""

import json
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from memtui.commands.options import BesideABaseline
from memtui.core import words
from memtui.core.limits import ROUNDING_ERROR
from memtui.core.report import Table
from memtui.errors import InputError, quoted
from memtui.experiments.rows import most_fail
from memtui.sources.text import read_bytes

Identity = Callable[[Mapping[str, Any]], Hashable]  # what tells a row of JSON from the others
Compared = TypeVar("Compared", bound=Any)  # a row with `ratio` and `ratio_before`


def too_high(limit: float | None, rows: Mapping[str, Any]) -> list[str]:
    """The failures under --max-ratio, for rows by the name of what they belong to."""
    if limit is None:
        return []
    failures = []
    for name, row in rows.items():
        if not row.ratio <= limit:
            ratio = words.number(row.ratio, 4)
            failures.append(f"the ratio of {name}, {ratio}, is above --max-ratio {limit:g}")
        elif most_fail(row.failed_share):
            failed = words.percent(row.failed_share)
            failures.append(f"{failed} of the queries to {name} fail, which no --max-ratio allows")
    return failures


class Baseline:
    """Read before the work starts, so that a wrong file is refused at once."""

    def __init__(self, question: BesideABaseline, command: str, *identities: Identity) -> None:
        """The `identities` are ways to tell which rows are the same, strictest first."""
        self._path, self._limit, self._identities = (
            question.baseline,
            question.max_growth,
            identities,
        )
        if self._path is None and self._limit is not None:
            raise InputError("--max-growth is against an earlier run; add --baseline FILE.")
        self._rows = [] if self._path is None else self._read(command)

    def _read(self, command: str) -> list[Mapping[str, Any]]:
        data, shown = read_bytes(self._path), quoted(self._path)
        try:
            document = json.loads(data)
            rows = list(document["rows"])
            for row in rows:
                hash(tuple(identity(row) for identity in self._identities))
                float(row["ratio"] or 0), row["ratio_median"]
        except (ValueError, KeyError, TypeError):
            raise InputError(
                f"{shown} is not a baseline; make one with 'memtui {command} SOURCE --json'."
            ) from None
        if document.get("schema") != 1:
            raise InputError(
                f"{shown} has schema {quoted(document.get('schema'))}; upgrade memtui."
            )
        return rows

    def beside(self, rows: Sequence[Compared]) -> list[Compared]:
        """With `ratio_before`, for the rows that have one, and only one, match."""
        if self._path is None:
            return list(rows)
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

    def failures(self, rows: Mapping[str, Any]) -> list[str]:
        """Under --max-growth. A row with nothing to compare with has not passed."""
        if self._limit is None:
            return []
        failures = []
        for name, row in rows.items():
            if (factor := growth(row)) is None:
                failures.append(
                    f"the baseline has no row for {name}, so --max-growth cannot pass it"
                )
            elif factor > self._limit:
                failures.append(
                    f"the ratio of {name} grew from {words.number(row.ratio_before)} to"
                    f" {words.number(row.ratio)}, more than --max-growth {self._limit:g}"
                )
        return failures


def growth(row: Any) -> float | None:
    """How many times larger the ratio has become."""
    if (before := row.ratio_before) is None:
        return None
    is_exponential = not hasattr(row, "beta") or row.beta is not None  # a head has no β
    floor = 1e-300 if is_exponential else ROUNDING_ERROR
    return 1.0 if row.ratio == before else max(row.ratio, floor) / max(before, floor)


def growth_table(rows: Mapping[str, Any], noun: str) -> Table:
    """For rows by name. Empty without a baseline."""
    cells = [
        [
            name,
            words.number(row.ratio_before),
            words.number(row.ratio),
            "new" if (factor := growth(row)) is None else f"×{words.number(factor)}",
        ]
        for name, row in rows.items()
    ]
    is_compared = any(row.ratio_before is not None for row in rows.values())
    header = [f"<{noun}", "before", "now", "growth"]
    return Table(header, cells if is_compared else [], "The ratio, beside the baseline")
