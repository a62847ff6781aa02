import numpy as np
import pytest

import naive
from memtui_kernels import many_queries
from memtui_kernels.many_queries import BINS, QueryPass
from memtui_kernels.sigma import NO_SCORE, Sigma

SIGMAS = {
    "outer": Sigma("linear"),
    "relu": Sigma("relu", 1, bias=0.1),
    "softmax": Sigma("exp", beta=11.0),
    "relu5": Sigma("relu", 5, bias=-0.2),
    "swiglu": Sigma("swiglu"),
    "taylor4": Sigma("taylor", 4, beta=3.0),
}
SOFTMAX = [SIGMAS["softmax"]]


def awkward_case(seed):
    """Sizes on both sides of every tile, strip, block and group, and lengths other than 1."""
    rng = np.random.default_rng(seed)
    memories = int(rng.choice([1, 2, 7, 63, 64, 65, 130, 700]))
    count = int(rng.choice([1, 3, 15, 17, 64, 65, 150]))
    key_dim, value_dim = (
        int(rng.integers(2, 80 if seed % 5 else 600)),
        int(rng.choice([1, 5, 6, 64, 77, 129, 200])),
    )
    keys = naive.unit_rows(seed, memories, key_dim) * rng.uniform(0.5, 2, (memories, 1))
    values = naive.unit_rows(seed + 1, memories, value_dim)
    queries = naive.unit_rows(seed + 2, count, key_dim)
    return keys.astype(np.float32), values, queries, rng.integers(-1, memories, count)


