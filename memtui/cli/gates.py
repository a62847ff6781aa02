"""Limits that turn a command into a check: it lists every failure, and exits 1."""

from collections.abc import Mapping

from memtui.cli.output import say
from memtui.cli.parser import Request
from memtui.errors import InputError
from memtui.experiments.accepted import parse_max_ratio
from memtui.experiments.baseline import growth
from memtui.options.declaring import flag
from memtui.render import words
from memtui.results import Analysis, Head, Measurement, most_fail


def take_limit(request: Request, name: str) -> float | None:
    given = request.options.pop(name, None)
    return None if given is None else parse_max_ratio(flag(name), given)


def take_max_growth(request: Request) -> float | None:
    if "max_growth" in request.options and "baseline" not in request.options:
        raise InputError("--max-growth is against an earlier run; add --baseline FILE.")
    return take_limit(request, "max_growth")


def too_high(limit: float | None, rows: Mapping[str, Analysis | Measurement]) -> list[str]:
    """The faults under --max-ratio, for rows by the name of what they belong to."""
    faults = []
    for name, row in rows.items() if limit else ():
        if limit and not row.ratio <= limit:
            ratio = words.number(row.ratio, 4)
            faults.append(f"the ratio of {name}, {ratio}, is above --max-ratio {limit:g}")
        elif most_fail(row.failed_share):
            failed = words.percent(row.failed_share)
            faults.append(f"{failed} of the queries to {name} fail, which no --max-ratio allows")
    return faults


def grown(limit: float | None, rows: Mapping[str, Analysis | Head]) -> list[str]:
    """The faults under --max-growth. A row with nothing to compare with has not passed."""
    faults = []
    for name, row in rows.items() if limit else ():
        if (factor := growth(row)) is None:
            faults.append(f"the baseline has no row for {name}, so --max-growth cannot pass it")
        elif limit and factor > limit:
            faults.append(
                f"the ratio of {name} grew from {words.number(row.ratio_before)} to"
                f" {words.number(row.ratio)}, more than --max-growth {limit:g}"
            )
    return faults


def status(request: Request, faults: list[str]) -> int:
    say(request, faults)
    return int(bool(faults))
