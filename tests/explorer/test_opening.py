"""g opens a model, a capture or a file of keys."""

import importlib
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from explorer.keyboard import opened, reopened, screen, send, settled
from explorer.toy_model import planted, saved
from memtui import extras
from memtui.explorer.actions import AppRequest
from memtui.explorer.opening import OpenAttempt, open_source
from memtui.explorer.registry import VIEWS
from memtui.explorer.suggestions import completed, list_models, matching

SMALL = {"trials": 2, "queries": 8}
KEYS = np.random.default_rng(0).standard_normal((20, 12))


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    if hub := find_spec("huggingface_hub") and importlib.import_module("huggingface_hub"):
        monkeypatch.setattr(hub, "scan_cache_dir", partial(hub.scan_cache_dir, tmp_path / ".hub"))
    Path("data").mkdir()
    np.save("data/keys one.npy", KEYS)
    np.savez("data/keys two.npz", first=KEYS[:5], second=KEYS[:, :8])
    saved(planted(), Path("run.safetensors"))


def open_in(session, text):
    """Do what the dialog does on enter. A refusal becomes the notice."""
    session.dialog_jobs = [job := open_source(OpenAttempt(text, session.state))]
    session.finish()
    if state := session.now.value(job):
        session.switch_to(state)
    else:
        session.state = session.state.but(notice=session.now.refusal(job))
    session.dialog_jobs = ()
    session.finish()
    return session


def opening(text, before="", **options):
    return open_in(settled(before, **SMALL, **options), text)


def suggested(typed):
    session = opened()
    session.worker.finish([list_models()])
    return matching(typed, session.now.value(list_models()))


@pytest.mark.parametrize(
    "text", ["data/keys one.npy", "'data/keys one.npy' ", r"data/keys\ one.npy"]
)
def test_a_file_of_keys_opens_however_a_terminal_quotes_it(text):
    session = opening(text)
    assert session.state.view == "keys"
    assert "20 keys of keys one.npy" in screen(session)
    assert reopened(session).state.settings.key_dim == 12


@pytest.mark.parametrize(
    "options",
    [
        {"key_family": "correlated"},
        {"store": "delta", "memories": 99, "age": 50},
        {"key_format": "q4_0"},
    ],
)
def test_keys_open_whatever_was_set_for_random_ones(options):
    settings = opening("data/keys one.npy", **options).state.settings
    assert (settings.memories, settings.key_dim) == (20, 12)


def test_flags_follow_the_name():
    assert opening("data/keys two.npz --tensor second").state.settings.key_dim == 8


@pytest.mark.parametrize("view", ["1", "5", "7"])
def test_a_capture_opens_on_its_heads(view):
    session = opening("run.safetensors", view)
    assert "2 of 12 heads" in screen(session)
    assert reopened(session).state.model.source == "run.safetensors"


def test_a_model_that_is_opened_for_its_keys_is_there_for_its_heads(tiny_model):
    session = opening(str(tiny_model("gpt2")), "5")
    assert (session.state.view, session.state.source) == ("keys", "keys")
    assert reopened(session).state.source == "keys"
    send(session, "7")
    session.finish()
    assert "Interference comes from" in screen(session)


def test_a_heads_map_names_a_seed_that_was_drawn_again():
    assert "The seed is 1." in screen(opening("run.safetensors", "r"))
    assert "seed" not in screen(opening("run.safetensors"))


def test_the_seed_does_not_hide_whose_keys_are_shown():
    session = opening("data/keys one.npy", model="run.safetensors", seed=1)
    send(session, "7")
    assert "The seed is 1. This view shows all of run.safetensors, and not your" in screen(session)


def test_a_long_name_leaves_room_for_the_result():
    np.save(name := "long" * 40 + ".npy", KEYS)
    assert "Press w" in screen(opening(name))


def test_another_model_leaves_nothing_of_the_last():
    saved(planted(layers=2, heads=6), Path("other.safetensors"))
    session = opening("other.safetensors", "b enter p 7", model="run.safetensors")
    assert (session.state.pins, session.state.head.layer) == ((), None)
    assert "1 of 12 heads" in screen(session)


def test_a_file_that_has_changed_is_read_again():
    session = opening("data/keys one.npy")
    np.save("data/keys one.npy", KEYS[:7])
    assert "7 keys of" in screen(open_in(session, "data/keys one.npy"))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("nothing.npy", "does not exist"),
        ("data/keys two.npz", "--tensor"),
        ("data/keys one.npy --pairs 3", "'--pairs' is not for opening"),
        ("run.safetensors --colour red", "'--colour' is not for opening"),
        ("[red]\x1b[31m", "does not exist"),
    ],
)
def test_a_refusal_names_the_cause_and_keeps_what_was_open(text, cause):
    session = opening(text, keys="data/keys one.npy")
    assert cause in session.state.notice and session.state.notice.isprintable()
    assert session.state.settings.key_dim == 12


def test_tab_completes_as_a_shell_does():
    steps = {"d": "data/", "data/": "data/keys ", "data/keys t": "data/keys two.npz"}
    assert {text: completed(text, suggested(text), 0) for text in steps} == steps
    assert completed("data/", suggested("data/"), 2) == "data/keys two.npz"


def test_hidden_files_wait_for_their_dot():
    Path(".hidden").touch()
    assert ".hidden" not in dict(suggested(""))
    assert ".hidden" in dict(suggested("."))


def test_the_models_in_the_cache_are_listed_if_they_have_weights(tmp_path):
    pytest.importorskip("huggingface_hub", reason="needs the hub extra")
    for name, file in (("whole", "model.safetensors"), ("small", "q4.gguf"), ("bare", "a.json")):
        repo = tmp_path / ".hub" / f"models--owner--{name}"
        for path, text in (("refs/main", "abc"), ("blobs/1", "x" * 2000)):
            (repo / path).parent.mkdir(parents=True)
            (repo / path).write_text(text)
        (repo / "snapshots/abc").mkdir(parents=True)
        (repo / "snapshots/abc" / file).symlink_to(repo / "blobs/1")
    listed = dict(suggested(""))
    assert listed["hf:owner/whole"] == "in the cache, 2 kB"
    assert "hf:owner/small/q4.gguf" in listed and "bare" not in str(listed)
    assert completed("whol", suggested("whol"), 0) == "hf:owner/whole"


def test_a_missing_extra_gives_its_install_line(monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    Path("model").mkdir()
    Path("model/config.json").write_text("{}")
    advice = extras.install_advice("models")
    assert opening("model").state.notice == advice
    assert advice[1:] in screen(settled("7", **SMALL), 400, 24)


@pytest.mark.parametrize("view", VIEWS)
def test_it_opens_from_every_view(view):
    assert opened(view=view).press("g") is AppRequest.OPEN
