import numpy as np
import pytest

import naive
from memtui_kernels import narrow
from memtui_kernels.draw import Stream, draw
from memtui_kernels.product import product, self_product
from memtui_kernels.recall import RunningSums
from memtui_kernels.sigma import Sigma

SIGMAS = {
    "outer": Sigma("linear"),
    "relu": Sigma("relu", 1, bias=0.1),
    "relu2": Sigma("relu", 2),
    "relu5": Sigma("relu", 5, bias=-0.2),
    "swiglu": Sigma("swiglu"),
    "taylor4": Sigma("taylor", 4, beta=3.0),
    "softmax": Sigma("exp", beta=11.0),
}


def awkward_case(seed):
    """Sizes on both sides of every tile, strip, block and span boundary."""
    rng = np.random.default_rng(seed)
    memories = int(rng.choice([1, 2, 5, 7, 63, 64, 65, 130, 2047, 2049, 4500]))
    key_dim, value_dim = int(rng.integers(2, 80)), int(rng.integers(1, 80))
    queries = naive.unit_rows(seed + 2, int(rng.choice([1, 3, 15, 16, 17, 65])), key_dim)
    return (
        naive.unit_rows(seed, memories, key_dim),
        naive.unit_rows(seed + 1, memories, value_dim),
        queries,
    )


def reference_weights(store, keys, queries):
    sigma = SIGMAS[store]
    return naive.weights(store, keys, queries, sigma.beta, sigma.bias, normalise=False)


def unshifted(store, sums, peak):
    return sums * np.exp(SIGMAS[store].beta * (peak - 1))[:, None] if store == "softmax" else sums


@pytest.mark.parametrize("store", SIGMAS)
@pytest.mark.parametrize("seed", range(12))
def test_interference_matches_the_reference(store, seed):
    keys, values, queries = awkward_case(seed)
    targets = np.random.default_rng(seed).integers(len(keys), size=len(queries))
    sums = RunningSums(SIGMAS[store], queries, values.shape[1], targets)
    sums.add(keys, values, 0, len(keys))
    weights = reference_weights(store, keys, queries)
    weights[np.arange(len(queries)), targets] = 0
    assert naive.relative_error(unshifted(store, sums.vectors, sums.peak), weights @ values) < 1e-5


@pytest.mark.parametrize("store", SIGMAS)
@pytest.mark.parametrize("seed", range(12))
def test_the_narrow_kernels_match_the_reference(store, seed):
    keys, values, queries = awkward_case(seed)
    sigma, queries = SIGMAS[store], queries[:3]
    weights = reference_weights(store, keys, queries)
    first, peak = narrow.weights(sigma, keys, queries[0])
    assert naive.relative_error(unshifted(store, first[None], np.array([peak])), weights[:1]) < 1e-5
    recalled = narrow.recall(sigma, keys, values, queries, 1024, None)
    if store == "softmax":
        weights = weights / weights.sum(axis=1, keepdims=True)
    assert naive.relative_error(recalled, weights @ values) < 1e-5


@pytest.mark.parametrize("store", ["relu2", "softmax"])
@pytest.mark.parametrize("widths", [(16, 16), (16, 5), (15, 16), (32, 100), (200, 64)])
def test_a_few_queries_are_right_over_many_spans_with_the_same_bits_on_any_threads(store, widths):
    keys, values = (naive.unit_rows(seed, 9001, width) for seed, width in enumerate(widths))
    queries = keys[[0, 4500, -1]]
    weights = reference_weights(store, keys, queries)
    if store == "softmax":
        weights = weights / weights.sum(axis=1, keepdims=True)
    one, two = (narrow.recall(SIGMAS[store], keys, values, queries, 1024, n) for n in (1, 2))
    assert naive.relative_error(one, weights @ values) < 1e-5
    assert one.tobytes() == two.tobytes()


def test_spare_lanes_do_not_raise_the_peak_of_scores_that_are_all_low():
    keys = -100 - np.arange(10, dtype=np.float32).reshape(5, 2)
    _, peak = narrow.weights(SIGMAS["softmax"], keys, np.float32([1, 0]))
    assert peak == -100


@pytest.mark.parametrize("store", ["relu2", "softmax"])
def test_drawn_and_stored_memories_give_the_same_bits_on_any_threads(store):
    keys, values = Stream(37, 1, 0, 0), Stream(21, 1, 0, 1)
    results = []
    for threads in (1, 2):
        for sources in ((keys, values), (draw(keys, 0, 9000), draw(values, 0, 9000))):
            sums = RunningSums(SIGMAS[store], draw(keys, 0, 20), 21, np.arange(20), threads)
            sums.add(*sources, 0, 9000)
            results.append(sums.vectors.tobytes())
    assert len(set(results)) == 1


def test_the_last_memories_below_2_to_the_32_are_reachable():
    keys, values, start, stop = Stream(8, 0, 0, 0), Stream(4, 0, 0, 1), 2**32 - 100, 2**32
    rows = draw(keys, start, stop)
    sums = RunningSums(SIGMAS["outer"], rows[-1:], 4, np.array([stop - 1]))
    sums.add(keys, values, start, stop)
    expected = rows[-1:].astype(float) @ rows[:-1].T @ draw(values, start, stop - 1)
    assert naive.relative_error(sums.vectors, expected) < 1e-5


@pytest.mark.parametrize("seed", range(10))
def test_the_product_matches_numpy_in_either_order(seed):
    rng = np.random.default_rng(seed)
    rows, depth, columns = rng.integers(1, [90, 700, 70])
    left, right = rng.standard_normal((rows, depth)), rng.standard_normal((depth, columns))
    for order in "CF":
        got = product(np.asarray(left, order=order), np.asarray(right, order=order))
        assert naive.relative_error(got, left @ right) < 1e-14
    assert naive.relative_error(product(left, np.triu(right)), left @ np.triu(right)) < 1e-14
    assert naive.relative_error(self_product(left), left.T @ left) < 1e-14
