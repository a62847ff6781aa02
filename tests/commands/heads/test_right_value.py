import numpy as np
import pytest

import memtui
import naive
import naive_heads
from commands.heads.test_heads import needs_hub
from memtui.commands.heads import outcomes
from naive_heads import random_tensors, saved


def aimed(seed, sharpness, length=150, value_dim=64):
    """A capture in which head 0's queries point at their targets' keys."""
    tensors = random_tensors(seed, length, widths=(32, value_dim))
    keys = tensors["layers.2.keys"]
    keys /= np.linalg.norm(keys, axis=2, keepdims=True)
    tensors["layers.2.queries"][0] = sharpness * keys[0, tensors["targets"]]
    return tensors


def test_a_perfect_head_finds_every_value_however_short(tmp_path):
    tensors = aimed(0, 1000)
    tensors["layers.2.values"] *= np.geomspace(0.01, 100, 150, dtype="f4")[:, None]
    [row] = memtui.heads(saved(tmp_path, tensors), head=0)
    assert (row.top1, row.top1_se) == (1, 0)


def test_another_occurrence_of_the_targets_token_is_right(tmp_path):
    tensors = aimed(1, 1000)
    tensors["tokens"] = np.arange(150) % 10
    tensors["layers.2.values"] = tensors["layers.2.values"][:, tensors["tokens"]].copy()
    [row] = memtui.heads(saved(tmp_path, tensors), head=0)
    assert row.top1 == 1


def test_a_long_input_is_sampled_and_states_its_error(tmp_path):
    tensors = aimed(2, 8, length=700, value_dim=24)
    for row in memtui.heads(saved(tmp_path, tensors), store=naive.STORES, top_k=40, head=0):
        every = np.mean(naive_heads.right_values(tensors, 0, row.store, top_k=40) > 0)
        error = np.sqrt(every * (1 - every) / 256 * (1 - 256 / row.queries))
        assert abs(row.top1 - every) <= 4 * error + 1 / 256, row.store
        if 0.1 < every < 0.9:
            assert row.top1_se == pytest.approx(error, rel=0.25)


@pytest.mark.parametrize("given", [{"value_format": "q8_0", "rotate": True}, {"store": "exp(s)"}])
def test_a_store_that_is_nearly_the_softmax_finds_nearly_its_values(tmp_path, given):
    tensors = aimed(4, 8)
    [row] = memtui.heads(saved(tmp_path, tensors), head=0, **given)
    leads = naive_heads.right_values(tensors, 0)
    assert np.mean(leads > 0.02) <= row.top1 <= np.mean(leads > -0.02)  # q8_0 is off by under 1%


def test_a_head_that_finds_its_values_is_not_said_to_fail(tmp_path, command):
    path = saved(tmp_path, aimed(3, 8.5))
    [row] = memtui.heads(path, head=0)
    assert row.ratio_median > 1.2 and row.top1 > 0.7
    said = " ".join(command("heads --head 0", path).out.split())
    assert said.startswith(f"Head 2.0 finds the right value {row.top1:.0%} of the time, with")
    assert "times the signal" in said and "not recall" not in said


def test_the_verdict_does_not_flip_between_draws_where_the_ratio_is_1(tmp_path):
    rows = [memtui.heads(saved(tmp_path, aimed(n, 13.3)), head=0)[0] for n in range(12)]
    assert {row.recalls for row in rows} == {True, False}
    verdicts = {outcomes.verdict(row)[0] for row in rows}
    assert not {"recalls", "interference is larger"} <= verdicts


@pytest.mark.slow
@needs_hub
def test_a_real_head_finds_its_values_past_a_ratio_of_1():
    """From float64 NumPy on the same queries, keys and values."""
    [row] = memtui.heads("hf:distilbert/distilgpt2", store="relu2", layer=4, head=9)
    assert row.ratio_median > 1
    assert (row.top1, row.top1_model) == pytest.approx((0.88, 0.96), abs=0.005)
