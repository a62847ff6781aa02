"""Parse the header of a local safetensors file, and read or memory-map its tensors."""

import functools
import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError, safe_open

from memtui.core.rows import Array
from memtui.sources.files.tensor import Index, numpy_type

METADATA = "__metadata__"
_LONGEST_HEADER = 100_000_000  # safetensors' own limit
_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}


@functools.cache
def dtype_name(code: str) -> str:
    """Return NumPy's and PyTorch's name for a safetensors type, such as "float32" for "F32"."""
    return re.sub(r"^[A-Z]+(?=\d)", lambda kind: _KINDS.get(kind[0], kind[0]), code).lower()


class StoredTensor(NamedTuple):
    type_code: str  # such as "F32"
    shape: Index
    start: int  # in bytes, from the start of the file
    stop: int

    def read(self, path: Path) -> Array:
        """Read the tensor into a new array, as mapping it would count as extra memory in use."""
        array = np.empty(self.shape, numpy_type(dtype_name(self.type_code)))
        with path.open("rb") as file:
            file.seek(self.start)
            file.readinto(array.reshape(-1).view(np.uint8).data)
        return array


class Header(NamedTuple):
    entries: dict[str, Any]  # the parsed JSON, with the metadata
    data_start: int

    def tensors(self) -> dict[str, StoredTensor]:
        """Return the tensors by name. Check the file with `is_valid_safetensors` first."""
        found = {}
        for name, entry in self.entries.items():
            if name != METADATA:
                start, stop = (self.data_start + offset for offset in entry["data_offsets"])
                found[name] = StoredTensor(entry["dtype"], tuple(entry["shape"]), start, stop)
        return found


def is_safetensors(head: bytes) -> bool:
    # A GGUF file with 123 tensors also has "{" as its ninth byte.
    return head[6:9] == b"\0\0{" and not head.startswith(b"GGUF")


def is_valid_safetensors(path: Path) -> bool:
    try:
        with safe_open(path, framework="np"):  # checks every offset against shapes and size
            return True
    except SafetensorError:
        return False


def safetensors_header(path: Path) -> Header | None:
    """Parse the file's header. Return None if the file has no complete safetensors header."""
    with path.open("rb") as file:
        size = int.from_bytes(file.read(8), "little")
        if size > _LONGEST_HEADER or file.peek(1)[:1] != b"{":
            return None
        try:
            return Header(json.loads(file.read(size)), 8 + size)
        except (ValueError, RecursionError):
            return None


def map_tensors(path: Path) -> Iterator[tuple[str, StoredTensor, Array]]:
    """Yield the name, description and memory-mapped bytes of each tensor in a valid file."""
    header = safetensors_header(path)
    assert header, "the file has been checked"
    # The safetensors library's own mapping is writable, which a small machine may refuse.
    data = np.memmap(path, mode="r")
    for name, stored in header.tensors().items():
        yield name, stored, data[stored.start : stored.stop]
