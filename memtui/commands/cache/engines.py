"""The inference engines that `cache` knows, by name."""

from memtui.commands.cache.engine import Engine
from memtui.commands.cache.llama_cpp import LlamaCpp
from memtui.commands.cache.vllm import Vllm

NO_ENGINE = Engine()
ENGINES = {"llama.cpp": LlamaCpp(), "vllm": Vllm()}


def engine_named(name: str | None, is_gguf: bool = False) -> Engine:
    """Return the named engine. With no name, return llama.cpp for GGUF, and otherwise NO_ENGINE."""
    if name is None:
        return ENGINES["llama.cpp"] if is_gguf else NO_ENGINE
    return ENGINES[name]
