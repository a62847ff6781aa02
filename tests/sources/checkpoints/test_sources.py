"""Folders with leftovers, ambiguous and quantised weights, GGUF, and a stand-in for the hub."""

import json
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save, save_file

import memtui
from memtui.errors import InputError
from memtui.sources.selection import list_tensors, select

A, B, C = np.random.default_rng(5).standard_normal((3, 64, 32)).astype(np.float32)
SINGLE, INDEX = "model.safetensors", "model.safetensors.index.json"
FIRST, SECOND = (f"model-0000{i}-of-00002.safetensors" for i in (1, 2))


def gated(keys, layer=0, at="model.layers.{}.mlp"):
    parts = {"gate": keys, "up": -C, "down": C.T}
    return {f"{at.format(layer)}.{part}_proj.weight": x for part, x in parts.items()}


def index(**shards):
    return {"weight_map": {name: file for file, held in shards.items() for name in held}}


def write(folder, files):
    for name, content in files.items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        elif name.endswith(".json"):
            path.write_text(json.dumps(content))
        else:
            save_file({key: np.ascontiguousarray(x) for key, x in content.items()}, path)
    return folder


def assert_keys(source, matrices, **picks):
    found = [each.load() for each in select(source, **picks)]
    for keys, matrix in zip(found, matrices, strict=True):
        expected = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
        np.testing.assert_allclose(keys.unit, expected, atol=1e-6)
    return found


SHARDS = {FIRST: gated(A), SECOND: gated(B, 1)}
SHARDED = SHARDS | {INDEX: index(**SHARDS)}
C_FC = {"h.0.mlp.c_fc.weight": A, "h.0.mlp.c_proj.weight": C.T}
FUSED = {
    "layers.0.mlp.gate_up_proj.weight": np.vstack([A, B]),
    "layers.0.mlp.down_proj.weight": C.T,
}
UP, DOWN = "layers.0.mlp.up_proj", {"layers.0.mlp.down_proj.weight": C.T}
WHOLE = A.astype(np.int32)

