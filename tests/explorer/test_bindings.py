"""Whatever the screen offers is tried here, by pressing it."""

import re

import numpy as np
import pytest

from explorer.keyboard import send
from explorer.toy_model import planted, saved
from memtui.draw.pen import Pen, plain
from memtui.explorer.bindings import bindings_of
from memtui.explorer.inquiry import TYPED
from memtui.explorer.key_sets import AXES
from memtui.explorer.options import VIEW_NAMES
from memtui.explorer.saving import open_state
from memtui.explorer.session import Session
from memtui.explorer.state import ROWS
from memtui.explorer.views import ModelView, view_of
from memtui.stores.registry import STORES

SMALL = {"value_dim": 8, "trials": 2, "queries": 8}
KEYS = np.random.default_rng(0).standard_normal((40, 6))
SOURCES = {"drawn": {}, "keys": {"keys": KEYS}}


def opened(**options):
    return Session(open_state(options), Pen(ascii=True))


def after(session, *keys):
    other = Session(session.state, session.pen)
    other.worker = session.worker
    for key in keys:
        send(other, key)
    return other


def screen(session, width=200, height=90):
    return plain(session.frame(width, height)).splitlines()


def words_of(session):
    return " ".join(" ".join(screen(session)).replace("|", " ").split())


def keys_in_footer(session):
    footer = re.sub(r"\d+% done", "", screen(session)[-1])
    hints = re.findall(r"(\S+) [a-z][a-z ]*?(?:  |$)", footer)
    return {key.replace("esc", "escape") for hint in hints for key in hint.split("/")}


def keys_in_help(session):
    lines = [line.strip("| ") for line in screen(after(session, "?"))]
    start = lines.index("Keys") + 1
    shown = (re.split(" {2,}", line)[0] for line in lines[start : lines.index("", start)])
    return {key for keys in shown for key in keys.replace(",", "").split()}


def is_refused(session, key):
    """An error ends in a full stop too, so it is told by changing nothing else."""
    state = after(session, key).state
    return bool(state.notice) and state.but(notice="") == session.state


@pytest.fixture(params=[*SOURCES, "model", "head"])
def source(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if request.param in SOURCES:
        return SOURCES[request.param]
    model = {"model": saved(planted(), tmp_path / "toy.safetensors")}
    return model | ({"source": "head"} if request.param == "head" else {})


@pytest.mark.parametrize("view", VIEW_NAMES)
def test_the_footer_and_the_help_offer_all_that_works_and_nothing_else(view, source):
    session = opened(view=view, **SMALL, **source)
    if isinstance(view_of(session.state), ModelView):
        session.finish()
    listed, hinted = keys_in_help(session), keys_in_footer(session)
    assert {"q", "?", ":"} <= hinted <= listed
    for binding in bindings_of(session.state):
        keys = set(binding.first_keys) - {"escape"}
        # Of two opposite keys, one may be at the end of its range.
        works = not all(is_refused(session, key) for key in keys)
        assert works == bool(keys & listed), binding.help


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("view", ["recall", "ladder", "character", "age", "keys", "context"])
def test_every_tip_that_is_shown_can_be_followed(view, source):
    named = {"key family": "key_family", "beta": "beta", "Step M": "memories"}
    named |= {f" {row} ": row for row in ("similarity", "bias", "lr")}
    shown = 0
    for store in STORES:
        session = opened(view=view, store=store, **SOURCES[source])
        tips = words_of(after(session, "e")).partition("Try next")[2].partition("+-")[0]
        shown += bool(tips)
        for key in re.findall(r"(?:[Pp]ress|then|with) (\w)\b", tips):
            assert after(session, "e", key).state.but(page=None) == after(session, key).state
            assert not is_refused(session, key), tips
        rows = view_of(session.state).rows(session.state)
        assert all(row in rows for text, row in named.items() if text in tips), tips
        assert f"View {list(VIEW_NAMES).index(view) + 1}" not in tips.replace("Open view", "View")
    assert shown


def test_a_users_keys_are_not_told_to_change_their_size():
    assert "then D twice" in words_of(after(opened(store="relu2"), "e"))
    assert "then D twice" not in words_of(after(opened(store="relu2", keys=KEYS), "e"))


@pytest.mark.parametrize("view", ["recall", "context", "heads", "bytes"])
def test_the_palette_reaches_every_view_store_and_setting(view):
    def found(name):
        return after(opened(view=view), ":", *name, "enter").state

    assert [found(name).view for name in VIEW_NAMES] == list(VIEW_NAMES)
    for name in STORES:
        state = found(name)
        assert view_of(state).subject(state).store.name == name
    for row in sorted(
        ROWS.keys() - {"caption", "length", "center", "engine", "context", *AXES, *TYPED}
    ):  # they need more
        state = found(f"setting {row}")
        assert (state.picked, state.typing, state.page) == (row, "", None)


def test_the_palette_sets_runs_and_leaves_out():
    assert after(opened(), "/", *"seed", "enter", "7", "enter").state.settings["seed"] == 7
    assert after(opened(), "ctrl+p", *"quit", "enter").state.request == "quit"
    assert after(opened(), ":", *"relu", "down", "enter").state.settings["store"] == "relu2"
    assert after(opened(), ":", *"zzz", "enter", "escape").state == opened().state
    assert "raise d_k" in words_of(after(opened(), ":", *"d_k"))
    assert "raise d_k" not in words_of(after(opened(keys=KEYS), ":", *"d_k"))


@pytest.mark.parametrize("key", ["left_shift", "shift+right_shift", "left_control", "caps_lock"])
@pytest.mark.parametrize("first", ["?", "e", "enter", ":", "P"])
def test_a_bare_modifier_closes_nothing(first, key):
    assert after(opened(), first, key).state == after(opened(), first).state


@pytest.mark.parametrize("view", VIEW_NAMES)
def test_the_views_the_store_and_q_all_show(view):
    for store in ("outer", "softmax", "taylor8"):
        session = opened(view=view, store=store)
        header = screen(session, 80, 24)[0]
        assert all(f"{n} {name.title()}" in header for n, name in enumerate(VIEW_NAMES, start=1))
        assert view_of(session.state).heading(session.state)[0] in screen(session, 110, 24)[0]
    for key in ("z", "P", "?", "e", "space"):
        assert "q quit" in screen(after(session, key), 60, 18)[-1]


def test_a_figure_that_may_read_low_is_explained_where_it_says():
    session = opened(store="softmax", beta=40, trials=2, queries=8)
    assert "may read low" not in words_of(after(session, "e"))
    session.worker.finish(session.jobs[:1])
    assert "! may read low: press e" in words_of(session)
    assert "Rare near neighbours" in "".join(screen(after(session, "e"), 80, 24))
