import copy
import math
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import naive
from memtui import Memory


def filled(store, keys, values, **options):
    memory = Memory(store, **options)
    memory.write(keys, values)
    return memory


@pytest.mark.slow
@pytest.mark.parametrize("store", naive.STORES)
@pytest.mark.parametrize(("memories", "queries"), [(1, 1), (9, 3), (70, 20), (1100, 300)])
def test_recall_and_weights_are_f_of_the_vectors_as_given(store, memories, queries):
    rng = np.random.default_rng(memories)
    keys = (naive.unit_rows(0, memories, 19) * rng.uniform(0.5, 1.3, (memories, 1))).astype(
        np.float32
    )
    values, x = rng.standard_normal((memories, 7)), keys[rng.integers(memories, size=queries)] * 1.5
    options = {"beta": 3.0, "bias": 0.05, "lr": 0.7, "decay": 0.99}
    memory, weights = (
        filled(store, keys, values, **options),
        naive.weights(store, keys, x, **options),
    )
    assert naive.relative_error(memory.recall(x), weights @ values) < 1e-5
    assert naive.relative_error(memory.weights(x[0]), weights[0]) < 1e-5


@pytest.mark.parametrize("store", ["softmax", "lstsq", "delta"])
def test_writes_add_up_and_are_copied(store):
    keys, values = naive.unit_rows(0, 30, 8), naive.unit_rows(1, 30, 5)
    expected, query = filled(store, keys, values).recall(keys[3]), keys[3].copy()
    memory = filled(store, keys[:20], values[:20])
    memory.recall(query)
    for key, value in zip(keys[20:], values[20:], strict=True):
        memory.write(key, value)
    keys[:] = 0
    assert len(memory) == 30
    assert expected.shape == (5,)
    assert np.array_equal(memory.recall(query), expected)


@pytest.mark.parametrize("memories", [6, 40])
def test_lstsq_takes_dependent_keys(memories):
    rng = np.random.default_rng(0)
    keys = rng.standard_normal((memories, 4)) @ rng.standard_normal((4, 16))
    values = rng.standard_normal((memories, 3))
    expected = naive.weights("lstsq", keys, keys) @ values
    assert naive.relative_error(filled("lstsq", keys, values).recall(keys), expected) < 1e-5


@pytest.mark.parametrize("store", naive.STORES)
def test_zero_keys_give_a_finite_answer(store):
    keys, values = np.zeros((5, 4)), np.ones((5, 2))
    np.testing.assert_allclose(
        filled(store, keys, values).recall(keys), naive.weights(store, keys, keys) @ values
    )


@pytest.mark.parametrize("queries", [1, 20])
def test_softmax_survives_huge_scores(queries):
    keys, values = naive.unit_rows(0, 3000, 64) * 30, naive.unit_rows(1, 3000, 4)
    recalled = filled("softmax", keys, values, beta=500).recall(keys[-queries:])
    np.testing.assert_allclose(recalled, values[-queries:], atol=1e-6)


def test_a_beta_rule_follows_the_number_of_memories():
    keys, values = naive.unit_rows(0, 100, 8), naive.unit_rows(1, 100, 4)
    memory = filled("softmax", keys, values, beta=2, beta_rule="su", ref_length=10)
    assert (
        naive.relative_error(
            memory.weights(keys[0]), naive.weights("softmax", keys, keys[:1], beta=4)[0]
        )
        < 1e-5
    )


def test_a_gradient_step_is_the_write_of_input_and_negative_gradient():
    keys, values = naive.unit_rows(0, 5, 6).astype(float), naive.unit_rows(1, 5, 3).astype(float)
    x, wanted, rate = naive.unit_rows(2, 1, 6)[0], np.array([1.0, -2.0, 0.5]), 0.3
    matrix = values.T @ keys

    def loss(w):
        return np.sum((w @ x - wanted) ** 2) / 2

    nudges = np.eye(18).reshape(18, 3, 6) * 1e-4
    slope = np.reshape(
        [(loss(matrix + nudge) - loss(matrix - nudge)) / 2e-4 for nudge in nudges], (3, 6)
    )
    stepped, written = filled("outer", keys, values), filled("outer", keys, values)
    gradient = stepped.recall(x) - wanted
    stepped.gradient_step(x, gradient, lr=rate)
    written.write(x, -rate * gradient)
    for memory in (stepped, written):
        np.testing.assert_allclose(memory.recall(np.eye(6)).T, matrix - rate * slope, atol=1e-6)


