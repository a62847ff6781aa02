import re

import pytest

from memtui.render.bars import weight_chart
from memtui.render.loglog import Axis, LogLog, Series
from memtui.render.pen import Pen, plain
from memtui.results import Profile


def rows_by_label(lines):
    """The plot's rows from the top, and the index of each labelled one."""
    parts = [re.split("[┤│]", line) for line in plain(lines).splitlines()[:-2]]
    return [row for _, row in parts], {label.strip(): i for i, (label, _) in enumerate(parts)}


@pytest.mark.parametrize("weight", [1.0, 0.5, 0.25, -0.25, -0.5, -1.0])
def test_a_bar_reaches_unbroken_from_zero_to_its_weight(weight):
    others = (0, 1, -1, weight)  # the first is the target's place
    lows, highs = (tuple(pick(w, 0) for w in others) for pick in (min, max))
    rows, labels = rows_by_label(weight_chart(Pen(), Profile(4, 0, lows, highs), 15, 11))
    zero, cells = labels["0"] + 1, round(4 * weight)
    filled = [index for index, row in enumerate(rows) if row[6:7] == "█"]
    assert filled == list(range(*sorted((zero, zero - cells))))


def test_points_land_on_their_ticks_and_outliers_at_the_edge():
    chart = LogLog(Pen(), 37, 11, Axis(0, 3), Axis(-2, 2))
    chart.add(Series([(1, 0.01), (10, 1), (100, 1e9), (1000, 0)], "o", ""))
    rows, labels = rows_by_label(chart.lines())
    marks = {
        (i, j): mark for i, row in enumerate(rows) for j, mark in enumerate(row) if mark != " "
    }
    assert marks == {
        (labels["0.01"], 0): "o",
        (labels["1"], 10): "o",
        (0, 20): "△",
        (len(rows) - 1, 30): "▽",
    }
