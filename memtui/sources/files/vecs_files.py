"""The binary files of nearest-neighbour benchmarks (.fvecs, .fbin and kin) and of word2vec."""

import re
from pathlib import Path

import numpy as np

from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.sources.files.tensor import BYTES_A_READ, CUT_OFF, Index, Tensor, from_array

# In .?vecs each vector follows its length; in .?bin the count and the length come once.
VECS = {
    ".fvecs": "<f4",
    ".ivecs": "<i4",
    ".bvecs": "u1",
    ".fbin": "<f4",
    ".u8bin": "u1",
    ".i8bin": "i1",
}
WORD2VEC_HEADER = re.compile(rb"(\d+) (\d+)\n")


def read_vecs(path: Path) -> list[Tensor]:
    suffix, size = path.suffix.lower(), path.stat().st_size
    dtype, once = np.dtype(VECS[suffix]), suffix.endswith("bin")
    header = np.fromfile(path, "<u4", 2).tolist() if size >= 8 else [0, 0]
    width, offset, prefix = (header[1], 8, 0) if once else (header[0], 0, 4)
    row_bytes = prefix + width * dtype.itemsize
    if not width or (size - offset) % row_bytes:
        raise InputError(
            f"{quoted(path)} does not hold whole vectors of the {width:,} numbers that it"
            f" claims: {CUT_OFF}."
        )
    count = (size - offset) // row_bytes

    def fill(_: Index, out: Array) -> None:
        step = max(1, BYTES_A_READ // row_bytes)
        for start in range(0, count, step):
            raw = np.fromfile(path, "u1", step * row_bytes, offset=offset + start * row_bytes)
            rows = raw.reshape(-1, row_bytes)
            if prefix and (rows[:, :prefix].view("<u4") != width).any():
                raise InputError(f"{quoted(path)} has vectors of several lengths: {CUT_OFF}.")
            out[start : start + step] = rows[:, prefix:].view(dtype)

    notes = count_notes(header[0], count) if once else ()
    return [Tensor(path.name, (count, width), dtype.name, fill, notes)]


def count_notes(claimed: int, found: int) -> tuple[str, ...]:
    note = f"the header counts {claimed:,} rows, but the file holds {found:,}"
    return (note,) * (claimed != found)


def read_word2vec(path: Path) -> list[Tensor]:
    words, numbers, size = [], bytearray(), path.stat().st_size
    with path.open("rb") as file:
        claimed, width = map(int, file.readline().split())
        while word := b"".join(iter(lambda: file.read(1).strip(b" "), b"")).lstrip(b"\n"):
            words.append(word.decode(errors="replace"))
            numbers += file.read(min(4 * width, size))
        if file.read(1) or len(numbers) != 4 * width * len(words):
            raise InputError(f"cannot read {quoted(path)} as word2vec's binary form: {CUT_OFF}.")
    matrix = np.frombuffer(numbers, "<f4").reshape(len(words), width)
    return [from_array(path.name, matrix, count_notes(claimed, len(words)), words)]
