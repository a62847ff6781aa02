"""What `analyze` found about a user's keys."""

import math
from collections.abc import Callable, Mapping, Sequence

from rich.cells import cell_len, set_cell_size

from memtui.errors import printable
from memtui.experiments.baseline import growth
from memtui.render import bars, words
from memtui.render.pen import BAD, BOLD, Cell, Line, Pen, length
from memtui.render.tables import FLAG
from memtui.results import Analysis, Head, KeyGeometry, WorstKey
from memtui.stores import NEAREST, TYPICAL

_DECIDES = 1.25  # the factor on a capacity from which duplicates are said to decide it
_LABEL_WIDTH = 24


def main_row(rows: Sequence[Analysis]) -> Analysis:
    """The store to speak of when there is room for one."""
    wanted = NEAREST if rows[0].real_queries else TYPICAL
    return next((row for row in rows if row.store == wanted.name), rows[0])


def capacity(row: Analysis, value: float | None) -> str:
    """An extrapolation has three digits at best, and fewer if it is from a sample."""
    error = 2 * (row.ratio_se or 0) / (row.ratio or 1)
    return words.known(value, value * error if value and error > 0.003 else None)


def summary(rows: Sequence[Analysis]) -> str:
    row = main_row(rows)
    failing = words.percent(row.failed_share)
    who = f"{row.queries:,} {'sampled ' * row.sampled}real queries"
    if row.real_queries and row.store == NEAREST.name:
        return f"Searching these {row.memories:,} keys for the nearest, {failing} of {who} miss."
    text = (
        f"As {row.store} memories, these {row.memories:,} keys interfere at"
        f" {words.number(row.ratio, 2)} of the signal (1 means recall fails), and"
        f" {failing} of {who if row.real_queries else 'them'} fail."
    )
    if row.capacity and row.capacity < math.inf and row.capacity_random:
        text += (
            f" Such a store would hold about {capacity(row, row.capacity)} keys like these, where"
            f" it holds {words.known(row.capacity_random)} random ones."
        )
    return text


def duplicates_note(rows: Sequence[Analysis]) -> str:
    """Of the stores whose capacity a few repeated rows decide."""
    decided = [
        row
        for row in rows
        if row.capacity
        and row.capacity_distinct
        and row.capacity_distinct > _DECIDES * row.capacity
    ]
    if not decided:
        return ""
    row = main_row(decided)
    repeats = row.geometry.repeated_rows
    others = len({each.store for each in decided}) - 1
    return (
        f"{words.plural(repeats, 'duplicate row')} of"
        f" {printable(row.tensor)} decide{'s' * (repeats == 1)} the capacity: without"
        f" {'it' if repeats == 1 else 'them'}, {row.store} would hold"
        f" {capacity(row, row.capacity_distinct)} keys, not {capacity(row, row.capacity)}."
        + f" So it is for {words.plural(others, 'more store')}."
        * bool(others)
    )


def sampling(row: Analysis) -> str:
    if row.sampled:
        return f"estimated from {row.queries:,} sampled queries against all keys"
    return "exact over all pairs"


def reading(rows: Sequence[Analysis]) -> str:
    row = rows[0]
    notes = [*row.geometry.notes, *[sampling(row)] * row.sampled]
    return words.reading(row.tensor, row.memories, row.key_dim, row.dropped_rows, notes)


