import subprocess
import sys

import numpy as np
import pytest

from explorer.keyboard import opened, random_events, reopened, send
from memtui.draw.pen import Pen, length, plain
from memtui.experiments.trials import draw_of
from memtui.explorer.pages import explanation_page
from memtui.explorer.registry import VIEWS
from memtui.stores.registry import STORES
from terminal import ESCAPE

SMALL = {"key_dim": 6, "value_dim": 8, "trials": 2, "queries": 8}


def finished_frame(session, width=80, height=24):
    session.worker.finish(session.jobs)
    return plain(session.frame(width, height))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("right", {"memories": 38}),
        ("h", {"memories": 27}),
        ("L", {"memories": 64}),
        ("shift+left", {"memories": 16}),
        ("M M m", {"memories": 38}),
        ("D", {"key_dim": 96}),
        ("d", {"key_dim": 48}),
        ("j l", {"key_dim": 96}),
        ("s", {"store": "lstsq"}),
        ("S", {"store": "delta"}),
        ("up enter r e l u 5 enter s", {"store": "taylor2"}),
        ("c", {"memories": 65}),
        ("S S c", {"memories": 1_272_264}),
        ("r r", {"seed": 2}),
        ("enter 2 k x backspace enter", {"memories": 2000}),
        ("enter 9 escape", {"memories": 32}),
        ("S S j j j right", {"beta": 9.51}),
        ("4 j j j j j j l l", {"age": 1}),
        ("4 j j j j j l h", {"age": None}),
        ("j L", {"key_dim": 128}),
        (
            "S j j j j j enter 8 enter s enter 4 enter",
            {"store": "outer", "memories": 4, "age": None},
        ),
    ],
)
def test_keys_change_the_settings(keys, expected):
    settings = opened(keys).state.settings
    assert {name: settings[name] for name in expected} == expected


def test_the_first_frame_waits_for_no_compiler_and_no_file_reader():
    script = """
import sys, memtui.cli.explore, memtui.explorer.app
from memtui.explorer import flags, session
session.Session(flags.open_state({}), session.Pen(draws_charts=False)).frame(80, 24)
print(*sys.modules)
"""
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "textual" in loaded
    assert not loaded & {"numba", "plotext", "ml_dtypes", "matplotlib", "memtui.sources.selection"}
    assert "memtui.explorer.subjects.head" not in loaded


def test_only_settings_that_apply_are_shown():
    def panel(store):
        return opened(store=store).view.rows

    assert set(panel("softmax")) - set(panel("outer")) == {"beta", "beta_rule"}
    assert set(panel("delta")) - set(panel("outer")) == {"lr", "age"}


def test_the_ladder_shows_a_setting_that_was_changed_for_another_store():
    assert "bias" in plain(opened("S S 2", store="relu", bias=0.3).frame(100, 40))
    assert "bias" not in plain(opened("S S 2", store="relu").frame(100, 40))


def test_c_uses_the_measured_capacity_where_there_is_no_theory():
    session = opened("c", store="delta")
    assert "press c again" in session.state.notice
    session.worker.finish(session.jobs)
    session.press("c")
    assert session.state.settings.memories == pytest.approx(57, abs=2)


@pytest.mark.slow
def test_the_ladder_is_seen_at_a_glance_at_80_by_24():
    frame = finished_frame(opened("2"))
    assert all(figure in frame for figure in (" 65 ", " 129 ", " 2,817 ", "1.27M   1.27M"))


def test_characters_dissolve_in_turn_in_ascii():
    def intact(memories):
        frame = finished_frame(opened("a h", Pen(ascii=True), memories=memories))
        return frame.count("##      ##"), frame.count(" swamped  ")

    counts = [intact(memories) for memories in (2, 400, 20_000)]
    assert [lost for _, lost in counts] == [0, 2, 3]
    assert counts[0][0] > counts[1][0] > counts[2][0] >= 12  # the original H, and softmax's


def test_a_weight_far_from_the_target_is_not_lost_among_many_memories():
    keys = np.random.default_rng(0).standard_normal((3000, 200))
    session = opened(store="relu2", keys=keys)
    order = draw_of(session.state.settings, 0).order_of_keys()
    keys[order[2500]] = keys[order[8]]
    lines = finished_frame(opened(store="relu2", keys=keys)).splitlines()
    top_row = next(line for line in lines if " 1┤" in line)
    assert top_row.count("▄") == 2


@pytest.mark.parametrize("store", STORES)
def test_every_store_is_explained(store):
    page = explanation_page(opened(store=store).view)
    text = " ".join(note.text for section in page.text for note in section)
    assert STORES[store].about.formula in text
    assert STORES[store].about.try_next[-1].text in text


@pytest.mark.parametrize(
    "keys",
    [
        "",
        "s s s c p S j j j l p D",
        "2 f",
        "a 7",
        "4 j j j j j j l l",
        "6 j j l j l r",
        "5 D",
        "S j j j j j l p 1 s",
    ],
)
def test_the_printed_command_reopens_the_same_screen(command, keys):
    session = opened(keys)
    again = reopened(session)
    again.state = again.state.but(picked=session.state.picked, notice=session.state.notice)
    assert again.jobs == session.jobs
    assert again.frame(100, 30) == session.frame(100, 30)


@pytest.mark.slow
@pytest.mark.parametrize("view", [name for name in VIEWS if name not in ("heads", "ask")])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"memories": 1, "key_dim": 2, "store": "softmax", "beta": 10_000},
        {
            "key_family": "correlated",
            "mean_cosine": 0.95,
            "similarity": 0.05,
            "top1": True,
            "store": "lstsq",
        },
        {"key_family": "orthogonal", "store": "delta", "age": 3, "decay": 0.1},
        {"keys": np.vstack([np.eye(6), np.eye(6)]), "store": "relu8"},
    ],
    ids=["plain", "tiny", "correlated", "orthogonal", "own keys"],
)
def test_every_view_fills_every_size_in_both_alphabets(view, options, monkeypatch):
    monkeypatch.setattr("memtui.explorer.views.context._SIZES", [2, 8, 32])
    monkeypatch.setattr("memtui.commands.capacity.answer.BUDGET", 1e9)
    session = opened(
        view=view, **SMALL | options | {"bytes": 1000} if view == "bytes" else SMALL | options
    )
    session.worker.finish(session.jobs)
    assert session.data()[".csv"].count("\n") > 1
    for pen in (Pen(), Pen(ascii=True)):
        session.pen = pen
        for _ in range(4):
            for width, height in ((60, 18), (80, 24), (131, 34), (200, 60)):
                lines = session.frame(width, height)
                assert [length(line) for line in lines] == [width] * height
                assert plain(lines).splitlines()[-2].endswith("+" if pen.ascii else "╯")
                assert not pen.ascii or (plain(lines).isascii() and not ESCAPE.search(plain(lines)))
            session.press("z")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_keys_always_give_a_whole_frame(seed):
    session, size = opened(), (80, 24)
    for index, event in enumerate(random_events(seed, 700)):
        if isinstance(event, tuple):
            size = event
        else:
            send(session, event)
        if index % 3 == 0:
            assert [length(line) for line in session.frame(*size)] == [size[0]] * size[1]


@pytest.mark.parametrize("view", "123456")
def test_the_picked_setting_shows_on_the_smallest_screen(view):
    assert "▸ M " in plain(opened(view).frame(60, 18))
