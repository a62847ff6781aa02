import csv
import io
import os
import re
import subprocess
import sys

import gguf
import numpy as np
import pytest
from safetensors.numpy import save_file

import memtui
from memtui.commands.cache import errors
from memtui.commands.cache.plans import Plan
from memtui.commands.cache.verifying import smallest_within, standard_error

needs_hub = pytest.mark.skipif(
    not os.environ.get("MEMTUI_TEST_HUB"), reason="downloads a model; set MEMTUI_TEST_HUB=1"
)
LENGTH, LAYERS = 90, (0, 3)
IDS = np.random.default_rng(0).integers(3, 96, 128).tolist()


def random_tensors(width=128, **extras):
    rng = np.random.default_rng(0)
    tensors = {"positions": rng.permutation(LENGTH)[:80], "targets": np.full(80, -1)}
    loudness = rng.lognormal(size=width) / 2  # or the channels' order would not matter
    for n in LAYERS:
        layer = {
            "queries": rng.standard_normal((4, 80, width)),
            "keys": rng.standard_normal((2, LENGTH, width)) * loudness * (n + 1),
            "values": rng.standard_normal((2, LENGTH, width)),
        } | extras
        tensors |= {f"layers.{n}.{name}": np.asarray(x, "f4") for name, x in layer.items()}
    return tensors


@pytest.fixture
def saved(tmp_path):
    def save(tensors=None, **metadata):
        path = tmp_path / "run.safetensors"
        save_file(tensors or random_tensors(), path, {"memtui_capture": "1"} | metadata)
        return path

    return save


