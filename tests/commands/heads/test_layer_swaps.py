"""The model is run with each layer swapped, and with the harmless layers swapped together."""

import json
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import memtui
import naive_formats
from commands.heads.test_heads import REFERENCE_IDS
from memtui.commands.heads import layer_swaps
from memtui.progress import silent
from memtui.sources.models.opening import open_source
from tiny_models import FAMILIES, needs_hub

IDS = [3, *[5 + 7 * i % 23 for i in range(14)] * 2]
QUERIES = np.arange(15, 28)  # the repeats whose next token is in the input


def naive_chances(folder, layers=(), window=0, sinks=0, top_k=0, beta=None, key_format=None):
    """Transformers' own model, from its first layer, on an attention written here."""
    import torch
    import transformers

    def attend(module, q, k, v, mask, scaling, **_):
        is_swapped = module.layer_idx in layers
        if is_swapped and key_format:
            k = torch.tensor(naive_formats.rounded_in_cache(k.numpy(), key_format)).float()
        k, v = k.repeat_interleave(2, 1), v.repeat_interleave(2, 1)
        age = torch.arange(len(IDS))[:, None] - torch.arange(len(IDS))
        scores = (q @ k.mT * ((is_swapped and beta) or scaling)).masked_fill(age < 0, -torch.inf)
        if is_swapped and window:
            scores = scores.masked_fill(
                (age >= window) & (torch.arange(len(IDS)) >= sinks), -torch.inf
            )
        if is_swapped and top_k:
            scores = scores.masked_fill(
                scores < scores.sort().values[..., -top_k, None], -torch.inf
            )
        return (scores.softmax(-1) @ v).transpose(1, 2), None

    transformers.AttentionInterface.register("swapped", attend)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="swapped")
    with torch.no_grad():
        logits = model(torch.tensor([IDS]), use_cache=False).logits
    return logits[0, QUERIES].double().log_softmax(-1).numpy()


def naive_harm(folder, layers, **settings):
    true, changed = naive_chances(folder), naive_chances(folder, layers, **settings)
    copied = np.mean(changed.argmax(-1) == np.array(IDS)[QUERIES + 1])
    return pytest.approx((np.mean(np.sum(np.exp(true) * (true - changed), -1)), copied), rel=2e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("store", "settings"),
    [
        ("window", {"window": 5, "sinks": 2}),
        ("topk", {"top_k": 3}),
        ("topk", {"top_k": 3, "beta": 0.1}),
        ("softmax", {"key_format": "fp8_e5m2"}),
    ],
)
def test_each_layer_does_the_harm_of_a_whole_run(tiny_model, weights_place, store, settings):
    folder = tiny_model("llama", num_hidden_layers=3)
    run = memtui.heads(folder, store, ids=IDS, **settings)[0].run
    assert [(own.store, own.layer) for own in run.layers] == [(store, n) for n in range(3)]
    for own in run.layers:
        assert (own.kl, own.copy_accuracy) == naive_harm(folder, [own.layer], **settings)


def test_the_layers_that_are_recommended_were_run_together(tiny_model, monkeypatch, command):
    folder, settings = tiny_model("llama", num_hidden_layers=4), {"window": 5, "sinks": 2}
    alone = memtui.heads(folder, "window", ids=IDS, **settings)[0].run.layers
    monkeypatch.setattr(layer_swaps, "MAX_KL", max(own.kl for own in alone))
    monkeypatch.setattr(layer_swaps, "LEAST_COPYING", 0)
    every, *fewer = memtui.heads(folder, "window", ids=IDS, **settings)[0].run.together
    assert every.layers == (0, 1, 2, 3)
    assert every.kl > layer_swaps.MAX_KL >= min(own.kl for own in fewer)  # the harms add up
    for own in (every, *fewer):
        assert (own.kl, own.copy_accuracy) == naive_harm(folder, own.layers, **settings)