# case: (its files, the keys, part of a note)
READ = {
    "stale index": ({SINGLE: gated(A), INDEX: index(**SHARDS)}, [A], None),
    "stray shard": (SHARDED | {"model-00001-of-00003.safetensors": gated(C)}, [A, B], "00003"),
    "second index": (
        SHARDED | {"consolidated.safetensors.index.json": index(gone=["x"])},
        [A, B],
        None,
    ),
    "variant": ({SINGLE: gated(A), "model.fp16.safetensors": gated(B)}, [A], "model.fp16"),
    "tensor left in a shard": (SHARDED | {SECOND: gated(C) | gated(B, 1)}, [A, B], None),
    "tensor gone": (SHARDED | {SECOND: {"x": A}}, [A], "not found in its shards"),
    "loose parts": ({"a.safetensors": gated(A), "b.safetensors": gated(B, 1)}, [A, B], None),
    "copied on a Mac": ({"a.safetensors": gated(A), "._a.safetensors": b"\0\5"}, [A], None),
    "broken config": ({SINGLE: gated(A), "config.json": b"{"}, [A], "config.json"),
    "c_fc by the embedding": ({SINGLE: C_FC | {"wte.weight": B[:9]}}, [A], None),
    "c_fc by a norm": ({SINGLE: C_FC | {"h.0.ln_2.weight": B[:, 0]}}, [A.T], None),
    "c_fc by the config": (
        {SINGLE: C_FC, "config.json": {"n_embd": 32, "model_type": "gpt2"}},
        [A],
        None,
    ),
    "fused": ({SINGLE: FUSED, "config.json": {"model_type": "phi3"}}, [A], "gate's part"),
    "unknown family": (
        {SINGLE: gated(A, 0, "visual.blocks.{}.mlp") | {"layers.0.odd.weight": B}},
        [A],
        "'layers.*.odd.weight'",
    ),
    "dense, then experts": (
        {
            SINGLE: gated(A)
            | gated(B, 0, "model.layers.1.mlp.experts.{}")
            | gated(C, 1, "model.layers.1.mlp.experts.{}")
        },
        [A, B, C],
        None,
    ),
    "experts stacked as columns": (
        {
            SINGLE: {
                "layers.0.experts.w1": np.stack([A.T, B.T]),
                "layers.0.experts.w2": np.stack([C, C]),
                "layers.0.norm.weight": A[0],
            }
        },
        [A, B],
        None,
    ),
    "a known name, the other way round": (
        {SINGLE: gated(A) | {"h.1.fc1.weight": A.T, "h.1.fc2.weight": A, "h.1.norm.weight": A[0]}},
        [A],
        "'h.*.fc1.weight'",
    ),
    "outside the layers": ({SINGLE: gated(A) | {"merger.linear_fc1.weight": B}}, [A], "merger"),
    "a convolution": ({SINGLE: gated(A) | {"h.0.mlp.fc1.weight": B[..., None, None]}}, [A], "fc1"),
    "adapter inside": ({SINGLE: gated(A) | {"layers.0.mlp.up_proj.lora_A.weight": B}}, [A], "LoRA"),
}
REFUSED = {
    "same tensors twice": ({"a.safetensors": gated(A), "b.safetensors": gated(B)}, "both hold"),
    "two variants": ({f"model.fp{n}.safetensors": gated(A) for n in (16, 32)}, "both hold"),
    "saved twice": (SHARDED | {SINGLE: gated(C)}, "2 sets of weights"),
    "two sets of shards": (SHARDS | {"model-00001-of-00001.safetensors": gated(C)}, "2 sets"),
    "bad index": ({INDEX: {"weight_map": 3}}, "not a shard index"),
    "c_fc alone": ({SINGLE: C_FC}, "its rows or its columns"),
    "fused, with no config": ({SINGLE: FUSED}, "which part is the gate"),
    "GPTQ": ({SINGLE: DOWN | {f"{UP}.qweight": WHOLE, f"{UP}.g_idx": WHOLE[0]}}, "(GPTQ)"),
    "AWQ": (
        {
            SINGLE: DOWN | {f"{UP}.qweight": WHOLE},
            "config.json": {"quantization_config": {"quant_method": "awq"}},
        },
        "(AWQ)",
    ),
    "4 bits": (
        {
            SINGLE: DOWN
            | {f"{UP}.weight": WHOLE.astype("u1").reshape(-1, 1), f"{UP}.weight.absmax": A[0]}
        },
        "(bitsandbytes)",
    ),
    "8 bits": (
        {SINGLE: DOWN | {f"{UP}.weight": WHOLE.astype("i1"), f"{UP}.SCB": A[0]}},
        "(bitsandbytes)",
    ),
    "fp8": (
        {
            SINGLE: DOWN
            | {f"{UP}.weight": A.astype(ml_dtypes.float8_e4m3fn), f"{UP}.weight_scale_inv": A[:1]}
        },
        "with scales",
    ),
    "MXFP4": (
        {
            SINGLE: {
                f"layers.0.mlp.experts.{name}_proj_{part}": WHOLE.astype("u1").reshape(2, 8, 8, 16)
                for name in ("gate_up", "down")
                for part in ("blocks", "scales")
            }
        },
        "(MXFP4)",
    ),
    "LoRA": (
        {"adapter_model.safetensors": {f"{UP}.lora_A.weight": A, f"{UP}.lora_B.weight": B}},
        "a LoRA adapter",
    ),
}


@pytest.mark.parametrize("case", READ)
def test_a_folder_is_read_rightly(tmp_path, case):
    files, matrices, note = READ[case]
    notes = assert_keys(write(tmp_path, files), matrices)[0].notes
    assert note in " ".join(notes) if note else notes == ()


@pytest.mark.parametrize("case", REFUSED)
def test_or_refused_with_the_cause(tmp_path, command, case):
    files, cause = REFUSED[case]
    assert cause in command("analyze", write(tmp_path, files)).complaint


def test_a_file_or_an_index_settles_which_weights_are_meant(tmp_path):
    write(tmp_path, REFUSED["saved twice"][0])
    assert_keys(tmp_path / INDEX, [A, B])
    assert_keys(tmp_path / FIRST, [A, B], layer="all")
    assert_keys(tmp_path / SINGLE, [C], layer="all")


def test_a_quantised_tensor_is_refused_by_name_too(tmp_path):
    write(tmp_path, REFUSED["8 bits"][0])
    with pytest.raises(InputError, match="bitsandbytes"):
        select(tmp_path / SINGLE, f"{UP}.weight")
    assert_keys(tmp_path, [C.T], tensor=next(iter(DOWN)))


