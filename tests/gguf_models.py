"""GGUF files to test with, and llama.cpp to test against.

`converted` writes a Llama-family model. `random_file` writes random weights of an architecture, in
llama.cpp's own names and shapes, which it checks when it loads them.
"""

import json
import re
import shutil
import subprocess

import gguf
import numpy as np
import pytest

needs_llama_cpp = pytest.mark.skipif(
    not shutil.which("llama-perplexity"), reason="conda-forge's llama.cpp must be on the PATH"
)


def finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer, tokens, special, merges, splitter):
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    kinds = gguf.TokenType
    writer.add_token_types([kinds.CONTROL if t in special else kinds.NORMAL for t in tokens])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in merges])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)


def _pairs_side_by_side(weight, heads):
    halves = weight.reshape(heads, 2, -1, weight.shape[1])
    return np.stack([halves[:, 0], halves[:, 1]], axis=2).reshape(weight.shape)


def converted(
    folder,
    path,
    kind=np.float32,
    starts=True,
    more=None,
    splitter="smollm",
    template=None,
    **options,
):
    """Of a model with a byte-level vocabulary, and with any `more` tensors."""
    import transformers
    from safetensors.torch import load_file

    config = transformers.AutoConfig.from_pretrained(folder)
    heads = {"q_proj": config.num_attention_heads, "k_proj": config.num_key_value_heads}
    writer = gguf.GGUFWriter(path, "llama", **options)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_key_length(config.head_dim)
    writer.add_value_length(config.head_dim)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    ids, special = tokenizer["model"]["vocab"], {t["content"] for t in tokenizer["added_tokens"]}
    _add_vocabulary(
        writer, sorted(ids, key=ids.get), special, tokenizer["model"]["merges"], splitter
    )
    writer.add_add_bos_token(starts)
    writer.add_chat_template(
        template or transformers.AutoTokenizer.from_pretrained(folder).chat_template
    )
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, tensor in load_file(folder / "model.safetensors").items():
        weight = tensor.float().numpy()
        if count := heads.get(name.split(".")[-2]):
            weight = _pairs_side_by_side(weight, count)
        own = weight.astype(kind if weight.ndim > 1 else np.float32)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), own)
    for name, weight in (more or {}).items():
        writer.add_tensor(name, weight)
    finish(writer)
    return path


WIDTH, INNER, TOKENS = 128, 96, 261  # with 4 heads of 32, and 2 for keys and values
_SETTINGS = {
    "block_count": 4,
    "context_length": 4096,
    "embedding_length": WIDTH,
    "feed_forward_length": INNER,
    "attention.head_count": 4,
    "attention.head_count_kv": 2,
    "attention.layer_norm_rms_epsilon": 1e-5,
    "rope.freq_base": 5e4,
}
_YARN = {
    "rope.scaling.type": "yarn",
    "rope.scaling.factor": 16.0,
    "rope.scaling.original_context_length": 48,
}
_EXPERTS = {"expert_count": 3, "expert_used_count": 2, "expert_feed_forward_length": INNER}
_WINDOW = {"attention.sliding_window": 20}


def _attention(size=32, gates=1):
    matrices = {"attn_q": (4 * size * gates, WIDTH), "attn_output": (WIDTH, 4 * size)}
    return matrices | dict.fromkeys(["attn_k", "attn_v"], (2 * size, WIDTH))


def _norms(*names, size=WIDTH):
    return {f"{name}_norm": (size,) for name in names}


def _mlp(*experts, ending=""):
    shapes = {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH), "ffn_down": (WIDTH, INNER)}
    return {name + ending: (*experts, *shape) for name, shape in shapes.items()}


def _biases(matrices):
    return {f"{name}.bias": shape[:-1] for name, shape in matrices.items()}


_LLAMA = _attention() | _mlp() | _norms("attn", "ffn")
_MIXTURE = _mlp(3, ending="_exps") | {"ffn_gate_inp": (3, WIDTH)}
_QK = _norms("attn_q", "attn_k", size=32)
_GEMMA = _LLAMA | _norms("post_attention", "post_ffw")
_OSS = _attention() | _MIXTURE


def _gemma4(layer):
    size = 64 if layer % 2 else 32
    own = {"inp_gate": (8, WIDTH), "proj": (WIDTH, 8), "layer_output_scale": (1,)}
    return _GEMMA | _attention(size) | _norms("attn_q", "attn_k", size=size) | _norms("post") | own


