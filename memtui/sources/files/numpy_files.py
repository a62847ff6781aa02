""".npy and .npz files, read in blocks and never unpickled."""

import contextlib
import math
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
from memtui.sources.files.pickles import pickle_error
from memtui.sources.files.tensor import (
    BYTES_A_READ,
    CUT_OFF,
    Index,
    Tensor,
    bfloat16,
    describe_shape,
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


def _tensor(name: str, path: Path, size: int, open_stream: Opener) -> Tensor:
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
    return [_tensor(path.name, path, path.stat().st_size, lambda: path.open("rb"))]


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
    return [_tensor(m.filename.removesuffix(".npy"), path, m.file_size, opener(m)) for m in arrays]
