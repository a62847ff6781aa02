import numpy as np
import pytest

import naive
from memtui.progress import silent
from memtui.sources.keyset import KeySet
from memtui.stores.registry import STORES
from memtui.stores.scored import surveyed
from memtui.stores.weighing import by_query

COUNT = 1100


def problem_of(values):
    keys = naive.unit_rows(0, COUNT, 130)
    return KeySet("keys", keys, np.arange(COUNT), 0, values).problem()


@pytest.mark.parametrize("values", [None, naive.unit_rows(1, COUNT, 9)])
@pytest.mark.parametrize("moved", [False, True])
def test_keys_as_their_own_queries_match_the_reference_in_any_batches(monkeypatch, values, moved):
    monkeypatch.setattr(by_query, "_MAX_SUMS", 1)
    problem, shares = problem_of(values), []
    keys, queries = problem.queries, problem.queries.copy()
    if moved:  # so that the scores are not symmetric after all
        queries[-1] = keys[0]
    relu2, outer = STORES["relu2"], STORES["outer"]
    problem = surveyed(problem.but(queries=queries), [relu2], None, shares.append, [outer])
    monkeypatch.setattr(by_query, "survey", None)  # the stores recall with no further pass
    bare = problem.but(values=None)
    scores = queries.astype(float) @ keys.T
    np.fill_diagonal(scores, 0)
    weights = np.maximum(scores, 0) ** 2
    recalled = weights if values is None else weights @ values
    recalls = relu2.recall(problem), relu2.recall(bare), outer.recall(bare)
    for recall, rows in zip(recalls, (recalled, weights, scores), strict=True):
        np.testing.assert_allclose(recall.interference, np.linalg.norm(rows, axis=1), rtol=1e-4)
    assert problem.survey.histogram.sum() == COUNT * (COUNT - 1)
    assert np.diff(shares).min() > -1e-12 and shares[-1] == pytest.approx(1)


def test_the_bits_do_not_depend_on_threads():
    problem = problem_of(naive.unit_rows(1, COUNT, 9))
    one, two = (STORES["softmax"].recall(problem, n) for n in (1, 2))
    assert one.interference.tobytes() == two.interference.tobytes()


def test_a_survey_is_not_carried_over_to_another_problem():
    store, problem = STORES["relu2"], problem_of(None)
    other = problem.queries[::-1].copy()
    changed = surveyed(problem, [store], None, silent).but(queries=other)
    assert (
        store.recall(changed).ratios.tolist()
        == store.recall(problem.but(queries=other)).ratios.tolist()
    )
