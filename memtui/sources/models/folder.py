"""All of a model but its weights: the files, the configuration and the vocabulary."""

import functools
import json
import logging
import math
import re
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.progress import Progress
from memtui.sources.checkpoints import read_folder
from memtui.sources.checkpoints.folders import INDEX, LocalFolder, find_weights
from memtui.sources.checkpoints.hub import PREFIX, Repository
from memtui.sources.text import reason

_VOCABULARIES = ["tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt"]
_SMALL_FILES = [
    "config.json",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "chat_template.jinja",
    *_VOCABULARIES,
    INDEX,
]
SAFELY: dict[str, Any] = {"trust_remote_code": False, "local_files_only": True}


@contextmanager
def quietly() -> Iterator[None]:
    """Keeps the libraries' warnings and bars off the terminal.

    Puts everything back afterwards, for a program that uses Transformers itself.
    """
    with ExitStack() as stack:
        stack.enter_context(warnings.catch_warnings())
        warnings.simplefilter("ignore")
        from transformers.utils import logging as bars

        for logger in map(logging.getLogger, ("transformers", "huggingface_hub", "torch")):
            if logger.level != logging.CRITICAL:  # setting it visits every logger there is
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL)
        hook = bars.set_tqdm_hook(
            lambda make, given, named: make(*given, **named | {"disable": True})
        )
        stack.callback(bars.set_tqdm_hook, hook)
        yield


@contextmanager
def refusing(what: str, fix: str) -> Iterator[None]:
    """The libraries raise errors of every type on a bad file."""
    try:
        with quietly():
            yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"{what} ({reason(error)}); {fix}.") from None


def _with_bytes(piece: str) -> str:
    """A token with part of a character, whose bytes are spelled as SentencePiece's: <0xE6>."""
    byte_of = {glyph: byte for byte, glyph in bytes_to_unicode().items()}
    if not byte_of.keys() >= set(piece):
        return piece
    text = bytes(byte_of[glyph] for glyph in piece).decode(errors="surrogateescape")
    return re.sub("[\udc80-\udcff]", lambda stray: f"<0x{ord(stray[0]) - 0xDC00:02X}>", text)


