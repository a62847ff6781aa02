import itertools
import math
import re

import pytest

from memtui.core.chart import RatioMap
from memtui.draw.maps import printed_map, ratio_map
from memtui.draw.pen import Pen, length, plain


def model(layers, heads, medians=()):
    return dict.fromkeys(itertools.product(range(layers), range(heads)), 50.0) | dict(medians)


def chart_of(medians, picked=None):
    return RatioMap("", "head", "layer", medians, "median", picked=picked)


def head_map(pen, medians, width, height=None, picked=None):
    """Without the legend."""
    chart = chart_of(medians, picked)
    lines = ratio_map(pen, chart, width, height) if height else printed_map(pen, chart, width)
    assert height is None or len(lines) <= height
    return [line for line in lines if not re.search("median|<|≥|>=|^$", plain([line]))]


def test_each_decade_of_the_median_has_a_glyph_that_the_legend_names():
    medians = [0, 0.01, 0.999, 1, 10, math.inf]
    rows = model(1, 6, {(0, head): median for head, median in enumerate(medians)})
    assert plain(head_map(Pen(), rows, 14)) == "  0 1 2 3 4 5\n0 █ ▓ ▒ ░ · ·"
    assert plain(head_map(Pen(True), rows, 14)) == "  0 1 2 3 4 5\n0 # * + : . ."
    assert (
        plain(printed_map(Pen(True), chart_of(rows), 80)[-1:])
        == "median  # <0.01  * <0.1  + <1  : <10  . >=10"
    )


def test_the_picked_head_is_bracketed_and_keeps_its_shade():
    lines = head_map(Pen(True), model(2, 3, {(1, 2): 0.5}), 12, 10, (1, 2))
    assert plain(lines).splitlines() == ["  0  1  2", "0 .. .. ..", "1 .. ..[++]"]


@pytest.mark.parametrize("picked", [(0, 0), (40, 31), (79, 63)])
@pytest.mark.parametrize("width", [24, 76])
def test_a_large_map_scrolls_to_the_picked_head(picked, width):
    lines = head_map(Pen(True), model(80, 64), width, 20, picked)
    numbers, *rows, where = plain(lines).splitlines()
    [row] = [row for row in rows if "@" in row]
    assert len(lines) >= 18 and max(map(length, lines)) <= width
    assert int(row.split()[0]) == picked[0] and "/80" in where
    assert numbers[row.index("@") :].split()[0] == str(picked[1])


@pytest.mark.parametrize(("layers", "heads"), [(1, 1), (30, 9), (80, 64), (5, 128)])
@pytest.mark.parametrize("width", [40, 80, 200])
def test_without_a_height_every_head_is_shown_once(layers, heads, width):
    rows = model(layers, heads, {(layers - 1, heads - 1): 0})
    lines = head_map(Pen(True), rows, width)
    size = plain(lines).count("#")
    assert size in (1, 2) and plain(lines).count(".") == size * (layers * heads - 1)
    assert max(map(length, lines)) <= width


def test_a_few_layers_get_taller_cells_in_a_large_pane():
    rows = model(6, 12, {(3, 10): 0})
    assert [plain(head_map(Pen(), rows, *size)).count("█") for size in ((37, 9), (86, 45))] == [
        1,
        18,
    ]


def test_many_narrow_layers_are_packed_side_by_side():
    assert len(head_map(Pen(), model(30, 9), 80)) == 16
