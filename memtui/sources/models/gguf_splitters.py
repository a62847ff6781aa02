"""How llama.cpp splits a text into words before it merges a byte-level vocabulary's tokens.

A GGUF file holds only its splitter's name, in `tokenizer.ggml.pre`. The patterns and settings for
each name are facts from llama.cpp's src/llama-vocab.cpp. The tests compare every name listed here
with `llama-tokenize`, and any other name is refused.
"""

from typing import NamedTuple


class Splitter(NamedTuple):
    patterns: tuple[str, ...]  # each one splits the pieces that the one before it left
    keeps_known_words: bool = False  # a word in the vocabulary is one token, whatever the merges
    adds_start_token: bool = False  # unless the file says otherwise


_ENDING = r"(?:'[sS]|'[tT]|'[rR][eE]|'[vV][eE]|'[mM]|'[lL][lL]|'[dD])"
_LEAD = r"[^\r\n\p{L}\p{N}]?"
_SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
_SYMBOLS = r" ?[^\s\p{L}\p{N}]+"
_DIGIT, _THREE_DIGITS = r"\p{N}", r"\p{N}{1,3}"
# llama.cpp tells capitals from small letters only in ASCII, and counts other letters as both.
_CAPITAL, _SMALL = r"[\p{L}\p{M}&&[^a-z]]", r"[\p{L}\p{M}&&[^A-Z]]"

_GPT2 = rf"'s|'t|'re|'ve|'m|'ll|'d| ?\p{{L}}+| ?\p{{N}}+|{_SYMBOLS}|\s+(?!\S)|\s+"


def _by_word(digits: str, letter: str = r"\p{L}", symbols: str = _SYMBOLS) -> str:
    return rf"{_ENDING}|{_LEAD}{letter}+|{digits}|{symbols}[\r\n]*|{_SPACES}"


def _by_case(digits: str, ending: str = "") -> str:
    words = rf"{_LEAD}{_CAPITAL}*{_SMALL}+{ending}|{_LEAD}{_CAPITAL}+{_SMALL}*{ending}"
    return rf"{words}|{digits}|{_SYMBOLS}[\r\n/]*|{_SPACES}"


_BY_NAMES = {
    "default": Splitter((r"[\p{P}$+<=>^~|]+", _GPT2, r"\p{N}+", "[0-9]{3}")),
    "gpt-2 phi-2 mpt olmo mellum gigachat a.x-4.0 trillion granite-docling": Splitter((_GPT2,)),
    "smollm starcoder refact command-r codeshell exaone minerva-7b": Splitter((_DIGIT, _GPT2)),
    "llama3 llama-v3 llama-bpe falcon3 midm-2.0": Splitter((_by_word(_THREE_DIGITS),), True, True),
    "dbrx smaug-bpe": Splitter((_by_word(_THREE_DIGITS),)),
    "qwen2 deepseek-r1-qwen kormo megrez": Splitter((_by_word(_DIGIT),)),
    "qwen35": Splitter((_by_word(_DIGIT, r"[\p{L}\p{M}]", r" ?[^\s\p{L}\p{M}\p{N}]+"),)),
    "tekken": Splitter((_by_case(_DIGIT),), True, True),
    "gpt-4o llama4 kanana2 minimax-m2": Splitter((_by_case(_THREE_DIGITS, f"{_ENDING}?"),)),
    "deepseek-coder": Splitter(
        (r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u0800-\u9fa5\uac00-\ud7ff]+", _DIGIT)
    ),
}
SPLITTERS = {name: splitter for names, splitter in _BY_NAMES.items() for name in names.split()}
