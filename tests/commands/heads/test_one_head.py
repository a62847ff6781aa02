import numpy as np
import pytest

from explorer.toy_model import planted
from memtui.commands.heads import one_head
from memtui.commands.heads.measuring import measure_layer
from memtui.stores.attention import SOFTMAX

LAYERS = {
    "plain": {},
    "window": {"window": 45},
    "cap and sink": {"softcap": 5.0, "sink_scores": np.arange(4, dtype=np.float32)},
}


def by_hand(layer, head, position, target):
    """The weights, the ratio, and each origin's weight and ratio, token by token in float64."""
    keys, values = (each[head // 2].astype(float) for each in (layer.keys, layer.values))
    scores = layer.scale * keys[: position + 1] @ layer.queries[head, position]
    weights = np.exp(layer.softcap * np.tanh(scores / layer.softcap) if layer.softcap else scores)
    if layer.window:
        weights[: max(position + 1 - layer.window, 0)] = 0
    weights /= weights.sum() + (0 if layer.sink_scores is None else np.exp(layer.sink_scores[head]))
    shares, parts = np.zeros(4), np.zeros((4, values.shape[1]))
    for token in set(range(position + 1)) - {target}:
        origin = [token == 0, abs(token - target) < 4, position - token < 4, True].index(True)
        shares[origin] += weights[token]
        parts[origin] += weights[token] * values[token]
    signal = weights[target] * np.linalg.norm(values[target])
    origins = np.column_stack([shares, np.linalg.norm(parts, axis=1) / signal])
    return weights, np.linalg.norm(parts.sum(axis=0)) / signal, origins


@pytest.mark.parametrize("settings", LAYERS.values(), ids=LAYERS)
@pytest.mark.parametrize("head", [1, 2])
def test_a_query_and_a_study_match_the_definitions(settings, head):
    capture = planted(**settings)
    layer = capture.layer(1)
    problem = capture.problem(layer, head)
    expected = [by_hand(layer, head, 41 + index, 2 + index) for index in range(39)]
    for index in (0, 17, 38):
        query = one_head.one_query(SOFTMAX, problem, index, None)
        weights, ratio, origins = expected[index]
        assert (query.position, query.target) == (41 + index, 2 + index)
        assert query.weights == pytest.approx(weights, rel=1e-4)
        assert query.ratio == pytest.approx(ratio, rel=1e-4)
        assert np.array([each[1:] for each in query.origins]) == pytest.approx(origins, rel=1e-4)
        assert (query.sink or 0) == pytest.approx(1 - weights.sum(), abs=1e-5)

    ratios, medians = [e[1] for e in expected], np.median([e[2] for e in expected], axis=0)
    usual = one_head.usual_origins(SOFTMAX, problem, None)
    assert np.array([each[1:] for each in usual.origins]) == pytest.approx(medians, rel=1e-4)
    found = one_head.ratios_of(SOFTMAX, problem, None)
    assert found.worst_first[0] == np.argmax(ratios)
    assert ratios[found.typical] == np.median(ratios)
    halves = [(51.5, 20, np.median(ratios[:20])), (71, 19, np.median(ratios[20:]))]
    by_length = [
        (tokens, group.queries, measure_layer(group, layer, [head])[0].ratio_median)
        for tokens, group in capture.by_length()
    ]
    assert np.array(by_length) == pytest.approx(np.array(halves), rel=1e-4)


def test_a_target_outside_the_window_has_no_signal():
    capture = planted(window=8)
    query = one_head.one_query(SOFTMAX, capture.problem(capture.layer(1), 2), 5, None)
    assert query.ratio == np.inf
    assert [origin.ratio for origin in query.origins] == [0, 0, np.inf, np.inf]
