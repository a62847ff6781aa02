"""Tables of measurements and capacities."""

import math
from collections.abc import Mapping, Sequence

from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.render import words
from memtui.render.pen import ACCENT, DIM, WARNING, Cell, Line, Pen, length
from memtui.results import Capacity, Measurement

FLAG: Cell = ("!", WARNING)


def top1(row: Measurement) -> str:
    if row.top1 is None:
        return ""
    return f"{row.top1:.0%}" + (f" ± {row.top1_se:.0%}" if row.top1_se else "")


def measurement_table(pen: Pen, rows: Sequence[tuple[str, Measurement]]) -> list[Line]:
    header = ["<store", "M", "age", "β", "ratio", "<", "median", "fails", "top-1", "theory"]
    cells: list[list[Cell]] = [
        [
            name,
            f"{row.memories:,}",
            "" if row.age is None else f"{row.age:,}",
            f"{row.beta:.4g}" if row.beta_rule not in (None, "fixed") else "",
            words.with_error(row.ratio, row.ratio_se),
            FLAG if row.undersampled else "",
            words.number(row.ratio_median),
            words.percent(row.failed_share),
            top1(row),
            words.number(row.theory),
        ]
        for name, row in rows
    ]
    return pen.table(header, cells)


def measured_capacity(row: Capacity | str) -> Cell:
    """A capacity with its marks, or a word on why there is none."""
    if isinstance(row, str):
        return row, DIM
    if row.capacity is None:
        return row.method, DIM
    return (
        "!" * row.undersampled
        + "~" * (row.method == "extrapolated")
        + words.known(row.capacity, row.capacity_se)
    )


def capacity_table(
    pen: Pen,
    rows: Sequence[tuple[Cell, Settings, Capacity | str]],
    width: int,
    keep_all: bool = False,
) -> list[Line]:
    """Each row is (name, settings, what was found). Spare width goes to bars on a log scale."""
    cells: list[list[Cell]] = []
    sizes = []
    for name, settings, row in rows:
        size, error = (row.capacity, row.capacity_se) if isinstance(row, Capacity) else (None, None)
        sizes.append(size or 1)
        cells.append(
            [
                name,
                measured_capacity(row),
                (f"{max(error / size, 0.001):.1%}" if size and error and width >= 42 else "", DIM),
                words.count(theory.capacity(settings)),
                words.count(theory.rule_of_thumb(settings)),
            ]
        )
    header = ["<store", " measured", "±", "theory", "rule of thumb"]
    lines = pen.table(header, cells) if keep_all else pen.table(header, cells, width)
    room = width - length(lines[0]) - 2
    if room >= 10 and max(sizes) > 1:
        lines[0] += pen.line(("  log scale", DIM))
        for line, size, (name, _, _) in zip(lines[1:], sizes, rows, strict=True):
            bar = "━" * round(room * math.log(size) / math.log(max(sizes)))
            colour = ACCENT if isinstance(name, str) else name[1].split()[0]
            line += pen.line("  ", (bar, DIM if colour == "default" else colour))
    return lines


def _marks(rows: Sequence[Capacity]) -> list[tuple[str, str]]:
    """(short, long) notes on the marks that these rows carry."""
    notes = []
    if any(row.method == "extrapolated" for row in rows):
        notes.append(
            ("~ extrapolated", "~ extrapolated from the slope measured on a smaller store.")
        )
    if any(row.undersampled for row in rows):
        notes.append(
            ("! unsure", "! too few rare near neighbours were sampled, so this tends to read high.")
        )
    return notes


def capacity_marks(rows: Sequence[Capacity]) -> str:
    return "  ".join(short for short, _ in _marks(rows))


def capacity_notes(found: Mapping[Settings, Capacity]) -> list[str]:
    rows = list(found.values())
    notes = [long for _, long in _marks(rows)]
    if any(row.method == "not reached" and row.theory != math.inf for row in rows):
        notes.append(
            "not reached: the store was not full as far as was simulated. --max-memories looks"
            " further."
        )
    for store in {point.store.name: point.store for point in found}.values():
        own = [row for row in rows if row.store == store.name]
        if store.about.caveat and any(row.theory for row in own):
            notes.append(f"The theory is exact, but for {store.name}'s: {store.about.caveat}.")
        if store.has_uneven_signals:
            ages = ", ".join(words.count(row.horizon) for row in own)
            notes.append(
                f"{store.name} is full once half of its queries fail."
                + f" Its horizon, the age at which the ratio reaches 1: {ages}." * store.forgets
            )
    return notes
