"""Files that are not quite a plain matrix of keys. Each gives the right one, or names a cause."""

import json
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import feather, parquet

import memtui
from memtui.errors import InputError
from memtui.sources.files import tables
from memtui.sources.selection import select

KEYS = np.random.default_rng(8).standard_normal((120, 6)).round(4)
ROWS = KEYS.tolist()
TEXTS = [f"note {i}" for i in range(120)]
SHUFFLED = np.random.default_rng(9).permutation(120)
WIDE = pd.DataFrame(KEYS).add_prefix("e")
LISTS = pd.DataFrame({"text": TEXTS, "embedding": ROWS})


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(content, name="keys.txt"):
    with open(name, "wb") as file:  # noqa: PTH123
        file.write(content.encode() if isinstance(content, str) else content)
    return name


def load(path, **options):
    [selection] = select(path, **options)
    return selection.load()


def assert_holds(keys, matrix=KEYS, within=2e-7):
    unit = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
    np.testing.assert_allclose(keys.unit, unit, atol=within)


def lines(records):
    return "".join(f"{json.dumps(record)}\n" for record in records)


def holed(layout, row):
    if layout == "lists":
        return LISTS.assign(embedding=[None if i == row else x for i, x in enumerate(ROWS)])
    wide = WIDE.copy()
    wide.iloc[row] = np.nan
    return wide.assign(text=TEXTS)[["text", *WIDE]] if layout == "labelled" else wide


WRITERS = {
    "csv": lambda frame: frame.to_csv(),
    "csv without index": lambda frame: frame.to_csv(index=False),
    "csv without header": lambda frame: frame.to_csv(index=False, header=False),
    "csv with NA": lambda frame: frame.to_csv(index=False, na_rep="NA"),
    "tsv": lambda frame: frame.to_csv(index=False, sep="\t"),
    "jsonl": lambda frame: frame.to_json(orient="records", lines=True),
    "records": lambda frame: frame.to_json(orient="records"),
    "split": lambda frame: frame.to_json(orient="split"),
    "values": lambda frame: frame.to_json(orient="values"),
    "parquet": lambda frame: frame.to_parquet(),
}


@pytest.mark.slow
@pytest.mark.parametrize("by_arrow", [False, True])
@pytest.mark.parametrize("row", [0, 1, 110, 119])
@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("layout", ["bare", "labelled", "lists"])
def test_a_missing_vector_is_refused_in_any_row(monkeypatch, layout, writer, row, by_arrow):
    monkeypatch.setattr(tables, "ARROW_BYTES", 0 if by_arrow else 2**30)
    content = WRITERS[writer](holed(layout, row))
    if content[-6:] in (",,,,,\n", "\t\t\t\t\t\n") and content[-7] == "\n":  # as a spreadsheet pads
        assert "skipped 1 empty row at the end" in load(saved(content)).notes
        return
    with pytest.raises(InputError, match=rf"(line|row|record) ({row}|{row + 1}|{row + 2}) of"):
        load(saved(content, "keys.json" if writer == "values" else "keys"))


@pytest.mark.parametrize("missing", [None, []])
@pytest.mark.parametrize("row", [0, 60, 119])
def test_a_word_with_no_vector_is_refused(missing, row):
    document = dict(zip(TEXTS, ROWS, strict=True)) | {TEXTS[row]: missing}
    with pytest.raises(InputError, match=f"record {row + 1} of"):
        load(saved(json.dumps(document)))


PLACES = [sorted(np.random.default_rng(i).choice(99, 6, False).tolist()) for i in range(120)]
PAIRS = [{"indices": at, "values": row} for at, row in zip(PLACES, ROWS, strict=True)]


def entries(pair, between=" "):
    return between.join(f"{i + 1}:{x}" for i, x in zip(*pair.values(), strict=True))


SPARSE = {
    "indices and values": lines(PAIRS),
    "nested": lines({"id": i, "sparse_values": pair} for i, pair in enumerate(PAIRS)),
    "under other names": lines({"t": pair["indices"], "w": pair["values"]} for pair in PAIRS),
    "in CSV": pd.DataFrame(PAIRS).to_csv(),
    "in Parquet": pd.DataFrame(PAIRS).to_parquet(),
    "LIBSVM": "".join(f"1 {entries(pair)}\n" for pair in PAIRS),
    "pgvector": pd.DataFrame({"v": [f"{{{entries(pair, ',')}}}/99" for pair in PAIRS]}).to_csv(),
    "triples": "row,col,value\n" + "".join(f"{i},{i * 7 % 9},{i}.5\n" for i in range(20)),
    "Matrix Market": "%%MatrixMarket matrix coordinate real general\n3 3 2\n1 1 0.5\n2 3 1.5\n",
}


