"""Embeddings as APIs and data lakes save them."""

import base64
import json

import numpy as np
import pytest

from memtui.errors import InputError
from memtui.sources import selection

KEYS = np.random.default_rng(0).standard_normal((12, 16)).astype("<f4")
UNIT = KEYS / np.linalg.norm(KEYS, axis=1, keepdims=True)


def encoded(key, dtype="<f4"):
    return base64.b64encode(key.astype(dtype).tobytes()).decode()


def response(rows, dtype="<f4"):
    data = [{"object": "embedding", "index": n, "embedding": encoded(k, dtype)} for n, k in rows]
    return {"object": "list", "data": data, "model": "m"}


def load(path, text=None, **options):
    if text is not None:
        path.write_text(text)
    [only] = selection.select(path, **options)
    return only.load()


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.json", json.dumps(response(reversed([*enumerate(KEYS)]))), {}),
        ("a.jsonl", "".join(json.dumps({"vector": encoded(k)}) + "\n" for k in KEYS), {}),
        (
            "a.csv",
            "id,embedding\n" + "".join(f"d{n},{encoded(k)}\n" for n, k in enumerate(KEYS)),
            {},
        ),
        (
            "b.csv",
            "id,data\n" + "".join(f"d{n},{encoded(k)}\n" for n, k in enumerate(KEYS)),
            {"column": "data"},
        ),
    ],
)
def test_vectors_in_base64(tmp_path, name, text, options):
    np.testing.assert_allclose(load(tmp_path / name, text, **options).unit, UNIT, atol=1e-6)


@pytest.mark.parametrize("dtype", ["<f8", ">f4"])
def test_base64_of_another_type_is_refused(tmp_path, dtype):
    with pytest.raises(InputError, match="not little-endian float32"):
        load(tmp_path / "a.json", json.dumps(response(enumerate(KEYS), dtype)))


def test_a_hash_is_a_label_and_no_vector(tmp_path):
    records = [
        {"hash": f"{n:032x}".replace("0", "a"), "embedding": k.tolist()} for n, k in enumerate(KEYS)
    ]
    keys = load(tmp_path / "a.json", json.dumps(records))
    assert (keys.key_dim, keys.labels) == (16, [record["hash"] for record in records])


def test_a_batch_is_labelled_by_its_custom_ids(tmp_path):
    lines = (
        {
            "id": f"batch_req_{7 * n}",
            "custom_id": f"doc-{n}",
            "response": {"body": response([(0, k)])},
        }
        for n, k in enumerate(KEYS)
    )
    keys = load(tmp_path / "out.jsonl", "".join(json.dumps(line) + "\n" for line in lines))
    assert keys.labels == [f"doc-{n}" for n in range(12)]
    np.testing.assert_allclose(keys.unit, UNIT, atol=1e-6)


@pytest.mark.parametrize(("log", "kind"), [("_delta_log", "Delta"), (".hoodie", "Hudi")])
@pytest.mark.parametrize("given", ["table", "table/day=1"])
def test_a_versioned_table_is_refused_by_name(tmp_path, log, kind, given):
    for folder in (log, "day=1"):
        (tmp_path / "table" / folder).mkdir(parents=True)
    (tmp_path / "table/day=1/part-0.parquet").touch()
    with pytest.raises(InputError, match=f"is a {kind} table"):
        load(tmp_path / given)
