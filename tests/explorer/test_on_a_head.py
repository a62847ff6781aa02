"""A real head as the source of the memories, under the keys that every source has."""

import json

import numpy as np
import pytest

import memtui
from explorer.keyboard import opened, random_events, reopened, said, screen, send, settled
from explorer.toy_model import planted, saved
from memtui.cli.scenes import open_explorer
from memtui.draw.pen import Pen, length, plain
from memtui.explorer.editing import with_a_row_picked
from memtui.explorer.registry import VIEWS
from memtui.explorer.session import Session
from memtui.progress import silent
from memtui.sources.captures.prompts import Prompt


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved(planted(), "toy.safetensors")


def on_head(source, keys="", /, **options):
    return settled(keys, model=source, source="head", **options)


def document(session):
    return json.loads(session.data()[".json"])


def test_enter_takes_the_picked_head_and_its_query_into_recall(file):
    session = settled("b n n enter", model=file, query=5)
    assert "source head 2.0" in said(session)
    assert "head 2.0 of toy finds the right value" in said(session)
    assert "query 7 of 39" in said(session) and "store softmax" in said(session)


@pytest.mark.parametrize("steps", range(13))
def test_s_shows_what_the_command_gives_for_each_store(file, steps):
    session = on_head(file, "s " * steps)
    [row] = memtui.heads(file, store=session.state.settings.store, layer=1, head=2)
    found = document(session)
    assert found["rows"][-1]["weight"] == pytest.approx(row.weight)
    assert len(found["picked"]["weights"]) == found["picked"]["position"] + 1
    assert ("trained for softmax, so" in said(session, 80, 24)) == (row.store != "softmax")


@pytest.mark.parametrize("key", "sS")
def test_the_next_stores_figures_are_ready_before_its_key(file, key):
    session = on_head(file, store="relu2")
    session.worker.finish(session.view.subject.jobs_ahead())
    session.press(key)
    assert "median ratio …" not in said(session)
    session.press(key)
    assert "median ratio …" in said(session)


def test_s_redraws_the_whole_map(file):
    session = settled("S", model=file)
    rows = memtui.heads(file, store="taylor4")
    assert document(session)["rows"] == [row.as_dict() for row in rows]
    assert "with taylor4, " in said(session)


def test_the_ladder_has_every_store_at_every_length(toy_model):
    rows = document(on_head("toy", view="ladder"))["rows"]
    expected = memtui.heads(toy_model, store="ladder", pairs=[16, 32, 40, 50], layer=1, head=2)
    assert [(row["store"], row["length"]) for row in rows] == [
        (r.store, r.tokens) for r in expected
    ]
    assert [row["ratio"] for row in rows] == pytest.approx([row.ratio for row in expected])


def test_m_moves_over_the_runs_of_a_model(toy_model):
    for keys, tokens in {"": 81, "M": 101, "M M": 101, "m": 65, "m m m": 33, "m M": 81}.items():
        assert f"M {tokens} tokens" in said(on_head("toy", keys))
    assert "M 33 tokens" in said(on_head("toy", "enter 9 enter"))


def test_every_store_takes_a_run_that_is_mapped_from_disk(toy_model):
    stores = ["ladder", "window", "topk"]
    in_memory = memtui.heads(toy_model.capture(Prompt(50)), store=stores, layer=1)
    mapped = memtui.heads(toy_model.capture_on_disk(Prompt(50)), store=stores, layer=1)
    assert [row.as_dict() for row in mapped] == [row.as_dict() for row in in_memory]


def test_a_captures_lengths_are_groups_of_its_queries(file):
    assert "M ~71 tokens" in said(session := on_head(file, "m")) and "of 19" in said(session)
    assert "d_k is the model's" in said(on_head(file, "D"))


def test_play_runs_to_the_longest_context_and_c_to_the_longest_recalled(toy_model):
    session = on_head("toy", "m m space")
    for _ in range(5):
        if session.state.playing:
            session.play()
        session.finish()
    assert (session.state.head.length, session.state.playing) == (101, False)
    assert on_head("toy", "m m c").state.head.length == 101
    assert "exceeds the signal at every length" in said(on_head("toy", "c", store="outer"))


def test_context_shows_each_rule_and_a_range_of_beta(file):
    found = document(on_head(file, view="context", ref_length=16, beta=0.5))
    rules = ["fixed", "su", "logn", "yarn"]
    expected = memtui.heads(file, beta=0.5, beta_rule=rules, ref_length=16, layer=1, head=2)
    assert [row["ratio"] for row in found["rows"][-4:]] == [row.ratio for row in expected]
    medians = [row["ratio_median"] for row in found["betas"]]
    assert medians == sorted(medians, reverse=True) and len(set(medians)) == 7


