"""A GGUF file's tokens, against llama-tokenize."""

import functools
import json
import random
import subprocess
from pathlib import Path

import gguf
import pytest

from gguf_models import converted, finish, needs_llama_cpp
from memtui.sources.files.gguf_files import GgufFile
from memtui.sources.models.gguf_splitters import SPLITTERS
from sample_texts import TEXTS
from tiny_models import need_models, with_bytes

need_models()

BAR = "\N{FULLWIDTH VERTICAL LINE}"
START, ROLE = f"<{BAR}start{BAR}>", f"<{BAR}User{BAR}>"
KINDS = dict.fromkeys(["<unk>", START, "</s>", "<|endoftext|>", "<s>"], gguf.TokenType.CONTROL)
KINDS |= {ROLE: gguf.TokenType.USER_DEFINED, "<|im_end|>": gguf.TokenType.NORMAL}
BYTES = [f"<0x{byte:02X}>" for byte in range(256)]
_PIECES = ["a", "Zq", " the", "'s", "'LL", " ", "   ", "\n", "\n\n", "\t", "1", "4567", "/", "_"]
_PIECES += [*'.,({"=+~`|$é日本か한😀½—→', "Привет", "HTTPServer", "\N{NO-BREAK SPACE}x", *KINDS]
MIXED = "".join(random.Random(0).choices(_PIECES, k=1500))
TEXT = "\n".join([*TEXTS.values(), MIXED])


@functools.cache
def trained(is_byte_level):
    """Merges that were learned with no splitter, so that any wrong split changes the tokens."""
    from tokenizers import Tokenizer, models, pre_tokenizers, trainers

    tokenizer, alphabet = Tokenizer(models.BPE()), []
    if is_byte_level:
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
        alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=1500, initial_alphabet=alphabet, max_token_length=5, show_progress=False
    )
    text = TEXT if is_byte_level else TEXT.replace(" ", "▁").replace("😀", "")
    tokenizer.train_from_iterator([text], trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return [token for token in model["vocab"] if token not in KINDS], model["merges"]


def vocabulary_file(path, model, setting, name="tiny"):
    writer, (tokens, merges) = gguf.GGUFWriter(path, "llama"), trained(model == "gpt2")
    writer.add_name(name)
    writer.add_tokenizer_model(model)
    tokens = [*KINDS, *tokens, *(["Ġferryboat"] if model == "gpt2" else BYTES)]
    if model == "llama":
        writer.add_add_space_prefix(setting)
        writer.add_token_scores([-float(number // 50) for number in range(len(tokens))])  # ties
    else:
        writer.add_token_merges([" ".join(merge) for merge in merges])
    if model == "gpt2" and setting:
        writer.add_tokenizer_pre(setting)
    writer.add_token_list(tokens)
    writer.add_token_types([KINDS.get(token, gguf.TokenType.NORMAL) for token in tokens])
    writer.add_bos_token_id(1)
    writer.add_eos_token_id(2)
    finish(writer)
    return path


def ours(path):
    from memtui.sources.models.gguf_tokenizer import load_tokenizer

    return load_tokenizer(GgufFile(path))


def llama_cpps(path, text):
    command = ["llama-tokenize", "-m", path, "--ids", "--stdin", "--no-escape"]
    return json.loads(
        subprocess.check_output(command, input=text.encode(), stderr=subprocess.DEVNULL)
    )


@pytest.mark.slow
@needs_llama_cpp
@pytest.mark.parametrize(
    "kind",
    [
        *(("gpt2", name) for name in (None, *SPLITTERS)),
        *(("llama", True), ("llama", False), ("llama", True, "Phi-3 mini"), ("gemma4", None)),
    ],
    ids=str,
)
def test_the_tokens_are_those_of_llama_tokenize(tmp_path, kind):
    path, text = vocabulary_file(tmp_path / "model.gguf", *kind), f"{TEXT} ferryboat"
    if len(kind) > 2:  # Phi-3 drops white space after a role, and llama.cpp only ASCII's
        text = text.replace("\N{NO-BREAK SPACE}", "")
    assert ours(path)(text)["input_ids"] == llama_cpps(path, text)


def test_the_samples_tell_the_splitters_apart(tmp_path):
    names = {splitter: name for name, splitter in SPLITTERS.items()}.values()
    text = f"{TEXT} ferryboat e\N{COMBINING ACUTE ACCENT}"
    found = {
        name: tuple(ours(vocabulary_file(tmp_path / name, "gpt2", name))(text)["input_ids"])
        for name in names
        if name != "qwen35"  # which differs from qwen2 only at combining marks
    }
    assert len(set(found.values())) == len(found)


@pytest.mark.parametrize("kind", [("gpt2", "qwen2"), ("llama", False), ("gemma4", None)])
def test_tokens_decode_to_the_text(tmp_path, kind):
    tokenizer, text = ours(vocabulary_file(tmp_path / "model.gguf", *kind)), f"{ROLE}a 😀\n  b"
    assert tokenizer.decode(tokenizer(text, add_special_tokens=False)["input_ids"]) == text


def test_an_unknown_splitter_is_refused_but_ids_still_have_names(tmp_path, command):
    folder = with_bytes(tmp_path / "folder")
    file = converted(folder, tmp_path / "model.gguf", splitter="kimi-k2")
    for words in (("ask", file, "it is"), ("ask --chat", file, "it is"), ("cache", file)):
        assert "'kimi-k2', that memtui cannot reproduce; give --ids" in command(*words).complaint
    Path(ids := tmp_path / "ids").write_text("40 41 42")
    same = (command("ask --json --ids", ids, each).document["runs"][0] for each in (file, folder))
    assert len({run["answer"] for run in same}) == 1
