import numpy as np
import pytest

from memtui_kernels.best_keys import BestKeys


@pytest.mark.parametrize(
    ("keys", "queries", "k"), [(2, 1, 3), (70, 3, 1), (530, 20, 5), (9, 600, 2)]
)
def test_the_best_keys_are_a_stable_sorts(keys, queries, k):
    rng = np.random.default_rng(keys)
    rows, asked = (rng.integers(-3, 4, (n, 5)).astype("f4") for n in (keys, queries))  # with ties
    search = BestKeys(asked, k)
    search.add(rows[:1], 0)
    search.add(rows[1:], 1)
    found, scores = (each[:, :keys] for each in search.found())
    assert found.tolist() == np.argsort(-asked @ rows.T, kind="stable")[:, :k].tolist()
    assert scores.tolist() == np.take_along_axis(asked @ rows.T, found, 1).tolist()


def test_each_query_chooses_within_its_own_span():
    rng = np.random.default_rng(0)
    rows, asked = (rng.integers(-3, 4, (n, 5)).astype("f4") for n in (530, 20))
    spans = np.sort(rng.integers(270, 530, (20, 2)), axis=1)
    spans[0] = 300, 300  # fewer than k
    search = BestKeys(asked, 3, spans=spans)
    search.add(rows[:400], 0)
    search.add(rows[400:], 400)
    for found, query, (first, last) in zip(search.found()[0], asked, spans, strict=True):
        best = first + np.argsort(-rows[first : last + 1] @ query, kind="stable")
        assert found.tolist() == [*best, -1, -1][:3]
