"""GGUF files."""

from pathlib import Path

from memtui.errors import InputError, quoted
from memtui.problems.formats.tensor import Tensor


def is_gguf(head: bytes) -> bool:
    return head.startswith(b"GGUF")


def read_gguf(path: Path) -> list[Tensor]:
    raise InputError(
        f"{quoted(path)} is GGUF, which is usually quantised; use the model's .safetensors files."
    )