@pytest.mark.parametrize("name", SPARSE)
def test_sparse_vectors_are_refused_as_such(name):
    with pytest.raises(InputError, match="holds sparse vectors"):
        load(saved(SPARSE[name]))


def test_scipys_sparse_file_is_refused_as_such():
    np.savez("keys.npz", format="csr", shape=[2, 2], data=[1.0], indices=[0], indptr=[0, 1, 1])
    with pytest.raises(InputError, match="holds sparse vectors"):
        load("keys.npz")


def test_a_dense_vector_beside_a_sparse_one_is_read():
    both = lines({"dense": x[:5], "sparse": pair} for x, pair in zip(ROWS, PAIRS, strict=True))
    assert_holds(load(saved(both)), KEYS[:, :5])


def answers(order, first=0):
    return [{"object": "embedding", "index": int(i), "embedding": ROWS[first + i]} for i in order]


BATCH = np.random.default_rng(1).permutation(40)
ANSWERS = {
    "one response": json.dumps({"data": answers(SHUFFLED)}),
    "its list": json.dumps(answers(SHUFFLED)),
    "a line each": lines(answers(SHUFFLED)),
    "three responses": lines({"data": answers(BATCH, first)} for first in (0, 40, 80)),
    "their answers": lines(each for first in (0, 40, 80) for each in answers(BATCH, first)),
}


@pytest.mark.parametrize("name", ANSWERS)
def test_an_apis_answers_are_put_in_the_order_asked(name):
    assert_holds(load(saved(ANSWERS[name])))


def test_a_tables_own_index_leaves_the_rows_in_place():
    assert_holds(load(saved(LISTS.assign(index=SHUFFLED).to_json(orient="records"))))


def fbin(header, *arrays):
    return saved(b"".join(each.tobytes() for each in (header, *arrays)), "keys.fbin")


@pytest.mark.parametrize("bits", ["<i4", "<i8"])
def test_an_fbin_header_of_either_width(bits):
    assert_holds(load(fbin(np.array(KEYS.shape, bits), KEYS.astype("f4"))))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ((np.array(PLACES, "i4"), abs(KEYS).astype("f4")), "ids and distances"),
        ((KEYS,), "or float64"),
        ((KEYS.astype("f2"),), "2 bytes for each"),
        ((np.array(PLACES, "i4"),), "whole numbers, such as ids"),
    ],
)
def test_an_fbin_of_another_kind_is_refused(arrays, cause):
    with pytest.raises(InputError, match=cause):
        load(fbin(np.array(KEYS.shape, "i4"), *arrays))


def test_arrays_saved_one_after_another_are_not_taken_for_the_first():
    with open("keys.npy", "wb") as file:  # noqa: PTH123
        np.save(file, KEYS[:60])
        np.save(file, KEYS[60:])
    with pytest.raises(InputError, match="several arrays"):
        load("keys.npy")


BITS = np.random.default_rng(2).random((120, 64)) < 0.5
PACKED = np.packbits(BITS, axis=1)


@pytest.mark.parametrize("as_text", [False, True])
@pytest.mark.parametrize("packed", [PACKED, (PACKED.astype(int) - 128).astype("i1")])
def test_packed_bits_are_signs_if_the_user_says_so(packed, as_text):
    np.save(path := "keys.npy", packed)
    path = saved(lines({"embedding": row} for row in packed.tolist())) if as_text else path
    assert_holds(load(path, packed_bits=True), BITS * 2.0 - 1)
    assert_holds(numbers := load(path), packed.astype(float))
    assert any("add --packed-bits" in note for note in numbers.notes)


def test_packed_keys_take_queries_of_either_kind():
    for queries in (PACKED, BITS - 0.5):
        [row] = memtui.analyze(PACKED, "topk", packed_bits=True, query_file=queries)
        assert (row.key_dim, row.failed_share) == (64, 0)


def test_fractions_are_not_packed_bits():
    with pytest.raises(InputError, match="drop --packed-bits"):
        load(KEYS, packed_bits=True)


