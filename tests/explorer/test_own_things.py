"""A user's whole source of keys, their picture, and figures from the explorer."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import memtui
from explorer.keyboard import opened, reopened, screen, send
from memtui.draw.pen import plain
from memtui.sources.pictures import read_picture

RING = np.pad(np.pad(np.zeros((30, 30)), 15, constant_values=1), 20)


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def shown(session, keys="", size=(80, 24)):
    for key in keys.split():
        send(session, key)
    session.finish()
    return screen(session, *size)


@pytest.fixture
def model():
    rng, tensors = np.random.default_rng(0), {}
    for layer in range(6):
        for expert in range(2):
            name = f"model.layers.{layer}.mlp.experts.{expert}"
            for part in ("gate", "up", "down"):
                shape = (8, 20 + layer) if part == "down" else (20 + layer, 8)
                tensors[f"{name}.{part}_proj.weight"] = rng.standard_normal(shape, np.float32)
    Path("model").mkdir()
    save_file(tensors, "model/model.safetensors")
    Path("model/config.json").write_text('{"model_type": "qwen2_moe", "hidden_size": 8}')
    return "model"


def test_a_whole_model_opens_and_each_set_gives_analyzes_figures(model):
    session = opened(keys=model)
    assert "[5 Keys]" in shown(session)
    session.press("n")
    assert "Loading layer 0 expert 1" in plain(session.frame(80, 24))
    frame = shown(session, "j enter 4 enter")
    assert session.command() == "memtui --keys model --layer 4 --expert 1 --view keys"
    expected = memtui.analyze(model, layer=4, expert=1)
    assert [row.ratio for row in session.now.rows(session.jobs[0])] == [
        row.ratio for row in expected
    ]
    assert shown(reopened(session), "j") == frame
    assert "no layer '9'; pick from 0, 1, 2, 3, 4, 5" in shown(session, "enter 9 enter")
    shown(session, "h 1")
    assert (session.state.settings.memories, session.state.settings.recipe.keys.layer) == (23, 3)


@pytest.mark.slow
def test_few_sets_stay_in_memory(model):
    session, seen = (
        opened(keys=model, view="keys", pin=["store=relu"]),
        [],
    )
    for _ in range(11):
        seen.append(weakref.ref(session.state.settings.recipe.keys))
        shown(session, "w")
        shown(session, "1")
        shown(session, "5 n")
    gc.collect()
    assert sum(each() is not None for each in seen) <= 3
    assert session.state.pins[0].recipe.keys is session.state.settings.recipe.keys


def test_an_empty_head_is_named_and_stepped_past():
    heads = np.random.default_rng(0).standard_normal((4, 30, 8))
    heads[[0, 2]] = heads[3, 5] = 0
    np.save("heads.npy", heads)
    session = opened(keys="heads.npy")
    assert "--head 1" in session.command()
    assert "0 non-zero rows" in shown(session, "n")
    assert "dropped 1 zero row" in shown(session, "n")
    assert "dropped 1 zero row" in shown(session, size=(140, 45))
    assert "--head 3" in session.command()


def test_the_worst_rows_have_their_labels_and_rivals():
    keys = np.random.default_rng(0).standard_normal((40, 32))
    keys[17] = keys[3] + 0.01 * keys[0]
    rows = (f"[b]word{n}," + ",".join(map(str, row)) for n, row in enumerate(keys))
    Path("words.csv").write_text("\n".join(rows))
    session = opened(keys="words.csv", store="relu3", view="keys")
    frames = shown(session, "w") + shown(session, "w")
    assert "its rival is 17 '[b]word17'" in frames
    assert "its rival is 3 '[b]word3'" in frames
    assert shown(reopened(session)) == shown(session)
    assert "40 of 40" in shown(session, "w " * 50)
    assert "by cosine" in shown(session, "W " * 40)


@pytest.mark.parametrize("more", [{}, {"value_format": "q8_0", "rotate": True}])
def test_a_drawing_is_recalled(more):
    Path("x.txt").write_bytes(b"\xef\xbb\xbf\r\n  #.#\r\n   #\r\n  # #\r\n")
    session = opened(picture="x.txt", memories=2, **more)
    assert "███   ███" in shown(session)
    recalled = session.now.value(session.jobs[-1])
    np.testing.assert_allclose(
        recalled.picture, np.kron([[1, 0, 1], [0, 1, 0], [1, 0, 1]], np.ones((4, 4))), atol=0.05
    )
    assert shown(reopened(session)) == shown(session)
    assert "Recalling 9" in shown(session, "k k h")
    assert "Recalling x.txt" in shown(session, "l")


def test_an_image_gives_one_picture_however_it_was_saved():
    image = pytest.importorskip("PIL.Image")
    grey = (RING * 255).astype(np.uint8)
    forms = {
        "light.png": grey,
        "dark.jpg": 255 - grey,
        "deep.png": (RING * 60_000).astype(np.uint16),
        "black-on-clear.png": np.dstack([grey * 0] * 3 + [grey]),
        "white-on-clear.png": np.dstack([grey * 0 + 255] * 3 + [grey]),
    }
    expected = np.kron(RING, np.ones((13, 26))).reshape(13, 100, 26, 100).mean((1, 3))
    for name, pixels in forms.items():
        image.fromarray(pixels).save(name)
        np.testing.assert_allclose(read_picture(name).sizes[-1], expected, atol=0.05, err_msg=name)


@pytest.mark.parametrize(
    ("data", "said"),
    [
        (b"", "blank"),
        (b" . \n", "blank"),
        (b"##\n##", "one shade"),
        (b"GIF89a\0", "not a PNG, a JPEG"),
    ],
)
def test_a_picture_with_nothing_in_it_gets_one_line(command, data, said):
    Path("picture").write_bytes(data)
    assert said in command("--picture picture").complaint


def test_a_bad_image_gets_one_line(command, monkeypatch):
    pytest.importorskip("PIL.Image").new("RGB", (9, 9), "red").save("red.png")
    Path("cut.png").write_bytes(Path("red.png").read_bytes()[:45])
    assert "one shade" in command("--picture red.png").complaint
    assert "damaged" in command("--picture cut.png").complaint
    monkeypatch.setattr("memtui.extras.find_spec", lambda _: None)
    assert "[plot]" in command("--picture red.png").complaint


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "label"),
    [
        ("--pin store=relu", "memories"),
        ("--flip", "capacity"),
        ("--view age", "age"),
        ("--character R", "Recalling R from among 31"),
        ("--view keys", "cosine"),
        ("--worst 1", "worst first"),
        ("--view context", "yarn"),
        ("--view bytes", "memories per MB"),
    ],
)
def test_a_views_figure_is_written_without_a_terminal(command, monkeypatch, words, label):
    pytest.importorskip("matplotlib")
    monkeypatch.setattr("memtui.explorer.views.context._SIZES", [2, 8, 32])
    small = "" if "bytes" in words else "-d 8"
    assert command(f"{words} {small} --figure a.svg").status == 0
    assert label in Path("a.svg").read_text("utf-8").split("</metadata>")[1]


def test_export_adds_a_figure_or_says_why_not(command, monkeypatch):
    pytest.importorskip("matplotlib")
    session = opened(key_dim=8)
    session.finish()
    session.export("<svg/>")
    session.finish_figures()
    [figure] = Path().glob("*.pdf")
    assert b"memtui --key-dim 8" in figure.read_bytes()
    assert session.state.notice.endswith(f".svg. Drew the figure, {figure}.")
    assert "no data without a model" in command("--view heads --figure a.pdf").complaint
    monkeypatch.setattr("memtui.extras.find_spec", lambda _: None)
    session.export("<svg/>")
    assert "[plot]" in session.state.notice
    assert len(list(Path().glob("*.csv"))) == 2