def assert_is_best(indices, ranks, found):
    np.testing.assert_array_equal(indices >= 0, found)
    chosen = ranks[np.arange(len(ranks)), indices]
    np.testing.assert_allclose(chosen[found], ranks.max(axis=1)[found], rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("seed", range(60))
def test_every_result_matches_the_reference(seed):
    keys, values, queries, targets = awkward_case(seed)
    rng = np.random.default_rng(seed + 1000)
    memories, softcap = len(keys), float(rng.choice([0, 0, 0.3, 50]))
    last = rng.integers(-1, memories + 2, len(queries))
    mask = (last, int(rng.choice([0, 1, 5, 64, 100])), int(rng.choice([0, 0, 1, 4, 70])))
    mask = mask if seed % 4 else None
    stores = list(rng.permutation(list(SIGMAS))[: rng.integers(1, 7)])
    cosines = bool(seed % 3)
    sums = QueryPass(
        [SIGMAS[store] for store in stores], keys, values, queries, targets,
        mask=mask, softcap=softcap, squares=True, cosines=cosines,
    )  # fmt: skip
    cut = int(rng.integers(memories + 1))
    sums.add(0, cut)
    sums.add(cut, memories)

    scores = naive.capped_scores(keys, queries, softcap)
    counted = naive.seen(memories, *mask) if mask else np.ones(scores.shape, bool)
    counted &= np.arange(memories) != targets[:, None]
    ranks = np.where(counted, scores, NO_SCORE)
    for kind, store in enumerate(stores):
        weights = naive.masked_weights(
            store, scores, counted, SIGMAS[store].beta, SIGMAS[store].bias
        )
        assert naive.relative_error(sums.vectors(kind), weights @ values) < 1e-5
        assert naive.relative_error(sums.squares(kind), (weights**2).sum(axis=1)) < 2e-5
        assert_is_best(sums.rivals(kind), np.abs(weights), weights.any(axis=1))
        if store == "softmax":
            np.testing.assert_allclose(sums.mass(kind), weights.sum(axis=1), rtol=2e-5)
            np.testing.assert_allclose(sums.peak(kind), ranks.max(axis=1), atol=1e-6)
    if cosines:
        assert_is_best(sums.nearest[0], ranks, counted.any(axis=1))
        np.testing.assert_allclose(sums.nearest[1], ranks.max(axis=1), atol=1e-6)
        expected = np.histogram(scores[counted].clip(-1, 1), BINS, (-1, 1))[0]
        assert sums.histogram.sum() == counted.sum()
        # A cosine within float32's error of an edge, about 1 in 10,000, may fall on either side.
        assert np.abs(sums.histogram - expected).sum() <= 2 + counted.sum() / 1000


@pytest.mark.parametrize("window", [0, 1, 63, 64, 65, 129])
@pytest.mark.parametrize("sinks", [0, 1, 64, 65])
def test_a_causal_query_sees_exactly_its_keys(window, sinks):
    keys, last = naive.unit_rows(0, 330, 3), np.arange(330)
    sums = QueryPass(
        [Sigma("exp")], keys, np.eye(330), keys, np.full(330, -1), mask=(last, window, sinks)
    )
    sums.add(0, 330)
    seen = naive.seen(330, last, window, sinks)
    np.testing.assert_array_equal(sums.vectors(0), seen)
    np.testing.assert_array_equal(sums.mass(0), seen.sum(axis=1))


def test_blocks_that_no_query_sees_are_not_read():
    keys, values = naive.unit_rows(0, 640, 8), np.ones((640, 1), np.float32)
    values[64:192] = values[256:448] = values[501:] = np.nan
    mask = (np.array([500, 250]), 20, 2)
    sums = QueryPass([Sigma("exp")], keys, values, keys[:2], np.full(2, -1), mask=mask)
    sums.add(0, 640)
    assert sums.vectors(0).tolist() == [[22], [22]]


@pytest.mark.parametrize("softcap", [1e-3, 1.0, 30.0, 1e6])
def test_the_soft_cap_is_accurate_at_every_size(softcap):
    sizes = np.geomspace(1e-12, 1e12, 3001)
    scores = np.concatenate([sizes, [0], -sizes]).astype(np.float32)[:, None]
    one = np.ones((1, 1), np.float32)
    sums = QueryPass([Sigma("linear")], one, one, scores, np.full(len(scores), -1), softcap=softcap)
    sums.add(0, 1)
    np.testing.assert_allclose(sums.vectors(0), naive.capped_scores(one, scores, softcap), 6e-7)


def test_long_vectors_do_not_overflow_softmax():
    keys, values = 100 * naive.unit_rows(0, 300, 9), naive.unit_rows(1, 300, 4)
    sums = QueryPass(SOFTMAX, keys, values, keys, np.full(300, -1))
    sums.add(0, 300)
    np.testing.assert_allclose(sums.vectors(0) / sums.mass(0)[:, None], values, atol=1e-6)


def test_the_earliest_of_equal_keys_is_the_rival():
    keys = np.ones((200, 2), np.float32)
    sums = QueryPass([*SOFTMAX, Sigma("linear")], keys, None, -keys[:2], np.array([0, 5]))
    sums.add(0, 200)
    assert sums.rivals(0).tolist() == sums.rivals(1).tolist() == [1, 0]


def test_the_bits_do_not_depend_on_threads_or_on_read_only_arrays():
    keys, values, results = naive.unit_rows(0, 500, 19), naive.unit_rows(1, 500, 7), set()
    for threads in (2, 1, 2):
        mask = (np.arange(500), 0, 0)
        sums = QueryPass(SOFTMAX, keys, values, keys, np.arange(500), mask=mask, threads=threads)
        sums.add(0, 500)
        results.add(sums.vectors(0).tobytes())
        keys.flags.writeable = False
    assert len(results) == 1


def test_there_may_be_no_sigmas_no_values_or_no_queries():
    keys = np.array([[1, 0], [0.6, 0.8], [0, 1]], np.float32)
    sums = QueryPass([], keys, None, keys, np.arange(3), cosines=True)
    sums.add(0, 3)
    assert sums.nearest[0].tolist() == [1, 2, 1]
    sums = QueryPass(SOFTMAX, keys, None, keys[:0], np.arange(0))
    sums.add(0, 3)
    assert sums.vectors(0).shape == (0, 0)


def test_what_would_read_out_of_bounds_or_was_not_summed_is_refused():
    keys, targets = naive.unit_rows(0, 5, 3), np.arange(5)
    sums = QueryPass(SOFTMAX, keys, None, keys, targets)
    for cause, mistake in {
        "not among": lambda: sums.add(0, 6),
        "where a block does": lambda: list(sums.add_symmetric(64)),
        "squares=True": lambda: sums.squares(0),
        "cosines=True": lambda: sums.histogram,
        "width": lambda: QueryPass(SOFTMAX, keys, None, keys[:, :2], targets),
        "a value each": lambda: QueryPass(SOFTMAX, keys, keys[:4], keys, targets),
        "one target": lambda: QueryPass(SOFTMAX, keys, None, keys, targets[:4]),
        "soft cap": lambda: QueryPass(SOFTMAX, keys, None, keys, targets, softcap=-1),
    }.items():
        with pytest.raises(ValueError, match=cause):
            mistake()


def everything_in(sums, kinds, valued):
    columns = (sums.squares, sums.mass, sums.peak, sums.rivals)
    found = [column(kind) for column in columns for kind in range(kinds)]
    return [*found, *map(sums.vectors, range(valued)), *sums.nearest, sums.histogram]


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("tiles", [1, 512])
@pytest.mark.parametrize(
    ("memories", "first", "count"),
    [(1, 0, 1), (70, 0, 70), (256, 0, 256), (257, 0, 257), (900, 0, 900), (900, 192, 640)],
)
def test_scoring_each_pair_once_changes_no_bit(monkeypatch, memories, first, count, tiles, threads):
    monkeypatch.setattr(many_queries, "_MAX_TILES", tiles)
    keys, values = naive.unit_rows(0, memories, 270), naive.unit_rows(1, memories, 130)
    keys[memories // 2 :: 7] = keys[0]  # ties
    rows = np.arange(first, first + count)
    asked = ([*SIGMAS.values()], keys, values, keys[rows], rows)
    options = {"squares": True, "cosines": True, "softcap": 3.0 * (tiles == 1)}
    plain = QueryPass(*asked, **options)
    plain.add(0, memories)
    mirrored = QueryPass(*asked, **options, valued=2, threads=threads)
    mirrored.add(0, first)
    shares = list(mirrored.add_symmetric(first))
    mirrored.add(first + count, memories)
    assert shares == sorted(shares) and shares[-1] == 1
    np.testing.assert_equal(*(everything_in(sums, len(SIGMAS), 2) for sums in (mirrored, plain)))
