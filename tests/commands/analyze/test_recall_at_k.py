"""recall@k against exact search or a relevance file, beside a naive search and beside faiss."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import memtui
import naive
import naive_formats

_RNG = np.random.default_rng(5)
_CENTRES = _RNG.standard_normal((30, 64))
KEYS, QUERIES = (
    (_CENTRES[_RNG.integers(30, size=count)] + _RNG.standard_normal((count, 64))).astype("f4")
    for count in (900, 200)
)
FULL, ASKED = (x / np.linalg.norm(x.astype(float), axis=1, keepdims=True) for x in (KEYS, QUERIES))
SEARCH = "analyze keys.npy --query-file queries.npy --top-k 10 -s topk"
ONE_KEY = 1 / (10 * len(QUERIES))  # two nearly equal scores may change places in float32


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("keys.npy", KEYS)
    np.save("queries.npy", QUERIES)


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def best(queries, keys, count, without_self=False):
    scores = queries @ keys.T
    if without_self:
        np.fill_diagonal(scores, -np.inf)
    return np.argsort(-scores, kind="stable")[:, :count]


def shares_missed(right, returned):
    return np.array([1 - np.isin(a, b).mean() for a, b in zip(right, returned, strict=True)])


def naive_search(queries, width, name, k, rescore, without_self=False):
    stored = unit(naive_formats.rounded(unit(FULL[:, :width]).astype("f4"), name).astype(float))
    found = best(queries[:, :width], stored, rescore or k, without_self)
    if rescore:
        ranks = [best(q[None], FULL[own], k)[0] for q, own in zip(queries, found, strict=True)]
        found = np.take_along_axis(found, np.array(ranks), 1)
    return found


@pytest.mark.slow
@pytest.mark.parametrize("has_queries", [True, False])
def test_a_grid_is_recall_at_k_against_exact_search(has_queries):
    queries, given = (ASKED, {"query_file": QUERIES}) if has_queries else (FULL, {})
    grid = {"truncate": [32, "all"], "key_format": "f32,q4_0,sign", "top_k": "1,10"}
    rows = memtui.analyze(KEYS, rescore=[0, 10, 40], **grid, **given)
    assert (len(rows), {(row.store, row.truth) for row in rows}) == (36, {("topk", "exact search")})
    for row in rows:
        case = row.key_dim, row.key_format, row.top_k, row.rescore, not has_queries
        right = best(queries, FULL, row.top_k, not has_queries)
        missed = shares_missed(right, naive_search(queries, *case))
        assert row.missed_share == pytest.approx(missed.mean(), abs=ONE_KEY), case
        error = missed.std(ddof=1) / len(missed) ** 0.5
        assert row.missed_share_se == pytest.approx(error, rel=0.01), case


def test_centring_is_judged_against_the_keys_as_they_were_read():
    [row] = memtui.analyze(KEYS + 1, "topk", query_file=QUERIES + 1, center=True, top_k=10)
    keys, queries = unit(KEYS + 1.0), unit(QUERIES + 1.0)
    found = best(queries - keys.mean(axis=0), unit(keys - keys.mean(axis=0)), 10)
    wanted = shares_missed(best(queries, keys, 10), found).mean()
    assert 0 < row.missed_share == pytest.approx(wanted, abs=ONE_KEY)


@pytest.mark.parametrize("rescore", [0, 40])
def test_the_figures_are_those_of_faiss(command, rescore):
    faiss = pytest.importorskip("faiss", reason="needs the dev extra")
    keys, queries = FULL.astype("f4"), ASKED.astype("f4")

    def found(index, stored, asked):
        index.add(stored)
        rows = index.search(asked, rescore or 10)[1]
        scores = np.einsum("qnd,qd->qn", keys[rows], queries)
        return np.take_along_axis(rows, np.argsort(-scores)[:, :10], 1)

    right = found(faiss.IndexFlatIP(64), keys, queries)
    halves = faiss.IndexScalarQuantizer(
        64, faiss.ScalarQuantizer.QT_fp16, faiss.METRIC_INNER_PRODUCT
    )
    bits = [np.packbits(each > 0, axis=1) for each in (keys, queries)]
    for words, returned in {
        "f16": found(halves, keys, queries),
        "sign": found(faiss.IndexFlatIP(64), np.sign(keys), queries),
        "sign --round-queries": found(faiss.IndexBinaryFlat(64), *bits),
    }.items():
        [row] = command(f"{SEARCH} --rescore {rescore} --json --key-format {words}").document[
            "rows"
        ]
        wanted = shares_missed(right, returned).mean()
        assert row["missed_share"] == pytest.approx(wanted, abs=2 * ONE_KEY), words


def test_rescoring_is_recommended_with_its_cost_on_disk(command):
    asked = f"{SEARCH} --key-format f16,sign --rescore 0,20,100,200 --max-missed"
    rows = command(f"{asked} 0.05 --json").document["rows"]
    [best_row] = [row for row in rows if row["recommended"]]
    assert (best_row["key_format"], best_row["rescore"], best_row["bytes_per_key"]) == (
        "sign",
        100,
        10,
    )
    said = " ".join(command(f"{asked} 0.05").out.split())
    assert "keeps the full vectors on disk, at 256 bytes a key" in said
    assert "within two standard errors" not in said
    near = best_row["missed_share"] + 1.9 * best_row["missed_share_se"]
    assert "within two standard errors" in " ".join(command(f"{asked} {near}").out.split())
    assert "within two standard errors" in command(f"{asked} {near} --csv").err


def test_the_worst_queries_name_a_key_that_was_missed():
    rows = memtui.analyze(KEYS, query_file=QUERIES, key_format="sign", top_k=10, worst=5)
    right, found = best(ASKED, FULL, 10), naive_search(ASKED, 64, "sign", 10, 0)
    shares = sorted(shares_missed(right, found))[:-6:-1]
    assert [row.missed_share for row in rows] == pytest.approx(shares)
    for row in rows:
        assert row.row == next(key for key in right[row.query] if key not in found[row.query])
        assert row.rival == next(key for key in found[row.query] if key not in right[row.query])


def test_queries_go_by_position_only_with_a_reason(command):
    def truth(queries, *words):
        np.save("queries.npy", queries)
        [row] = command(SEARCH, "--json", *words).document["rows"]
        return row["truth"], row["missed_share"]

    assert truth(KEYS[::-1][:200]) == truth(KEYS[::-1], "--targets", "exact") == ("exact search", 0)
    assert truth(KEYS) == truth(KEYS[:200], "--targets", "order") == ("targets", 0)
    np.savetxt("from_one.txt", np.arange(1, 201), "%d")
    assert "seem to count from 1" in command(SEARCH, "--targets", "from_one.txt").complaint


# Query n has 1 to 3 relevant keys, and one that was judged not to be. Every fifth has no judgement.
_NEAR = best(ASKED, FULL, 15)
RELEVANT = {n: _NEAR[n, [0, 12, 5][: 1 + n % 3]] for n in range(200) if n % 5}
QRELS = pd.DataFrame(
    [
        (n + 1, 7 * row + 3, int(row in rows))
        for n, rows in RELEVANT.items()
        for row in (*rows, _NEAR[n, 14])
    ],
    columns=["query-id", "corpus-id", "score"],
)
_TREC = QRELS.assign(iteration=0)[["query-id", "iteration", "corpus-id", "score"]]
_NESTED = {
    q: dict(zip(own["corpus-id"], own["score"], strict=True))
    for q, own in QRELS.groupby("query-id")
}
BY_ID = "analyze corpus.jsonl --query-file queries.jsonl -s topk --top-k 10 --targets qrels"


@pytest.fixture
def beir():
    for name, ids, rows in (
        ("corpus", range(3, 9999, 7), KEYS),
        ("queries", range(1, 201), QUERIES),
    ):
        records = (
            {"_id": str(n), "text": f"about {n}", "embedding": x.tolist()}
            for n, x in zip(ids, rows, strict=False)
        )
        Path(f"{name}.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))


@pytest.mark.slow
@pytest.mark.parametrize(
    "saved",
    [
        QRELS.to_csv(sep="\t", index=False).encode(),
        QRELS.to_csv(sep="\t", index=False, lineterminator="\r\n").encode("utf-16"),
        QRELS.to_csv(sep=";", index=False, lineterminator="\r").encode("utf-8-sig"),
        QRELS.astype(float).to_csv(quoting=1).encode(),
        QRELS[["score", "corpus-id", "query-id"]].to_csv(index=False).encode(),
        QRELS.to_csv(sep="\t", index=False, header=False).encode() + b"\n\n",
        QRELS[QRELS.score > 0].iloc[:, :2].to_csv(index=False, header=False).encode(),
        _TREC.to_csv(sep=" ", index=False, header=False).encode(),
        _TREC.assign(iteration="Q0").to_string(index=False, header=False).encode(),
        QRELS.to_json(orient="records", lines=True).encode(),
        json.dumps(_NESTED, indent=1).encode(),
        f"Judgements,,\n{QRELS.to_csv(index=False)}# the end\n".encode(),
    ],
    ids=range(12),
)
def test_a_relevance_file_is_the_same_however_it_is_saved(command, beir, saved):
    Path("qrels").write_bytes(saved)
    [row] = command(BY_ID, "--json").document["rows"]
    wanted = shares_missed(RELEVANT.values(), _NEAR[[*RELEVANT], :10]).mean()
    assert (row["truth"], row["queries"]) == ("targets", len(RELEVANT))
    assert 0 < row["missed_share"] == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 Q0 3 1 0.9 run\n1 Q0 10 2 0.8 run\n", "is a TREC run"),
        ("1\t3\t1\n2\t10\n3\t3\t1\n", "line 2 of 'qrels'"),
        ("a\tb\tc\n1\t3\t1\n", "line 1 of 'qrels'"),
        ("1\tdoc3\t1\n2\tdoc10\t1\n", "ids such as 'doc10', and the keys have labels such as '3'"),
        ('{"query-id": 1,', "not a relevance file in JSON"),
    ],
)
def test_a_bad_relevance_file_gets_one_line(command, beir, text, cause):
    Path("qrels").write_text(text)
    assert cause in command(BY_ID).complaint


def test_every_setting_of_a_store_takes_a_list(command):
    keys, lists = naive.unit_rows(0, 60, 16), {"bias": [0, 0.2], "beta": [2, 8]}
    rows = memtui.analyze(keys, "relu2,softmax", **lists)
    alone = [("relu2", "bias"), ("softmax", "beta")]
    assert [row.as_dict() for row in rows] == [
        memtui.analyze(keys, store, **{name: value})[0].as_dict()
        for store, name in alone
        for value in lists[name]
    ]
    asked = "analyze keys.npy -s relu2 --bias 0,0.2"
    assert "relu2, bias 0.2" in command(asked).out
    Path("then.json").write_text(command(asked, "--json").out)
    assert command(f"{asked} --baseline then.json --max-growth 1").status == 0
