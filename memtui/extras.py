"""The install: its version, and its optional parts."""

import sys
from importlib.util import find_spec

from memtui.errors import InputError

VERSION = "0.1.0"

# extra: (what it is for, the modules that it brings)
_EXTRAS = {
    "formats": ("reading this format", ("gguf", "pyarrow")),
    "hub": ("an hf: source", ("huggingface_hub",)),
    "plot": ("a figure", ("matplotlib",)),
    "models": ("running a model", ("torch", "transformers")),
}
_FOR_MODELS = (3, 11)  # the oldest Python


def installed() -> dict[str, bool]:
    """Whether each extra's modules are there. None of them is imported."""
    return {extra: all(map(find_spec, modules)) for extra, (_, modules) in _EXTRAS.items()}


def require(extra: str, *modules: str, purpose: str = "") -> None:
    """Refuses to go on without the extra, or those of its `modules` that are named."""
    usual, brought = _EXTRAS[extra]
    if missing := [name for name in modules or brought if find_spec(name) is None]:
        if extra == "models" and sys.version_info < _FOR_MODELS:
            raise InputError(
                f"{purpose or usual} needs Python {'.'.join(map(str, _FOR_MODELS))} or later, as"
                f' Transformers does; with one, in memtui\'s clone, run: pip install ".[{extra}]"'
            )
        raise InputError(
            f"{purpose or usual} needs {' and '.join(missing)}; in memtui's clone, run:"
            f' pip install ".[{extra}]"'
        )
