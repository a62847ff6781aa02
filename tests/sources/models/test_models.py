import json
import shutil
import subprocess
import sys
import weakref
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from memtui.errors import InputError
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models.opening import open_source
from tiny_models import CONTEXT, FAMILIES, WINDOW, need_models, needs_hub, run_eagerly

need_models()

PROBE = Prompt(pairs=20)


def saved(source, path, **more):
    [(capture, _)] = source.walk(PROBE, lambda *_: None, save=path, **more)
    return capture


@pytest.fixture
def own_copy(tiny_model, tmp_path):
    return shutil.copytree(tiny_model("llama"), tmp_path / "model")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def weights_of(layer, head):
    """In float64, from the capture alone."""
    keys = layer.keys[layer.kv_head(head)].astype(float)
    scores = layer.scale * layer.queries[head].astype(float) @ keys.T
    if layer.softcap:
        scores = layer.softcap * np.tanh(scores / layer.softcap)
    age = np.subtract.outer(np.arange(len(keys)), np.arange(len(keys)))
    powers = np.exp(scores) * (age >= 0) * (age < (layer.window or np.inf))
    sink = 0 if layer.sink_scores is None else np.exp(float(layer.sink_scores[head]))
    return powers / (powers.sum(1, keepdims=True) + sink)


@pytest.mark.slow
@pytest.mark.parametrize("family", FAMILIES)
def test_a_saved_capture_gives_the_models_own_weights(tiny_model, family, tmp_path, monkeypatch):
    monkeypatch.setattr("memtui.sources.models.attention._SCORES_PER_BLOCK", 1000)
    monkeypatch.setattr("memtui.sources.models.runner._LOGITS_PER_SLICE", 1000)
    source = open_source(tiny_model(family))
    ids = saved(source, tmp_path / "saved").tokens
    capture = open_source(tmp_path / "saved").capture(Prompt())
    logits, attentions = run_eagerly(tiny_model(family), ids)
    for number, expected in zip(capture.layers, attentions, strict=True):
        assert expected[:, 20:].max() > 0.2  # uniform would be under 0.15
        found = [weights_of(capture.layer(number), head) for head in range(4)]
        np.testing.assert_allclose(found, expected, atol=2e-4)
    [[predictions]] = source.predictions([ids], [None])
    slices = [block for _, block in predictions.slices(np.arange(len(ids)))]
    assert len(slices) > 1
    np.testing.assert_allclose(np.concatenate([b.numpy() for b in slices]), logits, atol=2e-3)


def test_windows_caps_and_sinks_are_recorded(tiny_model):
    gemma, oss = (open_source(tiny_model(name)).capture(PROBE) for name in ("gemma2", "gpt_oss"))
    assert [gemma.layer(n).window for n in gemma.layers] == [WINDOW, 0]
    assert (gemma.layer(0).softcap, gemma.layer(0).scale) == (2, pytest.approx(5**-0.5))
    assert oss.layer(1).sink_scores.shape == (4,)
    assert oss.layer(1).keys.shape == (2, 41, 8)


def test_a_hybrids_other_layers_are_named(tiny_model):
    capture = open_source(tiny_model("lfm2")).capture(PROBE)
    assert list(capture.layers) == [1]
    assert capture.notes == ("Layers 0, 2 are not softmax attention, and are left out.",)


@pytest.mark.slow
def test_copy_accuracy_is_the_share_of_right_guesses(tiny_model):
    folder = tiny_model("llama", vocab_size=12)
    source, shares = open_source(folder), set()
    for seed in range(6):
        capture = source.capture(Prompt(seed=seed))
        logits, _ = run_eagerly(folder, capture.tokens)
        assert capture.pairs == 9
        assert capture.copy_accuracy == np.mean(logits[10:-1].argmax(1) == capture.tokens[11:])
        shares.add(capture.copy_accuracy)
    assert len(shares) > 1


