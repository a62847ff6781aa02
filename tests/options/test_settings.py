import numpy as np
import pytest

import naive
from memtui.commands.sweep.question import SweepQuestion
from memtui.errors import InputError
from memtui.experiments.settings import OPTIONS, Settings
from memtui.stores.registry import LADDER, STORES


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("2048", 2048),
        ("2_048", 2048),
        ("2,048", 2048),
        ("2k", 2000),
        ("1.5M", 1_500_000),
        ("1.001k", 1001),
        ("1e6", 10**6),
        ("2^20", 2**20),
        (1e3, 1000),
        (np.int64(7), 7),
    ],
)
def test_ways_to_write_a_number(text, number):
    assert Settings.of(memories=text).memories == number


def test_store_names_take_aliases_in_any_case():
    assert [Settings.of(name).store.name for name in ("Linear", "MLP", " attention", "ReLU3")] == [
        "outer",
        "relu2",
        "softmax",
        "relu3",
    ]


@pytest.mark.parametrize(
    "options",
    [
        *(
            {"memories": bad}
            for bad in (
                0,
                -1,
                "abc",
                "",
                1.5,
                2**32 + 1,
                "nan",
                "inf",
                "1e999k",
                "9^99",
                "0^-1",
                True,
                None,
                [1],
                "²",
            )
        ),
        {"key_dim": 1},
        {"key_dim": 16_385},
        {"beta": 0},
        {"beta": 10**400},
        {"similarity": 0},
        {"similarity": 1.01},
        {"lr": 2},
        {"decay": 0},
        {"age": 32},
        {"bias": 0.9, "similarity": 0.9},
        {"store": "a\nb\x1b"},
        {"seed": -1},
    ],
    ids=lambda options: ascii(options)[:40],
)
def test_bad_values_get_one_printable_line(options):
    with pytest.raises(InputError) as caught:
        Settings.of(**options)
    assert str(caught.value).isprintable()


def test_the_reference_knows_every_store():
    assert set(naive.STORES) == set(STORES)


def test_lists_and_doublings():
    assert [s.memories for s in points({"memories": "3,16:100,3"})] == [3, 16, 32, 64, 100]
    assert [s.recipe.age for s in points({"store": "delta", "age": "0:4"})] == [0, 1, 2, 4]
    assert len(points({"store": "all"})) == len(STORES)
    assert [(s["store"], s["beta"]) for s in points({"store": "relu,softmax", "beta": [2, 4]})] == [
        ("relu", None),
        ("softmax", 2),
        ("softmax", 4),
    ]
    for bad in ("8:4", "1,000", "262,144", "1,,2", []):
        with pytest.raises(InputError):
            points({"memories": bad})


@pytest.mark.parametrize("name", [name for name, option in OPTIONS.items() if option.step])
@pytest.mark.parametrize("big", [False, True])
def test_steps_stay_within_the_limits(name, big):
    option, value = OPTIONS[name], Settings.of(beta=8, age=0)[name]
    seen = set()
    for direction in [1] * 150 + [-1] * 150:
        value = option.parse(name, option.step(value, direction, big))
        seen.add(value)
    assert len(seen) > 1
    assert name != "store" or set(map(str, seen)) == set(LADDER)
    assert name != "memories" or {1, 2**32} <= seen


def points(options):
    return SweepQuestion(**{"store": "outer", "memories": 32} | options).points
