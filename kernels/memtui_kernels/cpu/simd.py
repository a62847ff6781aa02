"""Strips and pointers: the small vector language that kernels are written in.

A strip is a few machine registers wide, and LLVM splits it for the CPU at hand. Strips take
Python's operators, with scalars broadcast. `pointer + n` moves by n elements, as in C. A line is
a strip of one cache line, for rows that would leave most of a whole strip idle.

Each primitive is written twice: in `intrinsics` for Numba to compile, and in `interpreted` for
NUMBA_DISABLE_JIT=1, where a debugger and coverage see every line and pointers check their bounds.
"""

from importlib import import_module
from typing import Any

from memtui_kernels import cpu

_primitives = import_module("memtui_kernels.cpu." + ("intrinsics" if cpu.JIT else "interpreted"))

Strip = Any
Pointer = Any
Array = Any
Scalar = Any  # a Python or NumPy number

CACHE_LINE = cpu.CACHE_LINE
HOST_CPU = cpu.HOST_CPU
LANES = cpu.LANES
LINE = cpu.LINE
REGISTER_BITS = cpu.REGISTER_BITS

address = _primitives.address
aligned = _primitives.aligned
bits_of = _primitives.bits_of
call_on_floats = _primitives.call_on_floats
dot_lines = _primitives.dot_lines
fma = _primitives.fma
from_bits = _primitives.from_bits
if_above = _primitives.if_above
lane_numbers = _primitives.lane_numbers
lanes_of = _primitives.lanes_of
load = _primitives.load
load_double = _primitives.load_double
load_line = _primitives.load_line
max_lanes = _primitives.max_lanes
maximum = _primitives.maximum
multiply_high = _primitives.multiply_high
polynomial = _primitives.polynomial
prefetch = _primitives.prefetch
splat = _primitives.splat
sqrt = _primitives.sqrt
store = _primitives.store
sum_lanes = _primitives.sum_lanes
take_ticket = _primitives.take_ticket
to_double = _primitives.to_double
to_float = _primitives.to_float
zeros_for = _primitives.zeros_for
