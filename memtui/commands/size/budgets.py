"""Compare stores over many byte budgets, and find where one overtakes another."""

import math
import string
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import combinations, pairwise
from typing import NamedTuple

from memtui.commands.size.question import Size, SizeQuestion
from memtui.core import words
from memtui.core.chart import THEORY_SWATCH, Axis, Curves, Mark, Point, Series, axis_around
from memtui.core.report import Table
from memtui.core.words import DIM, Cell
from memtui.experiments.settings import Settings
from memtui.progress import Progress, silent

SizeByBudget = Mapping[int, Size]  # by budget, ascending

_CLEAR_LEAD, _CLEAR_LEAD_IN_THEORY = 1.1, 1.01
MEASURED, EXTRAPOLATED, AT_LIMIT, CROSSING = "*", "~", "△", "×"
_HALVINGS = 9  # bisection steps: enough to narrow a 3- to 100-fold range to two digits


class Crossing(NamedTuple):
    rising: Settings
    passed: Settings
    behind_at: int  # the budgets at which `rising` is behind and ahead
    ahead_at: int
    bytes: float  # the estimated crossing, between those budgets
    memories: float
    is_theory: bool


def lead(one: Size, other: Size) -> int:
    """Return 1 if `one` clearly holds more memories, −1 if `other` does, and otherwise 0.

    Clearly is by over 10% (1% if both are theory) and by over one memory. A row that is `at_limit`
    is only a lower bound, so it never counts as behind.
    """
    margin = _CLEAR_LEAD_IN_THEORY if one.method == other.method == "theory" else _CLEAR_LEAD
    for sign, more, fewer in ((1, one, other), (-1, other, one)):
        if more.memories > max(fewer.memories * margin, fewer.memories + 1) and not fewer.at_limit:
            return sign
    return 0


def _between(
    curves: Mapping[Settings, SizeByBudget], a: Settings, b: Settings
) -> Iterator[Crossing]:
    leads = [(at, lead(curves[a][at], curves[b][at])) for at in curves[a] if at in curves[b]]
    for (low, before), (high, after) in pairwise(each for each in leads if each[1]):
        if before != after:
            rising, passed = (a, b) if after > 0 else (b, a)
            (r0, r1), (p0, p1) = (
                [math.log(max(curves[each][at].memories, 0.5)) for at in (low, high)]
                for each in (rising, passed)
            )
            share = (p0 - r0) / (p0 - r0 + r1 - p1)
            place = low * (high / low) ** share, math.exp(r0 + share * (r1 - r0))
            is_theory = curves[a][low].method == curves[b][low].method == "theory"
            yield Crossing(rising, passed, low, high, *place, is_theory)


def crossings(curves: Mapping[Settings, SizeByBudget]) -> list[Crossing]:
    """Return where one store overtakes another, by log-log interpolation, smallest budget first."""
    found = (each for pair in combinations(curves, 2) for each in _between(curves, *pair))
    return sorted(found, key=lambda each: each.bytes)


def refined(crossing: Crossing, target: float, progress: Progress = silent) -> Crossing:
    """Return the crossing located more exactly, by bisection with `size` on both stores.

    `target` is the highest ratio allowed, as in --max-ratio.
    """
    low, high = crossing.behind_at, crossing.ahead_at
    for step in range(_HALVINGS):
        middle = round(math.sqrt(low * high))
        rising, passed = (
            SizeQuestion(**each.chosen(), bytes=middle, max_ratio=target).ask().rows[0].memories
            for each in (crossing.rising, crossing.passed)
        )
        low, high = (low, middle) if rising > passed else (middle, high)
        progress((step + 1) / _HALVINGS)
    return crossing._replace(bytes=high, memories=rising)


class BudgetCurve(NamedTuple):
    name: str
    sizes: SizeByBudget
    style: str
    is_picked: bool
    missing: str = "…"  # shown for a budget that has no row


def _letters(names: Sequence[str]) -> dict[str, str]:
    """Give each name a letter for its marker, from the name itself if one is still free.

    "x" is never given, because it marks crossings.
    """
    chosen: dict[str, str] = {}
    for name in names:
        free = set(string.ascii_lowercase) - {"x", *chosen.values()}
        chosen[name] = next((c for c in name.lower() + string.ascii_lowercase if c in free), "z")
    return chosen


def _roughly(size: float) -> str:
    return words.size_in_bytes(float(f"{size:.2g}"))


def _place(crossing: Crossing) -> str:
    if crossing.is_theory:
        return f"at {_roughly(crossing.bytes)}"
    low, high = map(words.size_in_bytes, (crossing.behind_at, crossing.ahead_at))
    return f"between {low} and {high}"


def left_out(points: Iterable[Settings]) -> list[str]:
    names = dict.fromkeys(point.store.name for point in points if point.store.bytes_to_write(2))
    extra = "the d_k × d_k matrix that it needs to keep adding memories"
    return [f"{name}'s bytes leave out {extra}" for name in names]


def sentences(found: Sequence[Crossing]) -> list[str]:
    return [
        f"{each.rising.store.name} passes {each.passed.store.name} {_place(each)}."
        for each in found
    ]


