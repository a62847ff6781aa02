"""vLLM's KV cache and flags, as read from its source code. vLLM itself is never run.

Only plain attention is covered. For other layouts, vLLM's allocation depends on the GPU, the back
end and the batch size.
"""

from typing import TYPE_CHECKING

from memtui.commands.cache.engine import (
    UNQUANTISED,
    Engine,
    Pairs,
    ServerLoad,
    parse_pairs,
    rounded_up,
)
from memtui.commands.cache.plans import Plan
from memtui.errors import InputError
from memtui.sources.cache_layout import CacheLayout, Shape

if TYPE_CHECKING:
    from memtui.sources.models.location import ModelLocation

_BLOCK = 64  # tokens; the flags set it, because the default depends on the release


def _unsupported(layout: CacheLayout, place: "ModelLocation | None") -> str | None:
    """Name a feature of the model whose vLLM cache memtui cannot size, or return None."""
    quantisation = place.quantisation if place else {}
    found = {
        "sliding windows": any(shape.window for shape in layout.shapes),
        "latent attention": layout.latent,
        "recurrent layers": layout.state.channels,
        "layers that share a cache": layout.shared,
        "layers of different sizes": len({shape[1:4] for shape in layout.shapes}) > 1,
        "dynamic RoPE scaling": layout.rope.kind == "dynamic",
        "calibrated cache scales": any("kv_cache" in key and x for key, x in quantisation.items()),
    }
    return next((what for what, is_there in found.items() if is_there), None)


class Vllm(Engine):
    name = "vllm"
    formats = ("f16", "bf16", "fp8_e4m3", "fp8_e5m2")
    has_one_format = True

    def default_pairs(self, layout: CacheLayout | None = None) -> Pairs:
        unquantised = "bf16" if layout and layout.is_bfloat16 else "f16"
        return parse_pairs(f"{unquantised} fp8_e4m3 fp8_e5m2")

    def is_portable(self, plan: Plan) -> bool:
        return plan.key_format != "fp8_e5m2"

    def check(self, layout: CacheLayout, place: "ModelLocation | None") -> None:
        if place and place.gguf_names:
            raise InputError(
                "vLLM needs a plugin to serve GGUF, which memtui cannot check; drop --engine vllm,"
                " or give the model that the file was made from."
            )
        if place and place.repository and place.repository.subfolder:
            raise InputError(
                "vLLM cannot serve a folder inside a repository; download it, and give its path."
            )
        if what := _unsupported(layout, place):
            raise InputError(
                f"memtui cannot size vLLM's cache for a model with {what}; read the cache's size"
                " in vLLM's log, or drop --engine vllm."
            )

    def longest_context(self, layout: CacheLayout) -> int | None:
        return layout.context if layout.rope.kind == "yarn" else super().longest_context(layout)

    def default_context(self, layout: CacheLayout) -> int | None:
        is_longrope = layout.rope.kind == "longrope"
        return layout.rope.original_context if is_longrope else self.longest_context(layout)

    def allocated_tokens(self, context: int, window: int, users: int) -> int:
        return users * rounded_up(context, _BLOCK) + _BLOCK  # the pool holds one block back

    def hadamard_sizes(self, shape: Shape) -> tuple[int, int]:
        return 0, 0

    def query_format(self, key_format: str) -> str | None:
        return key_format if key_format == "fp8_e4m3" else None

    def flags(self, plan: Plan, layout: CacheLayout, service: ServerLoad | None) -> str:
        name = plan.key_format
        flags = f"--kv-cache-dtype {name}"
        if name in UNQUANTISED:  # "auto" is the type of the weights, which depends on the GPU
            flags = f"--kv-cache-dtype auto --dtype {'bfloat16' if name == 'bf16' else 'float16'}"
        if not service:
            return flags
        return (
            f"{flags} --block-size {_BLOCK} --kv-cache-memory-bytes {service.cache_bytes}"
            f" --max-num-seqs {service.users} --max-model-len {service.context}"
        )

    def program(self, place: "ModelLocation | None") -> list[str]:
        if place and (hub := place.repository):
            return ["vllm", "serve", hub.name, "--revision", hub.commit]
        return ["vllm", "serve", place.source if place else "MODEL"]

    def not_counted(self, is_memory_limited: bool) -> str:
        return "the weights and vLLM's working memory"

    def caveat(self, plan: Plan, command: str) -> str:
        text = "This follows the source of vLLM 0.36, on one GPU; vLLM was not run."
        if self.is_portable(plan):
            return text
        return f"{text} Of its usual back ends, only FlashInfer starts with fp8_e5m2."
