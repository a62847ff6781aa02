"""An Answer is rows, notes, failures and a chart. The verdict is made once, when it is."""

import html
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from memtui.errors import printable

if TYPE_CHECKING:
    from memtui.core.chart import Chart
    from memtui.core.report import Report

_MOST_ROWS = 60


@dataclass(frozen=True, kw_only=True)
class Result:
    """A row. Its fields are its columns in JSON and CSV."""

    def as_dict(self) -> dict[str, Any]:
        """The columns, ready for a data frame."""
        return {name: getattr(self, name) for name in self.columns()}

    def _repr_html_(self) -> str:
        return html_table([self])

    @classmethod
    def columns(cls) -> list[str]:
        """A result's own come first: scripts may count on their places."""
        names = [each.name for each in fields(cls) if each.repr]
        return sorted(names, key=lambda name: name not in cls.__annotations__)


Row = TypeVar("Row", bound=Result)


class Results(list[Row]):
    """A list of results, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        return html_table(self)


@dataclass(frozen=True, eq=False)
class Answer(Generic[Row]):
    """The chart and the report are made only when they are wanted."""

    rows: Sequence[Row]
    failures: Sequence[str] = ()  # sentences; with any, the command exits 1
    chart: "Callable[[], Chart] | None" = None
    report: "Callable[[], Report] | None" = None  # for people; or else the rows and the chart
    notes: Sequence[str] = ()  # sentences that the rows depend on, and CSV has no room for
    extras: Mapping[str, Any] = field(default_factory=dict)  # for JSON, beside the rows
    settings: Mapping[str, Any] = field(default_factory=dict)  # that the question left open
    more_charts: "Callable[[], Sequence[Chart]]" = tuple  # a figure's further panels
    cases: Sequence[Any] = ()  # what each row is of, such as its Settings

    @property
    def by_case(self) -> dict[Any, Row]:
        return dict(zip(self.cases, self.rows, strict=True))


def html_table(rows: Sequence[Any]) -> str:
    """For a notebook, without the columns that are empty, or the middle of a long list."""

    def cell(value: Any) -> str:
        text = "" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)
        # Notebooks typeset what lies between dollars, and a span keeps them from pairing up.
        return html.escape(printable(text)[:200]).replace("$", "<span>$</span>")

    ends = _MOST_ROWS // 2
    shown = [*rows[:ends], *rows[ends:][-ends:]]
    names = [
        n
        for n in (rows[0].columns() if rows else [])
        if any(getattr(r, n, None) is not None for r in shown)
    ]
    lines = [
        "".join(f"<td>{cell(getattr(row, name, None))}</td>" for name in names) for row in shown
    ]
    if hidden := len(rows) - len(shown):
        lines.insert(ends, f'<td colspan="{len(names)}">… {hidden:,} more rows</td>')
    heading = "".join(f"<th>{name}</th>" for name in names)
    body = "".join(f"<tr>{line}</tr>" for line in lines)
    return f"<table><thead><tr>{heading}</tr></thead><tbody>{body}</tbody></table>"
