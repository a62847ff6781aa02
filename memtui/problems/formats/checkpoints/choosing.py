"""Which of a model's MLPs are asked for."""

from typing import Any, NamedTuple

from memtui.errors import InputError
from memtui.options.parsing import Whole
from memtui.problems.formats.checkpoints.layers import Layer, find_layers
from memtui.problems.formats.checkpoints.source import Source
from memtui.problems.formats.tensor import Tensor

WRONG_WAY_ROUND = "this tensor's keys are its columns: add --transpose, or use --layer"


class Mlp(NamedTuple):
    keys: Tensor
    transpose: bool
    values: Tensor | None = None
    transpose_values: bool = False
    layer: int | None = None
    stack: str | None = None
    expert: int | None = None
    notes: tuple[str, ...] = ()


def _from_layers(layers: list[Layer], wanted: Any, transpose: bool) -> list[Mlp]:
    if not layers:
        raise InputError(
            "found no GPT-2, BERT or Llama MLP layers; pick a matrix with --tensor instead."
        )
    if transpose:
        raise InputError(
            "layers are read the right way round already; drop --transpose, or use --tensor."
        )
    if wanted in (None, "all"):  # an overview, so the slow pass over the values is left out
        return [Mlp(layer.keys, layer.keys_are_columns, layer=layer.number) for layer in layers]
    number = Whole(layers[0].number, layers[-1].number)("layer", wanted)
    chosen = [
        Mlp(keys, columns, values, not columns, number)
        for found, keys, values, columns in layers
        if found == number
    ]
    if not chosen:
        raise InputError(
            f"layer {number} has no MLP here; pick from"
            f" {sorted({layer.number for layer in layers})}."
        )
    return chosen


def choose(
    source: Source, tensor: str | None, layer: Any, stack: str | None, expert: Any, transpose: bool
) -> list[Mlp]:
    """Empty if the question is about one tensor instead."""
    if tensor is not None and layer is not None:
        raise InputError("give --tensor or --layer, not both.")
    layers = find_layers(source.tensors)
    if layer is not None or (source.is_model and layers and tensor is None):
        return _from_layers(layers, layer, transpose)
    return []


def layer_hint(source: Source) -> str:
    return "give --layer N or --layer all, or " * bool(find_layers(source.tensors))


def notes_on(source: Source, keys: Tensor, transpose: bool) -> tuple[str, ...]:
    columns = any(m.keys is keys and m.keys_are_columns for m in find_layers(source.tensors))
    return (WRONG_WAY_ROUND,) * (columns and not transpose)
