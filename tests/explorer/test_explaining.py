"""Each view says what it shows, names a key that works, and keeps its settings in sight."""

import re
from pathlib import Path

import pytest

from explorer.keyboard import opened, screen, send, settled
from explorer.toy_model import planted, saved
from memtui.cli.scenes import open_tour
from memtui.explorer.bindings import bindings_of
from memtui.explorer.frame import next_key, saying_of
from memtui.explorer.registry import VIEWS
from memtui.progress import silent

SMALL = {"memories": 24, "key_dim": 16, "trials": 2, "queries": 16}


@pytest.fixture(autouse=True)
def short_contexts(monkeypatch, tmp_path):
    monkeypatch.setattr("memtui.explorer.views.context._SIZES", [2, 8, 32])
    monkeypatch.chdir(tmp_path)


def said(session):
    return " ".join(" ".join(screen(session).splitlines()[1:3]).split())


def sidebar(session):
    return [line[:30].strip("│▸ ").split() for line in screen(session).splitlines()]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "sentence"),
    [
        ({}, "you ask with a key, and get back the value stored under it."),
        ({"memories": 33}, "interference is 0.71 of the signal; in theory it is full at 65."),
        ({"memories": 65}, "it is full, as interference equals the signal; 100% still find"),
        ({"memories": 260}, "interference is 2.0 times the signal; 76% still find the right"),
        ({"store": "lstsq"}, "recall is exact"),
        ({"store": "window", "memories": 72}, "exceeds the signal in 50% of recalls"),
        ({"view": "age", "store": "window", "memories": 72}, "by age 32 interference exceeds"),
        ({"view": "character", "memories": 500}, "swamps it in outer and relu."),
    ],
)
def test_the_sentence_follows_the_figures(options, sentence):
    assert sentence in said(settled(**options))


def test_no_figure_is_said_before_it_is_measured():
    assert "matrix: measuring; in theory it is full at 65." in said(opened("M"))


@pytest.mark.slow
@pytest.mark.parametrize("view", VIEWS)
@pytest.mark.parametrize("source", [None, "random", "head"])
def test_the_sentence_fits_and_its_key_does_something(view, source):
    model = {"model": saved(planted(), Path("toy.safetensors")), "source": source} if source else {}
    session = opened(**SMALL, view=view, **model)
    session.state = session.state.with_value("bytes", 3000)
    session.finish()
    saying = saying_of(session.view)
    key, does = next_key(saying, bindings_of(session.view))
    assert said(session) == f"{saying.sentence} Press {key} {does}."
    before = session.state
    follow_up = session.press(key)
    assert key != "?" and (follow_up or session.state != before) and not session.state.notice


def test_three_settings_lead_with_their_meanings_and_the_rest_unfold():
    assert sidebar(opened())[4:8] == [
        ["store", "outer,", "a", "matrix"],
        ["M", "32", "memories"],
        ["d_k", "64", "dims", "per", "key"],
        ["9", "more", "below"],
    ]
    assert "similarity" in screen(opened("down down down down"))
    assert "trials" in screen(opened(), 200, 60) and "more below" not in screen(opened(), 200, 60)


@pytest.mark.parametrize("view", ["recall", "ladder", "age", "context"])
def test_a_changed_setting_stays_in_sight(view):
    rows = sidebar(opened(view=view, similarity=0.9, key_format="q8_0", seed=7))
    for row in (["similarity", "0.9"], ["key", "format", "q8_0"], ["seed", "7"]):
        assert row in rows


def test_all_ten_views_are_named_in_80_columns():
    tabs = re.findall(r"\d (\w+)", screen(opened()).splitlines()[0])
    assert tabs == [name.title().replace("Character", "Char") for name in VIEWS]


@pytest.mark.slow
@pytest.mark.parametrize("heads", [8, 12, 16])
@pytest.mark.parametrize("keys", ["", "s"])
def test_the_map_has_all_of_thirty_layers_at_80_by_24(heads, keys):
    session = settled(keys, model=saved(planted(20, 30, heads), Path("deep.safetensors")))
    layers = re.findall(r"(\d+)(?:[ \[\]]?[·░▒▓█◉]){" + str(heads) + "}", screen(session))
    assert sorted(map(int, layers)) == list(range(30))


def test_a_table_that_is_cut_says_so():
    assert "Capacity (7 of 11)" in screen(opened(view="ladder"), 80, 18)
    assert " of 11)" not in screen(opened(view="ladder"))


def test_a_clicker_steps_through_the_scenes():
    session = opened()
    session.state = open_tour({}, silent)
    for key in ("pagedown", "pagedown", "pageup"):
        send(session, key)
    assert session.state.deck.shown == 1


@pytest.mark.slow
@pytest.mark.parametrize(("store", "has_dots"), [("topk", True), ("relu", True), ("outer", False)])
def test_the_dots_of_memories_with_no_weight_are_explained(store, has_dots):
    assert ("(· no weight)" in screen(settled(store=store, **SMALL))) == has_dots


def test_the_age_view_says_when_the_window_has_nothing_to_forget():
    assert "The window store forgets nothing yet" in screen(settled("4"))
    assert "The window store forgets nothing yet" not in screen(settled("4", memories=200))
