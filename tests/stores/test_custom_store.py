import copy
import math
import pickle

import pytest
from scipy import stats

import memtui
import naive
from explorer.keyboard import send
from memtui.draw.pen import Pen, plain
from memtui.explorer.flags import open_state
from memtui.explorer.session import Session


def rectified_cube(s):
    return max(s, 0.0) ** 3


CUBE, TWIN = memtui.Store("cube", lambda s: abs(s) ** 3), memtui.Store("twin", rectified_cube)
KEYS = naive.unit_rows(0, 200, 16)


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "Mine.py").write_text(
        "import memtui\nCube = memtui.Store('cube', lambda s: abs(s) ** 3)\n"
        "def relu(s): return s\ndef square(s): return s * s\ndef bad(s): return s ** 0.5\n"
    )
    (tmp_path / "broken.py").write_text("\n1 / 0")
    return "Mine.py:Cube"


def test_the_theory_is_by_quadrature():
    assert memtui.measure(CUBE).capacity_theory == pytest.approx(1 + 64 * 66 * 68 / 15, rel=1e-9)
    step = memtui.Store("step", lambda s: 1.0 if s > 0.3 else 0.0)
    beyond = stats.beta(31.5, 31.5, loc=-1, scale=2).sf(0.3)
    assert memtui.measure(step).capacity_theory == pytest.approx(1 + 1 / beyond, rel=1e-3)


@pytest.mark.parametrize(
    "ask",
    [
        lambda store: memtui.measure(store, memories=3000, similarity=0.9, top1=True),
        lambda store: memtui.sweep([store], memories=[9, 90], key_family="orthogonal")[1],
        lambda store: memtui.capacity(store, key_dim=8)[0],
        lambda store: memtui.size(store, memories=1000)[0],
        lambda store: memtui.analyze(KEYS, store, values=KEYS, center=True)[0],
    ],
)
def test_a_twin_of_relu3_gives_its_figures(ask):
    twin, relu3 = ask(TWIN).as_dict(), ask("relu3").as_dict()
    del relu3["bias"]  # a setting of the ReLU, which a user's σ does not have
    figures = [name for name, x in relu3.items() if isinstance(x, float) and "thumb" not in name]
    assert [twin[name] for name in figures] == pytest.approx([relu3[n] for n in figures], rel=1e-4)


def test_it_works_in_a_memory_and_its_copies():
    memory, weights = memtui.Memory(TWIN), naive.weights("relu3", KEYS, KEYS[:70])
    memory.write(KEYS, KEYS)
    for each in (memory, copy.copy(memory), pickle.loads(pickle.dumps(memory))):
        assert naive.relative_error(each.recall(KEYS[:70]), weights @ KEYS) < 1e-5
        assert naive.relative_error(each.weights(KEYS[0]), weights[0]) < 1e-5


@pytest.mark.parametrize("factor", [1e-60, 1e60])
def test_a_factor_on_every_weight_changes_no_ratio(factor):
    scaled = memtui.Store("scaled", lambda s: factor * abs(s) ** 3)
    assert memtui.measure(scaled).ratio == pytest.approx(memtui.measure(CUBE).ratio, rel=1e-5)


@pytest.mark.parametrize(
    ("sigma", "message"),
    [
        (lambda s: math.sqrt(s), "gives NaN at s = -0.0005"),
        (lambda s: 1 / (1 - s), "gives inf at s = 1"),
        (lambda s: open(s), "cannot compile"),  # noqa: PTH123, SIM115
        (lambda s: "text", "cannot compile"),
        (3, "cannot compile"),
    ],
)
def test_a_bad_function_gets_one_line(sigma, message):
    with pytest.raises(ValueError, match=message) as caught:
        memtui.Store("bad", sigma)
    assert str(caught.value).isprintable()


def test_nan_beyond_the_cosines_is_named():
    memory = memtui.Memory(memtui.Store("arc", lambda s: math.acos(s)))
    memory.write([2, 0], [1])
    with pytest.raises(ValueError, match="'arc' gives NaN"):
        memory.recall([2, 0])


@pytest.mark.slow
def test_a_file_brings_it_to_the_commands(command, source):
    document = command(f"sweep -s outer,{source},Mine.py:square -M 50 --json").document
    assert [row["store"] for row in document["rows"]] == ["outer", "cube", "square"]
    assert document["rows"][1]["ratio"] == memtui.measure(CUBE, memories=50).ratio
    assert memtui.sweep(**document["settings"])[1].store == "cube"
    assert f"--store {source}" in command(f"size -s {source}").out
    assert command("recall -s Mine.py:relu --json").document["rows"][0]["store"] == "Mine.py:relu"
    for words, message in {
        "Mine.py": "FILE.py:NAME",
        "gone.py:x": "does not exist",
        "Mine.py:x": "no store or function 'x'",
        "Mine.py:bad": "gives NaN",
        "broken.py:x": "failed at line 2 (ZeroDivisionError",
    }.items():
        assert message in command(f"recall -s {words}").complaint


@pytest.mark.slow
def test_the_explorer_shows_it_and_steps_back_to_it(source):
    for view in ("recall", "ladder", "character", "keys"):
        session = Session(open_state({"store": source, "view": view, "key_dim": 4}), Pen())
        session.worker.finish(session.jobs)
        assert plain(session.frame(120, 44)).count("cube") > (view != "recall"), view
    for key in "1sS":
        send(session, key)
    assert f"--store {source}" in session.command()
