"""Dequantise ggml's most common block formats of weights to float32.

A model that stays on disk is unpacked on every pass, and NumPy takes half as long over that as the
pass itself. The results are the `gguf` package's, to the bit.
"""

from typing import Any

import numpy as np

from memtui_kernels.cpu.simd import address
from memtui_kernels.cpu.target import Array, Pointer
from memtui_kernels.runtime.kernel import Kernel, inline

# By ggml's name: the numbers in a block, and its bytes.
BLOCKS = {
    "Q4_0": (32, 18),
    "Q5_0": (32, 22),
    "Q8_0": (32, 34),
    "Q4_K": (256, 144),
    "Q5_K": (256, 176),
    "Q6_K": (256, 210),
}
_Q4_0, _Q5_0, _Q8_0, _Q4_K, _Q5_K, _Q6_K = range(6)
_TASK_BLOCKS = 1024
_HALVES = np.arange(2**16, dtype=np.uint16).view(np.float16).astype(np.float32)


@inline
def _half(at: Pointer, halves: Pointer) -> float:
    return halves[np.int64(at[0]) + 256 * np.int64(at[1])]


@inline
def _bits(byte: int, first: int, mask: int) -> Any:
    return np.int32(np.int32(byte) >> np.int32(first)) & np.int32(mask)


@inline
def _signed(byte: int) -> Any:
    return np.float32(np.int32((np.int32(byte) ^ 128) - 128))


@inline
def _unpack_q4_q5_0(block: Pointer, out: Pointer, scale: float, has_fifth_bits: bool) -> None:
    """Unpack a Q4_0 or Q5_0 block: a scale, any fifth bits, and two numbers per byte."""
    nibbles, middle = (block + 6, 16) if has_fifth_bits else (block + 2, 8)
    fifths = np.int64(0)
    if has_fifth_bits:
        for i in range(4):
            fifths |= np.int64(block[2 + i]) << (8 * i)
    for half in range(2):
        for i in range(16):
            level = _bits(nibbles[i], 4 * half, 15) + 16 * ((fifths >> (16 * half + i)) & 1)
            out[16 * half + i] = scale * np.float32(np.int32(level - middle))


@inline
def _six_bits(packed: Pointer, group: int, which: int) -> Any:
    """Return a group's 6-bit scale (`which` = 0) or minimum (1) from the 12 packed bytes."""
    if group < 4:
        return np.float32(_bits(packed[group + 4 * which], 0, 63))
    high = _bits(packed[group - 4 + 4 * which], 6, 3)
    return np.float32(_bits(packed[group + 4], 4 * which, 15) + 16 * high)


@inline
def _unpack_q4_q5_k(block: Pointer, out: Pointer, halves: Pointer, has_fifth_bits: bool) -> None:
    """Unpack a Q4_K or Q5_K block: eight groups of 32, each with a scale and a minimum."""
    fifths, fifth_mask = block + 16, 1 if has_fifth_bits else 0
    for group in range(8):
        scale = _half(block, halves) * _six_bits(block + 4, group, 0)
        minimum = _half(block + 2, halves) * _six_bits(block + 4, group, 1)
        nibbles = block + (48 if has_fifth_bits else 16) + 32 * (group // 2)
        for i in range(32):
            fifth = _bits(fifths[i], group, fifth_mask)
            level = _bits(nibbles[i], 4 * (group % 2), 15) + 16 * fifth
            out[32 * group + i] = scale * np.float32(np.int32(level)) - minimum


@inline
def _unpack_q6_k(block: Pointer, out: Pointer, halves: Pointer) -> None:
    """Unpack a Q6_K block: sixteen groups of 16, each with a signed scale."""
    for group in range(16):
        half, quarter, start = group // 8, group % 8 // 2, 16 * (group % 2)
        scale = _half(block + 208, halves) * _signed(block[192 + group])
        low = block + 64 * half + 32 * (quarter % 2) + start
        high = block + 128 + 32 * half + start
        for i in range(16):
            level = _bits(low[i], 4 * (quarter // 2), 15) + 16 * _bits(high[i], 2 * quarter, 3)
            out[16 * group + i] = scale * np.float32(np.int32(level - 32))


def _unpack_blocks(task: int, _: Pointer, job: tuple[Array, Array, Array, int]) -> None:
    blocks, numbers, table, kind = job
    halves = address(table)
    for index in range(task * _TASK_BLOCKS, min(len(blocks), (task + 1) * _TASK_BLOCKS)):
        block = address(blocks) + index * blocks.shape[1]
        out = address(numbers) + index * numbers.shape[1]
        if kind == _Q8_0:
            scale = _half(block, halves)
            for i in range(32):
                out[i] = scale * _signed(block[2 + i])
        elif kind == _Q6_K:
            _unpack_q6_k(block, out, halves)
        elif kind in (_Q4_K, _Q5_K):
            _unpack_q4_q5_k(block, out, halves, kind == _Q5_K)
        else:
            _unpack_q4_q5_0(block, out, _half(block, halves), kind == _Q5_0)


_UNPACK = Kernel(_unpack_blocks)


def unpack(packed: Array, kind: str, threads: int | None = None) -> Array:
    """Dequantise bytes of ggml type `kind` to float32. The last axis must hold whole blocks."""
    count, size = BLOCKS[kind]
    blocks = np.asarray(packed, np.uint8, order="C").reshape(-1, size)
    blocks.flags.writeable = False  # like a mapped file, so that Numba compiles only once
    numbers = np.empty((len(blocks), count), np.float32)
    job = blocks, numbers, _HALVES, list(BLOCKS).index(kind)
    _UNPACK.run(-(-len(blocks) // _TASK_BLOCKS), job, 1, threads)
    return numbers.reshape(*packed.shape[:-1], packed.shape[-1] // size * count)
