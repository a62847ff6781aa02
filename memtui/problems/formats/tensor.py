"""A tensor in a file: its shape is known from the header, and its numbers are read on demand."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from memtui.errors import InputError, quoted
from memtui.problems.recipe import MAX_DIM
from memtui.problems.rows import Array
from memtui.progress import Progress

MAX_NUMBERS = 2**32  # BLOOM's embedding, among the largest published, has 3.6 billion
MAX_MATRICES = 4096
BYTES_A_READ = 2**23
FLOATS = ("float16", "bfloat16", "float32", "float64")
CUT_OFF = "the file is cut off or damaged. Download or save it again"

Index = tuple[int, ...]


def bfloat16() -> np.dtype[Any]:
    """Teach NumPy the type, and so safetensors. Only on demand: the import can take a second."""
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def describe_shape(shape: Index) -> str:
    return " × ".join(map(str, shape)) or "scalar"


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Index
    dtype: str
    fill: Callable[[Index, Array], None]  # copies the matrix at these leading indices into an array
    notes: tuple[str, ...] = ()
    refusal: str | None = None  # why it cannot be read, such as a checkpoint's quantised weights
    fetch: Callable[[Progress], object] | None = None  # downloads its numbers, ahead of `fill`
    stored_as: str | None = None  # in the file, if `fill` decodes it to `dtype`

    def check(self) -> None:
        """Everything that the header alone can tell, before anything is allocated."""
        name, shape = quoted(self.name), describe_shape(self.shape)
        if self.refusal:
            raise InputError(self.refusal)
        if self.dtype.startswith(("int", "uint", "float8", "float6_", "float4")):
            raise InputError(
                f"{name} is {self.dtype}: quantised weights mean nothing without their scales. "
                "Save the real values as floats; for whole-number keys, use .astype('float32')."
            )
        if self.dtype not in FLOATS:
            raise InputError(f"{name} holds {self.dtype}, not real numbers; save it as float32.")
        if len(self.shape) < 2:
            raise InputError(
                f"{name} is {len(self.shape)}-D ({shape}); give a matrix with one vector a row."
            )
        if 0 in self.shape:
            raise InputError(f"{name} is empty ({shape}); give a matrix with one vector a row.")
        if math.prod(self.shape) > MAX_NUMBERS or math.prod(self.shape[:-2]) > MAX_MATRICES:
            raise InputError(
                f"{name} is {shape}, past the limit of {MAX_NUMBERS:,} numbers in "
                f"{MAX_MATRICES:,} matrices; save a part of it."
            )

    def check_width(self, transpose: bool, least: int) -> None:
        width = self.shape[-2 if transpose else -1]
        if not least <= width <= MAX_DIM:
            raise InputError(
                f"{quoted(self.name)} ({describe_shape(self.shape)}) gives vectors of length"
                f" {width:,}, outside {least} to {MAX_DIM:,}; {'drop' if transpose else 'try'}"
                " --transpose."
            )

    def matrix(self, index: Index, transpose: bool) -> Array:
        """A new C-ordered array: float64 if the tensor is, and otherwise float32."""
        dtype = np.dtype(np.float64 if self.dtype == "float64" else np.float32)
        shape = self.shape[-2:][:: -1 if transpose else 1]
        needed = math.prod(shape) * dtype.itemsize
        if needed > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise InputError(
                f"{quoted(self.name)} needs {needed / 1e9:.1f} GB, more than this machine has; save"
                " a part of it."
            )
        out = np.empty(shape, dtype)
        self.fill(index, out.T if transpose else out)
        return out


def from_array(name: str, array: Array, notes: tuple[str, ...] = ()) -> Tensor:
    def fill(index: Index, out: Array) -> None:
        out[...] = array[index]

    dtype = "float64" if array.dtype.kind in "biu" else array.dtype.name
    return Tensor(name, array.shape, dtype, fill, notes)