@pytest.mark.parametrize(
    "content",
    [
        "{" + ",".join(f'"word{i % 100}": {row}' for i, row in enumerate(ROWS)) + "}",
        "".join(f'{{"embedding": {row}, "embedding": {row[::-1]}}}\n' for row in ROWS),
        json.dumps({"columns": ["x", "y", "x"], "data": KEYS[:, :3].tolist()}),
    ],
    ids=["words", "fields", "columns"],
)
def test_a_repeated_name_loses_nothing_in_silence(content):
    with pytest.raises(InputError, match="twice"):
        load(saved(content))


def test_a_repeated_array_loses_nothing_in_silence():
    np.savez("keys.npz", keys=KEYS)
    with zipfile.ZipFile("keys.npz", "a") as archive, pytest.warns(UserWarning, match="Duplicate"):
        archive.writestr("keys.npy", archive.read("keys.npy"))
    with pytest.raises(InputError, match="two arrays named 'keys'"):
        load("keys.npz")


@pytest.mark.parametrize("by_arrow", [False, True])
def test_a_field_that_comes_late_is_noted(monkeypatch, by_arrow):
    monkeypatch.setattr(tables, "ARROW_BYTES", 0 if by_arrow else 2**30)
    records = [{"embedding": row} for row in ROWS]
    records[115]["title"] = "late"
    assert "left out 'title', which the first records lack" in load(saved(lines(records))).notes


@pytest.mark.parametrize("by_arrow", [False, True])
def test_a_windows_letter_far_into_the_file_is_kept(monkeypatch, by_arrow):
    monkeypatch.setattr(tables, "ARROW_BYTES", 0 if by_arrow else 2**30)
    texts = [*(f"{text} {'and so on ' * 80}".strip() for text in TEXTS[:-1]), "un café crème"]
    content = WIDE.assign(text=texts).to_csv(index=False).encode("cp1252")
    assert content.index(b"\xe9") > 2**16
    assert load(saved(content)).labels == texts


@pytest.mark.filterwarnings("ignore:Feather V1")
def test_feather_of_the_first_version():
    feather.write_feather(WIDE, "keys.feather", version=1)
    assert_holds(load("keys.feather"))


def test_float16_vectors():
    numbers = pa.array(KEYS.astype("f2").ravel())
    table = pa.table({"emb": pa.FixedSizeListArray.from_arrays(numbers, 6)})
    parquet.write_table(table, "keys.parquet")
    assert_holds(load("keys.parquet"), KEYS.astype("f2").astype(float))


def test_a_folder_of_parts_is_one_table(tmp_path):
    LISTS.assign(shard=np.arange(120) // 10).to_parquet("table", partition_cols=["shard"])
    (tmp_path / "table" / "_SUCCESS").touch()
    assert_holds(keys := load("table"))  # so shard=10 came after shard=9
    assert keys.labels == TEXTS
    WIDE.to_parquet("table/other.parquet")
    with pytest.raises(InputError, match="have different columns"):
        load("table")


def test_the_labels_column_can_be_named(command):
    path = saved(LISTS.assign(topic=["a", "b"] * 60).to_csv())
    assert load(path, label_column="topic").labels == ["a", "b"] * 60
    assert "Did you mean 'topic'?" in command("analyze --label-column topics", path).complaint


def test_queries_and_values_follow_their_labels():
    keys, moved = saved(LISTS.to_csv(index=False)), LISTS.iloc[SHUFFLED]
    others = saved(moved.to_csv(index=False), "others.csv")
    [row] = memtui.analyze(keys, "topk", query_file=others)
    assert row.failed_share == 0
    assert "each paired with the key of its label" in row.geometry.notes[-1]
    np.testing.assert_allclose(load(keys, values=others).values, KEYS / abs(KEYS).max(), rtol=1e-6)
    stray = saved(moved.replace("note 7", "note 777").to_csv(index=False), "stray.csv")
    with pytest.raises(InputError, match="no keys have 'note 777'"):
        memtui.analyze(keys, "topk", query_file=stray)


def test_queries_with_labels_of_their_own_stay_in_place():
    asked = saved(LISTS.assign(text=[f"what is {i}?" for i in SHUFFLED]).to_csv(), "asked.csv")
    [row] = memtui.analyze(saved(LISTS.to_csv()), "topk", query_file=asked)
    assert row.failed_share == 0