def _qwen35(layer):
    """Two key heads and six value heads, of 32."""
    recurrent = {"attn_qkv": (320, WIDTH), "attn_gate": (192, WIDTH), "ssm_out": (WIDTH, 192)}
    recurrent |= {"ssm_alpha": (6, WIDTH), "ssm_beta": (6, WIDTH), "ssm_conv1d": (320, 4)}
    recurrent |= {"ssm_a": (6,), "ssm_dt.bias": (6,), "ssm_norm": (32,)}
    mixer = _attention(gates=2) | _QK if layer == 3 else recurrent
    return mixer | _mlp() | _norms("attn", "post_attention")


def _lfm2(layer):
    short = {"shortconv.conv": (WIDTH, 3), "shortconv.in_proj": (3 * WIDTH, WIDTH)}
    short |= {"shortconv.out_proj": (WIDTH, WIDTH)}
    return (_attention() | _QK if layer % 2 else short) | _mlp() | _norms("attn", "ffn")


_LATENT = {"attn_q_a": (32, WIDTH), "attn_q_b": (256, 32), "attn_kv_a_mqa": (96, WIDTH)}
_LATENT |= {"attn_k_b": (4, 64, 32), "attn_v_b": (4, 32, 64), "attn_output": (WIDTH, 128)}
_LATENT |= _norms("attn_q_a", size=32) | _norms("attn_kv_a", size=64) | _norms("attn", "ffn")

# Each: its settings, a layer's tensors, and the others.
RUN = {
    "llama": ({}, _LLAMA | _biases(_attention()), {"rope_freqs": (16,), "output": (TOKENS, WIDTH)}),
    "mistral3": (
        _YARN | {"rope.scaling.yarn_log_multiplier": 1.0, "attention.temperature_scale": 0.3},
        _LLAMA,
        {},
    ),
    "smollm3": ({}, _LLAMA, {}),
    "granite": (
        {"attention.scale": 0.1, "embedding_scale": 3.0, "residual_scale": 0.4, "logit_scale": 2.0},
        _LLAMA,
        {},
    ),
    "qwen2": (_YARN, _LLAMA | _biases({n: _LLAMA[n] for n in ("attn_q", "attn_k", "attn_v")}), {}),
    "qwen3vl": ({"rope.dimension_sections": [6, 5, 5, 0]}, _LLAMA | _QK, {}),
    "qwen3moe": (_EXPERTS, _attention() | _MIXTURE | _QK | _norms("attn", "ffn"), {}),
    "qwen35": (
        {"ssm.conv_kernel": 4, "ssm.state_size": 32, "ssm.group_count": 2, "ssm.inner_size": 192}
        | {"ssm.time_step_rank": 6, "rope.dimension_count": 8}
        | {"rope.dimension_sections": [2, 1, 1, 0]},
        _qwen35,
        {},
    ),
    "gemma2": (_WINDOW | {"attn_logit_softcapping": 2.0}, _GEMMA, {}),
    "gemma3": (
        _WINDOW | {"block_count": 6, "rope.scaling.type": "linear", "rope.scaling.factor": 8.0},
        _GEMMA | _QK,
        {},
    ),
    "gemma4": (
        _WINDOW
        | {"attention.sliding_window_pattern": [True, False] * 2, "attention.shared_kv_layers": 2}
        | {f"attention.{part}_length": 64 for part in ("key", "value")}
        | {f"attention.{part}_length_swa": 32 for part in ("key", "value")}
        | {"rope.dimension_count": 64, "rope.dimension_count_swa": 32}
        | {"embedding_length_per_layer_input": 8, "final_logit_softcapping": 30.0},
        _gemma4,
        {"rope_freqs": (32,), "per_layer_token_embd": (TOKENS, 32)}
        | {"per_layer_model_proj": (32, WIDTH), "per_layer_proj_norm": (8,)},
    ),
    "gpt-oss": (
        _YARN | _EXPERTS | _WINDOW,
        _OSS | _biases(_OSS) | _norms("attn", "post_attention") | {"attn_sinks": (4,)},
        {"output": (TOKENS, WIDTH)},
    ),
    "phi3": (
        _WINDOW
        | {"rope.scaling.original_context_length": 48, "rope.scaling.attn_factor": 1.2}
        | {"rope.dimension_count": 24},
        {"attn_qkv": (256, WIDTH), "attn_output": (WIDTH, 128), "ffn_down": (WIDTH, INNER)}
        | {"ffn_up": (2 * INNER, WIDTH)}
        | _norms("attn", "ffn"),
        {"rope_factors_long": (12,), "rope_factors_short": (12,)},
    ),
}
ONLY_SIZED = {
    "deepseek2": (
        _EXPERTS
        | {"expert_shared_count": 1, "leading_dense_block_count": 4, "rope.dimension_count": 32}
        | {"attention.head_count_kv": 1, "attention.q_lora_rank": 32, "attention.kv_lora_rank": 64}
        | {"attention.key_length": 96, "attention.value_length": 64}
        | {"attention.key_length_mla": 64, "attention.value_length_mla": 32},
        _LATENT | _mlp(),
        {},
    ),
    "lfm2": (
        {"attention.head_count_kv": [0, 2, 0, 2], "shortconv.l_cache": 3},
        _lfm2,
        {"output_norm": None, "token_embd_norm": (WIDTH,)},
    ),
}