def _label(text: str | None, width: int) -> str:
    shown = printable(text or "")
    if cell_len(shown) <= width:
        return shown
    end = set_cell_size(shown[::-1], width // 2)[::-1]  # rivals often start alike
    return f"{set_cell_size(shown, width - 1 - width // 2)}…{end}"


def worst_table(
    pen: Pen, rows: Sequence[WorstKey], width: int, picked: int | None = None
) -> list[Line]:
    room = min(max((width - 44) // 2, 6), 2 * _LABEL_WIDTH)
    cells: list[list[Cell]] = [
        [
            "" if row.query is None else str(row.query),
            (str(row.row), "bold reverse" * (index == picked)),
            _label(row.label, room),
            (words.number(row.ratio), BAD if row.ratio >= 1 else ""),
            ("fails" * (row.ratio >= 1), BAD),
            words.NONE if row.rival is None else str(row.rival),
            _label(row.rival_label, room),
            "" if row.rival_cosine is None else f"{row.rival_cosine:.3f}",
        ]
        for index, row in enumerate(rows)
    ]
    return pen.table(["query", "row", "<label", "ratio", "<", "rival", "<label", "cosine"], cells)


def change_table(pen: Pen, rows: Mapping[str, Analysis | Head], noun: str) -> list[Line]:
    """Beside a baseline, for rows by name. Empty without one."""
    cells: list[list[Cell]] = [
        [
            name,
            words.number(row.ratio_before),
            words.number(row.ratio),
            "new" if (factor := growth(row)) is None else f"×{words.number(factor)}",
        ]
        for name, row in rows.items()
    ]
    if all(row.ratio_before is None for row in rows.values()):
        return []
    title = pen.line(("The ratio, beside the baseline", BOLD))
    return [title, *pen.table([f"<{noun}", "before", "now", "growth"], cells)]


def store_table(
    pen: Pen, rows: Sequence[Analysis], width: int = 10_000, chosen: str = ""
) -> list[Line]:
    header = ["<store", "ratio", "<", "median", "fails", "capacity", "random keys", "own values"]
    if is_narrow := width < 70:
        header[5:7] = ["holds", "random"]
    cells: list[list[Cell]] = [
        [
            (row.store, "bold reverse" if row.store == chosen else ""),
            words.with_error(row.ratio, row.ratio_se),
            FLAG if row.undersampled else "",
            words.number(row.ratio_median),
            words.percent(row.failed_share),
            words.short_count(row.capacity) if is_narrow else capacity(row, row.capacity),
            (words.short_count if is_narrow else words.known)(row.capacity_random),
            (
                ""
                if row.ratio_values is None
                else words.with_error(row.ratio_values, row.ratio_values_se)
            ),
        ]
        for row in rows
    ]
    return pen.table(header, cells, width)


def _gain(before: float | None, after: float | None) -> str:
    return f"×{words.number(after / before, 2)}" if before and after and before < math.inf else ""


def gain_table(pen: Pen, rows: Sequence[Analysis]) -> list[Line]:
    header, cells = ["<store"], [[row.store] for row in rows]
    for variant in ("centered", "whitened"):
        if getattr(rows[0], f"ratio_{variant}") is not None:
            header += [variant, "capacity", "gain"]
            for line, row in zip(cells, rows, strict=True):
                after = getattr(row, f"capacity_{variant}")
                line += [
                    words.number(getattr(row, f"ratio_{variant}")),
                    capacity(row, after),
                    _gain(row.capacity, after),
                ]
    title = pen.line(("The ratio and the capacity, with the keys changed", BOLD))
    return [title, *pen.table(header, cells)] if len(header) > 1 else []


def facts(geometry: KeyGeometry) -> list[tuple[str, str]]:
    at_least = "≥ " if geometry.queries < geometry.memories else ""
    listed = [
        ("mean cosine", f"{round(geometry.mean_cosine, 4) + 0:.4f}"),
        ("largest cosine", f"{at_least}{geometry.max_cosine:.4f}"),
        ("effective rank", f"{geometry.effective_rank:,.1f}"),
    ]
    counted = [
        ("zero rows dropped", geometry.dropped_rows),
        ("duplicate rows kept", geometry.duplicate_rows),
    ]
    return listed + [(name, f"{amount:,}") for name, amount in counted if amount]


def pair_table(pen: Pen, geometry: KeyGeometry, most: int) -> list[Line]:
    pairs = geometry.closest_pairs[:most]
    return pen.table(
        ["row", "row", "cosine"], [[str(a), str(b), f"{cosine:.4f}"] for a, b, cosine in pairs]
    )


def place(row: Analysis) -> str:
    """Where a matrix is in its source, as the options pick it."""
    named = {"layer": row.layer, "expert": row.expert, "head": row.head}
    numbers = [f"{name} {number}" for name, number in named.items() if number is not None]
    return " ".join([printable(row.stack)] * bool(row.stack) + numbers) or printable(row.tensor)


def _optional(number: int | None) -> str:
    return "" if number is None else str(number)


def overview_table(pen: Pen, rows: Sequence[Analysis], width: int) -> list[Line]:
    """A line for each layer, expert or head."""
    has_stacks = len({row.stack for row in rows}) > 1
    is_ambiguous = len(set(map(place, rows))) < len(rows)
    columns: dict[str, Callable[[Analysis], Cell]] = {
        "<stack": lambda row: printable(row.stack or "") * has_stacks,
        "layer": lambda row: _optional(row.layer),
        "expert": lambda row: _optional(row.expert),
        "head": lambda row: _optional(row.head),
        "at": lambda row: ",".join(map(str, at := row.geometry.place)) * (len(at) > 1),
        "mean cos": lambda row: f"{row.mean_cosine:.3f}",
        "max cos": lambda row: f"{row.max_cosine:.3f}",
        "eff. rank": lambda row: f"{row.effective_rank:,.1f}",
        "ratio": lambda row: words.with_error(row.ratio, row.ratio_se),
        "<": lambda row: FLAG if row.undersampled else "",
        "median": lambda row: words.number(row.ratio_median),
        "fails": lambda row: words.percent(row.failed_share),
        "capacity": lambda row: capacity(row, row.capacity),
        "centered": lambda row: (
            capacity(row, row.capacity_centered) if row.capacity_centered else ""
        ),
        "whitened": lambda row: (
            capacity(row, row.capacity_whitened) if row.capacity_whitened else ""
        ),
        "own values": lambda row: (
            "" if row.ratio_values is None else words.number(row.ratio_values)
        ),
        "zero rows": lambda row: f"{row.dropped_rows:,}" if row.dropped_rows else "",
        "duplicates": lambda row: f"{row.duplicate_rows:,}" if row.duplicate_rows else "",
        "<tensor": lambda row: printable(row.tensor) * is_ambiguous,
    }
    for least_needed in ("eff. rank", "mean cos", "max cos", ""):
        lines = pen.table(list(columns), [[cell(row) for cell in columns.values()] for row in rows])
        if length(lines[0]) > width:
            columns.pop(least_needed, None)
    return lines


def overview_chart(pen: Pen, rows: Sequence[Analysis], width: int) -> list[Line]:
    named = [
        (_optional(row.head if row.layer is None else row.layer), row.capacity or 0) for row in rows
    ]
    return bars.labelled_bars(pen, named, width, 10)
