"""Limits that turn a command into a check, and the earlier run that one of them is against."""

import json
import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from memtui.core import words
from memtui.core.question import Question
from memtui.core.report import Note, Table
from memtui.errors import InputError, quoted
from memtui.experiments.rows import most_fail
from memtui.options.declaring import as_typed, flag
from memtui.sources.text import FilePath, read_text

Item = TypeVar("Item")
_AGAINST_A_BASELINE = ("max_growth", "max_change")


def given(question: Question) -> list[str]:
    """The gates that a question has, as flags."""
    names = ("max_ratio", "max_missed", *_AGAINST_A_BASELINE)
    return [flag(name) for name in names if name in question.given]


def check_has_baseline(question: Question) -> None:
    for name in _AGAINST_A_BASELINE:
        if name in question.given and "baseline" not in question.given:
            raise InputError(f"{flag(name)} is against an earlier run; add --baseline.")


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


class Baseline(NamedTuple):
    """An earlier --json output."""

    settings: Mapping[str, Any]
    rows: Sequence[Mapping[str, Any]]
    runs: Sequence[Mapping[str, Any]] = ()
    shapes: Mapping[str, tuple[int, ...]] | None = None  # of a checkpoint's tensors


def read_baseline(path: FilePath, command: str, kinds: Mapping[str, Any]) -> Baseline:
    """Before the work starts, so that a wrong file is refused at once. `kinds` are its fields'."""
    text, ratio = read_text(path, "JSON"), int | float | None
    kinds = {"ratio": ratio, "ratio_median": ratio, **kinds}
    try:
        document = json.loads(text)
        baseline = Baseline(
            dict(document.get("settings", {})),
            list(document["rows"]),
            list(map(dict, document.get("runs", ()))),
            {name: tuple(shape) for name, shape in document.get("shapes", {}).items()} or None,
        )
        for row in baseline.rows:
            if not all(isinstance(row[name], kind) for name, kind in kinds.items()):
                raise TypeError
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InputError(
            f"{quoted(path)} is not a baseline; make one with 'memtui {command} SOURCE --json'."
        ) from None
    if (schema := document.get("schema")) != 1:
        raise InputError(f"{quoted(path)} has schema {quoted(schema)}; upgrade memtui.")
    return baseline


def figure(row: Mapping[str, Any], name: str) -> float:
    return math.inf if row[name] is None else float(row[name])  # JSON has no infinity


def match_baseline(
    new: Sequence[Item],
    old: Sequence[Item],
    *identities: Callable[[Item], Hashable],
    must_be_unique: bool = True,
) -> list[Item | None]:
    """Return the old item that matches each new one, or None. Earlier `identities` win.

    An identity that two items on one side share matches nothing, unless `must_be_unique` is off.
    The first such old item is then the match.
    """
    matches: list[Item | None] = [None] * len(new)
    for identity in identities:
        found = {identity(each): each for each in reversed(old)}
        if must_be_unique:
            before, now = (Counter(map(identity, side)) for side in (old, new))
            found = {key: each for key, each in found.items() if before[key] == now[key] == 1}
        matches = [was or found.get(identity(each)) for was, each in zip(matches, new, strict=True)]
    return matches


def nothing_matches(path: object) -> InputError:
    return InputError(
        f"no row of {quoted(path)} matches these; make it with the same stores, layers and input."
    )


def difference(name: str, then: Any, now: Any) -> str:
    """How a baseline's setting differs, in words that follow "measured"."""

    def said(value: Any) -> str:
        if value is None or value is False:
            return f"no {flag(name)}"
        return flag(name) if value is True else f"{flag(name)} {as_typed(value)}"

    return f"with {said(then)}, and these with {said(now)}"


def on_differences(question: Question, differences: Sequence[str]) -> list[str]:
    """A gate refuses a baseline of other settings. Without one, this is a note on it."""
    if differences and (limits := given(question)):
        raise InputError(
            f"the baseline was measured {differences[0]}, so {limits[0]} cannot judge by it; use"
            " the same settings, or make it again."
        )
    return [f"the baseline was measured {each}" for each in differences]


def warnings(remarks: Sequence[str]) -> list[Note]:
    return [Note(f"Note: {remark}.", words.WARNING) for remark in remarks]


class Growth(NamedTuple):
    before: float | None  # None where the baseline has no such row
    now: float
    floor: float = 1e-300  # under this, a figure is rounding error

    @property
    def factor(self) -> float | None:
        if self.before is None:
            return None
        if self.now == self.before:
            return 1.0
        return max(self.now, self.floor) / max(self.before, self.floor)


def grown(limit: float | None, noun: str, figures: Mapping[str, Growth]) -> list[str]:
    """The failures under --max-growth. A row with nothing to compare with has not passed."""
    if limit is None:
        return []
    failures = []
    for name, growth in figures.items():
        if growth.factor is None:
            failures.append(f"the baseline has no row for {name}, so --max-growth cannot pass it")
        elif not growth.factor <= limit:
            failures.append(
                f"the {noun} of {name} grew from {words.number(growth.before)} to"
                f" {words.number(growth.now)}, more than --max-growth {limit:g}"
            )
    return failures


def growth_table(noun: str, figures: Mapping[str, Growth]) -> Table:
    """Empty without a baseline."""
    cells = [
        [
            name,
            words.number(growth.before),
            words.number(growth.now),
            "new" if growth.factor is None else f"×{words.number(growth.factor)}",
        ]
        for name, growth in figures.items()
    ]
    is_compared = any(growth.before is not None for growth in figures.values())
    header = ["<", "before", "now", "growth"]
    return Table(header, cells if is_compared else [], f"The {noun}, beside the baseline")
