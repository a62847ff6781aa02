import itertools
import math
import random
import re
import string

import pytest

from memtui.commands.recall.answer import profile
from memtui.commands.recall.report import Profile, weights_chart
from memtui.core.chart import Axis, Bars, Curves, Mark, Series, look
from memtui.draw import bars, curves
from memtui.draw.pen import Pen, plain
from memtui.explorer.saving import open_state
from memtui.explorer.session import Session
from memtui.stores import LADDER, in_order

DEFAULT = open_state({}).settings


def weight_chart(pen, profile, width, height):
    return bars.weights(pen, weights_chart(profile), width, height)


def drawn(width, height, x, y, series=(), marks=(), level=None):
    """The axes run between these powers of ten."""
    x, y = (Axis("", 10.0**low, 10.0**high) for low, high in (x, y))
    return curves.draw(Pen(), Curves("", x, y, series, marks, level), width, height)


def rows_by_label(lines):
    """The plot's rows from the top, and the index of each labelled one."""
    parts = [re.split("[┤│]", line) for line in plain(lines).splitlines()]
    parts = [part for part in parts if len(part) == 2]
    return [row for _, row in parts], {label.strip(): i for i, (label, _) in enumerate(parts)}


def cells(lines):
    """(row, column, glyph) of everything inside the axes."""
    rows, _ = rows_by_label(lines)
    return [(i, j, glyph) for i, row in enumerate(rows) for j, glyph in enumerate(row)]


def profile_of(weights, target=0, **more):
    others = [0 if index == target else weight for index, weight in enumerate(weights)]
    lows, highs = (tuple(pick(w, 0) for w in others) for pick in (min, max))
    return Profile(len(weights), target, lows, highs, **more)


def ink(rows, column):
    """The top and the bottom of a column's bar, in rows down from the middle of the first."""
    parts = {glyph: (0.5 - n / 8, 0.5) for n, glyph in enumerate("▁▂▃▄▅▆▇█", start=1)}
    parts |= {"▀": (-0.5, 0), "─": (0, 0), "·": (0, 0)}
    found = [
        [i + edge for edge in parts[row[column]]]
        for i, row in enumerate(rows)
        if row[column : column + 1] in parts
    ]
    assert all(above[1] == below[0] for above, below in itertools.pairwise(found)), "broken"
    return found[0][0], found[-1][1]


