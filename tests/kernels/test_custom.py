import ctypes
import math

import numba
import numpy as np
import pytest

import naive
from memtui_kernels import narrow
from memtui_kernels.cpu.interpreted import ON_FLOATS
from memtui_kernels.many_queries import QueryPass
from memtui_kernels.recall import RunningSums
from memtui_kernels.sigma import Compiled, Sigma

SCORES = np.array([[-2.0, -0.5], [0.0, 3.0]])


def from_every_kernel(sigma, keys, values, queries):
    """Σ wv, four times."""
    panels = RunningSums(sigma, queries, values.shape[1])
    panels.add(keys, values, 0, len(keys))
    many = QueryPass([sigma], keys, values, queries, np.full(len(queries), -1))
    many.add(0, len(keys))
    weights = np.array([narrow.weights(sigma, keys, query)[0] for query in queries])
    few = narrow.recall(sigma, keys, values, queries, 1024, None)
    return panels.vectors, many.vectors(0), few, weights @ values


def refuses_negatives(s):
    if s < 0:
        raise ValueError("negative")
    return s


def calls_plain_python(s):
    return refuses_negatives(s)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda s, power=3: abs(s) ** power, np.abs(SCORES) ** 3),
        (abs, np.abs(SCORES)),
        (np.tanh, np.tanh(SCORES)),
        (math.exp, np.exp(SCORES)),
        (lambda s: s > 0, [[0, 0], [0, 1]]),
        (lambda s: np.where(s > 0, s, 0), [[0, 0], [0, 3]]),
        (numba.njit(lambda s: 3 / s), [[-1.5, -6], [np.inf, 1]]),
        (refuses_negatives, [[np.nan, np.nan], [0, 3]]),
    ],
)
def test_a_function_is_evaluated_as_written(function, expected):
    np.testing.assert_allclose(Compiled(function).evaluate(SCORES), expected, rtol=1e-14)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (calls_plain_python, "refuses_negatives"),
        (lambda s: s + undefined, "undefined"),  # noqa: F821
        (lambda s: len(s), r"len\(float64\)"),
        (lambda s, t: s * t, "argument"),
        (lambda s: s * 1j, "real number, not complex"),
        (lambda s: s if s > 0 else None, "real number"),
        (lambda s: "heavy", "real number"),
        (3.0, "must be a function"),
    ],
)
@pytest.mark.skipif(numba.config.DISABLE_JIT, reason="needs the compiler")
def test_a_function_that_cannot_serve_gets_one_line(function, cause):
    with pytest.raises(ValueError, match=cause) as caught:
        Compiled(function)
    assert str(caught.value).isprintable()


@pytest.mark.slow
@pytest.mark.parametrize("memories", [1, 65, 2049])
def test_every_kernel_takes_a_custom_sigma_and_no_spare_lane_leaks(memories):
    keys, values = naive.unit_rows(0, memories, 19), naive.unit_rows(1, memories, 7)
    queries = naive.unit_rows(2, 3, 19)
    # NaN at the 0 of a spare lane, and below float32's range but for the gain.
    compiled = Compiled(lambda s: 2.0**-200 * s**4 / abs(s))
    expected = np.abs(naive.capped_scores(keys, queries)) ** 3 @ values
    sigma = Sigma("custom", gain=2.0**200, code=compiled.code)
    for got in from_every_kernel(sigma, keys, values, queries):
        assert naive.relative_error(got, expected) < 1e-5


@pytest.mark.slow
def test_a_nan_counts_only_where_its_key_does():
    keys = np.array([[-1], [2], [3], [-4]], np.float32)
    values, queries, targets = np.ones_like(keys), np.ones_like(keys[:3]), np.array([0, 0, 1])
    compiled = Compiled(refuses_negatives)
    sigma = Sigma("custom", code=compiled.code)
    panels = RunningSums(sigma, queries, 1, targets)
    panels.add(keys[:3], values[:3], 0, 3)
    np.testing.assert_array_equal(panels.vectors[:, 0], [5, 5, np.nan])
    mask = (np.array([2, 3, 2]), 0, 0)
    many = QueryPass([sigma], keys, values, queries, targets, mask=mask, squares=True)
    many.add(0, 4)
    np.testing.assert_array_equal(many.vectors(0)[:, 0], [5, np.nan, np.nan])
    np.testing.assert_array_equal(many.squares(0), [13, np.nan, np.nan])
    assert many.rivals(0).tolist() == [2, 2, 2]


def test_a_custom_sigma_meets_only_scores_and_zeros():
    met = set()

    @ON_FLOATS
    def record(scores, count, _):
        met.update(scores[:count])

    sigma = Sigma("custom", code=ctypes.cast(record, ctypes.c_void_p).value)
    keys = np.ones((5, 1), np.float32)
    from_every_kernel(sigma, keys, keys, keys[:2])
    mask = (np.arange(5), 2, 0)
    QueryPass([sigma], keys, keys, keys, np.arange(5), mask=mask, cosines=True).add(0, 5)
    assert met == {0, 1}


def test_a_gain_lifts_a_relu_out_of_underflow():
    keys, values = naive.unit_rows(0, 130, 5) * np.float32(2**-40), naive.unit_rows(1, 130, 3)
    queries, bias = naive.unit_rows(2, 2, 5), 2.0**-42
    expected = naive.weights("relu8", keys, queries, bias=bias) @ values * 2.0**320
    for got in from_every_kernel(Sigma("relu", 8, bias=bias, gain=2.0**40), keys, values, queries):
        assert naive.relative_error(got, expected) < 1e-5


@pytest.mark.parametrize(("kind", "cause"), [("cube", "unknown σ 'cube'"), ("custom", "address")])
def test_a_sigma_that_the_kernels_lack_is_an_error(kind, cause):
    with pytest.raises(ValueError, match=cause):
        RunningSums(Sigma(kind), naive.unit_rows(0, 1, 2), 1)
