import numba
import numpy as np
import pytest

from memtui_kernels.cpu import interpreted, intrinsics
from memtui_kernels.cpu.interpreted import address, load, load_double, load_line, splat, store
from memtui_kernels.cpu.target import JIT, LANES


def exercise(simd):
    """Each primitive, in steps that round alike whether or not the CPU fuses its products."""

    def run(floats, doubles, out, wide, counter):
        at, to = simd.address(floats), simd.address(out)
        x, y = simd.load(at), simd.load(at + LANES)
        words = simd.bits_of(x) + simd.lane_numbers()
        mixed = (simd.multiply_high(words, 0xD2511F53) ^ (words * 0xCD9E8D57)) + (2**32 + 5)
        simd.prefetch(at + 2**40)
        simd.store(to, (0.1 - x) * y / (np.float32(3) + y))
        simd.store(to + LANES, simd.fma(x, 0.25, y) + simd.polynomial(y, (2.0, -0.7)))
        simd.store(to + 2 * LANES, simd.sqrt(simd.maximum(x, 0.0)))
        simd.store(to + 3 * LANES, simd.if_above(x, y, 1.0, simd.zeros_for(at)))
        simd.store(to + 4 * LANES, simd.to_float(mixed) + simd.to_float(126 - (words >> 23)))
        simd.store(to + 5 * LANES, simd.from_bits(((words << 3) & 0x807FFFFF) | 0x3F800000))
        simd.store(to + 6 * LANES, simd.load_line(at + (2 * LANES - 3), 3))
        simd.store(to + 7 * LANES, simd.splat(simd.sum_lanes(y)))
        simd.store(to + 8 * LANES, simd.splat(simd.max_lanes(y)))
        simd.store(to + 9 * LANES, simd.dot_lines(at, simd.load_line(at + 1, 16)))
        simd.store(simd.address(wide), simd.to_double(x) * simd.load_double(simd.address(doubles)))
        counter[1] = simd.take_ticket(simd.address(counter)) + simd.lanes_of(simd.address(wide))

    return run


@pytest.mark.skipif(not JIT, reason="compares with compiled code")
def test_the_twin_gives_the_bits_of_the_compiled_primitives():
    compiled = numba.njit(exercise(intrinsics))
    for seed in range(20):
        rng = np.random.default_rng(seed)
        given = rng.standard_normal(16 * LANES, np.float32), rng.standard_normal(LANES)
        results = []
        for run in (compiled, exercise(interpreted)):
            outputs = np.zeros((10, LANES), np.float32), np.zeros(LANES), np.array([7, 0])
            run(*given, *outputs)
            results.append([output.tolist() for output in outputs])
        assert results[0] == results[1]


@pytest.mark.parametrize(
    "access",
    [
        lambda at: at[-1],
        lambda at: (at + LANES)[0],
        lambda at: at.__setitem__(-1, 0),
        lambda at: load(at + 1),
        lambda at: load(at + -LANES),
        lambda at: load_double(at + 1),
        lambda at: load_line(at + (LANES - 2), 3),
        lambda at: store(at + 1, splat(np.float32(1))),
    ],
)
def test_a_step_outside_the_array_raises_even_where_its_parent_goes_on(access):
    parent = np.zeros((3, LANES), np.float32)
    with pytest.raises(IndexError, match=f"of an array of {LANES}"):
        access(address(parent[1]))
    assert not parent.any()


def test_what_compiled_code_would_garble_is_refused():
    with pytest.raises(ValueError, match="C-ordered"):
        address(np.zeros((4, 4))[:, :2])
    with pytest.raises(TypeError):
        store(address(np.zeros(LANES, np.float32)), splat(1.0))