def test_plain_whole_numbers_are_keys(tmp_path):
    signs = np.where(A > 0, 1, -1).astype("i1")
    assert_keys(write(tmp_path, {SINGLE: {"patterns": signs}}), [signs])


def test_layers_stacks_and_experts_are_picked(tmp_path, command):
    experts = "model.layers.1.mlp.experts.{}"
    tensors = gated(A) | gated(B, 0, experts) | gated(C, 1, experts) | gated(-A, 2)
    write(tmp_path, {SINGLE: tensors | gated(-B, 1, "visual.blocks.{}.mlp")})
    assert [keys.values for keys in assert_keys(tmp_path, [A, -A], layer="0,2")] == [None, None]
    found = assert_keys(tmp_path, [B, C, -B], layer=1)
    assert [(k.stack, k.expert) for k in found] == [("text", 0), ("text", 1), ("vision", None)]
    assert "--stack NAME and --expert N" in command("recall --layer 1 --keys", tmp_path).complaint
    assert "'text', 'vision'" in command("analyze --stack audio", tmp_path).complaint
    assert "pick from [0, 1]" in command("analyze --expert 2", tmp_path).complaint
    assert "no experts" in command("analyze --layer 0 --expert 0", tmp_path).complaint
    [row] = command("analyze -s outer --json --expert 1", tmp_path).document["rows"]
    assert (row["layer"], row["stack"], row["expert"]) == (1, "text", 1)
    assert row["ratio"] == pytest.approx(memtui.analyze(C, "outer")[0].ratio)
    picked = memtui.measure(keys=tmp_path, layer=1, stack="vision")
    assert picked.ratio == pytest.approx(memtui.analyze(B, "outer")[0].ratio, rel=0.2)


def test_a_header_whose_length_spells_gzip(tmp_path):
    data = save({"keys": A})
    end = 8 + int.from_bytes(data[:8], "little")
    data = (35_615).to_bytes(8, "little") + data[8:end].ljust(35_615) + data[end:]
    assert data[:2] == b"\x1f\x8b"
    assert_keys(write(tmp_path, {"a.safetensors": data}) / "a.safetensors", [A])
    assert_keys(tmp_path, [A])


