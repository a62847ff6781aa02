import io
import json
import pickle
import subprocess
import sys
import zipfile

import ml_dtypes
import numpy as np
import pytest
from safetensors.numpy import save, save_file

import memtui
from memtui.extras import install_line
from memtui.sources.files import binary_files
from memtui.sources.selection import select
from terminal import MEMTUI

HEADS = np.random.default_rng(0).integers(1, 99, (2, 3, 11, 5)).astype(float)  # exact in bfloat16
KEYS = HEADS[0, 0]


def assert_reads_as(path, matrices, **options):
    before = path.read_bytes() if path.is_file() else None
    loaded = [selection.load() for selection in select(path, **options)]
    expected = np.array(matrices) / np.linalg.norm(matrices, axis=-1, keepdims=True)
    np.testing.assert_allclose([keys.unit for keys in loaded], expected, rtol=1e-6)
    assert before is None or path.read_bytes() == before
    return loaded


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(binary_files, "BYTES_PER_READ", 90)


@pytest.mark.parametrize("dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8", ml_dtypes.bfloat16])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("array", [KEYS, HEADS], ids=["matrix", "heads"])
def test_every_format_type_and_order(tmp_path, dtype, order, array):
    stored = np.asarray(array, dtype, order=order)
    np.save(tmp_path / "a.npy", stored)
    np.savez_compressed(tmp_path / "a.npz", only=stored)
    if order == "C" and stored.dtype.isnative:
        save_file({"only": stored}, tmp_path / "a.safetensors")
    for path in tmp_path.iterdir():
        assert_reads_as(path, array.reshape(-1, 11, 5))
        assert_reads_as(path, array.reshape(-1, 11, 5).transpose(0, 2, 1), transpose=True)


def test_heads_are_named_and_can_be_picked(tmp_path):
    np.save(path := tmp_path / "cache.npy", HEADS)
    assert assert_reads_as(path, [HEADS[1, 1]], head=4)[0].name == "cache.npy[1,1]"


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [(np.float16, 600), (np.float32, 1e36), (np.float64, 1e300), (np.float64, 1e-300)],
)
def test_norms_neither_overflow_nor_vanish(tmp_path, dtype, scale):
    np.save(path := tmp_path / "a.npy", stored := (KEYS * scale).astype(dtype))
    assert_reads_as(path, [stored.astype(float) / scale])


def write_model(folder, tensors, shards=1):
    names = {
        name: f"model-{i % shards + 1:05}-of-{shards:05}.safetensors"
        for i, name in enumerate(tensors)
    }
    for shard in set(names.values()):
        save_file(
            {name: np.ascontiguousarray(tensors[name]) for name in tensors if names[name] == shard},
            folder / shard,
        )
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": names}))


FAMILIES = {
    "gpt2": lambda n, k, v: {
        f"transformer.h.{n}.mlp.c_fc.weight": k.T,
        f"transformer.h.{n}.mlp.c_fc.bias": k[:, 0],
        f"transformer.h.{n}.mlp.c_proj.weight": v,
    },
    "gpt-neo": lambda n, k, v: {
        f"h.{n}.mlp.c_fc.weight": k,
        f"h.{n}.mlp.c_fc.bias": k[:, 0],
        f"h.{n}.mlp.c_proj.weight": v.T,
    },
    "bert": lambda n, k, v: {
        f"encoder.layer.{n}.intermediate.dense.weight": k,
        f"encoder.layer.{n}.attention.output.dense.weight": -v.T,
        f"encoder.layer.{n}.output.dense.weight": v.T,
    },
    "llama": lambda n, k, v: {
        f"model.layers.{n}.mlp.gate_proj.weight": k,
        f"model.layers.{n}.mlp.up_proj.weight": -k,
        f"model.layers.{n}.mlp.down_proj.weight": v.T,
    },
}


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("shards", [1, 3])
def test_layers_are_found_the_right_way_round(tmp_path, command, family, shards):
    numbers = (0, 2, 10)
    write_model(
        tmp_path,
        {
            name: t
            for i, n in enumerate(numbers)
            for name, t in FAMILIES[family](n, HEADS[0, i], HEADS[1, i]).items()
        },
        shards,
    )
    assert [keys.layer for keys in assert_reads_as(tmp_path, HEADS[0])] == list(numbers)
    [layer] = assert_reads_as(tmp_path, [HEADS[0, 2]], layer=10)
    np.testing.assert_allclose(layer.values, HEADS[1, 2] / HEADS[1, 2].max(), rtol=1e-6)
    assert "Capacity by layer" in command("analyze", tmp_path).out
    assert "pick from [0, 2, 10]" in command("analyze --layer 1", tmp_path).complaint
    assert "--layer N" in command("recall --keys", tmp_path).complaint