@pytest.mark.parametrize(("lr", "decay"), [(1, 1), (0.01, 1), (1.9, 0.9), (0.5, 0.01)])
def test_deltas_backward_weights_equal_the_forward_recurrence(lr, decay):
    keys, values, x = (
        naive.unit_rows(0, 2500, 12),
        naive.unit_rows(1, 2500, 5),
        naive.unit_rows(2, 1, 12)[0],
    )
    weights = filled("delta", keys, values, lr=lr, decay=decay).weights(x)
    assert (
        naive.relative_error(weights @ values, naive.delta_matrix(keys, values, lr, decay) @ x)
        < 1e-10
    )


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda m: m.write(np.ones((2, 4)), np.ones((3, 2))), "2 keys but 3 values"),
        (lambda m: m.write(np.ones((1, 5)), np.ones((1, 2))), "keys must have length 4"),
        (lambda m: m.write(np.ones((2, 4)), [[1, 2], [3, math.nan]]), "row 1 of values has NaN"),
        (lambda m: m.write([[1, 2, 3, 4], [1]], np.ones((2, 2))), "equal length"),
        (lambda m: m.write(np.full(4, 1e200), [1, 2]), "beyond float32"),
        (lambda m: m.write(np.ones(4, complex), [1, 2]), "real numbers"),
        (lambda m: m.recall(np.ones((2, 2, 4))), "one vector or a matrix"),
        (lambda m: m.recall([1, 2, math.inf, 4]), "row 0 of queries"),
        (lambda m: m.recall(np.full(4, 1e30)), "overflow"),
        (lambda m: m.weights(np.ones((2, 4))), "one query"),
        (lambda m: m.gradient_step(np.ones(4), [1, 2]), "outer"),
        (lambda m: Memory().recall([1, 2]), "empty"),
        (lambda m: Memory("softmx"), "Did you mean 'softmax'"),
        (lambda m: Memory("softmax", betta=2), "Did you mean 'beta'"),
    ],
)
def test_bad_input_is_a_value_error_and_loses_nothing(action, message):
    memory = filled("relu2", np.eye(4), np.ones((4, 2)))
    with pytest.raises(ValueError, match=message):
        action(memory)
    assert memory.recall(np.eye(4)).tolist() == [[1, 1]] * 4


@pytest.mark.parametrize("store", ["outer", "softmax", "lstsq", "delta"])
def test_each_step_recalls_everything_so_far(store):
    keys, values = naive.unit_rows(0, 70, 12), naive.unit_rows(1, 70, 3)
    memory = Memory(store)
    for count in range(1, 71):
        memory.write(keys[count - 1], values[count - 1])
        expected = naive.weights(store, keys[:count], keys[-2:])
        assert naive.relative_error(memory.recall(keys[-2:]), expected @ values[:count]) < 1e-5
        assert naive.relative_error(memory.weights(keys[-1]), expected[1]) < 1e-5


def test_a_beta_rule_follows_later_writes():
    keys, values = naive.unit_rows(0, 100, 64), naive.unit_rows(1, 100, 4)
    memory = filled("softmax", keys[:10], values[:10], beta=2, beta_rule="su", ref_length=10)
    memory.recall(keys[0])
    memory.write(keys[10:], values[10:])
    expected = naive.weights("softmax", keys, keys[:1], beta=4) @ values
    assert naive.relative_error(memory.recall(keys[:1]), expected) < 1e-5


@pytest.mark.parametrize("store", ["softmax", "lstsq", "delta"])
@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))]
)
def test_a_copy_is_whole_and_independent(store, clone):
    keys, values = naive.unit_rows(0, 23, 8), naive.unit_rows(1, 23, 5)
    options = {"beta": 3.0, "lr": 0.7, "decay": 0.9}
    memory = filled(store, keys[:20], values[:20], **options)
    memory.write(keys[20], values[20])  # now there are spare rows to fight over
    memory.recall(keys[0])
    twins = {21: memory, 22: clone(memory)}
    for last, twin in twins.items():
        twin.write(keys[last], values[last])
    for last, twin in twins.items():
        held = [*range(21), last]
        expected = naive.weights(store, keys[held], keys, **options) @ values[held]
        assert naive.relative_error(twin.recall(keys), expected) < 1e-5
    empty = clone(Memory(store))
    empty.write([1, 0, 0], [2])
    assert empty.recall([1, 0, 0]) == pytest.approx([2])


def test_the_state_is_plain_and_a_later_version_is_refused():
    state = filled("relu2", np.eye(2), np.eye(2)).__getstate__()
    assert b"memtui" not in pickle.dumps(state)
    with pytest.raises(ValueError, match=r"version '2'.*upgrade"):
        Memory.__new__(Memory).__setstate__(state | {"version": 2})


@pytest.mark.parametrize("store", ["outer", "lstsq"])
def test_threads_may_write_and_recall_at_once(store):
    keys, matrix = naive.unit_rows(0, 400, 8), naive.unit_rows(1, 8, 3)
    values = keys @ matrix
    memory = filled(store, keys[:20], values[:20])

    def step(index):
        memory.write(keys[index], values[index])
        return memory.recall(keys[index])

    with ThreadPoolExecutor(4) as pool:
        recalled = np.array(list(pool.map(step, range(20, 400))))
    assert len(memory) == 400
    assert (
        naive.relative_error(memory.recall(keys), naive.weights(store, keys, keys) @ values) < 1e-5
    )
    if store == "lstsq":  # any 20 of these pairs give the same map
        assert naive.relative_error(recalled, values[20:]) < 1e-5


@pytest.mark.parametrize("store", ["softmax", "relu2"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_score_whose_terms_overflow_both_ways_is_refused_and_not_dropped(store, order):
    memory = Memory(store)
    memory.write([[1e30, 1e30], [1, 1]][::order], [[1, 2], [3, 4]])
    with pytest.raises(ValueError, match="overflow"):
        memory.recall([1e30, -1e30])
