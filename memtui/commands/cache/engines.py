"""The inference engines that `cache` knows, by name."""

from memtui.commands.cache.engine import Engine
from memtui.commands.cache.llama_cpp import LlamaCpp
from memtui.commands.cache.vllm import Vllm

NO_ENGINE = Engine()
ENGINES = {"llama.cpp": LlamaCpp(), "vllm": Vllm()}


def engine_named(name: str | None, is_gguf: bool = False) -> Engine:
    """A GGUF file gets llama.cpp unless another engine is named."""
    if name is None:
        return ENGINES["llama.cpp"] if is_gguf else NO_ENGINE
    return ENGINES[name]
