"""Rules that raise β with the length of the context."""

import math
from collections.abc import Callable
from typing import NamedTuple

MAX_BETA = 10_000


class Rule(NamedTuple):
    formula: str
    factor: Callable[[float, int], float]  # of β₀, given M and the reference length L


RULES = {
    "fixed": Rule("β₀", lambda m, length: 1.0),
    "su": Rule("β₀ ln M / ln L", lambda m, length: math.log(m, length)),
    "logn": Rule("β₀ max(1, ln M / ln L)", lambda m, length: max(1.0, math.log(m, length))),
    "yarn": Rule(
        "β₀ max(1, 0.1 ln(M/L) + 1)²",
        lambda m, length: max(1.0, 0.1 * math.log(m / length) + 1) ** 2,
    ),
}
