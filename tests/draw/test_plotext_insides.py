"""If this fails, plotext has moved something: mend memtui/draw/grid.py."""

import pytest

from memtui.draw.grid import _cells


@pytest.mark.parametrize(
    ("points", "cells"),
    [
        ([(0, 0)], [(0, 0, "⠐")]),
        ([(-0.25, 0.375), (1.25, 0.375)], [(0, 0, "⠉"), (1, 0, "⠉")]),
        ([(999.25, -0.375), (999.25, 1.375)], [(999, 0, "⢸"), (999, 1, "⢸")]),
    ],
)
def test_a_line_is_braille_from_the_bottom_left_corner(points, cells):
    assert sorted(_cells(tuple(points))) == cells