def test_visited_layers_are_dropped_and_progress_rises(tiny_model):
    earlier, shares = [], []

    def visit(capture, layer, progress):
        assert [each() for each in earlier] == [None] * layer.number
        earlier.append(weakref.ref(layer.keys))

    [(capture, _)] = open_source(tiny_model()).walk(Prompt(), visit, shares.append)
    assert (len(earlier), capture.pairs) == (2, (CONTEXT - 1) // 2)
    assert shares == sorted(shares)
    assert len(set(shares)) > 3
    assert shares[-1] == 1


def test_cancelling_saves_nothing_and_the_model_runs_again(tiny_model, tmp_path):
    def cancel(done):
        if done > 0.5:
            raise LookupError("cancelled")

    source = open_source(tiny_model())
    with pytest.raises(LookupError, match="cancelled"):
        saved(source, tmp_path / "saved", progress=cancel)
    assert list(tmp_path.iterdir()) == []
    assert source.capture(PROBE).length == 41


def test_attention_can_be_changed_in_a_run(tiny_model):
    from memtui.sources.models.attention import ModelRun

    ids, everywhere = np.arange(3, 33), np.arange(30)
    runner = open_source(tiny_model("mistral", sliding_window=None)).runner()

    def logits(change):
        [(_, block)] = runner.run([ModelRun(ids, change=change)])[0].slices(everywhere)
        return block.numpy()

    windowed, _ = run_eagerly(tiny_model("mistral"), ids)
    masked = logits(lambda asked: replace(asked, sees=lambda query, key: query - key < WINDOW))
    np.testing.assert_allclose(masked, windowed, atol=1e-3)
    assert abs(logits(None) - windowed).max() > 0.1
    assert abs(logits(lambda asked: replace(asked, values=-asked.values)) - masked).max() > 0.1


def test_text_goes_through_the_models_tokenizer(tiny_model, tmp_path):
    (text := tmp_path / "text").write_text("w5 w6 w7\nw5 w6 w9")
    capture = open_source(tiny_model(tokenizer=True)).capture(Prompt(text=text, tokens=6))
    assert capture.tokens.tolist() == [1, 5, 6, 7, 5, 6]
    assert capture.targets.tolist() == [-1, -1, -1, -1, 2, -1]
    assert [label.strip() for label in capture.labels] == ["<s>", "w5", "w6", "w7", "w5", "w6"]
    with pytest.raises(InputError, match="has no tokenizer"):
        open_source(tiny_model()).check(Prompt(text=text))


def test_bad_prompts_are_refused_without_the_weights(own_copy, monkeypatch):
    (own_copy / "model.safetensors").write_bytes(b"")
    source = open_source(own_copy)
    source.check(Prompt(ids=[3, 4, 5]), needs_targets=False)
    with pytest.raises(InputError, match="nothing to recall"):
        source.check(Prompt(ids=[3, 4, 5]))
    with pytest.raises(InputError, match="at most --pairs 63"):
        source.check(Prompt(pairs=64))
    monkeypatch.setattr("memtui.core.limits.memory_bytes", lambda: 10_000)
    with pytest.raises(InputError, match="GB of memory"):
        source.check(PROBE)


@pytest.mark.parametrize(
    ("config", "complaint"),
    [
        ({"model_type": "bert"}, "is an encoder,"),
        ({"model_type": "t5"}, "encoder-decoder"),
        ({"model_type": "bart"}, "encoder-decoder"),
        ({"model_type": "vit"}, "not a causal language model"),
        ({"model_type": "bloom"}, "attention interface"),  # ALiBi
        ({"model_type": "mpt"}, "attention interface"),
        ({"model_type": "mamba"}, "attention interface"),
        ({"model_type": "novel"}, "does not know the model type 'novel'"),
        ({"model_type": "novel", "auto_map": {"AutoConfig": "own.Config"}}, "its own code"),
        ({"model_type": "llama", "transformers_weights": "adapter_model.bin"}, "not .safetensors"),
        ([], "cannot read the config.json"),
    ],
)
def test_other_kinds_of_model_are_refused_by_their_config(tmp_path, config, complaint):
    (tmp_path / "config.json").write_text(json.dumps(config))
    with pytest.raises(InputError, match=complaint):
        open_source(tmp_path)


def test_chunked_attention_is_refused(tiny_model):
    folder = tiny_model(
        "llama4_text",
        **FAMILIES["llama"],
        intermediate_size_mlp=48,
        num_local_experts=2,
        attention_chunk_size=16,
    )
    with pytest.raises(InputError, match="neither causal nor a sliding window"):
        open_source(folder).capture(PROBE)


def test_attention_that_differs_from_the_models_own_is_refused(tiny_model, monkeypatch):
    from transformers.models.llama import modeling_llama

    source, own = open_source(tiny_model()), modeling_llama.eager_attention_forward
    source.capture(PROBE)

    def sharper_in_one_layer(module, queries, *rest, **options):
        return own(module, queries * (1 + 0.1 * module.layer_idx), *rest, **options)

    monkeypatch.setattr(modeling_llama, "eager_attention_forward", sharper_in_one_layer)
    with pytest.raises(InputError, match="layer 1 that memtui cannot reproduce"):
        source.capture(PROBE)


def test_a_model_that_branches_on_its_attention_is_refused(tiny_model):
    import torch

    def hook(module, _, output):
        if type(module).__name__ == "LlamaMLP" and module.config._attn_implementation == "eager":
            return -output
        return None

    with (
        torch.nn.modules.module.register_module_forward_hook(hook),
        pytest.raises(InputError, match="predicts otherwise"),
    ):
        open_source(tiny_model()).capture(PROBE)


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda weights: None, "no weights that fit"),
        (lambda weights: weights[:3], "no weights that fit"),
        (
            lambda weights: weights * np.nan,
            "tensor .model.layers.1.self_attn.k_proj.weight. of .model. holds NaN",
        ),
    ],
)
def test_bad_weights_are_refused(own_copy, change, complaint):
    path, name = own_copy / "model.safetensors", "model.layers.1.self_attn.k_proj.weight"
    tensors = load_file(path)
    if (changed := change(tensors.pop(name))) is not None:
        tensors[name] = changed
    save_file(tensors, path, {"format": "pt"})
    with pytest.raises(InputError, match=complaint):
        open_source(own_copy).capture(PROBE)