class Folder:
    def __init__(self, source: str, progress: Progress) -> None:
        self._repository = None
        if source.startswith(PREFIX):
            self.name = source.removeprefix(PREFIX)
            self._repository = Repository(source, _SMALL_FILES, progress)
            self.path = self._repository.path
            if self._repository.named:
                raise self.refusal("is one file, not a model's folder")
            if not (self.path / "config.json").exists():
                _ = self._repository.names  # refuses a wrong folder, and names the right
        else:
            self.path = Path(source)
            self.name = self.path.resolve().name
        self.config = self._causal_config()
        self.text_config = self.config.get_text_config()
        self.size: int = self.text_config.vocab_size
        context = getattr(self.text_config, "max_position_embeddings", None)
        self.context: int | None = context if context and context > 0 else None
        self._labels: dict[int, str] = {}

    def refusal(self, fault: str) -> InputError:
        return InputError(
            f"{quoted(self.name)} {fault}; give a causal language model with softmax attention,"
            " or write a capture yourself (docs/captures.md)."
        )

    def _causal_config(self) -> Any:
        if not (self.path / "config.json").is_file():
            raise InputError(
                f"{quoted(self.name)} has no config.json; give a model in Transformers' format,"
                " as save_pretrained writes it."
            )
        with refusing(f"cannot read the config.json of {quoted(self.name)}", "save it again"):
            written = json.loads((self.path / "config.json").read_bytes())
            if (kind := written.get("model_type")) not in transformers.CONFIG_MAPPING:
                if "auto_map" in written:
                    raise self.refusal("needs its own code, which memtui never runs")
                raise InputError(
                    f"Transformers {transformers.__version__} does not know the model type"
                    f" {quoted(kind)} of {quoted(self.name)}; run: pip install -U transformers"
                )
            config = transformers.AutoConfig.from_pretrained(self.path, **SAFELY)
            if config.is_encoder_decoder:
                raise self.refusal("is an encoder-decoder")
            causal = transformers.MODEL_FOR_CAUSAL_LM_MAPPING
            masked = type(config) in transformers.MODEL_FOR_MASKED_LM_MAPPING
            if masked and not getattr(config, "is_decoder", False):
                raise self.refusal("is an encoder, whose tokens see ahead")
            if type(config) not in causal:
                raise self.refusal("is not a causal language model")
            if not hasattr(sys.modules[causal[type(config)].__module__], "eager_attention_forward"):
                raise self.refusal(f"({kind}) has no layer on Transformers' attention interface")
            if not written.get("transformers_weights", INDEX).endswith((".safetensors", INDEX)):
                raise self.refusal("names weights that are not .safetensors")
            return config

    def fetch_weights(self, progress: Progress) -> int:
        """Makes sure that they are here, whole and not pickled. Returns how many there are."""
        if self._repository:
            files = find_weights(self._repository).files
            self._repository.fetch([n for n in files if n.endswith(".safetensors")], progress)
        tensors = read_folder(self._repository or LocalFolder(self.path)).tensors
        return sum(math.prod(tensor.shape) for tensor in tensors.values())

    @functools.cached_property
    def _tokenizer(self) -> Any:
        # Without its files, Transformers would make an empty one.
        if not any((self.path / name).exists() for name in _VOCABULARIES):
            return None
        with refusing(f"cannot load the tokenizer of {quoted(self.name)}", "save it again"):
            return transformers.AutoTokenizer.from_pretrained(self.path, **SAFELY)

    def tokenizer(self) -> Any:
        if self._tokenizer is None:
            raise InputError(
                f"{quoted(self.name)} has no tokenizer; save one in its folder, or give --ids."
            )
        return self._tokenizer

    @property
    def has_chat_template(self) -> bool:
        return bool(getattr(self._tokenizer, "chat_template", None))

    def encode(self, text: str, as_it_is: bool = False) -> list[int]:
        """Unless it is taken `as_it_is`, the tokenizer adds its special tokens."""
        tokenizer = self.tokenizer()
        with refusing("cannot tokenize the text", "give --ids"):
            ids = tokenizer(text, add_special_tokens=not as_it_is)["input_ids"]
        has_two_starts = not as_it_is and ids[:2] == [tokenizer.bos_token_id] * 2
        return ids[1:] if has_two_starts and not text.startswith(2 * tokenizer.bos_token) else ids

    def decode(self, ids: Sequence[int]) -> str:
        with refusing(f"cannot name the tokens of {quoted(self.name)}", "save its tokenizer again"):
            return self.tokenizer().decode(ids, clean_up_tokenization_spaces=False)

    def _label(self, token: int) -> str:
        decode = functools.partial(self._tokenizer.decode, clean_up_tokenization_spaces=False)
        alone = decode([token])
        if "\N{REPLACEMENT CHARACTER}" in alone:
            return _with_bytes(self._tokenizer.convert_ids_to_tokens(token))
        # Alone, a token may lose its leading space; after itself it keeps it.
        is_spaced = decode([token, token]) == f"{alone} {alone}"
        return f" {alone}" if is_spaced else alone or f"<{token}>"

    def labels(self, ids: Array) -> list[str] | None:
        if self._tokenizer is None:
            return None
        with refusing(f"cannot name the tokens of {quoted(self.name)}", "save its tokenizer again"):
            for token in set(ids.tolist()).difference(self._labels):
                self._labels[token] = self._label(token)
        return [self._labels[token] for token in ids.tolist()]

    def start_and_ordinary(self) -> tuple[int, Array]:
        special, size = [], self.size
        for role in ("bos", "eos", "pad"):
            for owner in (self._tokenizer, self.text_config):
                if (token := getattr(owner, f"{role}_token_id", None)) is not None:
                    special += token if isinstance(token, list) else [token]
        if self._tokenizer is not None:
            special += [*self._tokenizer.all_special_ids, *self._tokenizer.added_tokens_decoder]
            size = min(size, len(self._tokenizer))  # embeddings are often padded beyond it
        start = next((token for token in special if 0 <= token < self.size), 0)
        return start, np.setdiff1d(np.arange(size), [start, *special])
