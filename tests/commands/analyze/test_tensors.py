"""A gate on a checkpoint judges every tensor, and not only the MLPs' keys."""

import json
import tracemalloc
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save_file

from memtui.sources import selection
from memtui.sources.checkpoints import comparing

SHAPES = {"self_attn.q_proj": (16, 16), "mlp.gate_proj": (48, 16), "mlp.down_proj": (16, 48)}
_NAMES = {f"model.layers.{n}.{part}.weight": s for n in range(2) for part, s in SHAPES.items()}
_NAMES |= {"model.embed_tokens.weight": (30, 16), "model.norm.weight": (16,), "model.gain": ()}
_RNG = np.random.default_rng(0)
WEIGHTS = {name: np.array(_RNG.normal(0.5, 1, shape), "f4") for name, shape in _NAMES.items()}
QUERIES, KEYS, VALUES = (f"model.layers.1.{part}.weight" for part in SHAPES)


def save(folder, weights, config=None):
    Path(folder).mkdir()
    kept = {name: np.array(x, order="C") for name, x in weights.items() if x is not None}
    save_file(kept, f"{folder}/model.safetensors")
    if config:
        Path(folder, "config.json").write_text(json.dumps(config))
    return folder


def with_one(value, name):
    broken = WEIGHTS[name].copy()
    broken.flat[-1] = value
    return {name: broken}


def change(new, old):
    new, old = new.astype(float), old.astype(float)
    return np.sum((new - old) ** 2) / (np.sum(new**2) + np.sum(old**2))


def faults(run):
    return {each["name"]: each["fault"] for each in run.document["tensors"] if each["fault"]}


@pytest.fixture(autouse=True)
def earlier(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("old.json").write_text(command("analyze --json", save("old", WEIGHTS)).out)


@pytest.mark.parametrize("name", [QUERIES, KEYS, VALUES, "model.norm.weight", "model.gain"])
@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize(
    "gate",
    [
        "--max-ratio 99",
        "--max-ratio 99 --layer 0",
        "--baseline old.json --max-growth 9",
        "--baseline old --max-change 2",
    ],
)
def test_any_gate_fails_on_one_number_that_is_not_finite(command, name, value, gate):
    run = command(f"analyze {save('new', WEIGHTS | with_one(value, name))} {gate} --json")
    assert (run.status, faults(run)) == (1, {name: "not finite"})
    assert f"--ignore '{name}'" in run.err


@pytest.mark.parametrize("name", [QUERIES, KEYS, VALUES])
@pytest.mark.parametrize("baseline", ["old", "old.json"])
@pytest.mark.parametrize("fault", ["missing", "reshaped"])
def test_any_gate_fails_on_a_missing_or_reshaped_tensor(command, name, baseline, fault):
    new = save("new", WEIGHTS | {name: WEIGHTS[name][:8] if fault == "reshaped" else None})
    run = command(f"analyze {new} --baseline {baseline} --max-ratio 99 --json")
    assert (run.status, faults(run)) == (1, {name: fault})


@pytest.mark.parametrize("gate", ["--max-change 0.1", "--max-growth 9"])
@pytest.mark.parametrize("factor", [0, 1000, -1, 1e-3])
def test_values_that_were_zeroed_or_rescaled_fail(command, gate, factor):
    new = save("new", WEIGHTS | {VALUES: factor * WEIGHTS[VALUES]})
    run = command(f"analyze {new} --baseline old {gate} --json")
    assert (run.status, faults(run)) == (1, {VALUES: "changed"})
    assert command(f"analyze {new} --baseline old {gate} --ignore *.down_proj.*").status == 0


def test_changes_are_listed_worst_first(command):
    moved = {name: x + np.float32(n / 50) for n, (name, x) in enumerate(WEIGHTS.items())}
    run = command(f"analyze {save('new', moved)} --baseline old --max-change 0.005 --json")
    wanted = {name: change(moved[name], WEIGHTS[name]) for name in WEIGHTS}
    order = sorted(wanted, key=lambda name: -wanted[name])
    assert [each["name"] for each in run.document["tensors"]] == order
    changes = [each["change"] for each in run.document["tensors"]]
    assert changes == pytest.approx([wanted[name] for name in order], rel=1e-5)
    failed = [line.split()[1] for line in run.err.splitlines() if " changed by " in line]
    assert [name for name in failed if name != "the"] == [n for n in order if wanted[n] > 0.005]


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("f2", 1), (ml_dtypes.bfloat16, 1), ("f4", 1e30), ("f4", 1e-30), ("f8", 1e100), ("i8", 100)],
)
def test_the_change_is_right_in_any_type_and_at_any_scale(dtype, scale):
    old, step = np.random.default_rng(1).standard_normal((2, 3, 700, 100))  # several chunks
    new, old = ((scale * each).astype(dtype) for each in (old + 0.1 * step, old))
    pair = (selection.list_tensors(save(n, {"x": x}))[0] for n, x in (("a", new), ("b", old)))
    assert comparing.compare(*pair).change == pytest.approx(change(new, old), rel=1e-5)


