"""The files that models come in: .safetensors, and GGUF, which the `gguf` package dequantises."""

import functools
import re
import struct
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from memtui import extras
from memtui.core.rows import Array
from memtui.errors import InputError, printable, quoted
from memtui.sources.files.tensor import BYTES_A_READ, CUT_OFF, Index, Tensor, bfloat16

_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint", "C": "complex"}


def is_safetensors(head: bytes) -> bool:
    return head[6:9] == b"\0\0{" and not head.startswith(b"GGUF")  # 123 tensors spell a brace


def _open_safetensors(path: Path) -> Any:
    try:
        return safe_open(path, framework="np")
    except SafetensorError:
        raise InputError(
            f"the header of {quoted(path)} does not match its {path.stat().st_size:,} bytes:"
            f" {CUT_OFF}."
        ) from None


def dtype_name(code: str) -> str:
    return re.sub(r"^[A-Z]+(?=\d)", lambda kind: _KINDS.get(kind[0], kind[0]), code).lower()


def _fill_safetensors(path: Path, name: str, index: Index, out: Array) -> None:
    step = max(1, BYTES_A_READ // out[0].nbytes)
    for start in range(0, len(out), step):
        rows = slice(start, min(start + step, len(out)))
        # Opened anew each time, or the mapped pages would count as memory in use until the end.
        with _open_safetensors(path) as file:
            tensor = file.get_slice(name)
            if tensor.get_dtype() == "BF16":
                bfloat16()
            block = tensor[(*(slice(i, i + 1) for i in index), rows)]
            out[rows] = block.reshape(block.shape[-2:])


def read_safetensors(path: Path) -> list[Tensor]:
    with _open_safetensors(path) as file:
        headers = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118 - not a dict
        return [
            Tensor(
                name,
                tuple(header.get_shape()),
                dtype_name(header.get_dtype()),
                functools.partial(_fill_safetensors, path, name),
            )
            for name, header in headers.items()
        ]


def is_gguf(head: bytes) -> bool:
    return head.startswith(b"GGUF")


def _gguf_reader(path: Path, known_bytes: int) -> Any:
    import gguf

    class SkimmingReader(gguf.GGUFReader):
        """Steps over lists. Building a vocabulary, an array for each token, takes many seconds."""

        def _get_field_parts(self, orig_offs: int, raw_type: int) -> Any:
            if raw_type != gguf.GGUFValueType.ARRAY or self.byte_order != "I":
                return super()._get_field_parts(orig_offs, raw_type)
            data = self.data.data[:known_bytes]
            kind, count = struct.unpack_from("=IQ", data, orig_offs)
            end = orig_offs + 12
            if kind == gguf.GGUFValueType.STRING:
                for _ in range(count):
                    end += 8 + struct.unpack_from("=Q", data, end)[0]
            elif scalar := self.gguf_scalar_to_np.get(kind):
                end += count * scalar().itemsize
            else:
                return super()._get_field_parts(orig_offs, raw_type)
            return end - orig_offs, [], [], [gguf.GGUFValueType.ARRAY]

    return SkimmingReader(path)


def _fill_gguf(stored: Any, index: Index, out: Array) -> None:
    from gguf.quants import dequantize

    matrix, step = stored.data[index], max(1, BYTES_A_READ // out[0].nbytes)
    for start in range(0, len(out), step):
        rows = matrix[start : start + step]
        try:
            is_packed = rows.dtype.name == "uint8"
            out[start : start + step] = dequantize(rows, stored.tensor_type) if is_packed else rows
        except NotImplementedError:
            raise InputError(
                f"the gguf package cannot dequantise {stored.tensor_type.name}; give another"
                " quantisation of the model."
            ) from None


def _gguf_tensor(stored: Any) -> Tensor:
    kind, is_packed = stored.tensor_type.name, stored.data.dtype.name == "uint8"
    return Tensor(
        stored.name,
        tuple(reversed(stored.shape.tolist())),
        "float32" if is_packed else stored.data.dtype.name,
        functools.partial(_fill_gguf, stored),
        (f"dequantised from {kind}",) if is_packed and kind != "BF16" else (),
        stored_as=kind.lower().replace("bf16", "bfloat16") if is_packed else None,
    )


def open_gguf(path: Path, known_bytes: int | None = None) -> tuple[list[Tensor], dict[str, Any]]:
    """The tensors and a config. EOFError if the header may run on past the `known_bytes`."""
    extras.require("formats", "gguf")
    size = path.stat().st_size
    known_bytes = known_bytes or size
    try:
        reader = _gguf_reader(path, known_bytes)
        architecture = reader.get_field("general.architecture")
        config = {"model_type": architecture and architecture.contents()}
    except (ValueError, LookupError, OverflowError, struct.error) as error:
        if known_bytes < size:
            raise EOFError from None
        if "GGMLQuantizationType" in str(error):
            raise InputError(
                f"{quoted(path)} has an unknown type of tensor; run: pip install -U gguf"
            ) from None
        raise InputError(
            f"cannot read {quoted(path)} as GGUF ({printable(error)[:80]}): {CUT_OFF}."
        ) from None
    if known_bytes < min(size, reader.data_offset):
        raise EOFError
    if reader.byte_order != "I":
        raise InputError(f"{quoted(path)} has another byte order; run gguf-convert-endian on it.")
    return list(map(_gguf_tensor, reader.tensors)), config