def test_o_goes_round_the_sources_that_there_are(file):
    np.save("own.npy", np.random.default_rng(0).normal(size=(9, 4)))
    session, shown = opened(model=file, keys="own.npy", view="recall"), []
    for _ in range(4):
        shown.append(screen(session, 200, 60).partition(" source ")[2].partition("│")[0].strip())
        session.press("o")
    assert shown == ["your keys", "the best head", "random keys", "your keys"]
    assert "Press O for the best head" in said(
        opened("O", model=file, keys="own.npy", view="recall")
    )
    assert "no other source" in screen(opened("o"))


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_says_where_its_memories_come_from(file, view):
    text = said(opened(model=file, source="head", view=view, layer=1, head=2), 80, 24)
    if view in ("character", "age", "keys"):
        assert "cannot use head 1.2, so it shows random keys" in text
    elif view == "facts":
        assert "These keys come from the cues' spelling" in text
    else:
        assert "toy" in text and "random keys." not in text
    if view in ("recall", "ladder", "context"):
        assert "These keys are random" in said(opened(model=file, view=view), 80, 24)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keys", ["", "s s p b M 2", "m 6 j right", "p o", "o p o S p", "7 s m", "3", "k h j j j l"]
)
def test_the_printed_command_and_a_scene_reopen_the_same_screen(
    toy_model, tmp_path, monkeypatch, keys
):
    monkeypatch.chdir(tmp_path)
    session = on_head("hf:a/b", keys)
    for key in ("+", "x", "enter"):
        send(session, key)
    scene = open_explorer({"scenes": "memtui-scenes.txt"}, silent).but(deck=None)
    for again in (reopened(session), Session(scene, Pen())):
        again.state = again.state.but(picked=session.state.picked, notice=session.state.notice)
        again.finish()
        assert screen(again) == screen(session)


@pytest.mark.slow
def test_a_heads_pin_stands_beside_random_keys_and_theirs_beside_a_head(file):
    for keys, name in (("p o", "head 1.2, softmax"), ("o p o", "random keys, softmax")):
        assert name in (shown := said(on_head(file, keys)))
        assert "○ measured" in shown


@pytest.mark.slow
def test_a_pin_of_a_head_that_is_not_there_says_so(file, command):
    for keys in ("", "o"):
        session = on_head(file, keys, pin=["store=relu,layer=7,head=0"])
        assert "there is no head 7.0" in said(session)
    for source in ("head", "random"):
        words = f"--model {file} --source {source} --view recall --pin source=head,layer=0,head=9"
        assert "no head 0.9" in command(words).complaint


def test_a_capture_with_few_queries_has_one_length(tmp_path):
    session = on_head(saved(planted(20), tmp_path / "few"), "m")
    assert "M ~31 tokens" in said(session) and "too few queries" in said(session)
    assert len(document(session)["rows"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("view", ["recall", "ladder", "context", "heads"])
@pytest.mark.parametrize("store", ["outer", "relu8", "window", "lstsq"])
def test_odd_weights_fill_every_screen_and_make_a_figure(tmp_path, view, store):
    """Negative, huge, all zero, and with no signal."""
    capture = planted(sink_scores=np.zeros(4, np.float32))
    capture.layer(0).queries[:] = -1e3 * np.abs(capture.layer(0).queries)
    capture.layer(0).keys[:] = np.abs(capture.layer(0).keys)
    given = {"layer": 0, "head": 0} | ({} if view == "context" else {"store": store})
    session = on_head(saved(capture, tmp_path / "toy"), view=view, **given)
    for session.pen in (Pen(), Pen(ascii=True)):
        for key in "zzzzz":
            for width, height in ((60, 18), (80, 24), (200, 60)):
                lines = session.frame(width, height)
                assert [length(line) for line in lines] == [width] * height
                assert "nan" not in plain(lines).split()
            send(session, key)
    pytest.importorskip("matplotlib", reason="needs the plot extra")
    from memtui.draw import paper

    paper.save(session.charts(), tmp_path / "figure.svg", "")


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_random_keys_always_give_a_whole_frame_and_a_command_that_opens(toy_model, seed):
    session, size = on_head("toy"), (80, 24)
    for index, event in enumerate(random_events(seed, 400)):
        if isinstance(event, tuple):
            size = event
            continue
        send(session, event)
        if index % 20 == 0 and not session.state.on_head:
            session.state = with_a_row_picked(session.view.at(session.state.with_source("head")))
        if session.state.on_head and session.state.view in ("recall", "context", "heads"):
            session.finish()
        assert [length(line) for line in session.frame(*size)] == [size[0]] * size[1]
        assert reopened(session).state.source == session.state.source
