import re
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from memtui.errors import InputError
from memtui.extras import install_line
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models.opening import open_source
from tiny_models import need_models

RANDOM = np.random.default_rng(0)
TENSORS = {
    "layers.3.queries": RANDOM.standard_normal((4, 3, 16), np.float32),
    "layers.3.keys": RANDOM.standard_normal((2, 6, 16), np.float32),
    "layers.3.values": RANDOM.standard_normal((2, 6, 5), np.float32),
    "positions": np.array([2, 4, 5], np.int32),
    "targets": np.array([-1, 1, 5]),
}


@pytest.fixture
def write(tmp_path):
    def written(changes=(), **metadata):
        tensors = {k: np.asarray(v) for k, v in (TENSORS | dict(changes)).items() if v is not None}
        save_file(tensors, tmp_path / "run", {"memtui_capture": "1"} | metadata)
        return tmp_path / "run"

    return written


def read(path, save=None, visit=lambda capture, layer, progress: None):
    if save:
        list(open_source(path).walk(Prompt(), visit, save=save))
    return open_source(save or path).capture(Prompt())


@pytest.mark.parametrize("precision", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_the_least_capture_is_read_at_its_precision(write, precision):
    keys = TENSORS["layers.3.keys"].astype(precision)
    capture = read(write({"layers.3.keys": keys}))
    layer = capture.layer(3)
    assert (capture.name, capture.length, capture.layers) == ("run", 6, [3])
    assert (capture.labels, capture.copy_accuracy, capture.notes) == (None, None, ())
    assert (layer.scale, layer.window, layer.softcap, layer.sink_scores) == (0.25, 0, 0, None)
    assert (layer.keys.dtype, layer.keys.tobytes()) == (keys.dtype, keys.tobytes())


def test_everything_survives_saving(write, tmp_path):
    more = {
        "layers.3.scale": 0.5,
        "layers.3.window": 4,
        "layers.3.softcap": 30.0,
        "layers.3.sinks": np.arange(4, dtype=np.float32),
        "tokens": np.arange(6),
    }
    labels = r'["a", "\n", "\u001b", "é", "\"", ""]'
    path = write(more, name="né", labels=labels, pairs="2", copy_accuracy="0.0", notes='["n"]')
    copy = tmp_path / "copy.safetensors"
    assert read(path, save=copy).layer(3).window == 4
    np.testing.assert_equal(load_file(copy), TENSORS | more)
    capture = read(copy)
    assert capture.labels == ["a", "\n", "\x1b", "é", '"', ""]
    assert (capture.name, capture.pairs, capture.copy_accuracy) == ("né", 2, 0)
    assert capture.notes == ("n",)


@pytest.mark.parametrize(
    ("changes", "complaint"),
    [
        ({"targets": None}, "targets is missing"),
        ({"layers.3.values": None}, "layers.3.values is missing"),
        ({name: None for name in TENSORS if "layers" in name}, "no layers"),
        ({"layers.3.sink": [0.0] * 4}, "Did you mean 'layers.3.sinks'"),
        ({"layers.3.sinks": [0.0] * 2}, "has shape (2), not (4)"),
        ({"layers.3.keys": np.ones((2, 6, 8), "f")}, "(2, 6, 8), not (kv_heads, 6, 16)"),
        ({"layers.3.keys": np.ones((1, 2, 6, 16), "f")}, "has shape (1, 2, 6, 16)"),
        ({"layers.3.keys": np.ones((2, 6, 16))}, "holds F64"),
        ({"layers.3.queries": np.ones((3, 3, 16), "f")}, "3 heads cannot share 2"),
        ({"layers.3.scale": np.nan}, "NaN or infinity"),
        ({"layers.3.scale": 0.0}, "not above 0"),
        ({"layers.3.scale": [1.0, 2.0]}, "not one number"),
        ({"layers.3.window": 1.5}, "not a whole number"),
        ({"layers.3.window": -1}, "not above 0"),
        ({"positions": [2.0, 4.0, 5.0]}, "not integers"),
        ({"positions": [2, 4, 6]}, "positions[2] is 6"),
        ({"targets": [3, 1, 5]}, "targets[0] is 3"),
        ({"targets": [-2, 1, 5]}, "targets[0] is -2"),
        ({"targets": np.array([2**64 - 1, 1, 5], np.uint64)}, "too large"),
        ({"tokens": [1, 2]}, "tokens has shape"),
    ],
)
def test_an_inconsistent_capture_is_refused_on_opening(write, changes, complaint):
    with pytest.raises(InputError, match=re.escape(complaint)):
        open_source(write(changes))


@pytest.mark.parametrize(
    ("metadata", "complaint"),
    [
        ({"memtui_capture": "2"}, "version '2'"),
        ({"labels": '["a"]'}, "labels is not 6 strings"),
        ({"copy_accuracy": "NaN"}, "copy_accuracy is not"),
        ({"pairs": "many"}, "pairs is not"),
    ],
)
def test_bad_metadata(write, metadata, complaint):
    with pytest.raises(InputError, match=complaint):
        open_source(write(**metadata))


def test_a_capture_cut_off_anywhere_is_refused(write):
    whole = (path := write()).read_bytes()
    for size in [*range(0, len(whole), 37), len(whole) - 1]:
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut off"):
            open_source(path)


@pytest.mark.parametrize("precision", [np.float16, ml_dtypes.bfloat16])
def test_infinity_is_refused_when_its_layer_is_read(write, precision):
    capture = read(write({"layers.3.values": np.full((2, 6, 5), np.inf, precision)}))
    with pytest.raises(InputError, match="values holds NaN or infinity"):
        capture.layer(3)


def test_a_file_replaced_while_open_is_not_misread(write):
    capture = read(write())
    write(name="another")
    with pytest.raises(InputError, match="changed while it was open"):
        capture.layer(3)


def test_a_file_takes_no_prompt_and_needs_targets(write):
    source = open_source(write({"targets": [-1] * 3}))
    source.check(Prompt(), needs_targets=False)
    with pytest.raises(InputError, match="has a target"):
        source.check(Prompt())
    with pytest.raises(InputError, match="its input is fixed"):
        source.check(Prompt(pairs=5))


def test_saving_loses_nothing(write, tmp_path):
    path, weights = write(), tmp_path / "weights"
    save_file(TENSORS, weights)
    read(path, save=tmp_path / "earlier")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}

    def fail(capture, layer, progress):
        raise KeyboardInterrupt

    for destination, complaint in [
        (weights, "is not a capture"),
        (tmp_path, "is not a capture"),
        (tmp_path / "absent" / "run", "cannot write"),
    ]:
        with pytest.raises(InputError, match=complaint):
            read(path, visit=fail, save=destination)
    with pytest.raises(KeyboardInterrupt):
        read(path, visit=fail, save=tmp_path / "earlier")
    assert {each: each.read_bytes() for each in tmp_path.iterdir()} == before
    with pytest.raises(InputError, match="give their folder"):
        open_source(weights)


