""".safetensors files."""

import functools
import re
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.sources.files.tensor import BYTES_A_READ, CUT_OFF, Index, Tensor, bfloat16

_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}


def is_safetensors(head: bytes) -> bool:
    return head[6:9] == b"\0\0{" and not head.startswith(b"GGUF")  # 123 tensors spell a brace


def _open(path: Path) -> Any:
    try:
        return safe_open(path, framework="np")
    except SafetensorError:
        raise InputError(
            f"the header of {quoted(path)} does not match its {path.stat().st_size:,} bytes:"
            f" {CUT_OFF}."
        ) from None


def dtype_name(code: str) -> str:
    return re.sub(r"^[A-Z]+(?=\d)", lambda kind: _KINDS.get(kind[0], kind[0]), code).lower()


def _fill(path: Path, name: str, index: Index, out: Array) -> None:
    step = max(1, BYTES_A_READ // out[0].nbytes)
    for start in range(0, len(out), step):
        rows = slice(start, min(start + step, len(out)))
        # Opened anew each time, or the mapped pages would count as memory in use until the end.
        with _open(path) as file:
            tensor = file.get_slice(name)
            if tensor.get_dtype() == "BF16":
                bfloat16()
            block = tensor[(*(slice(i, i + 1) for i in index), rows)]
            out[rows] = block.reshape(block.shape[-2:])


def read_safetensors(path: Path) -> list[Tensor]:
    with _open(path) as file:
        headers = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        return [
            Tensor(
                name,
                tuple(header.get_shape()),
                dtype_name(header.get_dtype()),
                functools.partial(_fill, path, name),
            )
            for name, header in headers.items()
        ]
