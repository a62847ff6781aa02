"""Strips and pointers: the small vector language that kernels are written in.

A strip is a SIMD vector a few registers wide, which LLVM splits to suit the CPU. Strips take
Python's operators, with scalars broadcast. `pointer + n` moves by n elements, as in C. A line is
a strip of one cache line, for rows that would leave most of a whole strip idle.

Each primitive is written twice: in `intrinsics` for Numba to compile, and in `interpreted` for
NUMBA_DISABLE_JIT=1, where a debugger and coverage see every line and pointers check their bounds.
"""

from typing import TYPE_CHECKING

from memtui_kernels.cpu.target import JIT

if TYPE_CHECKING or JIT:
    from memtui_kernels.cpu.intrinsics import *  # noqa: F403
else:
    from memtui_kernels.cpu.interpreted import *  # noqa: F403