@pytest.mark.slow
@pytest.mark.parametrize("family", [*FAMILIES, "gemma4_text", "qwen3_next", "falcon_h1"])
def test_a_resumed_run_is_the_whole_run(tiny_model, family):
    from dataclasses import replace

    from memtui.sources.models.attention import ModelRun

    source = open_source(tiny_model(family), None, None, silent)
    run, runner = source.resumable(np.array(IDS), silent), source.runner()
    for number in runner.layers:
        met = []

        def change(asked, number=number, met=met):
            met.append(asked.number)
            return replace(asked, window=2) if asked.number == number else asked

        resumed = run.changed(number, change, silent).states.last_hidden_state
        assert met[0] == (runner.layers[0] if family == "gemma4_text" else number)  # it shares keys
        [whole] = runner.run([ModelRun(np.array(IDS), change=change)])
        assert resumed.equal(whole.states.last_hidden_state)


def test_only_whole_layers_that_keep_a_softmax_are_run(tiny_model):
    def layers(*store, **options):
        return [
            own.layer
            for own in memtui.heads(tiny_model(), *store, ids=IDS, **options)[0].run.layers
        ]

    assert layers("window", window=5, layer=1) == [1]
    assert layers("window", window=5, head=0) == layers("relu2") == layers() == []


@pytest.mark.slow
@needs_hub
def test_four_of_distilgpt2s_layers_can_each_take_a_window(command, tmp_path):
    """The figures are from a PyTorch run that was written apart from memtui."""
    (tmp_path / "ids").write_text(" ".join(map(str, REFERENCE_IDS)))
    asked = f"heads hf:distilbert/distilgpt2 -s window --window 128 --ids {tmp_path / 'ids'}"
    layers = command(asked, "--json").document["runs"][0]["layers"]
    kls, copied = ([own[name] for own in layers] for name in ("kl", "copy_accuracy"))
    assert kls == pytest.approx([6.95, 0.005, 0.026, 9.67, 0.056, 0.017], rel=2e-3, abs=6e-4)
    assert copied == pytest.approx([0.08, 0.98, 0.98, 0.23, 0.975, 0.975], abs=0.005)
    said = " ".join(command(asked).out.split())
    assert "Each of layers 1, 2, 4, 5 can take window 128+4. Not all of them can at once" in said


@pytest.mark.parametrize(("before", "status"), [(0.975, 1), (0.05, 0), (None, 0)])
def test_the_gate_fails_when_the_model_stops_copying(tiny_model, command, tmp_path, before, status):
    asked = f"heads {tiny_model()} --pairs 12"
    baseline = command(asked, "--json").document
    assert baseline["runs"][0]["copy_accuracy"] < 0.2
    baseline["runs"][0]["copy_accuracy"] = before
    (tmp_path / "then.json").write_text(json.dumps(baseline))
    run = command(asked, "--baseline", tmp_path / "then.json", "--max-growth", 1.5)
    assert (run.status, "the baseline copied 97.5%" in run.err) == (status, bool(status))


@pytest.mark.slow
@needs_hub
def test_a_broken_last_norm_fails_though_every_head_still_recalls(command, tmp_path):
    from huggingface_hub import snapshot_download

    files = ["*.json", "merges.txt", "model.safetensors"]
    folder = snapshot_download("distilbert/distilgpt2", allow_patterns=files)
    (tmp_path / "then.json").write_text(command("heads --json --pairs 50", folder).out)
    broken = shutil.copytree(
        folder, tmp_path / "new", ignore=shutil.ignore_patterns("*.safetensors")
    )
    weights = load_file(f"{folder}/model.safetensors")
    weights["transformer.ln_f.weight"] *= 0
    save_file(weights, broken / "model.safetensors", {"format": "pt"})
    run = command("heads --pairs 50 --max-growth 1.5", broken, "--baseline", tmp_path / "then.json")
    assert (run.status, len(run.err.splitlines()), "copies 0.0%" in run.err) == (1, 1, True)