def test_less_than_one_tensor_is_held_at_a_time():
    large = np.ones((2000, 1000), "f4")
    pair = [selection.list_tensors(save(name, {"x": large}))[0] for name in "ab"]
    tracemalloc.start()
    assert comparing.compare(*pair).change == 0
    assert tracemalloc.get_traced_memory()[1] < large.nbytes / 2
    tracemalloc.stop()


def test_a_head_that_fine_tuning_removed_can_be_ignored(command):
    heads = {f"vocab_{part}.weight": WEIGHTS[QUERIES] for part in ("transform", "projector")}
    new = save("new", WEIGHTS | {"classifier.weight": WEIGHTS[QUERIES]})
    asked = f"analyze {new} --baseline {save('base', WEIGHTS | heads)} --max-change 0"
    assert "--ignore 'vocab_*'" in command(asked).err
    assert command(f"{asked} --ignore vocab_t* --ignore vocab_p*,other").status == 0
    assert "'other' matches no tensor" in command(f"{asked} --ignore other").out


def test_a_model_is_the_same_however_it_was_saved(command):
    tied = {"lm_head.weight": WEIGHTS["model.embed_tokens.weight"]}
    computed = {"model.layers.0.self_attn.rotary_emb.inv_freq": np.ones(4, "f4")}
    base = save("base", WEIGHTS | tied | computed)
    bare = {name.removeprefix("model."): x for name, x in WEIGHTS.items()}
    bare["norm.gamma"] = bare.pop("norm.weight")
    gate = f"--baseline {base} --max-change 0 --json"
    run = command(f"analyze {save('tied', bare, {'tie_word_embeddings': True})} {gate}")
    assert (run.status, {each["change"] for each in run.document["tensors"]}) == (0, {0})
    run = command(f"analyze {save('untied', bare, {'tie_word_embeddings': False})} {gate}")
    assert faults(run) == {"lm_head.weight": "missing"}


def test_a_gguf_file_is_checked_after_dequantising(command):
    gguf = pytest.importorskip("gguf")
    import gguf_models

    kind, weights = (
        gguf.GGMLQuantizationType.Q8_0,
        np.random.default_rng(2).random((2, 64, 32), "f4"),
    )
    for name, factor in (("a.gguf", 1), ("b.gguf", 3)):
        writer = gguf.GGUFWriter(name, "llama")
        writer.add_tensor("blk.0.ffn_gate.weight", weights[0])
        writer.add_tensor("blk.0.ffn_down.weight", weights[0].T.copy())
        writer.add_tensor(
            "blk.0.attn_q.weight", gguf.quantize(factor * weights[1], kind), raw_dtype=kind
        )
        gguf_models.finish(writer)
    worst = command("analyze b.gguf --baseline a.gguf --max-change 0.1 --json").document["tensors"][
        0
    ]
    assert worst == {
        "name": "blk.0.attn_q.weight",
        "change": pytest.approx(0.4, abs=1e-3),
        "fault": "changed",
    }
    assert "cannot judge" in command("analyze a.gguf --baseline old --max-change 2").complaint


def test_keys_that_were_reset_fail_against_a_json_baseline(command):
    leaning = np.random.default_rng(3).normal(1, 1, (48, 16)).astype("f4")
    Path("then.json").write_text(
        command("analyze --json", save("then", WEIGHTS | {KEYS: leaning})).out
    )
    run = command(
        f"analyze {save('new', WEIGHTS | {KEYS: leaning - 1})} --baseline then.json --max-growth 1"
    )
    assert (run.status, f"{KEYS} now look random" in run.err) == (1, True)


def test_what_a_gate_cannot_check_is_refused_by_name(command):
    broken = save("broken", WEIGHTS | with_one(np.nan, QUERIES))
    said = command(f"analyze old --baseline {broken} --max-change 2").complaint
    assert f"'{QUERIES}' is not finite in the baseline" in said
    odd = save("odd", WEIGHTS | {"model.freqs": np.ones(4, np.complex64)})
    assert "add --ignore 'model.freqs'" in command(f"analyze {odd} --max-ratio 99").complaint
    assert command(f"analyze {odd} --max-ratio 99 --ignore model.freqs").status == 0
    assert "no effect" in command("analyze old --ignore x").complaint
