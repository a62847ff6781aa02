"""Where a model is, and what it says of itself. No weights are fetched for this."""

import functools
from pathlib import Path
from typing import Any

from memtui.errors import InputError, quoted
from memtui.extras import require
from memtui.progress import Progress
from memtui.sources.cache_layout import CacheLayout
from memtui.sources.checkpoints import folders
from memtui.sources.checkpoints.folders import INDEX, LocalFolder
from memtui.sources.checkpoints.hub import PREFIX, Repository
from memtui.sources.files.gguf_files import GgufFile
from memtui.sources.models.layouts import layout_of, uncounted
from memtui.sources.text import reading

CONFIG, ADAPTER = "config.json", "adapter_config.json"
VOCABULARIES = ["tokenizer.json", "tokenizer.model", "spiece.model", "vocab.json", "vocab.txt"]
_SMALL_FILES = [
    CONFIG,
    ADAPTER,
    "tokenizer_config.json",
    "special_tokens_map.json",
    "added_tokens.json",
    "merges.txt",
    "chat_template.jinja",
    "chat_template.json",
    *VOCABULARIES,
    INDEX,
]


class CannotRun(InputError):
    """It is a language model, but not one that memtui can run."""

    def __init__(self, cause: str, fix: str) -> None:
        super().__init__(f"{cause}; {fix}.")
        self.cause = cause


class Place:
    """`hf:owner/name`, with any folder or GGUF file in it; or a path to either."""

    def __init__(self, source: str, progress: Progress) -> None:
        self.source, named = source, None
        self.folder: LocalFolder
        if source.startswith(PREFIX):
            self.folder = hub = Repository(source, _SMALL_FILES, progress)
            self.name, named = source.removeprefix(PREFIX), hub.named
            if named and not named.endswith(".gguf"):
                raise InputError(
                    f"{quoted(self.name)} is one file of a model; give its folder, or a GGUF file."
                )
        elif (path := Path(source)).is_dir():
            self.folder, self.name = LocalFolder(path), path.resolve().name
        else:
            self.folder, self.name, named = LocalFolder(path.parent), path.name, path.name
        with reading(source):
            self.gguf_names = self._gguf_names(named)
        if self.gguf_names:
            self._check_gguf()

    def _gguf_names(self, named: str | None) -> list[str]:
        """The shards, or nothing for a model in Transformers' format."""
        folder = self.folder
        if named:
            shards = folders.with_its_shards(named, folder.names)
            return folders.check_whole(folder, shards).files
        if (folder.path / CONFIG).is_file():
            return []
        if (folder.path / ADAPTER).is_file():
            raise self.adapter_refusal()
        if not any(name.endswith(".gguf") for name in folder.names):
            raise InputError(
                f"{quoted(self.name)} has no config.json; give a GGUF file, or a model in"
                " Transformers' format, as save_pretrained writes it."
            )
        return folders.find_gguf(folder).files

    def _check_gguf(self) -> None:
        kind, architecture = self.gguf.field("general.type"), self.gguf.architecture
        if kind == "adapter":
            raise InputError(
                f"{quoted(self.name)} is an adapter; merge it into its model with"
                " llama-export-lora, and give that file."
            )
        if architecture in (None, "clip") or not self.gguf.setting("attention.causal", True):
            raise InputError(
                f"{quoted(self.name)} is not a causal language model; give the GGUF file that"
                " llama.cpp takes with -m."
            )

    def adapter_refusal(self) -> InputError:
        return InputError(
            f"{quoted(self.name)} has an adapter, {ADAPTER}, which memtui does not apply; merge it"
            " with PEFT's merge_and_unload, or give the base model alone."
        )

    @functools.cached_property
    def gguf(self) -> GgufFile:
        """The first shard, which has the settings. Its tensors may not have been fetched."""
        with reading(self.source):
            return self.folder.gguf(self.gguf_names[0])

    @functools.cached_property
    def config(self) -> Any:
        """Transformers' own, which knows the defaults that a config.json leaves out."""
        require("models")
        from memtui.sources.models.configs import read_config

        return read_config(self.name, self.folder.path / CONFIG)

    @property
    def is_quantised(self) -> bool:
        if not self.gguf_names:
            return bool(getattr(self.config, "quantization_config", None))
        kinds = {each.tensor_type.name for each in self.gguf.stored.values()}
        return not kinds <= {"F32", "F16", "BF16"}

    def served(self) -> tuple[str, bool]:
        """What an engine is given, and whether it is GGUF. A fetched file goes by its path."""
        if not self.gguf_names:
            return self.source, False
        if (path := self.folder.path / self.gguf_names[0]).exists():
            return str(path), True
        return f"{PREFIX}{self.folder.label}/{self.gguf_names[0]}", True

    @functools.cached_property
    def checked_layout(self) -> CacheLayout:
        """For when no run will show the layers' real shapes."""
        layout = self.layout()
        if not self.gguf_names:
            from memtui.sources.models.configs import numbers_a_token

            if numbers_a_token(self.config) not in (None, layout.numbers_a_token):
                raise uncounted(self.name, "other keys and values than its settings suggest")
        return layout

    def layout(self) -> CacheLayout:
        return layout_of(self.name, self.gguf if self.gguf_names else self.config.get_text_config())
