"""Each format against its oracle, bit for bit."""

import numpy as np
import pytest
from scipy.linalg import block_diag, hadamard

from memtui.core.number_formats import FORMATS, check_fits
from memtui.core.rounding import round_rows, rounded
from memtui.errors import InputError
from memtui.sources.drawn import Draw
from memtui.sources.recipe import Recipe
from memtui_kernels.rounding import KINDS
from naive_formats import BLOCKED, FLOATS
from naive_formats import rounded as oracle


def assert_same_bits(rows, name):
    rows = np.asarray(rows, np.float32)
    found, expected = round_rows(rows, name), oracle(rows, name)
    np.testing.assert_array_equal(found, expected)
    numbers = ~np.isnan(expected)  # from a scale that overflowed
    np.testing.assert_array_equal(np.signbit(found[numbers]), np.signbit(expected[numbers]))


def gaussian(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def with_neighbours(rows):
    rows = np.asarray(rows, np.float32)
    return np.concatenate([rows, np.nextafter(rows, 0), np.nextafter(rows, 2 * rows)])


@pytest.mark.parametrize("name", FORMATS)
def test_every_scale_from_underflow_to_overflow(name):
    assert_same_bits(gaussian(223, 5, 96) * 2.0 ** np.arange(-100, 123)[:, None, None], name)


@pytest.mark.parametrize("name", FLOATS)
def test_floats_at_every_tie_and_beside_it(name):
    """Every pattern of the upper 20 bits, which takes in denormals and infinities."""
    upper = np.arange(2**20, dtype=np.uint32) << 12
    numbers = np.concatenate([upper, upper + 1, upper - 1]).view(np.float32)
    assert_same_bits(np.where(np.isnan(numbers), 0, numbers).reshape(-1, 64), name)


@pytest.mark.parametrize("name", [*BLOCKED, "sign"])
def test_blocks_with_ties_zeros_and_equal_extremes(name):
    generator = np.random.default_rng(1)
    for top in (6, 7.5, 8, 15.5, 16, 127):
        rows = generator.integers(-4 * top, 4 * top + 1, (300, 32)) / 4
        rows[:200, 3], rows[100:, 20] = top, -top
        assert_same_bits(with_neighbours(rows), name)
    assert_same_bits([np.zeros(32), -np.zeros(32), np.full(32, -3.3), np.eye(32)[5]], name)


@pytest.mark.parametrize("name", BLOCKED)
def test_blocks_of_denormals_vanish(name):
    """Here ggml casts an infinity or a negative number to a byte, which C leaves undefined."""
    found = round_rows(gaussian(8, 32) * np.float32(1e-41), name)
    assert not found.any()


def test_mxfp4_takes_its_scale_as_ggml_does_just_below_a_power_of_two():
    tops = 2.0 ** np.arange(-20, 21)[:, None] * (1 - np.arange(40) * 2.0**-24)
    assert_same_bits(tops.reshape(-1, 1) * np.linspace(-0.9, 1, 32), "mxfp4")


@pytest.mark.parametrize(
    ("name", "error"),
    [
        ("q8_0", 0.00536),
        ("q5_1", 0.0379),
        ("q5_0", 0.0427),
        ("q4_1", 0.0782),
        ("q4_0", 0.0859),
        ("mxfp4", 0.115),
    ],
)
def test_error_on_gaussian_numbers(name, error):
    rows = gaussian(4096, 64)
    found = np.linalg.norm(round_rows(rows, name) - rows) / np.linalg.norm(rows)
    assert found == pytest.approx(error, rel=0.01)


@pytest.mark.parametrize("size", [2, 4, 8, 32, 64, 128])
def test_rotation_is_by_sylvesters_matrix(size):
    rows, matrix = gaussian(70, 384), block_diag(*[hadamard(size) / size**0.5] * (384 // size))
    expected = oracle((rows @ matrix).astype(np.float32), "q4_0") @ matrix
    agree = np.abs(round_rows(rows, "q4_0", size) - expected).max(axis=1) < 1e-5
    assert agree.sum() >= 68  # float32's own error may tip a number over a boundary


def test_any_layout_and_type_gives_the_same_and_is_left_alone():
    rows = gaussian(3, 64, 100).astype(np.float16).transpose(0, 2, 1)
    before = rows.copy()
    np.testing.assert_array_equal(round_rows(rows, "q5_1"), oracle(before.astype("f"), "q5_1"))
    np.testing.assert_array_equal(rows, before)
    assert round_rows(np.empty((0, 32)), "q4_0").shape == (0, 32)


@pytest.mark.parametrize("name", list(FORMATS)[1:])
def test_drawn_rows_round_as_stored_ones_do(name):
    targets = np.array([3, 140])
    plain = Draw(Recipe(memories=150, key_dim=96), 0, 0).problem(targets)
    small = rounded(plain, name, name, rotate=True)
    for rows, true, size in (small.keys, plain.keys, 32), (small.values, plain.values, 64):
        expected = round_rows(true.read(0, 150), name, size)
        np.testing.assert_array_equal(rows.read(0, 150), expected)
        np.testing.assert_array_equal(rows.take(targets), expected[targets])
    assert small.queries is plain.queries


def test_bytes():
    assert tuple(FORMATS) == KINDS
    found = [each.bytes(32) for each in FORMATS.values()]
    assert found == [128, 64, 64, 32, 32, 34, 24, 22, 20, 18, 17, 6]
    assert (FORMATS["q4_0"].bytes(128), FORMATS["sign"].bytes(65)) == (72, 11)


@pytest.mark.parametrize(("width", "nearest"), [(2, 32), (40, 32), (80, 96), (100, 96)])
def test_a_misfit_is_refused_with_the_nearest_fit(width, nearest):
    with pytest.raises(InputError, match=f"d_k .* got {width}, .* fits is {nearest}"):
        check_fits("q4_0", width, "d_k")


def test_only_what_is_rounded_must_be_even_to_rotate():
    assert Recipe(key_format="f16", value_dim=7, rotate=True).is_rounded
    with pytest.raises(InputError, match="d_v to be even"):
        Recipe(value_format="f16", value_dim=7, rotate=True)
    with pytest.raises(ValueError, match="rotation of 64"):
        round_rows(gaussian(1, 96), "f16", 64)
