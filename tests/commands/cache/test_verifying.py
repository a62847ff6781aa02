"""The KL of a plan, from running the model on the changed cache."""

import subprocess
import sys

import gguf
import numpy as np
import pytest

import memtui
from memtui.commands.cache.choosing import smallest_within
from memtui.commands.cache.plans import Plan
from memtui.commands.cache.verifying import standard_error
from naive_formats import rounded_in_cache
from naive_predictions import naive_log_chances
from tiny_models import needs_hub

IDS = np.random.default_rng(0).integers(3, 96, 128).tolist()


def test_the_search_goes_on_when_a_plan_fails():
    plans = [Plan(str(n)) for n in range(6)]
    found = dict(zip(plans, [0.5, 0.09, 0.08, 0.03, 0.01, 0.001], strict=True))

    def search(factor, budget=0.01):
        ran = []
        best = smallest_within(
            budget, plans, found, lambda p: ran.append(plans.index(p)) or factor * found[p] ** 2
        )
        return best and plans.index(best), ran

    assert search(1) == (1, [1])
    assert search(2) == (3, [1, 2, 3])
    assert search(50) == (4, [1, 4])
    assert search(0.01) == (0, [1, 0])
    best, ran = search(1, budget=1e-9)
    assert (best, sorted(ran)) == (None, list(range(6)))


def test_the_standard_error_allows_for_correlated_neighbours():
    draws = np.random.default_rng(0).standard_normal((400, 64)).repeat(8, axis=1)
    variances = [standard_error(draw) ** 2 for draw in draws]
    # The mean of 400 variances with 15 degrees of freedom each is good to 1.8%.
    assert np.mean(variances) == pytest.approx(1 / 64, rel=0.07)
    assert standard_error(draws[0, :40]) is None


@pytest.fixture
def llama(tiny_model):
    return tiny_model("llama", head_dim=64, initializer_range=0.15)


def assert_verified(row, true, changed):
    assert row.kl == pytest.approx((np.exp(true) * (true - changed)).sum(1).mean(), rel=0.02)
    assert row.agreement == pytest.approx(np.mean(true.argmax(1) == changed.argmax(1)), abs=0.02)


def test_the_kl_is_the_models_on_the_rounded_cache(llama):
    [row] = memtui.cache(llama, ids=IDS, engine="llama.cpp", key_format="q4_0", value_format="q4_1")
    order = [c for i in range(32) for c in (i, i + 32)]
    changes = (
        lambda k: rounded_in_cache(k, "q4_0", 64, order),
        lambda v: rounded_in_cache(v, "q4_1", 64),
    )
    assert_verified(row, naive_log_chances(llama, IDS), naive_log_chances(llama, IDS, *changes))
    assert 0 < row.kl_se < row.kl


def test_vllm_rounds_the_queries_too(llama):
    [row] = memtui.cache(llama, ids=IDS, engine="vllm", key_format="fp8_e4m3")
    rounded = dict.fromkeys(
        ["queries", "keys", "values"], lambda x: rounded_in_cache(x, "fp8_e4m3")
    )
    assert_verified(row, naive_log_chances(llama, IDS), naive_log_chances(llama, IDS, **rounded))
    [cache_alone] = memtui.cache(llama, ids=IDS, key_format="fp8_e4m3", value_format="fp8_e4m3")
    assert row.error > 1.1 * cache_alone.error


@pytest.mark.slow
def test_only_pairs_that_every_gpu_runs_fast_are_recommended_by_default(llama, command):
    asked = {"ids": IDS, "engine": "llama.cpp"}
    every = {(r.key_format, r.value_format): r for r in memtui.cache(llama, verify=True, **asked)}
    budget = 1.2 * every["q5_1", "q5_1"].kl
    assert every["q8_0", "q8_0"].kl < budget < every["q4_0", "q4_0"].kl
    usual, on_a_cpu, named = (
        next(row for row in memtui.cache(llama, max_kl=budget, **asked, **more) if row.recommended)
        for more in ({}, {"backend": "cpu"}, {"key_format": "q5_1", "value_format": "q5_1"})
    )
    assert (usual.key_format, usual.value_format, named.key_format) == ("q8_0", "q8_0", "q5_1")
    assert on_a_cpu.bytes_per_token < usual.bytes_per_token and on_a_cpu.kl <= budget
    hint = f"With --backend cpu, {on_a_cpu.key_format}/{on_a_cpu.value_format} does better"
    assert [note[: len(hint)] for note in usual.run.notes] == [hint]
    assert on_a_cpu.run.notes == memtui.cache(llama, max_kl=10, **asked)[0].run.notes == ()


def test_kept_heads_are_verified_on_a_fresh_probe(llama):
    from memtui.sources.captures.prompts import Prompt
    from memtui.sources.models.opening import open_source

    [row] = memtui.cache(llama, pairs=30, keep=0.75, window=5, sinks=2)
    ids = open_source(llama).contexts(Prompt(30, seed=1)).ids[0].tolist()
    changed = naive_log_chances(llama, ids, kept=row.kept_heads, window=5, sinks=2)
    assert_verified(row, naive_log_chances(llama, ids), changed)
    assert row.copy_accuracy == np.mean(changed[1:-1].argmax(1) == ids[32:])


