"""What each caption of the tour claims is on the screen, and the keys that it names work."""

import re

import pytest

from explorer.keyboard import send
from explorer.recorded import assert_as_recorded
from memtui.cli.scenes import open_tour
from memtui.draw.pen import Pen, plain
from memtui.explorer.frame import caption
from memtui.explorer.session import Session
from memtui.progress import silent
from tiny_models import needs_hub

# For each scene: words of its caption, what is on screen, keys to press, and what is there then.
COMMON = [
    ("0.69 of the signal", "ratio 0.69", "]", "M 65"),
    ("it holds 129", "capacity 65", "D D c", "M 129"),
    ("recalls exactly", "recalls exactly", "M M", "ratio 0.4"),
    ("holds twice as many", "capacity 129", "s", "store relu2"),
    ("2,817", "capacity 2,817", "s", "store swiglu"),
    ("1,272,264", "capacity 1,272,264", "space", "M 2,435"),
    ("whole ladder", "softmax", "f", "Capacity against d_k"),
    ("swamped in the matrix, clean in softmax", "1.7 swamped", "space", "among 214"),
    ("256,867", "capacity 256,867", "down " * 5 + "left", "▸ similarity 0.8"),
    ("to the right of random", "key family correlated", "w", "its rival is"),
    ("yarn", "yarn", "n", "β rule su"),
    ("better than outer", "outer: 3.03", "s", "store window"),
    ("lstsq holds the most", "lstsq 3,945", "right", "In 3 MB"),
    ("look alike", "Slovakia → Ljubljana, wrong: confused with Slovenia", "D D", "9 of 10 right"),
    ("badly mixed up", "23 of 40 right", "t", "40 of 40 right"),
]
WITHOUT_A_MODEL = [
    ("simulated", "store softmax", "r", "correlated"),
    ("run the install line above", "The heads of a real model", "1", "[1 Recall]"),
]
WITH_A_MODEL = [
    ("Head 3.10 recalls", "Head 3.10 right value 98%", "b", "Head 3.2 right value 99%"),
    ("worst query", "swamped the worst", "t", "clean typical"),
    ("Head 4.9 recalls", "Head 4.9 right value 96%", "s", "delta at 401 tokens"),
    ("still finds the right value", "right value 98%", "s", "store swiglu"),
    ("on trained keys", "head 3.10 by tokens", "s", "store"),
    ("5.2 reads ' Spain'", "▸ head 5.2 +1.60 +0.12 reads ' Spain'", "space", "(intact +1.62)"),
    ("most of them at ' Spain'", "at ' Spain'", "A", "(intact +1.62)"),
    ("one neuron gives the lead", "▸ 4.n934 +", "space", "(intact"),
]


def started(monkeypatch, has_models):
    monkeypatch.setattr("memtui.extras.find_spec", lambda _: has_models or None)
    monkeypatch.setattr("memtui.extras.install_line", lambda _: "pip install ...")
    monkeypatch.setattr("memtui.extras._FOR_MODELS", (3, 0))
    monkeypatch.setattr("memtui.explorer.subjects.focus._PROBES", (16, 64))
    return Session(open_tour({}, silent), Pen())


def screen(session):
    """Without the caption, which would bear itself out."""
    session.finish()
    if session.state.playing:
        session.play()
    lines, rows = session.frame(80, 24), len(caption(session.view, 80, 6))
    return " ".join(plain([*lines[: 23 - rows], lines[-1]]).split())


def without_figures(frame):
    """Their last digits differ between CPUs, and all of an exact recall's are rounding noise."""
    return [
        re.sub(r"\d", "0", line) for line in frame.splitlines() if not re.search(r"e-1\d", line)
    ]


def check(session, number, claim, before, keys, after):
    is_simulated = len(COMMON) <= number < len(session.state.deck.scenes) == len(COMMON) + 2
    session.state = session.state.deck.state_at(number)
    assert claim in session.state.deck.scenes[number].caption
    assert before in screen(session)
    session.finish()
    name = f"{number + 1:02}" + ("-without-a-model" if is_simulated else "")
    for width, height in ((80, 24), (200, 60)):
        frame = plain(session.frame(width, height))
        assert_as_recorded(frame, f"tour/{name}-{width}x{height}", without_figures)
    for key in keys.split():
        send(session, key)
    assert after in screen(session)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(len(COMMON + WITHOUT_A_MODEL)))
def test_a_scene_shows_what_it_says(monkeypatch, number):
    check(started(monkeypatch, False), number, *(COMMON + WITHOUT_A_MODEL)[number])


@pytest.mark.slow
@needs_hub
def test_the_real_heads_are_as_it_says(monkeypatch):
    session = started(monkeypatch, True)
    for number, step in enumerate(WITH_A_MODEL, start=len(COMMON)):
        check(session, number, *step)


@pytest.mark.parametrize(("has_models", "ending"), [(True, WITH_A_MODEL), (False, WITHOUT_A_MODEL)])
@pytest.mark.parametrize("is_ascii", [False, True])
def test_every_caption_takes_at_most_three_lines(monkeypatch, has_models, ending, is_ascii):
    session = started(monkeypatch, has_models)
    session.pen, count = Pen(is_ascii), len(COMMON + ending)
    for number in range(1, count + 1):
        lines = caption(session.view, 80, 6)
        assert len(lines) <= 3, plain(lines)
        assert f" {number}/{count} " in plain(lines)
        session.press("]")
