"""Tables and vectors, as their usual writers save them."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

import memtui
from memtui.errors import InputError
from memtui.sources import keyset
from memtui.sources.files import arrow_files, tables
from memtui.sources.selection import select

KEYS = np.random.default_rng(5).standard_normal((30, 14)).round(5)
ROWS = KEYS.tolist()
NAMES = [f"dim_{i}" for i in range(14)]
TEXTS = [f'Note {i}, "short"' for i in range(30)]
WORDS = ["the", '"', "#", "san jose", "x\xa0y", ". . .", "1999", "nan", "route 66", ",", "'s", "é"]
WORDS += [f"word{i}" for i in range(18)]
ABOUT = {"id": range(100, 130), "votes": np.arange(30) * 7 % 11, "score": KEYS[:, 0] / 3}
BARE = pd.DataFrame(KEYS)
WIDE = pd.DataFrame({**ABOUT, **dict(zip(NAMES, KEYS.T, strict=True)), "text": TEXTS})
LISTS = pd.DataFrame({**ABOUT, "text": TEXTS, "embedding": ROWS})
ARRAYS = LISTS.assign(embedding=list(KEYS))


def load(path, **options):
    [selection] = select(path, **options)
    return selection.load()


def assert_holds(keys, matrix=KEYS):
    unit = matrix / np.linalg.norm(matrix, axis=1, keepdims=True)
    np.testing.assert_allclose(keys.unit, unit, atol=2e-7)


def saved(tmp_path, content, name="keys.txt"):
    (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def lines(rows):
    return "".join(f"{row}\n" for row in rows)


def word_vectors(words):
    return lines(" ".join(map(str, [word, *row])) for word, row in zip(words, ROWS, strict=True))


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path),
    "csv without index": lambda frame, path: frame.to_csv(path, index=False),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t"),
    "semicolons": lambda frame, path: frame.to_csv(path, sep=";", decimal=","),
    "jsonl": lambda frame, path: frame.to_json(path, orient="records", lines=True),
    "parquet": lambda frame, path: frame.rename(columns=str).to_parquet(path, row_group_size=7),
    "shuffled parquet": lambda frame, path: (
        frame.rename(columns=str).set_axis(np.arange(30) * 7 % 30).to_parquet(path)
    ),
    "feather": lambda frame, path: frame.rename(columns=str).to_feather(path, chunksize=7),
    **{
        orient: lambda frame, path, orient=orient: frame.to_json(path, orient=orient)
        for orient in ("records", "split", "table", "index", "columns")
    },
}
FRAMES = {"bare": BARE, "wide": WIDE, "lists": LISTS, "arrays": ARRAYS}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize("frame", FRAMES)
def test_whatever_pandas_writes(tmp_path, frame, writer):
    WRITERS[writer](FRAMES[frame], path := tmp_path / "keys")
    options = {}
    if frame == "bare" and writer in ("index", "columns"):
        with pytest.raises(InputError, match="two ways; add --key-axis 0"):
            load(path)
        options = {"key_axis": int(writer == "columns")}
    assert_holds(keys := load(path, **options))
    if frame != "bare":
        assert list(keys.labels) == TEXTS
        assert any("left out" in note and "'votes', 'score'" in note for note in keys.notes)


RESPONSE = {
    "object": "list",
    "data": [{"object": "embedding", "index": i, "embedding": row} for i, row in enumerate(ROWS)],
    "model": "m",
    "usage": {"prompt_tokens": 8, "total_tokens": 8},
}
NODES = [str(i * 7 % 30 + 3) for i in range(30)]
TEXT_FILES = {
    "GloVe": (word_vectors(WORDS), WORDS),
    "word2vec": ("30 14\n" + word_vectors(WORDS), WORDS),
    "numbered nodes": ("30 14\n" + word_vectors(NODES), NODES),
    "a bracketed first word": (word_vectors(["[PAD]", *WORDS[1:]]), ["[PAD]", *WORDS[1:]]),
    "tabs and bare quotes": (
        lines("\t".join(map(str, [w, *r])) for w, r in zip(WORDS, ROWS, strict=True)),
        WORDS,
    ),
    "word and list": (
        lines(f"{n}x\t{row}" for n, row in zip(NODES, ROWS, strict=True)),
        [f"{n}x" for n in NODES],
    ),
    "lists": (lines(ROWS), None),
    "printed arrays": (lines(KEYS), None),
    "a printed matrix": (str(KEYS), None),
    "a matrix's repr": (repr(KEYS), None),
    "a JSON matrix": (json.dumps(ROWS), None),
    "an indented matrix": (json.dumps(ROWS, indent=2), None),
    "pandas' values": (WIDE.drop(columns=[*ABOUT]).to_json(orient="values"), TEXTS),
    "NumPy scalars": (LISTS.assign(embedding=[list(row) for row in KEYS]).to_csv(), TEXTS),
    "one column": (ARRAYS[["embedding"]].to_csv(index=False), None),
    "notes above": (
        "Source: my model,2026\n" + LISTS[["text", "embedding"]].to_csv(index=False),
        TEXTS,
    ),
    "token ids too": (LISTS.assign(ids=[[1, 5, i] for i in range(30)]).to_csv(), TEXTS),
    "a response": (json.dumps(RESPONSE, indent=1), list(map(str, range(30)))),
    "a batch of responses": (
        lines(
            json.dumps({"custom_id": word, "response": {"body": RESPONSE | {"data": [item]}}})
            for word, item in zip(WORDS, RESPONSE["data"], strict=True)
        ),
        WORDS,
    ),
    "words to vectors": (json.dumps(dict(zip(WORDS, ROWS, strict=True))), WORDS),
    "parallel lists": (json.dumps({"ids": WORDS, "embeddings": ROWS, "included": ["a"]}), WORDS),
}


@pytest.mark.parametrize("name", TEXT_FILES)
def test_vectors_in_text_keep_their_labels(tmp_path, name):
    content, labels = TEXT_FILES[name]
    assert_holds(keys := load(saved(tmp_path, content)))
    assert keys.labels == labels


@pytest.mark.parametrize("separator", ",\t;")
@pytest.mark.parametrize("width", [900, 8192])
def test_long_vectors_beside_long_texts(tmp_path, separator, width):
    matrix = np.random.default_rng(0).standard_normal((6, width))
    texts = [f"It's item {i}; good, cheap. I paid 3.50 for {'it and that ' * 40}" for i in range(6)]
    frame = pd.DataFrame(
        {"text": texts, "embedding": list(matrix) if width < 1000 else matrix.tolist()}
    )
    assert_holds(load(saved(tmp_path, frame.to_csv(sep=separator))), matrix)


def test_a_count_that_is_not_met_is_reported(tmp_path):
    keys = load(saved(tmp_path, "50 14\n" + word_vectors(WORDS)))
    assert "the header counts 50 rows, but the file holds 30" in keys.notes


TWO = LISTS.assign(title=[row[::-1] for row in ROWS])
HOLED = LISTS.assign(embedding=[*ROWS[:29], None])
REFUSED = {
    "two vectors": (TWO.to_csv(), "--column 'embedding' or --column 'title'"),
    "two families": (WIDE.assign(q0=0.5, q1=1.5).to_csv(), "'dim_0:dim_13' or --column 'q0:q1'"),
    "a box beside the keys": (WIDE.assign(box=[[0.5, 1.5]] * 30).to_csv(), "more than one set"),
    "elided": (
        LISTS.assign(embedding=list(np.tile(KEYS, 99))).to_csv(),
        r"line 2 .* cut short with '\.\.\.'",
    ),
    "no vector": (HOLED.to_csv(), "line 31 .* an empty cell"),
    "a null": (HOLED.to_json(orient="records", lines=True), "line 30 .* an empty cell"),
    "a short vector": (
        lines([*ROWS, [1.5, 2.5]]),
        "line 31 .* 2 numbers where the first key has 14",
    ),
    "cut JSON": (json.dumps(RESPONSE)[:-300], "is not JSON"),
    "an encoded vector": (LISTS.assign(embedding="AAAAPw==").to_csv(), "column 'embedding'"),
    "a score": (
        WIDE[["score", *NAMES[:3]]].set_axis([*["score"], *"xyz"], axis=1).to_csv(),
        "--column 'x:z' to leave out",
    ),
    "numbers as words": (word_vectors(NODES), "--column '2:15' to leave out"),
    "a class amid the keys": (
        pd.DataFrame(np.insert(KEYS, 3, np.arange(30) % 4, 1)).to_csv(header=False, index=False),
        "--column '1:3,5:15' to leave out",
    ),
    "classes of patterns": (lines(f"{i % 7},1,-1,{(-1) ** i}" for i in range(9)), "'2:4' to leave"),
    "a torn list": (lines(f"w,{row}" for row in ROWS), "neither a number nor a list"),
    "another width": ("30 9\n" + word_vectors(WORDS), "a vector has 9 numbers, but most have 14"),
    "a stray quotation mark": (
        BARE.set_axis([*NODES[:9], "<a", "b>", *NODES[11:]])
        .add_prefix("w", axis=0)
        .to_csv()
        .replace("w<", '"')
        .replace(">", '"'),
        "joins rows",
    ),
    "too wide": (lines([",".join(["0.5"] * 40_000)] * 3), "more than 16,384 numbers"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_doubt_is_refused_with_its_cause(tmp_path, name):
    content, message = REFUSED[name]
    with pytest.raises(InputError, match=message):
        load(saved(tmp_path, content))


@pytest.mark.parametrize(
    ("column", "wanted"),
    [
        ("dim_2:dim_5", [2, 3, 4, 5]),
        ("dim_1*", [1, 10, 11, 12, 13]),
        ("dim_4, dim_0", [4, 0]),
        ("4:6,dim_9", [0, 1, 2, 9]),
    ],
)
def test_columns_are_picked_by_name_range_pattern_or_number(tmp_path, column, wanted):
    assert_holds(load(saved(tmp_path, WIDE.to_csv(index=False)), column=column), KEYS[:, wanted])


def test_the_commands_take_a_column(tmp_path, command):
    path = saved(tmp_path, TWO.assign(title=list(KEYS + 1)).to_csv())
    [row] = json.loads(command("analyze -s outer --json --column title", path).out)["rows"]
    assert row["ratio"] == pytest.approx(memtui.analyze(KEYS + 1, "outer")[0].ratio, rel=1e-5)
    assert "Did you mean 'title'?" in command("recall --column titel --keys", path).complaint
    values = load(path, column="title", values_tensor="embedding").values
    np.testing.assert_allclose(values, KEYS / np.abs(KEYS).max(), rtol=1e-6)


@pytest.mark.parametrize("writer", ["csv", "tsv", "jsonl"])
def test_pyarrow_and_the_standard_library_agree(tmp_path, monkeypatch, writer):
    frame = (LISTS if writer == "jsonl" else WIDE).assign(text=[f"{t}\nmore" for t in TEXTS])
    WRITERS[writer](frame, path := tmp_path / "keys")
    plain = load(path)
    monkeypatch.setattr(tables, "ARROW_BYTES", 0)
    monkeypatch.setattr(arrow_files, "_BYTES_PER_CHUNK", 500)
    with monkeypatch.context() as patch:
        patch.delattr(tables.TableBuilder, "add_rows")
        fast = load(path)
    assert_holds(fast)
    assert (fast.labels, fast.notes) == (plain.labels, plain.notes)
    monkeypatch.setattr("memtui.sources.files.text_files.SAMPLE_ROWS", 9)
    path.write_text(path.read_text().replace(str(KEYS[20, 3]), "null"))
    with pytest.raises(InputError, match=r"line (21|42) of"):
        load(path)


@pytest.mark.parametrize(
    "kind", [pa.list_(pa.float32()), pa.list_(pa.float32(), 14), pa.large_list(pa.float64())]
)
def test_arrow_lists_of_every_kind_in_several_batches(tmp_path, monkeypatch, kind):
    monkeypatch.setattr(arrow_files, "_NUMBERS_PER_BATCH", 100)
    table = pa.table({"meta": [{"title": w} for w in WORDS], "emb": pa.array(ROWS, kind)})
    parquet.write_table(table, tmp_path / "train.parquet")
    with pa.ipc.new_stream(str(tmp_path / "data.arrow"), table.schema) as stream:
        stream.write_table(table, 8)
    for path in tmp_path.iterdir():
        assert_holds(keys := load(path))
        assert keys.labels == WORDS


@pytest.mark.parametrize(
    "content",
    [
        "30 14\n" + word_vectors(['"', "a", '"', *WORDS[6:8], *(f"w{i}" for i in range(25))]),
        "My keys\n\n\n" + WIDE.to_csv(),
        WIDE.to_csv() + "\nSource: my model\n",
    ],
    ids=["bare quotation marks", "title", "footnote"],
)
def test_pyarrow_skips_and_joins_no_rows(tmp_path, monkeypatch, content):
    monkeypatch.setattr(tables, "ARROW_BYTES", 0)
    assert_holds(load(saved(tmp_path, content)))


def test_faulty_parquet_names_the_cause(tmp_path):
    HOLED.to_parquet(path := tmp_path / "keys.parquet")
    with pytest.raises(InputError, match=r"row 30 .* an empty cell"):
        load(path)
    with pytest.raises(InputError, match="cut off"):
        load(saved(tmp_path, path.read_bytes()[:-20]))


@pytest.mark.parametrize(
    ("suffix", "dtype"),
    [("fvecs", "<f4"), ("ivecs", "<i4"), ("bvecs", "u1"), ("fbin", "<f4"), ("i8bin", "i1")],
)
def test_benchmark_vectors(tmp_path, suffix, dtype):
    matrix = np.abs(KEYS * 20).astype(dtype)
    data = b"".join(b"\x0e\0\0\0" + row.tobytes() for row in matrix)
    if suffix.endswith("bin"):
        data = np.array(matrix.shape, "<u4").tobytes() + matrix.tobytes()
    assert_holds(load(saved(tmp_path, data, f"base.{suffix}")), matrix.astype(float))
    with pytest.raises(InputError, match="cut off"):
        load(saved(tmp_path, data[:-3], f"base.{suffix}"))


@pytest.mark.parametrize("end", [b"", b"\n"])
def test_binary_word2vec(tmp_path, end):
    rows = zip(NODES, KEYS.astype("<f4"), strict=True)
    data = b"30 14\n" + b"".join(f"{word} ".encode() + row.tobytes() + end for word, row in rows)
    assert_holds(keys := load(saved(tmp_path, data, "vectors.bin")))
    assert keys.labels == NODES


@pytest.mark.parametrize("dtype", ["i1", ">i2", "i8", "bool"])
def test_whole_numbers_are_keys(tmp_path, dtype):
    patterns = (KEYS > 0 if dtype == "bool" else np.sign(KEYS)).astype(dtype)
    np.save(path := tmp_path / "patterns.npy", patterns)
    assert_holds(load(path), patterns.astype(float))


@pytest.mark.parametrize("exact_numbers", [0, 10**6])
def test_rows_of_rounding_are_dropped_with_their_labels(tmp_path, monkeypatch, exact_numbers):
    monkeypatch.setattr(keyset, "EXACT_NUMBERS", exact_numbers)
    matrix = KEYS * np.array([1, 0, 1e-20, 1e-4, *[1] * 26])[:, None]
    np.save(tmp_path / "keys.npy", matrix.astype("f4"))
    LISTS.assign(embedding=matrix.tolist()).to_csv(tmp_path / "keys.csv")
    kept = [0, *range(3, 30)]
    for name in ("keys.npy", "keys.csv"):
        assert_holds(keys := load(tmp_path / name), KEYS[kept])
        assert (keys.row_numbers.tolist(), keys.dropped_rows) == (kept, 2)
        assert "dropped 1 row of zeros but for rounding" in keys.notes
    assert keys.labels == [TEXTS[row] for row in kept]


def test_an_empty_head_does_not_stop_the_others():
    rows = memtui.analyze(np.stack([KEYS, 0 * KEYS, KEYS + 1]), "outer")
    alone = [memtui.analyze(keys, "outer")[0].ratio for keys in (KEYS, KEYS + 1)]
    assert [row.ratio for row in rows] == alone
    assert all("left out head 1" in row.geometry.notes[-1] for row in rows)
    with pytest.raises(InputError, match="every head"):
        memtui.analyze(np.zeros((2, 4, 4)))


def test_a_cache_with_tokens_first_is_not_mistaken(tmp_path):
    np.save(path := tmp_path / "cache.npy", np.stack([KEYS, KEYS + 1], axis=1)[None])
    with pytest.raises(InputError, match="--key-axis 1 for 30 keys a head, or --key-axis 2 for 2"):
        select(path)
    assert_holds(keys := load(path, key_axis=1, head=1), KEYS + 1)
    assert (keys.head, keys.place) == (1, (0, 1))
    assert len(select(path, key_axis=2)) == 30
