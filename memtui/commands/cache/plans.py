"""Ways to hold a cache, their bytes, and which of them an inference engine has.

docs/cache.md says where each engine's rules were read.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from memtui.core.number_formats import FORMATS
from memtui.errors import InputError, quoted

if TYPE_CHECKING:
    from memtui.sources.captures import Capture, Layer

UNCOMPRESSED = "f16"
WINDOW, SINKS = 32, 4


class Shape(NamedTuple):
    """All of a layer that its bytes depend on."""

    number: int
    kv_heads: int
    key_dim: int
    value_dim: int
    window: int

    @classmethod
    def of(cls, layer: Layer) -> Shape:
        kv_heads, _, key_dim = layer.keys.shape
        return cls(layer.number, kv_heads, key_dim, layer.values.shape[2], layer.window)


@dataclass(frozen=True)
class Plan:
    key_format: str = UNCOMPRESSED
    value_format: str = UNCOMPRESSED
    rotate: bool = False  # where the engine and the head size allow it
    keep: float = 1.0  # the share of KV heads that keep every token
    window: int = WINDOW  # the others keep this many of the newest
    sinks: int = SINKS  # and this many of the first
    kept: frozenset[tuple[int, int]] | None = None  # (layer, KV head), once they are chosen

    def cuts(self, shape: Shape) -> list[bool]:
        """Whether each KV head is windowed."""
        assert self.kept is not None or self.keep == 1, "choose the heads first"
        heads = range(shape.kv_heads)
        return [self.kept is not None and (shape.number, head) not in self.kept for head in heads]

    def reach(self, shape: Shape, length: int) -> tuple[int, int]:
        """A windowed head's window and sinks. A layer that slides has lost its first tokens."""
        if 0 < shape.window < length:
            return min(self.window, shape.window), 0
        return self.window, self.sinks


def bytes_per_token(plan: Plan, shapes: Sequence[Shape], length: int) -> float:
    """What the cache holds after `length` tokens, over that length."""
    total = 0
    for shape in shapes:
        each = FORMATS[plan.key_format].bytes(shape.key_dim)
        each += FORMATS[plan.value_format].bytes(shape.value_dim)
        for is_cut in plan.cuts(shape):
            held = sum(plan.reach(shape, length)) if is_cut else shape.window or length
            total += each * min(held, length)
    return total / length


_WIDE = ("f32", "f16", "bf16")  # nothing rotates these
# Engines cache one latent vector a token for these, not the keys and values that attention gets.
_LATENT = ("deepseek_v2", "deepseek_v3", "deepseek_v32", "glm4_moe_lite", "longcat_flash")


def _pairs(text: str) -> tuple[tuple[str, str], ...]:
    return tuple((pair.split("/")[0], pair.split("/")[-1]) for pair in text.split())


_COMMON = "f16 q8_0 q8_0/q5_0 q8_0/q4_0 q4_0/q8_0 q5_1 q5_0 q5_0/q4_0 q4_1 q4_0"


class Engine:
    """No engine in particular: every format, with the channels as the model has them."""

    name: str | None = None
    formats: Sequence[str] = tuple(FORMATS)
    pairs = _pairs(f"{_COMMON} fp8_e4m3 fp8_e5m2")
    rotates = False  # by default
    has_one_format = False  # for keys and values alike
    program = ""

    def check(self, capture: Capture) -> None:
        """Refuses a model whose cache in this engine is not known."""
        if self.name and capture.model_type in _LATENT:
            raise InputError(
                f"{self.name} caches a latent vector for a {capture.model_type} model, not the keys"
                " and values that memtui rounds; drop --engine."
            )

    def objection(self, plan: Plan, shape: Shape | None = None) -> str | None:
        """Why the plan cannot be had: at all or, given a shape, in that layer."""
        formats = plan.key_format, plan.value_format
        for name in formats:
            if name not in self.formats:
                return f"{self.name} has no {name} cache; choose from {', '.join(self.formats)}"
        if self.has_one_format and len(set(formats)) > 1:
            return f"{self.name} has one format for keys and values; give only --key-format"
        if self.name and plan.keep < 1:
            return f"{self.name} cannot window single heads; drop --keep or --engine"
        widths = (shape.key_dim, shape.value_dim) if shape else ()
        for name, width in zip(formats, widths, strict=False):
            if width % (block := FORMATS[name].block):
                fitting = [other for other in self.formats if width % FORMATS[other].block == 0]
                return (
                    f"{name} needs a head size that is a multiple of {block}, and this model's is"
                    f" {width}; choose from {', '.join(fitting)}"
                )
        return None

    def _hadamard_sizes(self, shape: Shape) -> tuple[int, int]:
        keys, values = (0 if n % 2 else n & -n for n in (shape.key_dim, shape.value_dim))
        return keys, values

    def rotations(self, plan: Plan, shape: Shape) -> tuple[int, int]:
        """The Hadamard block sizes for keys and for values; 0 for none."""
        keys, values = self._hadamard_sizes(shape) if plan.rotate else (0, 0)
        return 0 if plan.key_format in _WIDE else keys, 0 if plan.value_format in _WIDE else values

    def can_rotate(self, shape: Shape) -> bool:
        return any(self._hadamard_sizes(shape))

    def interleaves(self, capture: Capture) -> bool:
        """Whether it holds a key's channels as 0, d/2, 1, d/2 + 1, …"""
        return False

    def flags(self, plan: Plan) -> str | None:
        return None

    def environment(self, plan: Plan) -> str | None:
        return None

    def caveat(self, plan: Plan) -> str:
        return ""