def verdict(sizes: Mapping[str, Size | None], budget: int) -> str:
    """Say which stores hold the most in `budget` bytes. A store with no result yet maps to None."""
    here, within = {name: size for name, size in sizes.items() if size}, words.size_in_bytes(budget)
    if not here:
        return f"what each store holds in {within} is being worked out"
    best = max(here.values(), key=lambda size: size.memories)
    first = [name for name, size in here.items() if lead(best, size) == 0 and not size.at_limit]
    first = first or [best.store]
    text = f"{words.joined(first)} {'holds' if len(first) == 1 else 'hold'} the most in {within}"
    if best.memories <= 1:
        text = f"no store holds more than one memory in {within}"
    if len(here) < len(sizes) or any(size.at_limit for size in here.values()):
        return f"{text}, of those known"
    how = {"theory": "in theory", "measured": "as measured"}.get(best.method, "by extrapolation")
    return text if best.memories <= 1 else f"{text}: {best.memories:,} memories, {how}"


def _point(budget: float, memories: float) -> Point:
    """Return (budget in bytes, memories per MB), which separates stores better than a count."""
    return budget, memories / (budget / 1e6)


def _series(curve: BudgetCurve, letter: str) -> Series:
    """Return one store's memories per MB by budget: a line if all is theory, otherwise markers.

    A marker is `letter`, in upper case if measured, or AT_LIMIT if the size is only a lower bound.
    Budgets that hold no memory are left out.
    """
    held = {budget: size for budget, size in curve.sizes.items() if size.memories}
    points = [_point(budget, size.memories) for budget, size in held.items()]
    series = Series(curve.name, style=curve.style, is_picked=curve.is_picked)
    if all(size.method == "theory" for size in held.values()):
        return series._replace(theory=points)
    markers = (
        AT_LIMIT if size.at_limit else letter.upper() if size.method == "measured" else letter
        for size in held.values()
    )
    note = " or ".join(dict.fromkeys("at least" if s.at_limit else s.method for s in held.values()))
    return series._replace(points=points, marker="".join(markers), note=note)


def _mark(crossing: Crossing, cursor: int | None) -> Mark:
    text = _roughly(crossing.bytes) if crossing.is_theory else f"~{_roughly(crossing.bytes)}"
    text = "" if cursor and text == words.size_in_bytes(cursor) else text  # the cursor says it
    return Mark(_point(crossing.bytes, max(crossing.memories, 1)), CROSSING, "bold reverse", text)


def chart(
    title: str,
    curves: Sequence[BudgetCurve],
    found: Sequence[Crossing],
    span: tuple[int, int],
    budget: int | None = None,
) -> Curves:
    letters = _letters([curve.name for curve in sorted(curves, key=lambda c: c.is_picked)])
    every = [size for curve in curves for size in curve.sizes.values()]
    powers = range(math.ceil(math.log10(span[0])), math.floor(math.log10(span[1])) + 1)
    ticks = [(10**n, words.size_in_bytes(10**n)) for n in sorted(powers, key=lambda n: n % 3)]
    ticks += [(end, words.size_in_bytes(end)) for end in span if len(ticks) < 2]

    def marked(method: str) -> str:
        """Return the letters of the stores that have a size found by this method."""
        has = (c for c in curves if any(size.method == method for size in c.sizes.values()))
        return " ".join(letters[curve.name] for curve in has)

    symbols = {
        f"{THEORY_SWATCH} theory": any(size.method == "theory" for size in every),
        f"{marked('measured').upper()} measured": marked("measured"),
        f"{marked('extrapolated').lower()} extrapolated": marked("extrapolated"),
        f"{AT_LIMIT} or more": any(size.at_limit for size in every),
        f"{CROSSING} one passes another": bool(found),
    }
    series = [_series(curve, letters[curve.name]) for curve in curves]
    heights = [y for each in series for _, y in each.theory or each.points]
    return Curves(
        title,
        Axis("bytes", *span, ticks),
        axis_around("memories per MB", heights),
        series,
        [_mark(crossing, budget) for crossing in found],
        cursor=(budget, words.size_in_bytes(budget)) if budget else None,
        has_names=True,
        key=[[(symbol, DIM)] for symbol, is_used in symbols.items() if is_used],
    )


def table(curves: Sequence[BudgetCurve], budget: int, is_narrow: bool) -> Table:
    cells: list[list[Cell]] = []
    for curve in curves:
        name = curve.name[:8], f"{curve.style} bold reverse" if curve.is_picked else curve.style
        if (size := curve.sizes.get(budget)) is None:
            cells.append([name, (curve.missing, DIM), "", ""])
            continue
        mark = {"theory": "", "measured": MEASURED}.get(size.method, EXTRAPOLATED)
        mark = ("!" if size.undersampled else "") + (AT_LIMIT if size.at_limit else mark)
        held, key_dim = (
            f"{count:,}" if count < (1e5 if is_narrow else 1e7) else words.short_count(count)
            for count in (size.memories, size.key_dim)
        )
        cells.append([name, mark + held, key_dim if size.memories else "", (size.method, DIM)])
    return Table(["<store", "M", "d_k", "<by"], cells)
