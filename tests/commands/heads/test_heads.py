import json
import os

import numpy as np
import pytest
from safetensors.numpy import save_file

import memtui
from memtui.commands.heads import answer as heads
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models import open_source
from memtui.stores.attention import AttentionHead

needs_hub = pytest.mark.skipif(
    not os.environ.get("MEMTUI_TEST_HUB"), reason="downloads distilgpt2; set MEMTUI_TEST_HUB=1"
)


def random_tensors(seed, length=150, sharpness=1.0, **extras):
    rng = np.random.default_rng(seed)
    positions = rng.permutation(length)[: length - 9]
    shapes = {"queries": (4, len(positions), 10), "keys": (2, length, 10), "values": (2, length, 7)}
    layer = {name: rng.standard_normal(shape).astype("f4") for name, shape in shapes.items()}
    layer["queries"] *= sharpness
    layer |= {name: np.asarray(value) for name, value in extras.items()}
    targets = np.where(positions % 5, rng.integers(positions + 1), -1)
    return {"positions": positions, "targets": targets} | {
        f"layers.2.{n}": x for n, x in layer.items()
    }


def saved(tmp_path, tensors):
    save_file(tensors, path := tmp_path / "run.safetensors", {"memtui_capture": "1"})
    return path


def naive_weights(tensors, head):
    """The model's, as (queries, keys), from the definition of a capture."""
    layer = {name.rpartition(".")[2]: x.astype(float) for name, x in tensors.items()}
    scores = layer["queries"][head] @ layer["keys"][head // 2].T * layer.get("scale", 10**-0.5)
    if "softcap" in layer:
        scores = layer["softcap"] * np.tanh(scores / layer["softcap"])
    age = layer["positions"][:, None] - np.arange(scores.shape[1])
    scores[(age < 0) | (age >= layer.get("window", np.inf))] = -np.inf
    sink = layer["sinks"][head] if "sinks" in layer else -np.inf
    return np.exp(scores - np.logaddexp(np.logaddexp.reduce(scores, axis=1), sink)[:, None])


LAYERS = {
    "plain": {},
    "scores far apart": {"sharpness": 30.0},
    "window": {"window": 100, "scale": np.float32(0.7)},
    "soft cap": {"softcap": np.float32(2), "sharpness": 4.0},
    "sinks": {"sinks": np.array([0, 3, -2, 9], "f4")},
}


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("head_to_a_thread", [False, True])
def test_figures_match_the_reference(tmp_path, monkeypatch, kind, head_to_a_thread):
    monkeypatch.setattr(heads, "_WORTH_A_THREAD", 0 if head_to_a_thread else 1e30)
    tensors = random_tensors(0, **LAYERS[kind])
    rows, asked = memtui.heads(saved(tmp_path, tensors)), tensors["targets"] >= 0
    assert [(row.layer, row.head, row.kv_head) for row in rows] == [
        (2, h, h // 2) for h in range(4)
    ]
    for row in rows:
        weights, targets = naive_weights(tensors, row.head)[asked], tensors["targets"][asked]
        values, own = tensors["layers.2.values"][row.kv_head], (np.arange(len(targets)), targets)
        on_target, weights[own] = weights[own], 0
        signal = on_target * np.linalg.norm(values[targets], axis=1)
        noise = np.linalg.norm(weights @ values, axis=1)
        with np.errstate(divide="ignore"):
            median = np.median(noise / signal)
        pooled = np.linalg.norm(noise) / np.linalg.norm(signal)
        assert (row.weight, row.ratio, row.ratio_median, row.failed_share) == pytest.approx(
            (on_target.mean(), pooled, median, np.mean(noise >= signal)), rel=1e-4
        )
        assert (row.queries, row.run.copy_accuracy) == (asked.sum(), None)


@pytest.mark.parametrize("kind", LAYERS)
def test_weights_and_outputs_are_the_models(tmp_path, kind):
    tensors = random_tensors(1, **LAYERS[kind])
    capture = open_source(saved(tmp_path, tensors)).capture(Prompt())
    layer, weights = capture.layer(2), naive_weights(tensors, 3)
    store, problem = AttentionHead.of(layer, 3), capture.problem(layer, 3, np.arange(len(weights)))
    np.testing.assert_allclose(store.shares(problem.asking(slice(5, 6))), weights[5], atol=1e-9)
    np.testing.assert_allclose(
        store.recall(problem).outputs(), weights @ layer.values[1], atol=1e-4
    )


def test_the_answer_opens_with_a_sentence(tmp_path, command):
    tensors = random_tensors(2)
    asked = tensors["targets"] >= 0
    own_keys = tensors["layers.2.keys"][0, tensors["targets"][asked]]
    tensors["layers.2.keys"] /= np.linalg.norm(tensors["layers.2.keys"], axis=2, keepdims=True)
    tensors["layers.2.queries"][1, asked] = 20 * own_keys
    path = saved(tmp_path, tensors)
    text = command("heads", path).out
    assert text.startswith("1 of 4 heads recalls; the best, 2.1, at ")
    assert "may do other work" in text
    assert max(map(len, text.splitlines())) <= 80
    assert "\\" not in command("heads --ascii", path).out
    assert command("heads --head 0", path).out.startswith("Head 2.0 does not recall")
    document = command("heads --json --head 1:2", path).document
    assert [row["head"] for row in document["rows"]] == [1, 2]
    assert (document["runs"][0]["tokens"], document["runs"][0]["copy_accuracy"]) == (150, None)
    assert [row.as_dict() for row in memtui.heads(**document["settings"])] == document["rows"]
    assert "no attention layer 0; choose from 2" in command("heads --layer 0", path).complaint
    assert "no head 4; choose from 0 to 3" in command("heads --head 4", path).complaint
    assert "one input" in command("heads --pairs 9,10 --save x", path).complaint


@needs_hub
def test_distilgpt2_gives_the_reference_figures():
    """From float64 NumPy on Transformers' own queries, keys and values."""
    tokens = [1000 + 7919 * i % 9000 for i in range(200)]
    rows = memtui.heads("hf:distilbert/distilgpt2", ids=[50256, *tokens, *tokens])
    assert (len(rows), sum(row.recalls for row in rows), rows[0].queries) == (72, 5, 199)
    assert rows[0].run.copy_accuracy == pytest.approx(0.9849, abs=5e-5)
    for (layer, head), (*figures, failed) in {
        (3, 10): (0.96129, 0.062595, 0.0039829, 0.0101),
        (3, 2): (0.91014, 0.076669, 0.012572, 0),
        (4, 9): (0.66276, 0.14514, 0.10386, 0.0251),
        (5, 10): (0.090998, 0.10622, 2.9898, 0.6382),
        (0, 0): (0.0015753, 173.63, 374.16, 1),
    }.items():
        row = rows[12 * layer + head]
        assert [row.weight, row.ratio, row.ratio_median] == pytest.approx(figures, rel=2e-4)
        assert row.failed_share == pytest.approx(failed, abs=5e-5)


def test_a_baseline_gates_on_the_heads_that_got_worse(tmp_path, command):
    tensors = random_tensors(3)
    (old := tmp_path / "old.json").write_text(command("heads --json", saved(tmp_path, tensors)).out)
    stray = min(set(range(150)) - set(tensors["targets"]))
    tensors["layers.2.values"][1, stray] *= 100  # which heads 2 and 3 read
    run = command("heads --max-growth 1.5 --baseline", old, saved(tmp_path, tensors))
    assert (run.status, [line.split()[6] for line in run.err.splitlines()]) == (1, ["2.2", "2.3"])


def test_heads_are_gated_on_the_median(tmp_path, command):
    path = saved(tmp_path, random_tensors(3))
    document = command("heads --json", path).document
    for field, status in (("ratio", 0), ("ratio_median", 1)):
        rows = [row | {field: row[field] / 2} for row in document["rows"]]
        (old := tmp_path / "old.json").write_text(json.dumps(document | {"rows": rows}))
        assert command("heads --max-growth 1.5 --baseline", old, path).status == status


def test_a_gate_fails_on_heads_that_are_gone_and_refuses_another_input(tmp_path, command):
    path, old = saved(tmp_path, random_tensors(3)), tmp_path / "old.json"
    document = command("heads --json", path).document
    rows = document["rows"]
    old.write_text(json.dumps(document | {"rows": [*rows, rows[0] | {"layer": 9}]}))
    for picks, status in {"": 1, "--layer 9": 1, "--layer 2,9": 1, "--layer 2": 0}.items():
        run = command(f"heads {picks} --max-growth 1 --baseline", old, path)
        assert (run.status, "layer 9 has lost 1 head" in run.err) == (status, bool(status))
    old.write_text(json.dumps(document | {"rows": [row | {"queries": 1} for row in rows]}))
    assert "on another input" in command("heads --max-growth 9 --baseline", old, path).complaint


def test_a_gate_refuses_a_probe_of_another_seed(tmp_path, command, tiny_model):
    asked = f"heads {tiny_model('llama')} --pairs 16"
    (old := tmp_path / "old.json").write_text(command(f"{asked} --seed 3 --json").out)
    assert command(f"{asked} --seed 3 --max-growth 1.01 --baseline", old).status == 0
    assert "with --seed 3" in command(f"{asked} --max-growth 9 --baseline", old).complaint
