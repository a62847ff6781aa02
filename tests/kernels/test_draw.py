import math

import numpy as np
import pytest
from scipy import stats

import naive
from memtui_kernels.draw import Stream, draw, orthonormal_bases

# From Random123's known-answer file.
KNOWN_ANSWERS = [
    ((0, 0, 0, 0), (0, 0), (0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8)),
    ((2**32 - 1,) * 4, (2**32 - 1,) * 2, (0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD)),
    (
        (0x243F6A88, 0x85A308D3, 0x13198A2E, 0x03707344),
        (0xA4093822, 0x299F31D0),
        (0xD16CFE09, 0x94FDCCEB, 0x5001E420, 0x24126EA1),
    ),
]


@pytest.mark.parametrize(("counter", "key", "answer"), KNOWN_ANSWERS)
def test_the_reference_generator_gives_the_published_answers(counter, key, answer):
    assert naive.philox(counter, key) == answer


@pytest.mark.parametrize("width", [1, 2, 7, 64, 101])
@pytest.mark.parametrize(("seed", "first"), [(0, 0), (2**64 - 1, 2**32 - 70), (5, 2**31 - 30)])
def test_vectors_follow_the_recipe(width, seed, first):
    expected = [naive.drawn_vector(seed, 3, 1, first + i, width) for i in range(70)]
    np.testing.assert_allclose(
        draw(Stream(width, seed, 3, 1), first, first + 70), expected, atol=2e-6
    )


def test_a_vector_does_not_depend_on_the_range_or_the_threads():
    stream = Stream(20, 1, 0, 0)
    assert np.array_equal(
        draw(stream, 0, 5000, threads=2)[777:900], draw(stream, 777, 900, threads=1)
    )


@pytest.mark.parametrize("width", [2, 3, 64])
def test_cosines_are_those_of_the_uniform_sphere(width):
    rows = draw(Stream(width, 0, 0, 0), 0, 100_000)
    law = stats.beta((width - 1) / 2, (width - 1) / 2, loc=-1, scale=2)
    for cosines in (np.sum(rows[::2] * rows[1::2], axis=1), rows[:, 0], rows[:, -1]):
        assert stats.kstest(cosines, law.cdf).pvalue > 1e-3


def test_correlated_rows_have_the_chosen_mean_cosine():
    rows = draw(Stream(64, 0, 0, 0, mean_cosine=0.3), 0, 20_000)
    cosines = np.sum(rows[::2] * rows[1::2], axis=1)
    np.testing.assert_allclose(np.linalg.norm(rows, axis=1), 1, atol=1e-6)
    assert abs(cosines.mean() - 0.3) < 4 * cosines.std() / math.sqrt(len(cosines))


@pytest.mark.parametrize("width", [2, 9, 64])
def test_bases_match_a_qr_factorisation(width):
    rows = naive.unit_rows(0, 2 * width + 1, width)
    bases = orthonormal_bases(rows)
    for start in range(0, len(rows), width):
        q, r = np.linalg.qr(rows[start : start + width].astype(float).T)
        np.testing.assert_allclose(
            bases[start : start + width], (q * np.sign(np.diag(r))).T, atol=1e-6
        )