@pytest.mark.parametrize("seed", range(40))
def test_bars_have_one_width_and_reach_from_the_label_0_to_their_weight(seed):
    draw = random.Random(seed)
    width, height, reach = draw.randint(30, 120), draw.randint(8, 30), draw.choice([0.3, 1, 1.5])
    count = draw.randint(2, width - 7)
    weights = [1, *(draw.uniform(-reach, reach) for _ in range(count - 1))]
    lines = weight_chart(Pen(), profile_of(weights), width, height)
    rows, labels = rows_by_label(lines)
    zero, unit = labels["0"], labels["0"] - labels["1"]
    for label, row in labels.items():
        assert not label or float(label) == pytest.approx((zero - row) / unit, abs=0.006)
    coloured = [bool(part.style and part.style.color) for part in lines[zero] for _ in part.text]
    columns = [column for column, is_bar in enumerate(coloured[6:]) if is_bar]
    thick, spare = divmod(len(columns), count)
    assert thick
    assert not spare
    for index, column in enumerate(columns):
        top, bottom = ink(rows, column)
        start, end = (bottom, top) if weights[index // thick] > 0 else (top, bottom)
        assert start == zero
        assert (zero - end) == pytest.approx(weights[index // thick] * unit, abs=0.32)


@pytest.mark.parametrize("count", [1, 5, 12, 30, 47])
def test_labelled_bars_stand_on_0_and_the_tallest_reaches_its_tick(count):
    lines = bars.labelled(
        Pen(), Bars("", "", "", list(map(str, range(count))), [8.0] * count), 60, 10
    )
    rows, labels = rows_by_label(lines)
    found = re.findall("█+", rows[labels["0"] - 1])
    assert len(set(found)) == 1
    assert len(found) == count or found == ["█" * count]
    assert ink(rows, 0) == (labels["8"], labels["0"])


def test_a_target_outside_the_window_has_no_bar():
    found = profile(DEFAULT.but(store="window", memories=100, age=50))
    assert (found.target_has_weight, max(found.highs)) == (False, 1)
    rows, labels = rows_by_label(weight_chart(Pen(), found, 120, 12))
    assert "▼ target: 0" in rows[labels["0"] - 1]
    assert ink(rows, rows[labels["0"] - 1].index("▼")) == (labels["0"], labels["0"])
    assert "has none" in str(weights_chart(found).key)


def test_0_keeps_its_label_when_the_target_is_dwarfed():
    _, labels = rows_by_label(weight_chart(Pen(), profile_of([1, 5000]), 40, 10))
    assert "0" in labels
    assert "1" not in labels


@pytest.mark.parametrize("seed", range(60))
def test_a_point_is_on_its_side_of_the_level_and_ticks_are_true(seed):
    draw = random.Random(seed)
    y, height = (-draw.randint(1, 24) / 2, draw.randint(1, 12) / 2), draw.randint(5, 40)
    values = [0.69, 0.94, 1, 1.06, 1.4, *(10 ** draw.uniform(*y) for _ in range(25))]
    points = [(100.0**n, value) for n, value in enumerate(values)]
    marks = [Mark(point, "●") for point in points[1::2]]
    lines = drawn(66, height, (0, 59), y, [Series("", points[::2], marker="●")], marks, level=1)
    _, labels = rows_by_label(lines)
    placed = sorted((j, i) for i, j, glyph in cells(lines) if glyph == "●")
    scale, _ = curves._on_rows(curves._Scale(*y), height - 2)
    level, a_row = labels["1"], (scale.high - scale.low) / (height - 3)
    for value, (_, row) in zip(values, placed, strict=True):
        side = 0 if abs(value - 1) <= 0.05 else 1 if value > 1 else -1
        assert (row < level) - (row > level) == side or (not side and a_row < 0.05)
        for label in (label for label, at in labels.items() if label and at == row):
            tick = float(label.replace("k", "e3").replace("M", "e6").replace("G", "e9"))
            assert abs(math.log10(value / tick)) <= a_row / 2 + 1e-9


def test_a_flat_line_near_the_level_does_not_replace_it():
    flat = Series("", theory=[(1, 0.8), (100, 0.8)])
    rows, labels = rows_by_label(drawn(40, 9, (0, 2), (-2, 1), [flat], level=1))
    assert set(rows[labels["1"]]) == {"╌"}
    assert len(rows[labels["1"] + 1].strip()) > 30


@pytest.mark.parametrize("seed", range(10))
def test_letters_never_touch_and_never_move(seed):
    draw = random.Random(seed)
    columns = {letter: draw.randrange(21) for letter in string.ascii_lowercase}
    marks = [Mark((10.0**column, 10), letter) for letter, column in columns.items()]
    rows, labels = rows_by_label(drawn(27, 7, (0, 20), (0, 2), marks=marks))
    row = rows[labels["10"]]
    assert not re.search("[a-z]{2}", row)
    assert {j for j, glyph in enumerate(row) if glyph != " "} == set(columns.values())
    assert all(columns[glyph] == j for j, glyph in enumerate(row) if glyph.isalpha())


def test_no_colour_is_given_twice():
    colours = [colour for _, colour in map(look, range(30)) if colour != "default"]
    assert len(colours) == len(set(colours)) > 4


def test_the_ladder_names_the_picked_store_and_no_names_touch():
    session = Session(open_state({"view": "ladder"}), Pen())
    names = [store.name for store in in_order(*LADDER)]
    for name, flipped, (width, height) in itertools.product(
        names, (False, True), [(80, 24), (110, 30)]
    ):
        if name == "delta":  # without a theory it has no line until it is measured
            continue
        session.state = session.state.with_value("store", name).but(flipped=flipped)
        frame = plain(session.frame(width, height)).splitlines()[2:-4]
        inside = " ".join(re.split("[┤│]", line)[-2] for line in frame if line[-1] == "│")
        words = re.findall("[a-z0-9]+", inside)
        assert name in words
        assert len(words) == len(set(words)) >= 3
        assert set(words) <= set(names)


def test_outers_formula_shows_its_decay():
    decayed = DEFAULT.but(decay=0.9)
    assert "γ^age" in decayed.store.about.formula
    assert decayed.but(decay=1).store.about.formula == "Vᵀ Kx"


def test_points_land_on_their_ticks_and_outliers_at_the_edge():
    series = Series("", [(1, 0.01), (10, 1), (100, 1e9), (1000, 0)], marker="o")
    rows, labels = rows_by_label(drawn(37, 11, (0, 3), (-2, 2), [series]))
    marks = {
        (i, j): mark for i, row in enumerate(rows) for j, mark in enumerate(row) if mark != " "
    }
    assert marks == {
        (labels["0.01"], 0): "o",
        (labels["1"], 10): "o",
        (0, 20): "△",
        (len(rows) - 1, 30): "▽",
    }
