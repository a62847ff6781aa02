"""The Facts view, by its keys."""

import json
import re

import numpy as np
import pytest

import memtui
from explorer.keyboard import opened, reopened, said, screen, send, settled
from memtui.cli.scenes import open_explorer
from memtui.explorer.opening import OpenAttempt, open_source
from memtui.explorer.session import Session
from memtui.progress import silent

RANDOM = {"random_facts": True, "key_dim": 8, "value_dim": 8, "width": 4, "steps": 40}


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr("memtui.explorer.views.facts.jobs._pause", lambda *_: None)


def typing(session, key, text):
    session.submit(session.press(key), text)
    session.finish()
    return session


def test_it_opens_on_capitals_that_collide_and_leaves_the_other_views_alone():
    session = settled("0")
    assert "Slovakia → Ljubljana, wrong: confused with Slovenia" in screen(session)
    assert "France → Paris, right" in screen(session)
    assert "gets all 10 facts right" in said(settled("0 D D D D D D D"))
    assert settled("0 D M s 1").command() == "memtui"


@pytest.mark.parametrize(
    ("keys", "store", "memories", "key_dim"),
    [("", "outer", 10, 4), ("L D s", "lstsq", 20, 6), ("c D D t", "trained-matrix", 183, 8)],
)
def test_the_exported_rows_are_the_commands(keys, store, memories, key_dim):
    rows = json.loads(settled(keys, view="facts").data()[".json"])["rows"]
    expected = memtui.facts("capitals", store, memories=memories, key_dim=key_dim)
    assert rows == [row.as_dict() for row in expected]


def test_training_is_shown_step_by_step_and_can_be_watched_again():
    session = settled(view="facts")
    send(session, "t")
    [job] = session.jobs
    drafts = list(job.run(silent))
    assert [len(each.losses) for each in drafts] == list(range(1, len(drafts) + 1))
    assert drafts[0].wrong >= 7 and drafts[-1].losses[-1] < drafts[0].losses[0] / 2
    session.finish()
    assert "gets all 10 facts right" in said(session) and "Loss at step" in said(session)
    send(session, "t")
    assert "3 of 10 facts wrong" in said(session)
    send(session, "t")
    assert session.is_busy


def test_a_misspelt_cue_gets_the_right_answers_bar_first():
    for store in ("outer", "softmax", "trained-swiglu"):
        session = typing(settled(view="facts", key_dim=128, store=store), "i", "Slovakya")
        assert re.search(r"Scores for Slovakya .*\n.*││ Bratislava +0\.\d\d ━", screen(session))


def test_a_typed_fact_is_stored_and_replaces_an_earlier_answer():
    session = typing(settled(view="facts", key_dim=32, store="lstsq"), "a", "Mars = red")
    assert "Mars → red, right" in screen(session) and "11 of 11 right" in screen(session)
    text = screen(typing(session, "a", "France → Lyon"))
    assert "France → Lyon, right" in text and "11 of 11" in text and "replaces 'Paris'" in text
    with pytest.raises(ValueError, match="write a fact as cue = answer"):
        typing(session, "a", "Venus")


def test_w_visits_the_wrong_facts():
    titles = [
        re.search(r"Scores for (\w+)", said(settled(k, view="facts")))[1]
        for k in ("w", "w w", "W", "n")
    ]
    assert titles == ["Australia", "Iran", "Iran", "Slovenia"]


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my facts.csv").write_text("name,moon\nEarth,Luna\nMars,[b]Phobos\nPluto,Charon\n")
    return "my facts.csv"


def test_g_opens_a_file_of_facts(file):
    def state(text):
        job = open_source(OpenAttempt(text, opened("0").state))
        return job.work(silent, *job.arguments)

    session = Session(state(file), opened().pen)
    session.finish()
    assert "Mars → [b]Phobos, right" in said(session) and "3 of 3 right" in said(session)
    assert state(f"{file} --no-header").value("memories") == 4


@pytest.mark.parametrize("keys", ["", "t D n", "s s m r", "f d d d d", "f S d d d d"])
def test_the_printed_command_and_a_scene_reopen_the_same_screen(file, keys):
    session = opened(
        facts=file, no_header=True, fact=[r"1\=2=it's not"], width=2, steps=20, answers=2
    )
    for key in keys.split():
        send(session, key)
    typing(session, "+", "a caption")
    scene = open_explorer({"scenes": "memtui-scenes.txt"}, silent).but(deck=None)
    session.state = session.state.but(notice="")
    for again in (reopened(session), Session(scene, session.pen)):
        again.finish()
        assert screen(again) == screen(session)


def test_labelled_keys_replace_the_spelling(file, tmp_path):
    (tmp_path / "keys.csv").write_text("name,x,y\nPluto,0,1\nMars,1,0\nEarth,1,0\n")
    assert "2 of 3 right" in said(settled(facts=file, keys="keys.csv"))
    assert "come from the cues' spelling" in said(settled(facts=file, keys=np.eye(3)))


@pytest.mark.slow
def test_random_facts_show_the_commands_capacities():
    session = settled("c", store="trained-swiglu", **RANDOM)
    text = said(session, 140, 45)
    rows = memtui.facts(**{name: RANDOM[name] for name in RANDOM if name != "random_facts"})
    assert all(re.search(rf"{r.store} (≥ )?{r.memories} {r.parameters:,} ", text) for r in rows)
    assert f"M {rows[-1].memories} facts" in text and "Share correct against M" in text
    assert "lower bound, from 40 steps. relu2 takes one neuron for each fact" in text


def test_a_weight_format_that_does_not_fit_is_refused_and_never_drawn():
    session = opened("t", view="facts", weight_format="q4_0")
    assert "q4_0 needs d_k to be a multiple of 32" in screen(session)
    assert (
        opened("d", store="trained-matrix", key_dim=64, weight_format="q4_0").view.case["key_dim"]
        == 32
    )


def test_f_twice_comes_back_to_the_same_table():
    assert opened("0 c D D f M f").command() == "memtui --memories 183 --key-dim 8 --view facts"
    assert "press f for it" in screen(opened("0 f a"))


def test_random_facts_open_on_the_layer_of_the_first_screen():
    assert opened("0 f").view.case["key_dim"] == opened().view.settings.key_dim
