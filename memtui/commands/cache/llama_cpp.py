"""llama.cpp's KV cache and llama-server's flags. docs/cache.md gives the source of each rule."""

from typing import TYPE_CHECKING

from memtui.commands.cache.engine import (
    COMMON_PAIRS,
    UNQUANTISED,
    Engine,
    Pairs,
    ServerLoad,
    parse_pairs,
    rounded_up,
)
from memtui.commands.cache.plans import Plan
from memtui.errors import InputError, quoted
from memtui.sources.cache_layout import CacheLayout, FixedState, Shape

if TYPE_CHECKING:
    from memtui.sources.models.location import ModelLocation

# By Transformers' model_type. The converter puts these families' rotary pairs side by side.
_INTERLEAVED = (
    *("llama", "mistral", "mixtral", "ministral3", "smollm3", "olmo"),
    *("granite", "granitemoe", "granitemoehybrid"),
)
_NOT_INTERLEAVED = (
    *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "qwen3_vl_text", "qwen3_vl_moe_text"),
    *("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "glm4", "glm4_moe", "llama4_text"),
    *("gemma", "gemma2", "gemma3_text", "gemma3n_text", "gemma4_text", "gpt2", "gpt_neox"),
    *("gpt_oss", "phi", "phi3", "olmo2", "olmo3", "olmoe", "starcoder2", "stablelm", "lfm2"),
    *("cohere", "cohere2", "exaone4"),
)
# By model_type, and by GGUF's architecture.
_USES_ITS_WINDOW = (
    *("gemma2", "gemma3_text", "gemma3n_text", "gemma4_text", "gpt_oss", "olmo3", "cohere2"),
    *("llama4_text", "exaone4", "exaone_moe", "afmoe"),
    *("gemma3", "gemma3n", "gemma4", "gpt-oss", "olmo2", "llama4", "exaone-moe"),
    *("mimo2", "step35"),
)
_IGNORES_ITS_WINDOW = (
    *("llama", "mistral", "mixtral", "ministral3", "mistral3", "smollm3", "phi3", "phimoe"),
    *("starcoder2", "qwen2", "qwen2_moe", "qwen2moe", "qwen3", "qwen3_moe", "qwen3moe"),
)
# Flash attention on CUDA, HIP, Metal, SYCL and Vulkan has all of these, for keys and values alike.
_FAST_EVERYWHERE = (*UNQUANTISED, "q8_0", "q4_0")
_PADDING, _BATCH = 256, 512  # tokens; the batch is -ub's default
_PLACEHOLDER, _NO_CHECKPOINTS = "MODEL.gguf", "--ctx-checkpoints 0"


def _has_windows(layout: CacheLayout) -> bool:
    return any(shape.window for shape in layout.shapes)


class LlamaCpp(Engine):
    name = "llama.cpp"
    formats = (*UNQUANTISED, "q8_0", "q5_1", "q5_0", "q4_1", "q4_0")
    rotates = True
    most_users = 256

    def default_pairs(self, layout: CacheLayout | None = None) -> Pairs:
        return parse_pairs(f"{COMMON_PAIRS} q8_0/q5_1 q5_1/q4_1")

    def is_portable(self, plan: Plan) -> bool:
        return plan.key_format == plan.value_format and plan.key_format in _FAST_EVERYWHERE

    def check(self, layout: CacheLayout, place: "ModelLocation | None") -> None:
        if _has_windows(layout) and layout.family not in _USES_ITS_WINDOW + _IGNORES_ITS_WINDOW:
            raise InputError(
                f"memtui does not know how llama.cpp keeps the sliding window of"
                f" {quoted(layout.family)} models; read the cache's size in llama-server's log."
            )

    def longest_context(self, layout: CacheLayout) -> int | None:
        return layout.context

    def default_context(self, layout: CacheLayout) -> int | None:
        return layout.context

    def keeps_latent(self, layout: CacheLayout) -> bool:
        return bool(layout.latent) and layout.family not in ("minicpm3", "plm")

    def slides(self, layout: CacheLayout) -> bool:
        return layout.family in _USES_ITS_WINDOW

    def allocated_tokens(self, context: int, window: int, users: int) -> int:
        return users * rounded_up(min(context, window + _BATCH) if window else context, _PADDING)

    def state_bytes(self, state: FixedState) -> int:
        return 4 * (state.channels * (state.kernel - 1) + state.recurrent)

    def hadamard_sizes(self, shape: Shape) -> tuple[int, int]:
        keys = 0 if shape.key_dim % 64 else shape.key_dim & -shape.key_dim
        return keys, 0 if shape.value_dim % 64 or not shape.value_dim else 64

    def interleaves(self, model_type: str | None) -> bool | None:
        is_known = model_type in _INTERLEAVED + _NOT_INTERLEAVED
        return model_type in _INTERLEAVED if is_known else None

    def flags(self, plan: Plan, layout: CacheLayout, service: ServerLoad | None) -> str:
        # A quantised value cache does not load without flash attention.
        flags = [f"-fa on -ctk {plan.key_format} -ctv {plan.value_format}"]
        if service and service.is_memory_limited:
            # The server would keep copies of the cache: 8 GiB of prompts, and 32 checkpoints of
            # each user's windows and recurrent state.
            flags.append("--cache-ram 0")
            if layout.state.channels or (_has_windows(layout) and self.slides(layout)):
                flags.append(_NO_CHECKPOINTS)
        if service:
            flags.append(f"-c {service.context * service.users} -np {service.users}")
        return " ".join(flags)

    def environment(self, plan: Plan) -> str | None:
        is_quantised = not {plan.key_format, plan.value_format} <= set(UNQUANTISED)
        return "LLAMA_ATTN_ROT_DISABLE=1" if is_quantised and not plan.rotate else None

    def program(self, place: "ModelLocation | None") -> list[str]:
        if not (place and place.gguf_names):
            return ["llama-server", "-m", _PLACEHOLDER]
        hub, name = place.repository, place.gguf_names[0]
        if not hub or all((hub.path / shard).exists() for shard in place.gguf_names):
            return ["llama-server", "-m", str(place.folder.path / name)]
        if hub.revision:  # --hf-repo always takes the main branch
            return ["llama-server", "--model-url", hub.url(name)]
        return ["llama-server", "--hf-repo", hub.name, "--hf-file", hub.inside(name)]

    def not_counted(self, is_memory_limited: bool) -> str:
        if is_memory_limited:
            return "the weights and llama.cpp's compute buffers"
        return "the weights, llama.cpp's compute buffers, and up to 8 GiB of saved prompts"

    def caveat(self, plan: Plan, command: str) -> str:
        notes = []
        if f"-m {_PLACEHOLDER} " in command:
            notes.append(
                f"Convert the model to GGUF, and give that file in place of {_PLACEHOLDER}."
            )
        if _NO_CHECKPOINTS in command:
            notes.append(
                f"With {_NO_CHECKPOINTS}, the server stays within --bytes, but rereads a prompt"
                " whose earlier text has changed."
            )
        if not self.is_portable(plan):
            notes.append("This pair is for a CPU: stock GPU builds of llama.cpp may run it slowly.")
        return " ".join(notes)
