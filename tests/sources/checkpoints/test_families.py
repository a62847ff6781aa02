"""Tiny random models, saved by Transformers, against what their own modules compute."""

import contextlib
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

from memtui.errors import InputError
from memtui.sources.checkpoints.layout import KNOWN_GATE_UP
from memtui.sources.selection import select
from tiny_models import need_models

WIDTH, NEURONS = 16, 24
TEXT = {
    "vocab_size": 40,
    "hidden_size": WIDTH,
    "intermediate_size": NEURONS,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
PAIR = {"d_model": WIDTH, "encoder_layers": 2, "decoder_layers": 2, "encoder_ffn_dim": NEURONS}
PAIR |= {"decoder_ffn_dim": NEURONS, "encoder_attention_heads": 2, "decoder_attention_heads": 2}
T5 = {"vocab_size": 40, "d_model": WIDTH, "d_ff": NEURONS, "num_layers": 2, "d_kv": 4}
MIXTURE = TEXT | {"num_local_experts": 3, "num_experts_per_tok": 1}
QWEN_MIXTURE = TEXT | {"num_experts": 3, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
ROPE = {"rope_type": "default", "mrope_section": [1, 1, 2], "rope_theta": 1e4}
TOWER = {"depth": 2, "hidden_size": 8, "intermediate_size": 12, "num_heads": 2}
TOWERS = {
    "text_config": TEXT | {"rope_parameters": ROPE},
    "vision_config": TOWER | {"out_hidden_size": WIDTH},
}
PLAIN, BOTH = {None}, {"encoder", "decoder"}

# case: (its config, its stacks, how many MLPs). The model type is the first word.
DENSE = {
    "gpt2": (TEXT, PLAIN, 2),
    "gpt2 square": (TEXT | {"n_inner": WIDTH}, PLAIN, 2),
    "gpt2 narrowing": (TEXT | {"n_inner": 6}, PLAIN, 2),
    "starcoder2": (TEXT | {"use_bias": False}, PLAIN, 2),
    "starcoder2 square": (TEXT | {"intermediate_size": WIDTH}, PLAIN, 2),
    "gpt_neox": (TEXT, PLAIN, 2),
    "falcon": (TEXT, PLAIN, 2),
    "opt": (TEXT | {"ffn_dim": NEURONS, "word_embed_proj_dim": WIDTH}, PLAIN, 2),
    "gptj": (TEXT | {"rotary_dim": 4}, PLAIN, 2),
    "llama": (TEXT, PLAIN, 2),
    "nemotron": (TEXT, PLAIN, 2),
    "phi3": (TEXT, PLAIN, 2),
    "bert": (TEXT, PLAIN, 2),
    "distilbert": (TEXT | {"hidden_dim": NEURONS}, PLAIN, 2),
    "modernbert": (TEXT, PLAIN, 2),
    "dinov2": (TEXT | {"image_size": 28}, PLAIN, 2),
    "dinov2 gated": (TEXT | {"image_size": 28, "use_swiglu_ffn": True}, PLAIN, 2),
    "t5": (T5, BOTH, 4),
    "t5 gated": (T5 | {"feed_forward_proj": "gated-gelu"}, BOTH, 4),
    "whisper": (PAIR | {"vocab_size": 40, "pad_token_id": 0}, BOTH, 4),
    "swin": (
        {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 2]},
        {"encoder.layers.0", "encoder.layers.1"},
        4,
    ),
    "mobilebert": (
        TEXT | {"intra_bottleneck_size": 8, "num_feedforward_networks": 3},
        {"main", "ffn.0", "ffn.1"},
        6,
    ),
    "qwen2_5_vl": (TOWERS, {"text", "vision"}, 4),
    "glm4v": (TOWERS, {"text", "vision"}, 4),
}
MIXTURES = {
    "mixtral": MIXTURE,
    "qwen3_moe": QWEN_MIXTURE,
    "qwen2_moe": QWEN_MIXTURE | {"shared_expert_intermediate_size": NEURONS},
    "granitemoe": MIXTURE,
    "gpt_oss": MIXTURE | {"intermediate_size": WIDTH, "head_dim": 8},
    "llama4_text": MIXTURE | {"intermediate_size_mlp": NEURONS, "head_dim": 8},
}


def saved(folder, case, settings, **saving):
    need_models()
    import torch
    import transformers

    from memtui.sources.models.quiet import quietly

    with quietly():
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(case.split()[0], **settings)
        model = transformers.AutoModel.from_config(config).eval().requires_grad_(False)
        for name, weights in model.named_parameters():
            weights.zero_() if name.endswith("bias") else weights.normal_()
        model.save_pretrained(folder, **saving)
    return model


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def fed_to_activations(model):
    """Each MLP's keys with no word of names or layouts: what its activation gets from a basis."""
    import torch

    found = []
    for module in model.modules():
        children = list(module.children())
        acts = [c for c in children if "activation" in type(c).__module__]
        widths = {
            n for c in children if getattr(c, "weight", None) is not None for n in c.weight.shape
        }
        for width in widths if len(acts) == 1 else ():
            seen = []
            hook = acts[0].register_forward_pre_hook(
                lambda _, x, seen=seen: seen.append(x[0].clone())
            )
            with contextlib.suppress(Exception):  # not this width, or not an MLP
                module(torch.eye(width))
            hook.remove()
            found += [unit(x.numpy().T) for x in seen if x.ndim == 2]
    return found


def among(matrix, others):
    return any(x.shape == matrix.shape and np.allclose(x, matrix, atol=1e-5) for x in others)


@pytest.mark.slow
@pytest.mark.parametrize("case", DENSE)
def test_the_keys_are_what_feeds_the_activation(tmp_path, case):
    settings, stacks, count = DENSE[case]
    model = saved(tmp_path, case, settings)
    wanted = fed_to_activations(model)
    if case == "opt":  # its MLP is no module of its own
        wanted = [unit(layer.fc1.weight.numpy()) for layer in model.decoder.layers]
    if case == "whisper":
        layers = [*model.encoder.layers, *model.decoder.layers]
        wanted = [unit(layer.fc1.weight.numpy()) for layer in layers]
    found = [each.load() for each in select(tmp_path)]
    assert len({keys.name for keys in found}) == len(found) == count
    assert {(keys.stack, keys.layer) for keys in found} == {(s, n) for s in stacks for n in (0, 1)}
    matrices = [x.numpy() for x in model.parameters() if x.ndim == 2]
    outputs = [x / np.abs(x).max() for matrix in matrices for x in (matrix, matrix.T)]
    for keys in found:
        assert among(keys.unit, wanted), keys.name
        [alone] = [each.load() for each in select(tmp_path, layer=keys.layer, stack=keys.stack)]
        assert (alone.name, alone.values.shape) == (keys.name, keys.unit.shape)
        assert among(alone.values, outputs)
    if len(stacks) == 1 or stacks == BOTH:
        assert not any("left out" in note for note in found[0].notes)


@pytest.mark.parametrize("case", MIXTURES)
@pytest.mark.parametrize("as_published", [True, False], ids=["as published", "stacked"])
def test_each_expert_has_its_own_keys_and_values(tmp_path, case, as_published):
    model = saved(tmp_path, case, MIXTURES[case], save_original_format=as_published)
    [experts] = [m for m in model.layers[1].modules() if type(m).__name__.endswith("Experts")]
    fused, down = experts.gate_up_proj.numpy(), experts.down_proj.numpy()
    if case in ("gpt_oss", "llama4_text"):  # these multiply from the other side
        fused, down = fused.swapaxes(1, 2), down.swapaxes(1, 2)
    gates = fused[:, ::2] if case == "gpt_oss" else np.split(fused, 2, axis=1)[0]
    found = [each.load() for each in select(tmp_path, layer=1)]
    shared = case in ("qwen2_moe", "llama4_text")
    assert [(keys.stack, keys.expert) for keys in found] == [
        *(("main" if shared else None, expert) for expert in range(3)),
        *[("shared", None)] * shared,
    ]
    assert len({keys.name for keys in found}) == len(found)
    for keys, gate, values in zip(found, gates, down, strict=False):
        np.testing.assert_allclose(keys.unit, unit(gate), atol=1e-6)
        np.testing.assert_allclose(keys.values, values.T / np.abs(values).max(), atol=1e-6)
        assert not any("left out" in note for note in keys.notes)


def test_a_fused_gate_is_split_only_in_a_known_family(tmp_path):
    fused = np.random.default_rng(0).standard_normal((2 * NEURONS, WIDTH)).astype("f4")
    mlp = {"gate_up_proj": fused, "down_proj": fused[:NEURONS].T.copy()}
    save_file(
        {f"layers.0.mlp.{n}.weight": x for n, x in mlp.items()}, tmp_path / "model.safetensors"
    )
    (tmp_path / "config.json").write_text(json.dumps(TEXT | {"model_type": "phi3"}))
    np.testing.assert_allclose(select(tmp_path)[0].load().unit, unit(fused[:NEURONS]), atol=1e-6)
    (tmp_path / "config.json").write_text(json.dumps(TEXT | {"model_type": "made_up"}))
    with pytest.raises(InputError, match="nothing says which part is the gate"):
        select(tmp_path)


def test_the_known_families_take_the_gate_from_the_first_half():
    """By Transformers' own source, for those that this version of it has."""
    need_models()
    import transformers

    models = Path(transformers.__file__).parent / "models"
    found = [path for name in KNOWN_GATE_UP for path in models.glob(f"{name}/modeling_{name}.py")]
    assert len(found) > 20
    first_half = re.compile(r"gate\w*, \w+ = .*(chunk|split)\(|act_fn\(gate_up_state\[0]")
    others = {path.parent.name for path in found if not first_half.search(path.read_text("utf-8"))}
    assert others == {"gpt_oss"}


@pytest.mark.slow
@pytest.mark.parametrize("is_nested", [False, True])
def test_the_advice_for_a_pickle_works_on_tied_weights(tmp_path, is_nested, monkeypatch):

    model = saved(tmp_path / "saved", "t5", T5)
    import torch

    state = model.state_dict()
    assert state["shared.weight"].data_ptr() == state["encoder.embed_tokens.weight"].data_ptr()
    state["strided"] = state["shared.weight"].T
    optimiser = {"state": {0: {"step": torch.tensor(3.0)}}, "param_groups": [{"lr": 0.1}]}
    path = tmp_path / "pytorch_model.bin"
    torch.save({"model": state, "optimizer": optimiser, "epoch": 2} if is_nested else state, path)
    with pytest.raises(InputError, match="is a pickle") as refusal:
        select(tmp_path)
    advice = str(refusal.value).partition("trust it: ")[2].replace("FILE", path.name)
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)  # noqa: PTH120
    subprocess.run(advice, shell=True, check=True, cwd=tmp_path)
    for converted, original in zip(select(tmp_path), select(tmp_path / "saved"), strict=True):
        np.testing.assert_array_equal(converted.load().unit, original.load().unit)
