"""The errors of plans on a capture, and the report."""

import csv
import io

import numpy as np
import pytest
from safetensors.numpy import save_file

import memtui
from memtui.commands.cache import errors
from naive_formats import rounded_in_cache
from terminal import ESCAPE

LENGTH, LAYERS = 90, (0, 3)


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


@pytest.mark.slow
@pytest.mark.parametrize("extras", [{}, {"window": 20}, {"softcap": 2}, {"sinks": [0, 3, -2, 9]}])
def test_errors_match_the_reference(saved, extras, monkeypatch):
    monkeypatch.setattr(errors, "_QUERIES_PER_BATCH", 50)
    tensors = random_tensors(**extras)
    rows = memtui.cache(saved(tensors), key_format="q8_0,q4_1", value_format="f16,q5_0,q4_0")
    assert len(rows) == 6
    for row in rows:
        changes = [
            lambda x, name=name: rounded_in_cache(x, name)
            for name in (row.key_format, row.value_format)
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
        lambda keys: rounded_in_cache(keys, "q4_0", 128 * on, order),
        lambda values: rounded_in_cache(values, "q5_1", 64 * on),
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
        f16 = [lambda x: rounded_in_cache(x, "f16")] * 2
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
    assert failed.out.startswith("No plan stays within an error of 0.001.")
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
    assert not ESCAPE.search(out.replace("\\x1b[31m", ""))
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
