"""Plain arrays, read in blocks: NumPy's, word2vec's, and benchmarks' (.fvecs, .fbin and kin).

Nothing is ever unpickled.
"""

import contextlib
import math
import re
import tokenize
import warnings
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.sources.files.tensor import (
    BYTES_A_READ,
    CUT_OFF,
    Index,
    Tensor,
    bfloat16,
    describe_shape,
    from_array,
    pickle_error,
)

Opener = Callable[[], contextlib.AbstractContextManager[IO[bytes]]]

# What NumPy's header parser and zipfile raise on damaged input; RuntimeError is encryption.
_DAMAGE = (
    ValueError,
    EOFError,
    SyntaxError,
    TypeError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
    RuntimeError,
)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about headers that Python 2 wrote
            yield
    except InputError:
        raise
    except _DAMAGE:
        raise InputError(f"cannot read {quoted(path)}: {CUT_OFF}.") from None


def _npy_tensor(name: str, path: Path, size: int, open_stream: Opener) -> Tensor:
    with _reading(path), open_stream() as stream:
        is_old = npy.read_magic(stream) == (1, 0)
        shape, fortran, dtype = (
            npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        )(stream)
        offset = stream.tell()
    if dtype.hasobject:
        return Tensor(name, shape, "pickled Python objects (never unpickled)", lambda *_: None)
    if min(shape, default=0) < 0 or offset + math.prod(shape) * dtype.itemsize > size:
        raise InputError(
            f"the header of {quoted(name)} claims {describe_shape(shape)} numbers, more than its"
            f" {size:,} bytes hold: {CUT_OFF}."
        )
    notes: tuple[str, ...] = ()
    if dtype == np.dtype("V2"):  # NumPy has no name for bfloat16, and saves it as this
        dtype, notes = bfloat16(), ("read raw two-byte items as bfloat16",)

    def fill(index: Index, out: Array) -> None:
        # Fortran order is C order with the axes reversed, so the leading axes come last.
        row_shape = shape[-2::-1] if fortran else shape[-1:]
        target = out.T if fortran else out
        skipped = 0 if fortran or not index else int(np.ravel_multi_index(index, shape[:-2]))
        row_bytes = math.prod(row_shape) * dtype.itemsize
        step = max(1, BYTES_A_READ // row_bytes)
        with _reading(path), open_stream() as stream:
            stream.seek(offset + skipped * len(target) * row_bytes)
            for start in range(0, len(target), step):
                count = min(step, len(target) - start)
                block = np.frombuffer(stream.read(count * row_bytes), dtype).reshape(
                    count, *row_shape
                )
                target[start : start + count] = block.T[index].T if fortran else block

    return Tensor(name, shape, dtype.name, fill, notes)


def read_npy(path: Path) -> list[Tensor]:
    return [_npy_tensor(path.name, path, path.stat().st_size, lambda: path.open("rb"))]


def read_npz(path: Path) -> list[Tensor]:
    def opener(member: zipfile.ZipInfo) -> Opener:
        @contextlib.contextmanager
        def open_member() -> Iterator[IO[bytes]]:
            with zipfile.ZipFile(path) as archive, archive.open(member) as stream:
                yield stream

        return open_member

    with _reading(path), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
    if any(member.filename.endswith(".pkl") for member in members):
        raise pickle_error(path)
    arrays = [member for member in members if member.filename.endswith(".npy")]
    if not arrays:
        raise InputError(
            f"{quoted(path)} is a zip or spreadsheet with no arrays in it; unpack it, or export"
            " CSV."
        )
    return [
        _npy_tensor(m.filename.removesuffix(".npy"), path, m.file_size, opener(m)) for m in arrays
    ]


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
    return (note,) if claimed != found else ()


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
