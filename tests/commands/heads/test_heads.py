import json

import numpy as np
import pytest

import memtui
import naive_heads
from memtui.commands.heads import measuring
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models.opening import open_source
from memtui.stores.attention import SOFTMAX
from naive_heads import LAYERS, random_tensors, saved
from tiny_models import needs_hub

REFERENCE_IDS = [50256, *[1000 + 7919 * i % 9000 for i in range(200)] * 2]


@pytest.mark.parametrize("kind", LAYERS)
@pytest.mark.parametrize("head_to_a_thread", [False, True])
def test_figures_match_the_reference(tmp_path, monkeypatch, kind, head_to_a_thread):
    monkeypatch.setattr(measuring, "_WORTH_A_THREAD", 0 if head_to_a_thread else 1e30)
    tensors = random_tensors(0, **LAYERS[kind])
    rows, asked = memtui.heads(saved(tmp_path, tensors)), tensors["targets"] >= 0
    assert [(row.layer, row.head, row.kv_head) for row in rows] == [
        (2, h, h // 2) for h in range(4)
    ]
    for row in rows:
        ratios, weight, pooled, _ = naive_heads.figures(tensors, row.head)
        assert (row.weight, row.ratio, row.ratio_median, row.failed_share) == pytest.approx(
            (weight, pooled, np.median(ratios), np.mean(ratios >= 1)), rel=1e-4
        )
        assert (row.queries, row.run.copy_accuracy) == (asked.sum(), None)


@pytest.mark.parametrize("kind", LAYERS)
def test_weights_and_outputs_are_the_models(tmp_path, kind):
    tensors = random_tensors(1, **LAYERS[kind])
    capture = open_source(saved(tmp_path, tensors)).capture(Prompt())
    layer, weights = capture.layer(2), naive_heads.weights(tensors, 3)
    store, problem = SOFTMAX, capture.problem(layer, 3, np.arange(len(weights)))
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
    assert text.startswith("1 of 4 heads recalls; the best, 2.1, finds the right value ")
    assert "may do other work" in text
    assert max(map(len, text.splitlines())) <= 80
    assert "\\" not in command("heads --ascii", path).out
    assert command("heads --head 0", path).out.startswith("Head 2.0 finds the right value ")
    document = command("heads --json --head 1:2", path).document
    assert [row["head"] for row in document["rows"]] == [1, 2]
    assert (document["runs"][0]["tokens"], document["runs"][0]["copy_accuracy"]) == (150, None)
    assert [row.as_dict() for row in memtui.heads(**document["settings"])] == document["rows"]
    assert "no attention layer 0; choose from 2" in command("heads --layer 0", path).complaint
    assert "no head 4; choose from 0 to 3" in command("heads --head 4", path).complaint
    assert "one input" in command("heads --pairs 9,10 --save x", path).complaint


@pytest.mark.slow
@needs_hub
def test_distilgpt2_gives_the_reference_figures():
    """From float64 NumPy on Transformers' own queries, keys and values."""
    rows = memtui.heads("hf:distilbert/distilgpt2", ids=REFERENCE_IDS)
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