def naive_round(vectors, name, rotation=0, order=slice(None)):
    if name == "f16":
        return vectors.astype("f2").astype(float)
    hadamard = np.ones((1, 1))
    while len(hadamard) < rotation:
        hadamard = np.kron([[1, 1], [1, -1]], hadamard) / np.sqrt(2)
    turn = np.eye(vectors.shape[-1])[:, order]
    turn = turn @ np.kron(np.eye(len(turn) // len(hadamard)), hadamard)
    kind = gguf.GGMLQuantizationType[name.upper()]
    return gguf.dequantize(gguf.quantize((vectors @ turn).astype("f4"), kind), kind) @ turn.T


def naive_outputs(tensors, n, keys=None, values=None, cut=(), window=0, sinks=0):
    """(heads, queries of the second half, d_v)"""
    layer = {k.split(".")[2]: x.astype(float) for k, x in tensors.items() if f".{n}." in k}
    keys, values = (keys or np.copy)(layer["keys"]), (values or np.copy)(layer["values"])
    late = tensors["positions"] >= LENGTH // 2
    age, outputs = tensors["positions"][late, None] - np.arange(LENGTH), []
    for head, queries in enumerate(layer["queries"]):
        scores = queries[late] @ keys[head // 2].T / np.sqrt(keys.shape[-1])
        if "softcap" in layer:
            scores = layer["softcap"] * np.tanh(scores / layer["softcap"])
        seen = (age >= 0) & (age < layer.get("window", np.inf))
        if head // 2 in cut:
            seen &= (age < window) | (np.arange(LENGTH) < sinks)
        powers = np.exp(scores) * seen
        sink = np.exp(layer["sinks"][head]) if "sinks" in layer else 0
        outputs.append(powers / (powers.sum(1, keepdims=True) + sink) @ values[head // 2])
    return np.array(outputs)


def naive_error(tensors, n, *changes, **more):
    true = naive_outputs(tensors, n)
    return np.linalg.norm(naive_outputs(tensors, n, *changes, **more) - true) / np.linalg.norm(true)


@pytest.mark.parametrize("extras", [{}, {"window": 20}, {"softcap": 2}, {"sinks": [0, 3, -2, 9]}])
def test_errors_match_the_reference(saved, extras, monkeypatch):
    monkeypatch.setattr(errors, "_QUERIES_IN_HAND", 50)
    tensors = random_tensors(**extras)
    rows = memtui.cache(saved(tensors), key_format="q8_0,q4_1", value_format="f16,q5_0,q4_0")
    assert len(rows) == 6
    for row in rows:
        changes = [
            lambda x, name=name: naive_round(x, name) for name in (row.key_format, row.value_format)
        ]
        expected = {n: naive_error(tensors, n, *changes) for n in LAYERS}
        assert dict(row.layer_errors) == pytest.approx(expected, rel=1e-3)
        assert row.error == pytest.approx(np.mean(np.square([*expected.values()])) ** 0.5, rel=1e-3)
        assert row.worst_layer == max(expected, key=expected.get)
        assert (row.kl, row.kl_se, row.agreement, row.flags) == (None,) * 4


@pytest.mark.parametrize("rotate", [None, False])
@pytest.mark.parametrize("family", ["llama", "qwen2"])
def test_llama_cpp_has_its_own_order_and_rotations(saved, family, rotate):
    tensors = random_tensors()
    [row] = memtui.cache(
        saved(tensors, model_type=family),
        engine="llama.cpp",
        key_format="q4_0",
        value_format="q5_1",
        rotate=rotate,
    )
    order = [c for i in range(64) for c in (i, i + 64)] if family == "llama" else slice(None)
    on = rotate is None
    changes = (
        lambda keys: naive_round(keys, "q4_0", 128 * on, order),
        lambda values: naive_round(values, "q5_1", 64 * on),
    )
    expected = {n: naive_error(tensors, n, *changes) for n in LAYERS}
    assert dict(row.layer_errors) == pytest.approx(expected, rel=1e-3)
    assert row.bytes_per_token == 2 * 2 * 4 * (18 + 24)
    assert (row.rotate, row.flags) == (on, "-fa on -ctk q4_0 -ctv q5_1")
    assert row.environment == (None if on else "LLAMA_ATTN_ROT_DISABLE=1")


def test_keeping_windows_the_heads_that_lose_least(saved):
    tensors = random_tensors()
    tensors["layers.3.values"][0] += 5  # so any mix of them is much the same
    tensors["layers.0.values"][1] += 1
    rows = memtui.cache(saved(tensors), keep="0,0.5,0.75,1", window=7, sinks=2)
    kept = [None, ("0.0", "0.1", "3.1"), ("0.0", "3.1"), ()]
    assert [row.kept_heads for row in rows] == kept
    for row, cuts in zip(rows[1:], [([], [0]), ([1], [0]), ([0, 1], [0, 1])], strict=True):
        f16 = [lambda x: naive_round(x, "f16")] * 2
        expected = [
            naive_error(tensors, n, *f16, cut=cut, window=7, sinks=2)
            for n, cut in zip(LAYERS, cuts, strict=True)
        ]
        assert [error for _, error in row.layer_errors] == pytest.approx(expected, rel=1e-2)
        whole = len(row.kept_heads)
        assert row.bytes_per_token == pytest.approx(512 * (whole + (4 - whole) * 9 / LENGTH))


def test_a_sliding_layer_holds_only_its_window(saved):
    [row] = memtui.cache(saved(random_tensors(window=30)), key_format="f16")
    assert row.bytes_per_token == pytest.approx(4 * 512 * 30 / LENGTH)


def test_a_capture_is_judged_by_its_error(saved, command):
    path = saved()
    rows = command("cache --json --max-error 0.1", path).document["rows"]
    [best] = [row for row in rows if row["recommended"]]
    assert len(rows) == 12
    assert best["error"] <= 0.1
    assert all(r["error"] > 0.1 for r in rows if r["bytes_per_token"] < best["bytes_per_token"])
    failed = command("cache --max-error 1e-3 --key-format q4_0", path)
    assert failed.status == 1
    assert failed.out.startswith("No plan tried stays within an error of 0.001.")
    assert command("cache --key-format sign", path).status == 0  # no budget was given


def test_plans_that_do_not_fit_are_left_out_with_the_reason(saved, command):
    run = command("cache", saved(random_tensors(80)))
    assert "Left out: q8_0/q8_0," in run.out
    assert "a multiple of 32, and this model's is 80" in " ".join(run.out.split())
    assert "fp8_e4m3/fp8_e4m3" in run.out


def test_llama_cpp_does_not_rotate_heads_of_96(saved):
    rows = memtui.cache(saved(random_tensors(96), model_type="phi3"), engine="llama.cpp")
    assert {(row.rotate, row.environment) for row in rows} == {(False, None)}


@pytest.mark.parametrize(
    ("options", "ending"),
    [
        ("--engine llama.cpp", "llama-server -m MODEL.gguf -fa on -ctk "),
        ("--engine llama.cpp --no-rotate", "LLAMA_ATTN_ROT_DISABLE=1 llama-server -m "),
        ("--engine vllm --key-format fp8_e4m3 --max-error 1", "vllm serve MODEL --kv-cache-dtype"),
    ],
)
def test_the_report_opens_with_the_answer_and_ends_with_the_flags(saved, command, options, ending):
    out = command(f"cache --ascii {options}", saved(model_type="llama", name="\x1b[31m")).out
    lines = out.splitlines()
    assert lines[0].startswith("Use ")
    assert lines[-1].startswith(ending)
    assert all(len(line) < 80 and line.isprintable() and line.isascii() for line in lines[:-1])
    assert not re.search(r"\\[xuU]", out.replace("\\x1b[31m", ""))
    assert ("vLLM was not run" in " ".join(lines)) == ("vllm" in options)


def test_csv_lists_the_kept_heads(saved, command):
    [row] = csv.DictReader(io.StringIO(command("cache --csv --keep 0.5", saved()).out))
    assert tuple(row["kept_heads"].split()) == memtui.cache(saved(), keep=0.5)[0].kept_heads


@pytest.mark.parametrize(
    ("options", "family", "words"),
    [
        ("--verify", "llama", "is a capture"),
        ("--max-kl 0.1", "llama", "is a capture"),
        ("--tokens 20", "llama", "its input is fixed"),
        ("--max-kl 0.1 --no-verify", "llama", "drop --no-verify"),
        ("--max-error 0", "llama", "above 0"),
        ("--key-format q4", "llama", "Did you mean"),
        ("--key-format q4_0", "llama", "multiple of 32"),
        ("--window 8", "llama", "without --keep"),
        ("--keep 25", "llama", "at most 1"),
        ("--engine llamacpp", "llama", "Did you mean 'llama.cpp'"),
        ("--engine llama.cpp --keep 0.5", "llama", "cannot window"),
        ("--engine llama.cpp --value-format sign", "llama", "has no sign cache"),
        ("--engine llama.cpp --rotate", "llama", "does not rotate"),
        ("--engine llama.cpp", None, "no model_type"),
        ("--engine llama.cpp", "novel", "'novel' models"),
        ("--engine vllm", "deepseek_v3", "latent"),
        ("--engine vllm --key-format f16 --value-format fp8_e5m2", "llama", "one format"),
    ],
)
def test_bad_questions_get_one_line(saved, command, options, family, words):
    path = saved(random_tensors(80), **({"model_type": family} if family else {}))
    assert words in command(f"cache {options}", path).complaint


def test_a_capture_needs_late_queries(saved, command):
    tensors = random_tensors() | {"positions": np.arange(80) // 2}
    assert "second half" in command("cache", saved(tensors)).complaint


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


def naive_log_chances(folder, ids, keys=None, values=None, kept=None, window=0, sinks=0):
    """Transformers' own model, on an attention written here."""
    import torch
    import transformers

    def attend(module, q, k, v, mask, scaling, **_):
        k, v = (
            torch.tensor((change or np.copy)(x.numpy())).float().repeat_interleave(2, 1)
            for change, x in ((keys, k), (values, v))
        )
        age = torch.arange(len(ids))[:, None] - torch.arange(len(ids))
        seen = (age >= 0).repeat(4, 1, 1)
        for head in range(4):
            if kept is not None and f"{module.layer_idx}.{head // 2}" not in kept:
                seen[head] &= (age < window) | (torch.arange(len(ids)) < sinks)
        weights = (q @ k.mT * scaling).masked_fill(~seen, -torch.inf).softmax(-1)
        return (weights @ v).transpose(1, 2), None

    transformers.AttentionInterface.register("naive", attend)
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="naive")
    with torch.no_grad():
        logits = model(torch.tensor([ids]), use_cache=False).logits
    return logits[0, len(ids) // 2 :].double().log_softmax(-1).numpy()


def assert_verified(row, true, changed):
    assert row.kl == pytest.approx((np.exp(true) * (true - changed)).sum(1).mean(), rel=0.02)
    assert row.agreement == pytest.approx(np.mean(true.argmax(1) == changed.argmax(1)), abs=0.02)


def test_the_kl_is_the_models_on_the_rounded_cache(llama):
    [row] = memtui.cache(llama, ids=IDS, engine="llama.cpp", key_format="q4_0", value_format="q4_1")
    order = [c for i in range(32) for c in (i, i + 32)]
    changes = lambda k: naive_round(k, "q4_0", 64, order), lambda v: naive_round(v, "q4_1", 64)
    assert_verified(row, naive_log_chances(llama, IDS), naive_log_chances(llama, IDS, *changes))
    assert 0 < row.kl_se < row.kl


def test_kept_heads_are_verified_on_a_fresh_probe(llama):
    from memtui.sources.captures.prompts import Prompt
    from memtui.sources.models import open_source

    [row] = memtui.cache(llama, pairs=30, keep=0.75, window=5, sinks=2)
    ids = open_source(llama).contexts(Prompt(30, seed=1)).ids[0].tolist()
    changed = naive_log_chances(llama, ids, kept=row.kept_heads, window=5, sinks=2)
    assert_verified(row, naive_log_chances(llama, ids), changed)
    assert row.copy_accuracy == np.mean(changed[1:-1].argmax(1) == ids[32:])
    assert memtui.cache(llama, ids=IDS, keep=0.5)[0].copy_accuracy is not None


@pytest.mark.parametrize("max_kl", [0.002, 0.02])
def test_the_recommendation_is_the_smallest_within_a_measured_kl(llama, max_kl):
    every, few = (
        memtui.cache(llama, ids=IDS, max_kl=max_kl, verify=v, threads=1) for v in (True, None)
    )
    [best] = [row for row in few if row.recommended]
    assert best.kl <= max_kl
    assert best.bytes_per_token == min(row.bytes_per_token for row in every if row.kl <= max_kl)
    assert sum(row.kl is not None for row in few) < len(every) / 2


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


@needs_hub
def test_distilgpt2_matches_an_independent_run():
    x = [1000 + 7919 * i % 9000 for i in range(200)]
    both = dict.fromkeys(["key_format", "value_format"], "q8_0,q4_0")
    rows = memtui.cache("hf:distilbert/distilgpt2", ids=[50256, *x, *x], verify=True, **both)
    assert [r.error for r in rows] == pytest.approx([0.00825, 0.06485, 0.1137, 0.1308], rel=1e-3)
    assert [r.worst_layer for r in rows] == [2, 3, 1, 2]
    kls = distilgpt2_kls([50256, *x, *x], [(r.key_format, r.value_format) for r in rows])
    assert [r.kl for r in rows] == pytest.approx(kls, rel=1e-3)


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
