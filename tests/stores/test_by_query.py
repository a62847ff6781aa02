import numpy as np
import pytest

import naive
from memtui.problems.keyset import KeySet
from memtui.progress import silent
from memtui.stores import STORES
from memtui.stores.weighing import by_query

COUNT = 1100


def problem_of(values):
    keys = naive.unit_rows(0, COUNT, 130)
    return KeySet("keys", keys, np.arange(COUNT), 0, values).problem()


@pytest.mark.parametrize("values", [None, naive.unit_rows(1, COUNT, 9)])
@pytest.mark.parametrize("moved", [False, True])
def test_keys_as_their_own_queries_match_the_reference_in_any_batches(monkeypatch, values, moved):
    monkeypatch.setattr(by_query, "_SUMS_IN_HAND", 1)
    problem, shares = problem_of(values), []
    keys, queries = problem.queries, problem.queries.copy()
    if moved:  # so that the scores are not symmetric after all
        queries[-1] = keys[0]
    stores = [STORES["relu2"]], [STORES["outer"]]
    found = by_query.survey(
        stores[0], problem.but(queries=queries), None, shares.append, True, stores[1]
    )
    scores = queries.astype(float) @ keys.T
    np.fill_diagonal(scores, 0)
    weights = np.maximum(scores, 0) ** 2
    recalled = weights if values is None else weights @ values
    recalls = found.recalls[0], *found.expected
    for recall, rows in zip(recalls, (recalled, weights, scores), strict=True):
        np.testing.assert_allclose(recall.interference, np.linalg.norm(rows, axis=1), rtol=1e-4)
    assert found.histogram.sum() == COUNT * (COUNT - 1)
    assert np.diff(shares).min() > -1e-12 and shares[-1] == pytest.approx(1)


def test_the_bits_do_not_depend_on_threads():
    problem = problem_of(naive.unit_rows(1, COUNT, 9))
    one, two = (by_query.survey([STORES["softmax"]], problem, n, silent).recalls[0] for n in (1, 2))
    assert one.interference.tobytes() == two.interference.tobytes()
