"""Which plans an inference engine has, how it holds them, and its flags for them.

docs/cache.md says where each engine's rules were read.
"""

from collections.abc import Sequence

from memtui.commands.cache.plans import UNCOMPRESSED, Plan
from memtui.core.number_formats import FORMATS
from memtui.sources.cache_layout import CacheLayout, FixedState, Shape

Pairs = Sequence[tuple[str, str]]  # formats for keys and for values
_WIDE = ("f32", "f16", "bf16")  # nothing rotates these


def _pairs(text: str) -> Pairs:
    return tuple((pair.split("/")[0], pair.split("/")[-1]) for pair in text.split())


def _rounded_up(count: int, step: int) -> int:
    return -(-count // step) * step


_COMMON = "f16 q8_0 q8_0/q5_0 q8_0/q4_0 q4_0/q8_0 q5_1 q5_0 q5_0/q4_0 q4_1 q4_0"


class Engine:
    """No engine in particular: every format, with the cache as Transformers has it."""

    name: str | None = None
    formats: Sequence[str] = tuple(FORMATS)
    rotates = False  # by default
    has_one_format = False  # for keys and values alike
    not_counted = "the model's working memory"
    beyond_training = ""  # ends the sentence that gives the model's own context

    def pairs(self, layout: CacheLayout | None = None) -> Pairs:
        """Those that are tried by default."""
        return _pairs(f"{_COMMON} fp8_e4m3 fp8_e5m2")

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

    def keeps_latent(self, layout: CacheLayout) -> bool:
        return bool(layout.latent)

    def slides(self, layout: CacheLayout) -> bool:
        """Whether it drops the tokens that a sliding window has passed."""
        return True

    def places(self, context: int, window: int) -> int:
        """The tokens that it makes room for in a layer."""
        return min(context, window or context)

    def state_bytes(self, state: FixedState) -> int:
        return 4 * (state.channels * state.kernel + state.recurrent)

    def _hadamard_sizes(self, shape: Shape) -> tuple[int, int]:
        keys, values = (0 if n % 2 else n & -n for n in (shape.key_dim, shape.value_dim))
        return keys, values

    def rotations(self, plan: Plan, shape: Shape) -> tuple[int, int]:
        """The Hadamard block sizes for keys and for values; 0 for none."""
        keys, values = self._hadamard_sizes(shape) if plan.rotate else (0, 0)
        return 0 if plan.key_format in _WIDE else keys, 0 if plan.value_format in _WIDE else values

    def can_rotate(self, shape: Shape) -> bool:
        return any(self._hadamard_sizes(shape))

    def interleaves(self, model_type: str | None) -> bool | None:
        """Whether it holds a key's channels as 0, d/2, 1, d/2 + 1, … None if that is not known."""
        return False

    def flags(self, plan: Plan, layout: CacheLayout, context: int | None) -> str | None:
        return None

    def environment(self, plan: Plan) -> str | None:
        return None

    def program(self, model: str | None, is_gguf: bool) -> list[str]:
        """The words before the flags. `model` is a path or hf:…, or None for a capture."""
        return []

    def caveat(self, plan: Plan) -> str:
        return ""


class LlamaCpp(Engine):
    name = "llama.cpp"
    formats = (*_WIDE, "q8_0", "q5_1", "q5_0", "q4_1", "q4_0")
    rotates = True
    not_counted = "llama.cpp's compute buffers, and the prompts that llama-server saves in RAM"
    beyond_training = ", and llama-server uses no more"

    # By Transformers' model_type. The converter reorders the first kind's rotary pairs.
    _REORDERED = (
        *("llama", "mistral", "mixtral", "ministral3", "smollm3", "olmo"),
        *("granite", "granitemoe", "granitemoehybrid"),
    )
    _AS_THEY_ARE = (
        *("qwen2", "qwen2_moe", "qwen3", "qwen3_moe", "qwen3_vl_text", "qwen3_vl_moe_text"),
        *("qwen3_next", "qwen3_5_text", "qwen3_5_moe_text", "glm4", "glm4_moe", "llama4_text"),
        *("gemma", "gemma2", "gemma3_text", "gemma3n_text", "gemma4_text", "gpt2", "gpt_neox"),
        *("gpt_oss", "phi", "phi3", "olmo2", "olmo3", "olmoe", "starcoder2", "stablelm", "lfm2"),
        *("cohere", "cohere2", "exaone4"),
    )
    # By model_type, and by GGUF's architecture. It ignores Mistral's, Phi-3's and StarCoder2's.
    _SLIDING = (
        *("gemma2", "gemma3_text", "gemma3n_text", "gemma4_text", "gpt_oss", "olmo3", "cohere2"),
        *("llama4_text", "exaone4", "exaone_moe", "afmoe"),
        *("gemma3", "gemma3n", "gemma4", "gpt-oss", "olmo2", "llama4", "exaone-moe"),
        *("mimo2", "step35"),
    )
    _PADDING, _BATCH = 256, 512  # tokens; the batch is -ub's default

    def pairs(self, layout: CacheLayout | None = None) -> Pairs:
        return _pairs(f"{_COMMON} q8_0/q5_1 q5_1/q4_1")

    def keeps_latent(self, layout: CacheLayout) -> bool:
        return bool(layout.latent) and layout.family not in ("minicpm3", "plm")

    def slides(self, layout: CacheLayout) -> bool:
        return layout.family in self._SLIDING

    def places(self, context: int, window: int) -> int:
        return _rounded_up(min(context, window + self._BATCH) if window else context, self._PADDING)

    def state_bytes(self, state: FixedState) -> int:
        return 4 * (state.channels * (state.kernel - 1) + state.recurrent)

    def _hadamard_sizes(self, shape: Shape) -> tuple[int, int]:
        keys = 0 if shape.key_dim % 64 else shape.key_dim & -shape.key_dim
        return keys, 0 if shape.value_dim % 64 or not shape.value_dim else 64

    def interleaves(self, model_type: str | None) -> bool | None:
        is_known = model_type in self._REORDERED + self._AS_THEY_ARE
        return model_type in self._REORDERED if is_known else None

    def flags(self, plan: Plan, layout: CacheLayout, context: int | None) -> str:
        # A quantised value cache does not load without flash attention.
        flags = f"-fa on -ctk {plan.key_format} -ctv {plan.value_format}"
        # By default the server has four slots, each with its own windows and state.
        return f"{flags} -c {context} -np 1" if context else flags

    def environment(self, plan: Plan) -> str | None:
        is_quantised = not {plan.key_format, plan.value_format} <= set(_WIDE)
        return "LLAMA_ATTN_ROT_DISABLE=1" if is_quantised and not plan.rotate else None

    def program(self, model: str | None, is_gguf: bool) -> list[str]:
        if not (model and is_gguf):
            return ["llama-server", "-m", "MODEL.gguf"]
        if not model.startswith("hf:"):
            return ["llama-server", "-m", model]
        owner, name, file = model.removeprefix("hf:").split("/", 2)
        return ["llama-server", "--hf-repo", f"{owner}/{name}", "--hf-file", file]

    def caveat(self, plan: Plan) -> str:
        if plan.key_format == plan.value_format and plan.key_format in (*_WIDE, "q8_0", "q4_0"):
            return ""
        return (
            "On CUDA this pair is slow unless llama.cpp is built with GGML_CUDA_FA_QUANTS=all or,"
            " in older versions, GGML_CUDA_FA_ALL_QUANTS=ON."
        )


class Vllm(Engine):
    name = "vllm"
    formats = (UNCOMPRESSED, "bf16", "fp8_e4m3", "fp8_e5m2")
    has_one_format = True
    not_counted = "vLLM's working memory, and its room for a batch of new tokens"
    _BLOCK = 16

    def _own(self, layout: CacheLayout | None) -> str:
        """What `auto` stands for: the model's own type, of 16 bits."""
        return "bf16" if layout and layout.is_bfloat16 else UNCOMPRESSED

    def pairs(self, layout: CacheLayout | None = None) -> Pairs:
        return _pairs(f"{self._own(layout)} fp8_e4m3 fp8_e5m2")

    def places(self, context: int, window: int) -> int:
        return _rounded_up(super().places(context, window), self._BLOCK)

    def _hadamard_sizes(self, shape: Shape) -> tuple[int, int]:
        return 0, 0

    def flags(self, plan: Plan, layout: CacheLayout, context: int | None) -> str:
        name = plan.key_format
        flags = f"--kv-cache-dtype {'auto' if name in _WIDE else name}"
        if name in _WIDE and name != self._own(layout):
            flags += f" --dtype {'bfloat16' if name == 'bf16' else 'float16'}"
        return f"{flags} --max-model-len {context}" if context else flags

    def program(self, model: str | None, is_gguf: bool) -> list[str]:
        name, at, revision = (model or "MODEL").removeprefix("hf:").partition("@")
        if at and str(model).startswith("hf:"):
            return ["vllm", "serve", name, "--revision", revision]
        return ["vllm", "serve", name + at + revision]

    def caveat(self, plan: Plan) -> str:
        return "This follows vLLM's documented cache, with fp8 scales of 1; vLLM was not run."


NO_ENGINE = Engine()
ENGINES = {"llama.cpp": LlamaCpp(), "vllm": Vllm()}


def engine_named(name: str | None, is_gguf: bool = False) -> Engine:
    if name is None:
        return ENGINES["llama.cpp"] if is_gguf else NO_ENGINE
    return ENGINES[name]
