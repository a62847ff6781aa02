"""A folder's tokens, against its own tokenizer.json."""

import json

import pytest

from memtui.sources.models.opening import open_source
from sample_texts import TEXTS
from tiny_models import need_models, needs_hub, with_bytes

need_models()


def assert_follows_its_file(source):
    from tokenizers import Tokenizer

    own = Tokenizer.from_file(str(source.place.folder.path / "tokenizer.json"))
    for text in TEXTS.values():
        assert source.files.encode(text) == own.encode(text).ids


def test_the_class_that_a_folder_names_does_not_replace_its_splitter(tmp_path):
    folder = with_bytes(tmp_path / "model")
    written = json.loads((folder / "tokenizer.json").read_bytes())
    splitter = {
        "type": "Split",
        "pattern": {"String": "s"},
        "behavior": "Isolated",
        "invert": False,
    }
    written["pre_tokenizer"] = {
        "type": "Sequence",
        "pretokenizers": [splitter, written["pre_tokenizer"]],
    }
    (folder / "tokenizer.json").write_text(json.dumps(written))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    source = open_source(folder)
    assert_follows_its_file(source)
    assert source.files.tokenizer().tokenize(" is") == ["Ġi", "s"]
    assert source.files.tokenizer().eos_token == "</s>"  # from config.json


@needs_hub
@pytest.mark.parametrize("name", ["HuggingFaceTB/SmolLM2-135M-Instruct", "openai-community/gpt2"])
def test_real_models_follow_their_files(name):
    assert_follows_its_file(open_source(f"hf:{name}"))
