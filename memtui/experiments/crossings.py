"""Where one store comes to hold more than another in the same bytes."""

import math
from collections.abc import Iterator, Mapping
from itertools import combinations, pairwise
from typing import NamedTuple

from memtui.experiments import sizing
from memtui.experiments.settings import Settings
from memtui.progress import Progress, silent
from memtui.results import Size

Sizes = Mapping[int, Size]  # by budget, ascending

_CLEAR_LEAD = {True: 1.01, False: 1.1}  # by whether both figures are theory
_HALVINGS = 9  # of a factor of 3 to 100: enough for two digits


class Crossing(NamedTuple):
    rising: Settings
    passed: Settings
    behind_at: int  # budgets
    ahead_at: int
    bytes: float  # between them
    memories: float
    is_theory: bool


def lead(one: Size, other: Size) -> int:
    """1 or −1 if one or the other clearly holds more. A figure at its limit may be too low."""
    margin = _CLEAR_LEAD[one.method == other.method == "theory"]
    for sign, more, fewer in ((1, one, other), (-1, other, one)):
        if more.memories > max(fewer.memories * margin, fewer.memories + 1) and not fewer.at_limit:
            return sign
    return 0


def _between(curves: Mapping[Settings, Sizes], a: Settings, b: Settings) -> Iterator[Crossing]:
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


def crossings(curves: Mapping[Settings, Sizes]) -> list[Crossing]:
    """Smallest first, each placed where the straight lines between the points meet."""
    found = (each for pair in combinations(curves, 2) for each in _between(curves, *pair))
    return sorted(found, key=lambda each: each.bytes)


def refined(crossing: Crossing, target: float, progress: Progress = silent) -> Crossing:
    """Placed by asking both stores in between."""
    low, high = crossing.behind_at, crossing.ahead_at
    for step in range(_HALVINGS):
        middle = round(math.sqrt(low * high))
        rising, passed = (
            sizing.most_within(each, middle, target).memories
            for each in (crossing.rising, crossing.passed)
        )
        low, high = (low, middle) if rising > passed else (middle, high)
        progress((step + 1) / _HALVINGS)
    return crossing._replace(bytes=high, memories=rising)
