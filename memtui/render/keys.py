"""What `analyze` found about a user's keys."""

import math
from collections.abc import Callable, Sequence

from memtui.render import bars, words
from memtui.render.pen import BOLD, Cell, Line, Pen
from memtui.render.tables import FLAG
from memtui.results import Analysis, KeyGeometry


def main_row(rows: Sequence[Analysis]) -> Analysis:
    """The store to speak of when there is room for one: the nearest to a modern MLP."""
    return next((row for row in rows if row.store == "relu2"), rows[0])


def summary(rows: Sequence[Analysis]) -> str:
    row = main_row(rows)
    text = (
        f"As {row.store} memories, these {row.memories:,} keys interfere at"
        f" {words.number(row.ratio, 2)} of the signal (1 means recall fails), and"
        f" {words.percent(row.failed_share)} of them fail."
    )
    if row.capacity and row.capacity < math.inf and row.capacity_random:
        text += (
            f" Such a store would hold about {words.count(float(f'{row.capacity:.3g}'))} keys like"
            f" these, where it holds {words.count(float(f'{row.capacity_random:.3g}'))} random"
            " ones."
        )
    return text


def sampling(geometry: KeyGeometry) -> str:
    if geometry.queries == geometry.memories:
        return "exact over all pairs"
    return f"estimated from {geometry.queries:,} sampled queries against all keys"


def store_table(
    pen: Pen, rows: Sequence[Analysis], width: int = 10_000, chosen: str = ""
) -> list[Line]:
    header = ["<store", "ratio", "<", "median", "fails", "capacity", "random keys", "own values"]
    count = words.count
    if width < 70:
        header[5:7], count = ["holds", "random"], words.short_count
    cells: list[list[Cell]] = [
        [
            (row.store, "bold reverse" if row.store == chosen else ""),
            words.with_error(row.ratio, row.ratio_se),
            FLAG if row.undersampled else "",
            words.number(row.ratio_median),
            words.percent(row.failed_share),
            count(row.capacity),
            count(row.capacity_random),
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
                capacity = getattr(row, f"capacity_{variant}")
                line += [
                    words.number(getattr(row, f"ratio_{variant}")),
                    words.count(capacity),
                    _gain(row.capacity, capacity),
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


def _numbers(rows: Sequence[Analysis]) -> dict[str, str]:
    """Each tensor's number, as --layer or --head takes it."""
    return {row.tensor: str(n if row.layer is None else row.layer) for n, row in enumerate(rows)}


def _indices(row: Analysis) -> str:
    """A head's place, if there are several leading axes."""
    indices = row.tensor.rpartition("[")[2].rstrip("]")
    return indices if row.layer is None and "," in indices else ""


def overview_table(pen: Pen, rows: Sequence[Analysis]) -> list[Line]:
    """A line for each layer or head."""
    numbers = _numbers(rows)
    columns: dict[str, Callable[[Analysis], Cell]] = {
        "head" if rows[0].layer is None else "layer": lambda row: numbers[row.tensor],
        "at": _indices,
        "mean cos": lambda row: f"{row.mean_cosine:.3f}",
        "max cos": lambda row: f"{row.max_cosine:.3f}",
        "eff. rank": lambda row: f"{row.effective_rank:,.1f}",
        "ratio": lambda row: words.with_error(row.ratio, row.ratio_se),
        "<": lambda row: FLAG if row.undersampled else "",
        "median": lambda row: words.number(row.ratio_median),
        "fails": lambda row: words.percent(row.failed_share),
        "capacity": lambda row: words.count(row.capacity),
        "centered": lambda row: words.count(row.capacity_centered) if row.capacity_centered else "",
        "whitened": lambda row: words.count(row.capacity_whitened) if row.capacity_whitened else "",
        "own values": lambda row: (
            "" if row.ratio_values is None else words.number(row.ratio_values)
        ),
        "zero rows": lambda row: f"{row.dropped_rows:,}" if row.dropped_rows else "",
        "duplicates": lambda row: f"{row.duplicate_rows:,}" if row.duplicate_rows else "",
    }
    return pen.table(list(columns), [[cell(row) for cell in columns.values()] for row in rows])


def overview_chart(pen: Pen, rows: Sequence[Analysis], width: int) -> list[Line]:
    numbers = _numbers(rows)
    return bars.labelled_bars(
        pen, [(numbers[row.tensor], row.capacity or 0) for row in rows], width, 10
    )