def test_with_your_own_ids_the_kl_is_on_them_and_the_copying_on_a_probe(llama):
    from memtui.sources.captures.prompts import Prompt
    from memtui.sources.models.opening import open_source

    [row] = memtui.cache(llama, ids=IDS, keep=0.5)
    windowed = {"kept": row.kept_heads, "window": 32, "sinks": 4}
    assert_verified(row, naive_log_chances(llama, IDS), naive_log_chances(llama, IDS, **windowed))
    probe = open_source(llama).contexts(Prompt(seed=1)).ids[0].tolist()

    def copy_accuracy(**cache):
        predicted = naive_log_chances(llama, probe, **cache)[1:-1].argmax(1)
        return np.mean(predicted == probe[len(probe) // 2 + 2 :])

    assert row.copy_accuracy == copy_accuracy(**windowed)
    assert row.run.copy_accuracy == copy_accuracy()


@pytest.mark.parametrize("max_kl", [0.002, 0.02])
def test_the_recommendation_is_the_smallest_within_a_measured_kl(llama, max_kl):
    every, few = (
        memtui.cache(llama, ids=IDS, max_kl=max_kl, verify=v, threads=1) for v in (True, None)
    )
    [best] = [row for row in few if row.recommended]
    assert best.kl <= max_kl
    assert best.bytes_per_token == min(row.bytes_per_token for row in every if row.kl <= max_kl)
    assert sum(row.kl is not None for row in few) < len(every) / 2


@pytest.mark.slow
def test_a_capture_gives_the_models_errors_without_pytorch(llama, tmp_path):
    path = tmp_path / "run"
    live = memtui.cache(llama, ids=IDS, engine="llama.cpp", verify=False, save=path)
    script = (
        "import sys, memtui; sys.modules['torch'] = sys.modules['transformers'] = None;"
        "print([row.error for row in memtui.cache(sys.argv[1], engine='llama.cpp')])"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, path], text=True)
    assert printed.strip() == str([row.error for row in live])
    assert {row.kl for row in live} == {None}


@pytest.mark.slow
def test_the_passage_is_cut_to_the_context(tiny_model):
    shares = []
    [row] = memtui.cache(tiny_model(tokenizer=True), key_format="f16", progress=shares.append)
    assert (row.run.input, row.run.tokens, row.run.scored_tokens) == ("passage", 128, 64)
    assert shares == sorted(shares)
    with pytest.raises(ValueError, match="too short"):
        memtui.cache(tiny_model(tokenizer=True), tokens=3)


def distilgpt2_kls(ids, plans):
    """By hooks and gguf's rounding. A CPU's last bits can double a small KL, so none is stored."""
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2").requires_grad_(False)

    def rounded(vectors, name):
        kind = gguf.GGMLQuantizationType[name.upper()]
        return torch.tensor(gguf.dequantize(gguf.quantize(vectors.numpy().copy(), kind), kind))

    def predictions(*formats):
        def hook(_module, _input, output):
            queries, *cached = output.chunk(3, -1)
            return torch.cat([queries, *map(rounded, cached, formats)], -1) if formats else output

        hooks = [block.attn.c_attn.register_forward_hook(hook) for block in model.transformer.h]
        logits = model(torch.tensor([ids])).logits[0, len(ids) // 2 :]
        for each in hooks:
            each.remove()
        return logits.double().log_softmax(-1)

    true = predictions()
    return [float((true.exp() * (true - predictions(*plan))).sum(-1).mean()) for plan in plans]


@pytest.mark.slow
@needs_hub
def test_distilgpt2_matches_an_independent_run():
    x = [1000 + 7919 * i % 9000 for i in range(200)]
    both = dict.fromkeys(["key_format", "value_format"], "q8_0,q4_0")
    rows = memtui.cache("hf:distilbert/distilgpt2", ids=[50256, *x, *x], verify=True, **both)
    assert [r.error for r in rows] == pytest.approx([0.00825, 0.06485, 0.1137, 0.1308], rel=1e-3)
    assert [r.worst_layer for r in rows] == [2, 3, 1, 2]
    kls = distilgpt2_kls([50256, *x, *x], [(r.key_format, r.value_format) for r in rows])
    assert [r.kl for r in rows] == pytest.approx(kls, rel=1e-3)


@pytest.mark.slow
@needs_hub
def test_a_quarter_of_gpt2s_heads_keep_its_copying():
    quarter, none = memtui.cache("hf:openai-community/gpt2", keep=[0.25, 0], pairs=300)
    assert quarter.copy_accuracy > 0.75 and none.copy_accuracy < 0.05


@pytest.mark.parametrize("family", ["gemma2", "gpt_oss", "lfm2"])
def test_a_window_that_hides_nothing_changes_nothing(tiny_model, family):
    exact = {"key_format": "f32", "value_format": "f32", "threads": 1}
    [row] = memtui.cache(tiny_model(family), pairs=20, keep=0, window=41, **exact)
    assert row.error < 1e-6
    assert row.kl < 1e-8


def test_a_kl_near_the_budget_is_called_so(llama, command):
    [row] = memtui.cache(llama, pairs=63, key_format="q4_0")
    for spare, is_near in ((1, True), (3, False)):
        words = f"cache --pairs 63 --key-format q4_0 --max-kl {row.kl + spare * row.kl_se}"
        assert ("near the budget" in " ".join(command(words, llama).out.split())) == is_near
