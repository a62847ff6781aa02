"""Tiny random models, saved as folders. Building one skips the test if PyTorch is missing.

def test_something(tiny_model):
    folder = tiny_model("llama")
"""

import os
import warnings

import numpy as np
import pytest

needs_hub = pytest.mark.skipif(
    not os.environ.get("MEMTUI_TEST_HUB"), reason="downloads a model; set MEMTUI_TEST_HUB=1"
)
VOCABULARY, CONTEXT, WINDOW = 96, 128, 7
_COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": CONTEXT,
    "initializer_range": 0.3,  # or attention is near uniform, and hides mistakes
    "bos_token_id": 1,
    "eos_token_id": 2,
    "pad_token_id": 0,
}
_GROUPED = {"intermediate_size": 48, "num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "gpt2": {"scale_attn_by_inverse_layer_idx": True},
    "gpt_neox": {"intermediate_size": 48},
    "opt": {"ffn_dim": 48, "word_embed_proj_dim": 16, "init_std": 0.3},
    "llama": _GROUPED,
    "qwen3": _GROUPED,
    "mistral": _GROUPED | {"sliding_window": WINDOW},
    "gemma2": _GROUPED
    | {
        "sliding_window": WINDOW,
        "attn_logit_softcapping": 2.0,
        "final_logit_softcapping": 3.0,
        "query_pre_attn_scalar": 5,
    },
    "gpt_oss": _GROUPED
    | {"sliding_window": WINDOW, "num_local_experts": 2, "num_experts_per_tok": 1},
    "lfm2": _GROUPED | {"num_hidden_layers": 3, "layer_types": ["conv", "full_attention", "conv"]},
    "deepseek_v3": {  # its values are narrower than its keys
        "intermediate_size": 48,
        "num_key_value_heads": 4,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
        "qk_rope_head_dim": 4,
        "qk_nope_head_dim": 8,
        "v_head_dim": 6,
    },
}
_SIX_LAYERS = {"num_hidden_layers": 6, "layer_types": ["sliding_attention", "full_attention"] * 3}
_SHARING = _GROUPED | _SIX_LAYERS | {"sliding_window": WINDOW, "num_kv_shared_layers": 2}
_SHARING |= {"vocab_size_per_layer_input": VOCABULARY, "hidden_size_per_layer_input": 4}
_DELTA = _GROUPED | {"layer_types": ["linear_attention", "full_attention"]}
_DELTA |= {"linear_num_key_heads": 2, "linear_key_head_dim": 4}
_DELTA |= {"linear_num_value_heads": 4, "linear_value_head_dim": 6}
_EXPERTS = {"num_experts": 2, "num_experts_per_tok": 1, "moe_intermediate_size": 8}
# These are for what they cache, and how their weights are stored.
MORE_FAMILIES = {
    "mixtral": _GROUPED | {"num_local_experts": 3},
    "gemma3n_text": _SHARING | {"laurel_rank": 4, "activation_sparsity_pattern": [0.0] * 6},
    "gemma4_text": _SHARING | {"global_head_dim": 16, "initializer_range": 0.1},
    "minicpm3": FAMILIES["deepseek_v3"],
    "youtu": FAMILIES["deepseek_v3"],
    "kimi_linear": FAMILIES["deepseek_v3"]
    | {"layer_types": _DELTA["layer_types"], "linear_num_heads": 2, "linear_head_dim": 6}
    | {"first_k_dense_replace": 2},
    "qwen3_next": _DELTA | _EXPERTS | {"shared_expert_intermediate_size": 8},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"], "num_local_experts": 2}
    | {"intermediate_size": 8, "mamba_n_heads": 4, "mamba_d_state": 6},
    "falcon_h1": _GROUPED | {"mamba_d_ssm": 16, "mamba_n_heads": 4, "mamba_d_state": 6},
}


def need_models():
    for name in ("torch", "transformers"):
        pytest.importorskip(name, reason='runs a model; pip install -e ".[models]"')


def _save_tokenizer(folder):
    """Its words are w3, w4 and so on, each with that id. It starts a text with <s>."""
    from tokenizers import Tokenizer, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    words = ["<unk>", "<s>", "</s>", *(f"w{i}" for i in range(3, VOCABULARY))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    ).save_pretrained(folder)


def build(folder, family, tokenizer=False, **changes):
    need_models()
    import torch
    import transformers

    from memtui.sources.models.quiet import quietly

    with quietly():
        settings = _COMMON | (FAMILIES | MORE_FAMILIES).get(family, {}) | changes
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **settings)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        if tokenizer:
            _save_tokenizer(folder)
    return folder


def with_bytes(folder, around="<s> $A", **changes):
    """A model with a byte-level tokenizer, a few whole words and a chat template."""
    need_models()
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors
    from transformers import PreTrainedTokenizerFast

    words = [space + word for word in ("Paris", "Rome", "it", "is") for space in ("Ġ", "")]
    merges = list(dict.fromkeys((word[:n], word[n]) for word in words for n in range(1, len(word))))
    pieces = ["<pad>", "<s>", "</s>", *sorted(pre_tokenizers.ByteLevel.alphabet())]
    pieces += map("".join, merges)
    tokenizer = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    specials = [("<s>", 1), ("</s>", 2)]
    tokenizer.post_processor = processors.TemplateProcessing(around, special_tokens=specials)
    template = "<s>{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}"
    template += "{% if add_generation_prompt %}model:{{ '\\n' }}{% endif %}"
    build(folder, "llama", vocab_size=len(pieces), **changes)
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    ).save_pretrained(folder)
    return folder


def seeing_model(folder, family, ids):
    """Saves a model that takes pictures too. Returns its own logits for a text."""
    import torch
    import transformers

    from memtui.sources.models.quiet import quietly

    text = {"gemma4": MORE_FAMILIES["gemma4_text"], "qwen3_5": _DELTA}.get(family, _GROUPED)
    vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "depth": 1}
    vision |= {"num_attention_heads": 2, "num_heads": 2, "out_hidden_size": 32}
    with quietly(), torch.no_grad():
        torch.manual_seed(0)
        parts = {"text_config": _COMMON | text, "vision_config": vision}
        config = transformers.AutoConfig.for_model(family, **parts)
        model = transformers.AutoModelForImageTextToText.from_config(config).eval()
        model.save_pretrained(folder)
        return model(input_ids=torch.tensor(ids)[None], use_cache=False).logits[0].numpy()


def logits_of(source, ids):
    [[predictions]] = source.predictions([ids], [None])
    return np.concatenate([block.numpy() for _, block in predictions.slices(np.arange(len(ids)))])


@pytest.fixture(params=["in memory", "on disk"])
def weights_place(request, monkeypatch):
    need_models()
    if request.param == "on disk":
        monkeypatch.setattr("memtui.sources.models.loading.MOST_HELD", 0)


def run_eagerly(folder, ids):
    """Transformers' own logits and attention weights, with nothing of memtui's in the way."""
    import torch
    import transformers

    with warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")
        model = transformers.AutoModelForCausalLM.from_pretrained(
            folder, attn_implementation="eager"
        )
        output = model(torch.tensor(ids)[None], output_attentions=True, use_cache=False)
    return output.logits[0].numpy(), [a[0].numpy() for a in output.attentions if a is not None]


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """(family, tokenizer=False, **changes to its config) → a folder, which tests share."""
    built = {}

    def folder(family="llama", **options):
        if (key := repr((family, options))) not in built:
            built[key] = build(tmp_path_factory.mktemp("model") / family, family, **options)
        return built[key]

    return folder