class LlamaCpp(Engine):
    name = "llama.cpp"
    formats = (*_WIDE, "q8_0", "q5_1", "q5_0", "q4_1", "q4_0")
    pairs = _pairs(f"{_COMMON} q8_0/q5_1 q5_1/q4_1")
    rotates = True
    program = "llama-server -m MODEL.gguf"

    # By Transformers' model_type. The converter reorders the first kind's rotary pairs.
    _REORDERED = ("llama", "mistral", "mixtral", "smollm3", "granite", "granitemoe", "olmo")
    _AS_THEY_ARE = (
        *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "gemma", "gemma2", "gemma3_text", "gpt2"),
        *("gpt_neox", "gpt_oss", "phi", "phi3", "olmo2", "olmoe", "starcoder2", "stablelm", "lfm2"),
        *("cohere", "cohere2", "exaone4"),
    )

    def check(self, capture: Capture) -> None:
        super().check(capture)
        if capture.model_type is None:
            raise InputError(
                f"the capture of {quoted(capture.name)} has no model_type in its metadata, which"
                " llama.cpp's channel order depends on; save it again, or drop --engine."
            )
        if capture.model_type not in self._REORDERED + self._AS_THEY_ARE:
            raise InputError(
                f"memtui does not know llama.cpp's channel order for {quoted(capture.model_type)}"
                " models, and the errors depend on it; drop --engine."
            )

    def _hadamard_sizes(self, shape: Shape) -> tuple[int, int]:
        keys = 0 if shape.key_dim % 64 else shape.key_dim & -shape.key_dim
        return keys, 0 if shape.value_dim % 64 else 64

    def interleaves(self, capture: Capture) -> bool:
        return capture.model_type in self._REORDERED

    def flags(self, plan: Plan) -> str:
        # A quantised value cache does not load without flash attention.
        return f"-fa on -ctk {plan.key_format} -ctv {plan.value_format}"

    def environment(self, plan: Plan) -> str | None:
        is_quantised = not {plan.key_format, plan.value_format} <= set(_WIDE)
        return "LLAMA_ATTN_ROT_DISABLE=1" if is_quantised and not plan.rotate else None

    def caveat(self, plan: Plan) -> str:
        if plan.key_format == plan.value_format and plan.key_format in (*_WIDE, "q8_0", "q4_0"):
            return ""
        return "On CUDA this pair is slow unless built with GGML_CUDA_FA_ALL_QUANTS=ON."


class Vllm(Engine):
    name = "vllm"
    formats = (UNCOMPRESSED, "fp8_e4m3", "fp8_e5m2")
    pairs = _pairs(" ".join(formats))
    has_one_format = True
    program = "vllm serve MODEL"

    def _hadamard_sizes(self, shape: Shape) -> tuple[int, int]:
        return 0, 0

    def flags(self, plan: Plan) -> str:
        return f"--kv-cache-dtype {'auto' if plan.key_format in _WIDE else plan.key_format}"

    def caveat(self, plan: Plan) -> str:
        return "This follows vLLM's documented fp8 cache, with scales of 1; vLLM was not run."


NO_ENGINE = Engine()
ENGINES = {"llama.cpp": LlamaCpp(), "vllm": Vllm()}


def engine_named(name: str | None) -> Engine:
    return NO_ENGINE if name is None else ENGINES[name]
