"""A grid of formats with its truth, beside faiss building and searching the same three indexes.

Run it with OPENBLAS_CORETYPE unset, so that faiss gets the BLAS kernels of its own choice.
"""

import numpy as np

import memtui
from benchmarks import report

KEYS, WIDTH, QUERIES, K = 100_000, 384, 1000, 10


def _with_faiss(keys, queries):
    import faiss

    keys, queries = keys.copy(), queries.copy()
    faiss.normalize_L2(keys)
    faiss.normalize_L2(queries)
    found = []
    for kind in ("Flat", "SQ8"):
        index = faiss.index_factory(WIDTH, kind, faiss.METRIC_INNER_PRODUCT)
        index.train(keys)
        index.add(keys)
        found.append(index.search(queries, K)[1])
    binary = faiss.IndexBinaryFlat(WIDTH)
    binary.add(np.packbits(keys > 0, axis=1))
    return [*found, binary.search(np.packbits(queries > 0, axis=1), K)[1]]


def run():
    rng = np.random.default_rng(0)
    keys, queries = (rng.standard_normal((n, WIDTH), np.float32) for n in (KEYS, QUERIES))

    def with_memtui():
        formats = "f32,q8_0,sign"
        rows = memtui.analyze(keys, query_file=queries, key_format=formats, top_k=K, exact=True)
        assert [row.queries for row in rows] == [QUERIES] * 3

    with_memtui()  # the first call may compile
    ours, theirs = report.best_times(with_memtui, lambda: _with_faiss(keys, queries), rounds=3)
    report.targets()
    report.target(
        f"f32, q8_0 and sign on {KEYS:,} × {WIDTH}, against faiss's Flat, SQ8 and binary",
        f"{ours:.2f} s against {theirs:.2f} s, {ours / theirs:.2f}×",
        "0.67×",
        ours <= theirs * 2 / 3,
    )