def write_gguf(path, tensors, kind="F32", architecture="llama"):
    """Returns the tensors as they are after rounding."""
    gguf = pytest.importorskip("gguf")
    writer, kind = gguf.GGUFWriter(path, architecture), gguf.GGMLQuantizationType[kind]
    writer.add_token_list([f"word{i}" for i in range(50)])
    writer.add_token_scores([0.5] * 50)
    packed = {n: gguf.quantize(np.ascontiguousarray(x), kind) for n, x in tensors.items()}
    for name, x in packed.items():
        writer.add_tensor(name, x, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {name: gguf.dequantize(x, kind) for name, x in packed.items()}


BLOCK = {"blk.0.ffn_gate.weight": A, "blk.0.ffn_up.weight": B, "blk.0.ffn_down.weight": C.T}


@pytest.mark.parametrize("kind", ["F32", "F16", "BF16", "Q8_0", "Q4_0"])
def test_gguf_is_read_and_dequantised(tmp_path, command, kind):
    experts = {"gate": np.stack([B, C]), "up": np.stack([A, A]), "down": np.stack([A.T, B.T])}
    tensors = BLOCK | {f"blk.1.ffn_{part}_exps.weight": x for part, x in experts.items()}
    stored = write_gguf(path := tmp_path / "a.gguf", tensors, kind)
    found = assert_keys(
        path, [stored["blk.0.ffn_gate.weight"], *stored["blk.1.ffn_gate_exps.weight"]]
    )
    assert found[0].notes == (f"dequantised from {kind}",) * kind.startswith("Q")
    values = stored["blk.1.ffn_down_exps.weight"][1].T
    [second] = select(tmp_path, layer=1, expert=1)
    np.testing.assert_allclose(second.load().values, values / np.abs(values).max(), atol=1e-6)
    assert kind.lower().replace("f", "float") in command("analyze --list", path).out


def test_gguf_with_no_gate_a_fused_one_or_123_tensors(tmp_path):
    path, down = tmp_path / "a.gguf", {"blk.0.ffn_down.weight": C.T}
    write_gguf(path, down | {"blk.0.ffn_up.weight": B} | {f"t{i}": A[0] for i in range(121)})
    assert_keys(path, [B])
    write_gguf(path, down | {"blk.0.ffn_up.weight": np.vstack([A, B])}, architecture="phi3")
    assert_keys(path, [A])


@pytest.mark.parametrize("length", [4, 10, 30, 200, 900, -100])
def test_a_cut_gguf_gets_one_line(tmp_path, command, length):
    write_gguf(path := tmp_path / "a.gguf", BLOCK)
    path.write_bytes(path.read_bytes()[:length])
    assert "cut off" in command("analyze", path).complaint


def test_the_hub_gives_only_what_the_question_needs(tmp_path, fake_hub, command):
    extra = {"config.json": {}, "consolidated.safetensors": gated(C), "pytorch_model.bin": b"x"}
    hub = fake_hub(write(tmp_path, SHARDED | extra))
    assert "layers.1.mlp.up_proj" in command("analyze --list hf:owner/name").out
    assert hub.fetched == ["config.json", INDEX]
    run = command("analyze -s outer --layer 1 hf:owner/name")
    assert (run.status, run.err, hub.fetched[2:]) == (0, "", [SECOND])
    assert_keys("hf:owner/name", [A, B])


def test_a_sub_folder_and_a_file_on_the_hub(tmp_path, fake_hub, command):
    hub = fake_hub(write(tmp_path, {f"a/b/{SINGLE}": gated(A), f"c/{SINGLE}": gated(B)}))
    assert_keys("hf:owner/name/a/b@v2", [A])
    assert (hub.fetched, hub.revisions) == ([f"a/b/{SINGLE}"], ["v2", "c0ffee"])
    assert_keys(f"hf:owner/name/c/{SINGLE}", [B], layer=0)
    assert "'hf:owner/name/a/b' or 'hf:owner/name/c'" in command("analyze hf:owner/name").complaint
    assert "has no folder 'd'" in command("analyze hf:owner/name/d").complaint
    assert "has no file" in command("analyze hf:owner/name/c/x.gguf").complaint
    assert "names no model" in command("analyze hf:owner/name/../x").complaint


def test_gguf_on_the_hub(tmp_path, fake_hub, command, monkeypatch):
    monkeypatch.setattr("memtui.sources.checkpoints.hub.GGUF_HEADER_SIZES", (30, 300, 1000, 2000))
    write_gguf(tmp_path / "big.gguf", BLOCK)
    hub = fake_hub(tmp_path)
    assert {t.name: t.shape for t in list_tensors("hf:owner/name")} == {
        n: x.shape for n, x in BLOCK.items()
    }
    assert (hub.fetched, hub.bytes_peeked) == ([], 3330)
    write_gguf(tmp_path / "small.gguf", BLOCK, "Q8_0")
    assert "'big.gguf', 'small.gguf'" in command("analyze hf:owner/name").complaint
    assert_keys("hf:owner/name/big.gguf", [A])
    assert hub.fetched == ["big.gguf"]


def test_the_cache_serves_with_no_network(tmp_path, fake_hub, monkeypatch):
    fake_hub(write(tmp_path, {SINGLE: gated(A)}))
    assert_keys("hf:owner/name", [A])

    def offline(*_, **__):
        raise ConnectionError

    for name in ("list_repo_files", "parse_safetensors_file_metadata"):
        monkeypatch.setattr(f"huggingface_hub.{name}", offline)
    assert_keys("hf:owner/name", [A])


@pytest.mark.parametrize(
    ("kind", "line"),
    [
        ("GatedRepoError", "is gated; accept its terms"),
        ("RepositoryNotFoundError", "the hub has no model 'owner/name'"),
        ("RevisionNotFoundError", "has no revision 'mian'"),
        ("HfHubHTTPError", "cannot fetch 'owner/name' at 'mian' (no)"),
    ],
)
def test_each_of_the_hubs_refusals_has_its_line(monkeypatch, command, kind, line):
    errors = pytest.importorskip("huggingface_hub.errors")

    def refuse(*_, **__):
        raise getattr(errors, kind)("no\nmore", response=SimpleNamespace(headers={}, request=None))

    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    assert line in command("analyze hf:owner/name@mian").complaint