@pytest.mark.parametrize("has_index", [True, False])
def test_a_missing_shard_is_named(tmp_path, command, has_index):
    write_model(tmp_path, FAMILIES["llama"](0, KEYS, KEYS), shards=3)
    (tmp_path / "model-00002-of-00003.safetensors").unlink()
    if not has_index:
        (tmp_path / "model.safetensors.index.json").unlink()
    assert "'model-00002-of-00003.safetensors' is missing" in command("analyze", tmp_path).complaint


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def claiming(shape):
    np.lib.format.write_array_header_1_0(
        stream := io.BytesIO(), {"descr": "<f4", "fortran_order": False, "shape": shape}
    )
    return stream.getvalue() + bytes(64)


def zipped(name, data):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(name, data)
    return stream.getvalue()


def with_fault(value):
    keys = KEYS.copy()
    keys[7, 2] = value
    return npy(keys)


BAD_FILES = {
    "empty.npy": (b"", "is empty"),
    "cut.npy": (npy(KEYS)[:-9], "cut off"),
    "cut-header.npy": (npy(KEYS)[:30], "cut off"),
    "cut.npz": (zipped("a.npy", npy(KEYS))[:-30], "cut off"),
    "cut.safetensors": (save({"a": KEYS})[:-9], "cut off"),
    "boast.npy": (claiming((10**9, 768)), "claims 1000000000 × 768"),
    "boast.npz": (zipped("a.npy", claiming((10**6, 768))), "claims"),
    "boast.safetensors": ((2**40).to_bytes(8, "little") + b"{}", "does not match"),
    "pointer.safetensors": (
        b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n",
        "git lfs pull",
    ),
    "nan.npy": (with_fault(np.nan), "row 7 of 'nan.npy' holds NaN"),
    "inf.npy": (with_fault(-np.inf), "row 7 of 'inf.npy' holds inf"),
    "flat.npy": (npy(KEYS[0]), "is 1-D"),
    "none.safetensors": (save({"a": KEYS[:0]}), "is empty (0 × 5)"),
    "nothing.safetensors": (save({}), "holds no tensors"),
    "zeros.npy": (npy(0 * KEYS), "0 non-zero rows"),
    "thin.npy": (npy(KEYS[:, :1]), "length 1"),
    "wide.npy": (npy(np.ones((2, 20_000), np.float16)), "try --transpose"),
    "narrow.npy": (npy(np.ones((5, 1), np.float16)), "give 2 or more numbers a row"),
    "int8.npz": (zipped("fc.weight.npy", npy(KEYS.astype(np.int8))), "quantised"),
    "fp8.safetensors": (save({"a": KEYS.astype(ml_dtypes.float8_e4m3fn)}), "quantised"),
    "complex.npy": (npy(KEYS * 1j), "not real numbers"),
    "objects.npy": (npy(np.array([[1.0], [1.0, 2.0]], object)), "never unpickled"),
    "old.bin": (pickle.dumps(KEYS), "save_file"),
    "new.pt": (zipped("model/data.pkl", b""), "is a pickle"),
    "two.safetensors": (save({"a": KEYS, "b": KEYS.T.copy()}), "--tensor: a (11 × 5), b (5 × 11)"),
    "noise.dat": (bytes(range(256)), "no format that memtui reads"),
}


@pytest.mark.parametrize("name", BAD_FILES)
def test_a_bad_file_gets_one_line_with_the_cause(tmp_path, command, name):
    data, message = BAD_FILES[name]
    (tmp_path / name).write_bytes(data)
    assert message in command("analyze", tmp_path / name).complaint


def test_the_size_limit_is_checked_before_anything_is_read(tmp_path, command):
    with (path := tmp_path / "huge.npy").open("wb") as file:
        file.write(claiming((2**19, 2**14)))
        file.truncate(2**35 + 1024)  # sparse
    assert "past the limit of 4,294,967,296" in command("analyze", path).complaint


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("analyze missing.npy", "does not exist"),
        ("analyze .", "no .safetensors files"),
        ("analyze a.npz --tensor kyes", "Did you mean 'keys'?"),
        ("analyze a.npz --layer 0", "found no MLP layers"),
        ("analyze a.npz --tensor keys --values-tensor short", "one value for each key"),
        ("analyze a.npz --tensor keys -s delta", "recall --keys"),
        ("analyze a.npz --tensor keys -s outer --beta 2", "not used by outer"),
        ("recall --keys a.npz --tensor keys -M 12", "at most 11"),
        ("recall --keys a.npz --tensor keys -d 9", "fix d_k at 5"),
        ("analyze hf:a/b", install_line("hub")),
    ],
)
def test_a_bad_choice_gets_one_line(tmp_path, monkeypatch, command, words, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    np.savez("a.npz", keys=KEYS, short=KEYS[:4])
    assert message in command(words).complaint


@pytest.mark.slow
def test_bfloat16_is_read_by_a_process_that_has_not_imported_its_type(tmp_path):
    path = tmp_path / "keys.safetensors"
    path.write_bytes(save({"keys": KEYS.astype(ml_dtypes.bfloat16)}))
    report = subprocess.check_output([*MEMTUI, "analyze", path, "-s", "outer", "--json"])
    assert json.loads(report)["rows"] == [row.as_dict() for row in memtui.analyze(path, "outer")]
