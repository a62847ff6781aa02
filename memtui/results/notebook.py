"""Results as a notebook shows them."""

import html
from collections.abc import Sequence
from typing import Any

from memtui.errors import printable

_MOST_ROWS = 60


def html_table(rows: Sequence[Any]) -> str:
    """Without the columns that are empty, or the middle of a long list."""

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