def test_only_a_model_needs_the_extra(write, tmp_path):
    script = """
import sys
sys.modules["torch"] = sys.modules["transformers"] = None
from memtui.errors import InputError
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models.opening import open_source
print(open_source(sys.argv[1]).capture(Prompt()).layer(3).keys.shape)
try:
    open_source(sys.argv[2])
except InputError as error:
    print(error)
"""
    (tmp_path / "config.json").write_text("{}")
    printed = subprocess.check_output([sys.executable, "-c", script, write(), tmp_path], text=True)
    shape, complaint = printed.splitlines()
    assert shape == "(2, 6, 16)"
    is_new_enough = sys.version_info >= (3, 11)
    assert complaint.endswith(install_line("models") if is_new_enough else "the models extra.")


def test_the_manuals_lines_write_a_capture(tmp_path, monkeypatch, command):
    need_models()
    import torch

    page = (Path(__file__).parents[3] / "docs/captures.md").read_text("utf-8")
    # A head whose query at each position is the key of the position's target, made sharp.
    k = v = torch.eye(21, dtype=torch.bfloat16).expand(2, 1, 21, 21)
    q = 100 * k.roll(9, 2).requires_grad_()
    monkeypatch.chdir(tmp_path)
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], {"q": q, "k": k, "v": v, "n": 10})
    [row] = command("heads run.safetensors --json").document["rows"]
    assert (row["queries"], row["weight"]) == (9, pytest.approx(1))
