"""Tiny random models, saved as folders. Building one skips the test if PyTorch is missing.

def test_something(tiny_model):
    folder = tiny_model("llama")
"""

import warnings

import pytest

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
        settings = _COMMON | FAMILIES.get(family, {}) | changes
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(family, **settings)
        transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
        if tokenizer:
            _save_tokenizer(folder)
    return folder


def with_bytes(folder, around="<s> $A"):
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
    build(folder, "llama", vocab_size=len(pieces))
    PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=template
    ).save_pretrained(folder)
    return folder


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
    return output.logits[0].numpy(), [each[0].numpy() for each in output.attentions]


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """(family, tokenizer=False, **changes to its config) → a folder, which tests share."""
    built = {}

    def folder(family="llama", **options):
        if (key := repr((family, options))) not in built:
            built[key] = build(tmp_path_factory.mktemp("model") / family, family, **options)
        return built[key]

    return folder