def _random(rng, name, shape):
    numbers = rng.standard_normal(shape, np.float32)
    if name.endswith("ssm_a"):
        return -np.exp(numbers) / 4
    if len(shape) > 1 or name.endswith(".bias"):
        return numbers / np.float32(shape[-1] ** 0.5)
    return np.exp(numbers / (1 if "rope" in name else 8))


def random_file(path, architecture, **changes):
    settings, layer, others = (RUN | ONLY_SIZED)[architecture]
    settings, rng = _SETTINGS | settings | changes, np.random.default_rng(0)
    writer = gguf.GGUFWriter(path, architecture)
    adders = {int: writer.add_uint32, float: writer.add_float32, str: writer.add_string}
    adders[bool] = writer.add_bool
    for name, value in settings.items():
        adders.get(type(value), writer.add_array)(f"{architecture}.{name}", value)
    printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
    letters = [*map(chr, printable), *map(chr, range(256, 512 - len(printable)))]
    special = ["<unk>", "<s>", "</s>", "<|endoftext|>"]
    _add_vocabulary(writer, [*special, *letters, "Ġt"], special, ["Ġ t"], "gpt-2")
    shapes = {"token_embd": (TOKENS, WIDTH), "output_norm": (WIDTH,)} | others
    for number in range(settings["block_count"]):
        own = layer(number) if callable(layer) else layer
        shapes |= {f"blk.{number}.{name}": shape for name, shape in own.items()}
    for name, shape in shapes.items():
        if shape:
            ending = "" if name.endswith((".bias", "ssm_a")) else ".weight"
            # Gemma 4 does not divide its scores by √d_k, and has smaller gains instead.
            divisor = shape[0] ** 0.5 if architecture == "gemma4" and "q_norm" in name else 1
            writer.add_tensor(name + ending, _random(rng, name, shape) / np.float32(divisor))
    finish(writer)
    return path


def perplexity(model, text, flags, chunks=1):
    """What llama-perplexity prints. It keeps its predictions beside the text, in `base`."""
    files = ["-m", model, "-f", text, "--kl-divergence-base", text.with_name("base")]
    return subprocess.check_output(
        ["llama-perplexity", *files, "--chunks", str(chunks), "--no-warmup", *flags.split()],
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
    )


def kept_predictions(path):
    """The ids that it read, and the log chances after each of the second half but the last."""
    tokens, vocabulary, _ = np.fromfile(path, np.int32, 3, offset=8)
    ids = np.fromfile(path, np.int32, tokens, offset=20)
    rows = np.fromfile(path, np.uint16, offset=20 + 4 * tokens)
    rows = rows.reshape(-1, 4 + vocabulary + vocabulary % 2)
    step, lowest = rows[:, :4].copy().view(np.float32).T
    return ids, lowest[:, None] + step[:, None] * rows[:, 4 : 4 + vocabulary]


def assert_same_predictions(logits, expected):
    """llama.cpp keeps only the 16 nats below the best, and takes GELU from a 16-bit table."""
    found = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    is_kept = expected > expected.max(1, keepdims=True) - 15
    assert expected[is_kept].std() > 0.3
    np.testing.assert_allclose(found[is_kept], expected[is_kept], atol=0.01)


def reported_mib(printed):
    """Each of its caches', to two decimals."""
    pattern = r"llama_(?:kv_cache|memory_recurrent): size = +([\d.]+)"
    return [float(size) for size in re.findall(pattern, printed)]
