"""A ratio under rounded random values, from the ratio under exact ones."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from memtui.core.number_formats import UNROUNDED, rotation_for
from memtui.core.recall import Recall
from memtui.core.rounding import round_rows
from memtui.core.rows import row_dots
from memtui.experiments.settings import Settings
from memtui.experiments.trials import draw_of

_NUMBERS_ROUNDED = 2**20  # enough to know a format's error to about 0.1%


class ValueRounding(NamedTuple):
    """What a format does to a random unit value, as root mean squares."""

    length: float = 1.0
    error: float = 0.0

    @staticmethod
    def of(settings: Settings) -> "ValueRounding":
        name, width = settings.recipe.value_format, settings.recipe.value_dim
        if name == UNROUNDED:
            return ValueRounding()
        true = draw_of(settings, 0).values().read(0, _NUMBERS_ROUNDED // width)
        rotation = rotation_for(name, width, "d_v", settings.recipe.rotate)
        stored = round_rows(true, name, rotation, settings.sampling.threads)
        sizes = (math.sqrt(row_dots(rows, rows).mean()) for rows in (stored, stored - true))
        return ValueRounding(*sizes)

    def expected(self, exact: Recall) -> Recall:
        """Rounded values are still independent, with a mean of 0, so the squares still add."""
        if not self.error:
            return exact
        both = np.hypot(self.length * exact.interference, self.error * exact.signal)
        return replace(exact, interference=both)

    def fullness(self, exact_ratio: float) -> float:
        """The other memories' share of the ratio, against the room that rounding leaves them."""
        return exact_ratio * self.length / math.sqrt(1 - self.error**2)
