"""A model in a GGUF file, with that file's own weights, vocabulary and chat template."""

import re
from typing import Any

import torch
import transformers

from memtui.errors import printable, quoted
from memtui.progress import Progress
from memtui.sources.models.configs import model_class
from memtui.sources.models.files import ModelFiles
from memtui.sources.models.gguf_configs import Unusual, settings_of
from memtui.sources.models.gguf_tokenizer import load_tokenizer
from memtui.sources.models.gguf_weights import Weights, on_disk
from memtui.sources.models.on_disk import OnDisk
from memtui.sources.models.place import CannotRun, Place
from memtui.sources.models.quiet import refusing

# Each divides RoPE's frequencies. Of Phi's two, llama.cpp takes this one for a long context.
_DIVISORS = ("rope_freqs.weight", "rope_factors_long.weight")
_FOR_A_SHORT_CONTEXT = "rope_factors_short.weight"


class GgufModel(ModelFiles):
    def __init__(self, place: Place) -> None:
        self._stored = self._tensors(place)
        fix = "download or convert it again"
        with refusing(f"cannot read the settings of {quoted(place.name)}", fix):
            try:
                settings = settings_of(place.gguf, self._stored)
            except Unusual as fault:
                cause = f"{quoted(place.name)} {printable(fault)}"
                raise CannotRun(cause, "give the model that it was made from") from None
            super().__init__(place, transformers.AutoConfig.for_model(**settings))

    @staticmethod
    def _tensors(place: Place) -> dict[str, Any]:
        shards = [place.gguf, *map(place.folder.gguf, place.gguf_names[1:])]
        return {name: stored for shard in shards for name, stored in shard.stored.items()}

    @property
    def weight_files(self) -> list[str]:
        return self.place.gguf_names

    def fetch_weights(self, progress: Progress) -> None:
        if not self.is_fetched:
            super().fetch_weights(progress)
            del self.place.gguf  # which was only the header
            self._stored = self._tensors(self.place)

    def _is_spare(self, name: str) -> bool:
        """Whether llama.cpp too predicts the next token without it."""
        if not (in_a_layer := re.match(r"blk\.(\d+)\.(\w+)", name)):
            return name in (*_DIVISORS, _FOR_A_SHORT_CONTEXT)
        number, layers = int(in_a_layer[1]), self.config.num_hidden_layers
        if number >= layers:
            return number < self.place.gguf.setting("block_count")  # it drafts further tokens
        is_shared = number >= layers - getattr(self.config, "num_kv_shared_layers", 0)
        return is_shared and in_a_layer[2] in ("attn_k", "attn_v", "attn_k_norm")

    def weights(self) -> dict[str, OnDisk]:
        """Those that the model has no place for keep their own names, for loading to refuse."""
        with torch.device("meta"):
            wanted = model_class(self.config)(self.config).state_dict()
        weights = Weights(str(self.place.gguf.architecture), self.config, self._stored)
        found = {name: weights.get(name, like.shape) for name, like in wanted.items()}
        left = (name for name in weights.unused if not self._is_spare(name))
        found |= {name: on_disk(self._stored[name]) for name in left}
        return {name: weight for name, weight in found.items() if weight is not None}

    def finish(self, model: Any) -> None:
        rotary = model.model.rotary_emb
        for name in set(_DIVISORS).intersection(self._stored):
            own = "full_attention_inv_freq" if hasattr(rotary, "layer_types") else "inv_freq"
            setattr(rotary, own, getattr(rotary, own) / on_disk(self._stored[name]).whole())
        if self.place.gguf.architecture == "phi3":
            rotary.attention_scaling = self.place.gguf.setting("rope.scaling.attn_factor", 1.0)

    def _load_tokenizer(self) -> Any:
        file = self.place.gguf
        has_none = file.field("tokenizer.ggml.model") in (None, "none", "no_vocab")
        return None if has_none else load_tokenizer(file.path)
