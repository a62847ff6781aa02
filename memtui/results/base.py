"""What every result has."""

from dataclasses import dataclass, fields
from typing import Any, TypeVar

from memtui.results.notebook import html_table


def most_fail(failed_share: float) -> bool:
    """Then no verdict or gate passes, however low the strongest signals make the pooled ratio."""
    return failed_share > 0.5


@dataclass(frozen=True, kw_only=True)
class Result:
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


class Table(list[Row]):
    """A list of results, which a notebook shows as a table."""

    def _repr_html_(self) -> str:
        return html_table(self)


@dataclass(frozen=True, kw_only=True)
class Varied(Result):
    """The further settings that can differ between rows, where they have an effect."""

    value_dim: int | None
    lr: float | None
    decay: float | None
    window: int | None
    sinks: int | None
    top_k: int | None
    key_format: str | None
    value_format: str | None
    rotate: bool | None
