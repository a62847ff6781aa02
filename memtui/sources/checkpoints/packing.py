"""Weights that are not the model's matrices as they stand: quantised ones, and adapters."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from memtui.errors import printable, quoted
from memtui.sources.files.tensor import FLOATS, Tensor

LORA = re.compile(r"(?i)lora[._](a|b|down|up|embedding_[ab])\b")
_PACKED = re.compile(r"\.(qweight|q_weight|weight_packed|W_q|weight\._data)$")
_PACKED_EXPERTS = re.compile(r"(?<=_proj)_blocks$")
_NAMES = {"gptq": "GPTQ", "awq": "AWQ", "mxfp4": "MXFP4", "hqq": "HQQ"}
# What each method keeps beside a weight.
_SIGNS = {
    "g_idx": "GPTQ",
    "qzeros": "GPTQ or AWQ",
    "absmax|quant_state|SCB": "bitsandbytes",
    "weight_packed": "compressed-tensors",
    "_proj_scales": "MXFP4",
    r"\.biases": "MLX",
}


def unpacked_name(name: str) -> str:
    """What the tensor was called before it was quantised."""
    return _PACKED_EXPERTS.sub("", _PACKED.sub(".weight", name))


def _module(name: str) -> str:
    return re.sub(r"\.weight\..*|\.[^.]*$", "", name)


def _method(tensor: Tensor, beside: str, config: Mapping[str, Any]) -> str | None:
    settings = config.get("quantization_config")
    if isinstance(settings, dict) and (method := settings.get("quant_method")):
        return _NAMES.get(str(method), printable(method))
    for sign, method in _SIGNS.items():
        if re.search(sign, beside):
            return method
    if "scale" in beside:
        return f"{tensor.dtype} with scales"
    return tensor.dtype if unpacked_name(tensor.name).endswith(".weight") else None


def refuse_quantised(tensors: list[Tensor], config: Mapping[str, Any]) -> list[Tensor]:
    """The same tensors, of which the quantised ones say so if they are asked for."""
    modules = defaultdict(list)
    for tensor in tensors:
        modules[_module(tensor.name)].append(tensor.name)

    def marked(tensor: Tensor) -> Tensor:
        if tensor.dtype in FLOATS or len(tensor.shape) < 2 or "." not in tensor.name:
            return tensor
        if not (method := _method(tensor, " ".join(modules[_module(tensor.name)]), config)):
            return tensor
        refusal = (
            f"{quoted(tensor.name)} is quantised ({method}), so its numbers are not the weights;"
            " give the model that it was made from, or a GGUF file of it."
        )
        return replace(tensor, refusal=refusal)

    return list(map(marked, tensors))
