"""Find a model's MLPs: one hidden neuron is one memory, with a key in and a value out."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from memtui.errors import InputError
from memtui.sources.checkpoints.families import FAMILIES, Family
from memtui.sources.checkpoints.layout import Clues, Layout, part_of, settle
from memtui.sources.checkpoints.packing import LORA, unpacked_name
from memtui.sources.checkpoints.stacks import Place, place_of, stack_names
from memtui.sources.files.tensor import Tensor

# Stacked experts have no ".weight", and old GGUF files number theirs after the matrix's name.
_KEYS = re.compile(
    rf"(.*\.)({'|'.join(re.escape(family.keys) for family in FAMILIES)})((?:\.\d+)?\.weight|)"
)
_BY_KEYS = {family.keys: family for family in FAMILIES}
_EMBEDDING = re.compile(r"\b(wte|embed_tokens|tokens?_emb\w*)\.weight")
_LIKE_AN_MLP = re.compile(r"(?i)mlp|ffn|feed_?forward|expert|fc\d|\bff\b|pwconv")
_ANOTHER_PART = re.compile(r"(?i)att(n|ention)|embed|conv|norm|token|\b(in|out|[qkvo])_proj")
_NOT_A_MEMORY = re.compile(
    r"router|gate_inp|(\b|expert_)gate\.(wg\.)?weight|(bias|scale|zeros)\w*$"
)


class Layer(NamedTuple):
    """One MLP, or one expert."""

    place: Place
    stored: Tensor  # which holds the keys, and perhaps more
    keys: Tensor
    values: Tensor | None
    layout: Layout
    stack: str | None = None


class Layers(NamedTuple):
    found: list[Layer]
    unknown: list[str]  # matrices that may be an MLP's, and are in no family


def starred(name: str) -> str:
    return re.sub(r"(?<![^.])\d+(?=\.)", "*", name)


def _each_expert(
    family: Family, place: Place, keys: Tensor, values: Tensor | None, clues: Clues
) -> Iterator[Layer]:
    try:
        # A packed matrix has lost its shape.
        is_packed = keys.refusal or (values and values.refusal)
        layout = Layout() if is_packed else settle(family, keys, values, clues)
    except InputError as error:  # for whoever asks for this one
        keys, layout = replace(keys, refusal=str(error)), Layout()
    if layout is None:
        return
    if len(keys.shape) == 2:
        yield Layer(place, keys, part_of(keys, (), layout), values, layout)
        return
    for expert in range(keys.shape[0]):
        own_keys, own_values = (
            part_of(keys, (expert,), layout),
            values and part_of(values, (expert,)),
        )
        yield Layer(place._replace(expert=expert), keys, own_keys, own_values, layout)


def _may_be_an_mlp(name: str, tensor: Tensor) -> bool:
    if sum(size > 1 for size in tensor.shape) not in (2, 3):
        return False
    if _NOT_A_MEMORY.search(name) or LORA.search(name):
        return False
    place = place_of(name)
    in_a_layer = place and not _ANOTHER_PART.search(place.branch) and len(tensor.shape) == 2
    return bool(in_a_layer or _LIKE_AN_MLP.search(name))


def find_layers(tensors: Mapping[str, Tensor], config: Mapping[str, Any]) -> Layers:
    named = {unpacked_name(name): tensor for name, tensor in tensors.items()}
    patterns = set(map(starred, named))
    embedding = next((t for name, t in named.items() if _EMBEDDING.search(name)), None)
    blocks = defaultdict(list)
    for name, tensor in named.items():
        if len(tensor.shape) == 1 and (place := place_of(name)):
            blocks[place.block].append(tensor)

    layers, claimed = [], set()
    for match in filter(None, map(_KEYS.fullmatch, named)):
        name, (before, word, after) = match[0], match.groups()
        family, keys, place = _BY_KEYS[word], named[name], place_of(name)
        values = named.get(before + family.values + after)
        is_stacked = re.search("expert|exps|moe|input_linear", name) and len(keys.shape) == 3
        if (
            place is None
            or not (keys.refusal or is_stacked or (after and len(keys.shape) == 2))
            or not (values or family.is_telling)
            or (family.unless and starred(before + family.unless + after) in patterns)
        ):
            continue
        clues = Clues(config, blocks[place.block], named.get(f"{before}{word}.bias"), embedding)
        place = place._replace(branch=place.branch.removesuffix(".weight"))
        if found := list(_each_expert(family, place, keys, values, clues)):
            layers += found
            claimed |= {before + part + after for part in (word, family.values, family.up) if part}

    stacks = stack_names([layer.place for layer in layers])
    layers = [layer._replace(stack=stack) for layer, stack in zip(layers, stacks, strict=True)]
    layers.sort(key=lambda each: (each.stack or "", each.place.layer, each.place.expert or 0))
    unknown = [t.name for n, t in named.items() if n not in claimed and _may_be_an_mlp(n, t)]
    return Layers(layers, unknown)
