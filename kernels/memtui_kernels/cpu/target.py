"""The kernels' basic types, the host CPU, and the strip (SIMD vector) width that suits it."""

import os
from typing import Any

import numba
from llvmlite import binding

Strip = Any
Pointer = Any
Array = Any
Scalar = Any  # a Python or NumPy number
# Numba's types, for the signatures of code that is called by its address.
INT = numba.int64
FLOATS, DOUBLES, INTS = map(numba.types.CPointer, (numba.float32, numba.float64, INT))

JIT = not numba.config.DISABLE_JIT
CACHE_LINE = 64  # bytes
LINE = CACHE_LINE // 4  # floats
HOST_CPU = binding.get_host_cpu_name()
_FEATURES = numba.config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
REGISTER_BITS = 512 if "+avx512f" in _FEATURES else 256 if "+avx" in _FEATURES.split(",") else 128

# Six strips of sums must fit in the registers, with room for their operands. A strip is four of
# the 32 registers of AVX-512 or Arm, and two of AVX2's 16. MEMTUI_LANES lets tests try either.
_SUITED_LANES = 64 if REGISTER_BITS == 512 else 16
LANES = {"16": 16, "64": 64}.get(os.environ.get("MEMTUI_LANES", ""), _SUITED_LANES)  # of 32 bits
