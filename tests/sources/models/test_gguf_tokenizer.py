import json
import subprocess

import gguf
import pytest

from gguf_models import finish, needs_llama_cpp
from tiny_models import need_models

need_models()

BAR = "\N{FULLWIDTH VERTICAL LINE}"
START, ROLE = f"<{BAR}start{BAR}>", f"<{BAR}User{BAR}>"
KINDS = dict.fromkeys(["<unk>", START, "</s>"], gguf.TokenType.CONTROL)
KINDS[ROLE] = gguf.TokenType.USER_DEFINED
BYTE_LEVEL = [*KINDS, *map(chr, range(33, 127)), "Ġ", "Ċ", "Ġa", "ab", "Ġab"]
SENTENCEPIECE = [*KINDS, *(f"<0x{byte:02X}>" for byte in range(256)), "▁a", "▁", "a", "b"]
MERGES = ["a b", "Ġ a"]  # none of which makes Ġab

# The tokenizer's model, its splitter or whether it has a space first, a text, and its tokens.
CASES = [
    ("gpt2", "deepseek-r1-qwen", f"{START}{ROLE}a ab", [START, ROLE, "a", "Ġ", "ab"]),
    ("gpt2", "llama-bpe", f"{ROLE}a ab", [START, ROLE, "a", "Ġab"]),
    ("gpt2", "llama-bpe", "<|endoftext|>", [START, *"<|endoftext|>"]),
    ("llama", True, " a</s>ab", [START, "▁", "▁a", "</s>", "▁a", "b"]),
    ("llama", False, "a a</s>ab", [START, "a", "▁a", "</s>", "a", "b"]),
]


def vocabulary_file(path, model, setting):
    writer, tokens = gguf.GGUFWriter(path, "llama"), BYTE_LEVEL
    writer.add_tokenizer_model(model)
    if model == "gpt2":
        writer.add_tokenizer_pre(setting)
        writer.add_token_merges(MERGES)
    else:
        tokens = SENTENCEPIECE
        writer.add_add_space_prefix(setting)
        writer.add_token_scores([-float(number) for number in range(len(tokens))])
    writer.add_token_list(tokens)
    writer.add_token_types([KINDS.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    finish(writer)
    return tokens


@pytest.mark.parametrize(("model", "setting", "text", "expected"), CASES)
def test_a_text_gets_the_files_own_tokens(tmp_path, model, setting, text, expected):
    from memtui.sources.models.gguf_tokenizer import load_tokenizer

    tokens = vocabulary_file(tmp_path / "model.gguf", model, setting)
    tokenizer = load_tokenizer(tmp_path / "model.gguf")
    assert [tokens[number] for number in tokenizer(text)["input_ids"]] == expected
    assert (tokenizer.bos_token_id, len(tokenizer)) == (1, len(tokens))
    assert tokenizer.decode([3]) == ROLE


@needs_llama_cpp
@pytest.mark.parametrize(("model", "setting", "text", "expected"), CASES)
def test_those_are_llama_cpps(tmp_path, model, setting, text, expected):
    tokens = vocabulary_file(tmp_path / "model.gguf", model, setting)
    command = ["llama-tokenize", "-m", tmp_path / "model.gguf", "--ids", "--stdin"]
    printed = subprocess.check_output(command, input=text.encode(), stderr=subprocess.DEVNULL)
    assert [tokens[number] for number in json.loads(printed)] == expected
