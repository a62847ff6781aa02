"""Find a model's MLP layers: one hidden neuron is one memory, with a key in and a value out."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from memtui.problems.formats.tensor import Tensor


class Family(NamedTuple):
    keys: str
    values: str
    keys_are_columns: bool = False


_FAMILIES = (
    Family("mlp.c_fc", "mlp.c_proj", keys_are_columns=True),  # GPT-2 stores (in, out)
    Family("intermediate.dense", "output.dense"),  # BERT, RoBERTa, ViT
    Family("ffn.lin1", "ffn.lin2"),  # DistilBERT
    Family("mlp.gate_proj", "mlp.down_proj"),  # Llama, Mistral, Qwen, Gemma
)


class Layer(NamedTuple):
    number: int
    keys: Tensor
    values: Tensor | None  # stored the other way round from the keys
    keys_are_columns: bool


def find_layers(tensors: Mapping[str, Tensor]) -> list[Layer]:
    layers = []
    for family in _FAMILIES:
        pattern = re.compile(rf"((?:.*\.)?(\d+)\.){re.escape(family.keys)}\.weight")
        for match in filter(None, map(pattern.fullmatch, tensors)):
            keys, bias = tensors[match[0]], tensors.get(f"{match[1]}{family.keys}.bias")
            # GPT-Neo has GPT-2's names but stores (out, in). The bias has one entry a neuron.
            columns = family.keys_are_columns and (bias is None or bias.shape == keys.shape[1:])
            layers.append(
                Layer(
                    int(match[2]), keys, tensors.get(f"{match[1]}{family.values}.weight"), columns
                )
            )
    return sorted(layers, key=lambda layer: (layer.number, layer.keys.name))
