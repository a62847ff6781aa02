"""A GGUF file's tokenizer: Transformers' own, mended where llama.cpp reads a text otherwise."""

from pathlib import Path
from typing import Any

from gguf import TokenType
from tokenizers import AddedToken, Tokenizer, models, normalizers
from transformers import TokenizersBackend
from transformers.integrations.gguf import convert_gguf_tokenizer, get_gguf_tokenizer

# With these splitters, a word in the vocabulary is one token, and a text has a start token.
_LIKE_LLAMA_3 = ("llama3", "llama-v3", "llama-bpe", "falcon3", "pixtral", "midm-2.0", "tekken")
_NEVER_SPLIT = (TokenType.UNKNOWN, TokenType.CONTROL, TokenType.USER_DEFINED)
_SPACE = "\N{LOWER ONE EIGHTH BLOCK}"


def load_tokenizer(path: Path) -> Any:
    architecture, stored, settings = get_gguf_tokenizer(str(path))
    converted, _ = convert_gguf_tokenizer(architecture, stored)
    kind, tokens = stored["tokenizer_type"], stored["tokens"]
    backend = Tokenizer(converted.model)  # without the special tokens that Transformers assumes
    for part in ("normalizer", "pre_tokenizer", "decoder"):
        setattr(backend, part, getattr(converted, part))
    if kind == "gpt2":  # Transformers respells tokens such as DeepSeek's for roles, as bytes
        is_like_llama_3 = stored.get("pre_tokenizer_type") in _LIKE_LLAMA_3
        backend.model = models.BPE(
            {token: number for number, token in enumerate(tokens)},
            [tuple(merge.split(" ")) for merge in stored["merges"]],
            ignore_merges=is_like_llama_3,
        )
        settings.setdefault("add_bos_token", is_like_llama_3)
    elif kind == "gemma4":
        settings["add_bos_token"] = True  # whatever the file says
    elif kind == "llama":  # SentencePiece, whose space also follows every special token
        prefix = [normalizers.Prepend(_SPACE)] if stored.get("add_prefix_space", True) else []
        backend.normalizer = normalizers.Sequence([*prefix, normalizers.Replace(" ", _SPACE)])
        backend.pre_tokenizer = None
    whole = [
        AddedToken(token, normalized=False, special=role != TokenType.USER_DEFINED)
        for token, role in zip(tokens, stored.get("token_type", ()), strict=False)
        if role in _NEVER_SPLIT and backend.token_to_id(token) is not None
    ]
    backend.add_tokens(whole)
    return TokenizersBackend(tokenizer_object=backend, **settings)
