"""A model in a GGUF file, with that file's own weights, vocabulary and chat template."""

import copy
import re
from typing import Any

import torch
import transformers

from memtui.errors import InputError, printable, quoted
from memtui.progress import Progress
from memtui.sources.models.configs import model_class
from memtui.sources.models.files import ModelFiles
from memtui.sources.models.gguf_configs import UnsupportedGguf, settings_of
from memtui.sources.models.gguf_tokenizer import load_tokenizer, unknown_splitter
from memtui.sources.models.gguf_weights import Weights, on_disk
from memtui.sources.models.layouts import gguf_rope_scaling
from memtui.sources.models.location import ModelLocation
from memtui.sources.models.on_disk import OnDisk
from memtui.sources.models.quiet import refusing
from memtui.sources.refusals import CannotRun

# Tensors that divide RoPE's frequencies. Phi-3 has a set for each length of context.
_DIVISORS = "rope_freqs.weight"
_LONGROPE_DIVISORS = {f"{kind}_factor": f"rope_factors_{kind}.weight" for kind in ("short", "long")}


class GgufModel(ModelFiles):
    def __init__(self, place: ModelLocation) -> None:
        self._stored = self._tensors(place)
        fix = "download or convert it again"
        with refusing(f"cannot read the settings of {quoted(place.name)}", fix):
            try:
                settings = settings_of(place.gguf, self._stored)
            except UnsupportedGguf as fault:
                cause = f"{quoted(place.name)} {printable(fault)}"
                raise CannotRun(cause, "give the model that it was made from") from None
            super().__init__(place, transformers.AutoConfig.for_model(**settings))

    @staticmethod
    def _tensors(place: ModelLocation) -> dict[str, Any]:
        shards = [place.gguf, *map(place.folder.gguf, place.gguf_names[1:])]
        return {name: stored for shard in shards for name, stored in shard.stored.items()}

    @property
    def weight_files(self) -> list[str]:
        return self.place.gguf_names

    def fetch_weights(self, progress: Progress) -> None:
        if not self.is_fetched:
            super().fetch_weights(progress)
            del self.place.gguf  # the cached file held only the header
            self._stored = self._tensors(self.place)

    def _is_optional(self, name: str) -> bool:
        """Return whether a tensor that the model has no weight for can safely be left unloaded."""
        if not (in_a_layer := re.match(r"blk\.(\d+)\.(\w+)", name)):
            return name in (_DIVISORS, *_LONGROPE_DIVISORS.values())
        number, layers = int(in_a_layer[1]), self.config.num_hidden_layers
        if number >= layers:
            return number < self.place.gguf.setting("block_count")  # a multi-token prediction layer
        is_shared = number >= layers - getattr(self.config, "num_kv_shared_layers", 0)
        return is_shared and in_a_layer[2] in ("attn_k", "attn_v", "attn_k_norm")

    def weights(self) -> dict[str, OnDisk]:
        """Return the file's weights, still on disk, under Transformers' names.

        A tensor with no place in the model keeps its GGUF name, so that loading refuses it, unless
        it is optional.
        """
        with torch.device("meta"):
            wanted = model_class(self.config)(self.config).state_dict()
        weights = Weights(str(self.place.gguf.architecture), self.config, self._stored)
        found = {name: weights.get(name, like.shape) for name, like in wanted.items()}
        left = (name for name in weights.unused if not self._is_optional(name))
        found |= {name: on_disk(self._stored[name]) for name in left}
        return {name: weight for name, weight in found.items() if weight is not None}

    def _with_longrope(self, rotary: Any) -> Any:
        """Return a new Phi-3 rotary embedding, with LongRoPE factors from the file's tensors."""
        config, file = copy.deepcopy(self.config), self.place.gguf
        config.rope_parameters |= {
            name: on_disk(self._stored[tensor]).whole().tolist()
            for name, tensor in _LONGROPE_DIVISORS.items()
        }
        scaling = gguf_rope_scaling(file)
        original = scaling.original_context if scaling.kind == "longrope" else self.context
        config.original_max_position_embeddings = original
        config.rope_parameters |= {
            "rope_type": "longrope",
            "original_max_position_embeddings": original,
            "factor": 1.0,
            "attention_factor": file.setting("rope.scaling.attn_factor", 1.0),
        }
        return type(rotary)(config)

    def finish(self, model: Any) -> None:
        rotary = model.model.rotary_emb
        if _DIVISORS in self._stored:
            own = "full_attention_inv_freq" if hasattr(rotary, "layer_types") else "inv_freq"
            setattr(rotary, own, getattr(rotary, own) / on_disk(self._stored[_DIVISORS]).whole())
        elif not self._stored.keys().isdisjoint(_LONGROPE_DIVISORS.values()):
            model.model.rotary_emb = self._with_longrope(rotary)
        elif self.place.gguf.architecture == "phi3":
            rotary.attention_scaling = self.place.gguf.setting("rope.scaling.attn_factor", 1.0)

    def _load_tokenizer(self) -> Any:
        return load_tokenizer(self.place.gguf)

    def tokenizer(self) -> Any:
        if splitter := unknown_splitter(self.place.gguf):
            raise InputError(
                f"{quoted(self.name)} splits text in a way, {quoted(splitter)}, that memtui cannot"
                " reproduce; give --ids, with the ids from llama-tokenize."
            )
        return super().tokenizer()