def test_pickles_and_a_folders_own_code_are_left_alone(own_copy):
    (own_copy / "own.py").write_text("raise SystemExit('ran')")
    edit_config(own_copy, auto_map={"AutoConfig": "own.C", "AutoModelForCausalLM": "own.M"})
    assert open_source(own_copy).capture(PROBE).length == 41
    (own_copy / "model.safetensors").rename(own_copy / "pytorch_model.bin")
    with pytest.raises(InputError, match="pickle"):
        open_source(own_copy).capture(PROBE)


@pytest.mark.parametrize("device", ["gpu", "cuda:99", "meta"])
def test_a_missing_device_is_named(tiny_model, device):
    with pytest.raises(InputError, match=f"no device '{device}'"):
        open_source(tiny_model(), device)


def test_only_the_files_needed_are_fetched(own_copy, fake_hub):
    (own_copy / "consolidated.safetensors").touch()
    hub = fake_hub(own_copy)
    source = open_source("hf:owner/name@v2")
    source.check(PROBE)
    assert hub.fetched == ["config.json"]
    source.capture(PROBE)
    assert hub.fetched == ["config.json", "model.safetensors"]
    assert hub.revisions == ["v2", "c0ffee"]


@pytest.mark.slow
def test_a_run_prints_nothing(tiny_model):
    script = "import sys, memtui; memtui.heads(sys.argv[1])"
    folder = tiny_model("gpt_oss", tokenizer=True)
    run = subprocess.run([sys.executable, "-c", script, folder], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")


@pytest.mark.slow
@needs_hub
def test_distilgpt2_copies():
    drawn = [1000 + 7919 * i % 9000 for i in range(200)]
    capture = open_source("hf:distilbert/distilgpt2").capture(Prompt(ids=[50256, *drawn, *drawn]))
    queries = np.flatnonzero(capture.targets >= 0)
    assert (len(queries), capture.copy_accuracy) == (199, 196 / 199)
    on_target = weights_of(capture.layer(3), 10)[queries, capture.targets[queries]]
    assert on_target.mean() == pytest.approx(0.96129, abs=1e-5)
