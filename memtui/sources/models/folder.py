"""A model in Transformers' format: a config.json, a tokenizer and .safetensors."""

import functools
import sys
from typing import Any

import torch
import transformers

from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.extras import upgrade_line
from memtui.sources.checkpoints.folders import INDEX, PICKLE, WEIGHTS, find_weights
from memtui.sources.checkpoints.tensor_set import read_folder
from memtui.sources.files.safetensors_files import StoredTensor, dtype_name, map_tensors
from memtui.sources.models.configs import is_known, model_class
from memtui.sources.models.files import ModelFiles, refusal
from memtui.sources.models.location import ADAPTER, CONFIG, VOCABULARIES, ModelLocation
from memtui.sources.models.on_disk import OnDisk
from memtui.sources.models.quiet import SAFELY
from memtui.sources.refusals import CannotRun

_DEQUANTISABLE = ("fp8", "mxfp4")  # by Transformers, on any device


def _check_family(place: ModelLocation) -> None:
    config, name = place.config, place.name
    if not is_known(config):
        if hasattr(config, "auto_map"):
            raise refusal(name, "needs its own code, which memtui never runs")
        raise CannotRun(
            f"Transformers {transformers.__version__} does not know the model type"
            f" {quoted(config.model_type)} of {quoted(name)}",
            f"run: {upgrade_line('transformers')}",
        )
    text_model = transformers.MODEL_MAPPING.get(type(config.get_text_config()), model_class(config))
    if not hasattr(sys.modules[text_model.__module__], "eager_attention_forward"):
        kind = config.model_type
        raise refusal(name, f"({kind}) has no layer on Transformers' attention interface")
    named = place.folder.json(CONFIG).get("transformers_weights", INDEX)
    if not named.endswith((".safetensors", INDEX)):
        raise refusal(name, "names weights that are not .safetensors")


def _on_disk(stored: StoredTensor, data: Array) -> Any:
    kind = getattr(torch, dtype_name(stored.type_code), None)
    if kind is None or not len(data):  # such as a scale in fp8, which loading will refuse by name
        return torch.empty(0)
    numbers = torch.frombuffer(data, dtype=kind).view(stored.shape)
    if not numbers.ndim or not kind.is_floating_point:
        return numbers.clone()
    return OnDisk(numbers.shape, lambda picked: numbers[picked].to(torch.float32, copy=True))


class Folder(ModelFiles):
    def __init__(self, place: ModelLocation) -> None:
        if (place.folder.path / ADAPTER).exists():
            raise place.adapter_refusal()
        _check_family(place)
        if not any(name.endswith(WEIGHTS) or PICKLE.fullmatch(name) for name in place.folder.names):
            raise CannotRun(f"{quoted(place.name)} has no weights", f"put them beside its {CONFIG}")
        if (method := place.quantisation.get("quant_method")) not in (None, *_DEQUANTISABLE):
            raise CannotRun(
                f"{quoted(place.name)} is quantised with {quoted(method)}, which memtui cannot run",
                "give a GGUF file of it, or the model that it was made from",
            )
        super().__init__(place, place.config)

    @functools.cached_property
    def weight_files(self) -> list[str]:
        files = find_weights(self.place.folder).files
        if files[0].endswith(".gguf"):
            raise InputError(
                f"the weights of {quoted(self.name)} are GGUF; add {quoted(files[0])} to the path."
            )
        return files

    def weights(self) -> dict[str, OnDisk]:
        folder, weights = self.place.folder, dict[str, OnDisk]()
        read_folder(folder)  # raises on a truncated file or a duplicate tensor
        file_of = find_weights(folder).tensor_files or {}
        for file in self.weight_files:
            for name, stored, data in map_tensors(folder.path / file):
                if file_of.get(name, file) == file:
                    weights[name] = _on_disk(stored, data)
        return weights

    def _load_tokenizer(self) -> Any:
        path = self.place.folder.path
        if not any((path / name).exists() for name in VOCABULARIES):
            return None  # Transformers would make an empty one
        # AutoTokenizer's class for a family may ignore the splitter in the model's own file.
        has_own = (path / "tokenizer.json").exists()
        kind = transformers.TokenizersBackend if has_own else transformers.AutoTokenizer
        tokenizer = kind.from_pretrained(path, **SAFELY)
        for role in ("bos_token", "eos_token"):  # GPT-2 names these only in its configuration
            number = getattr(self.text_config, f"{role}_id", None)
            if (
                getattr(tokenizer, role) is None
                and isinstance(number, int)
                and number in tokenizer.added_tokens_decoder
            ):
                setattr(tokenizer, role, tokenizer.convert_ids_to_tokens(number))
        # A model that also sees pictures may keep its template with its processor.
        if not tokenizer.chat_template and (path / "chat_template.json").exists():
            tokenizer.chat_template = self.place.folder.json("chat_template.json")["chat_template"]
        return tokenizer
