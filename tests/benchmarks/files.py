"""Loading large tables, against pyarrow's parsing alone. This writes 1.5 GB of scratch files."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet

from benchmarks import report

WIDTH, BLOCK = 384, 10_000
OURS = "from memtui.sources import selection", "selection.select(path)[0].load()"
# The child's own peak: getrusage would carry over its parent's.
CHILD = """
import re, sys, time, pyarrow.csv, pyarrow.json, pyarrow.parquet
{}
path, start = sys.argv[1], time.perf_counter()
{}
seconds = time.perf_counter() - start
print(seconds, re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def _cost(code, path):
    seconds, peak = subprocess.check_output(
        [sys.executable, "-c", CHILD.format(*code), path]
    ).split()
    return float(seconds), int(peak) * 1024 / 1e6


def _write_parquet(path, keys, repeats):
    vectors = pa.FixedSizeListArray.from_arrays(keys.ravel(), WIDTH).cast(pa.list_(pa.float32()))
    table = pa.table({"text": [f"note {i}" for i in range(BLOCK)], "embedding": vectors})
    with parquet.ParquetWriter(path, table.schema, use_dictionary=False) as writer:
        for _ in range(repeats // 10):
            writer.write_table(pa.concat_tables([table] * 10))


def _write_csv(path, keys, repeats):
    columns = {f"e{i}": column for i, column in enumerate(keys.T)}
    csv.write_csv(pa.table({"text": [f"note {i}" for i in range(BLOCK)], **columns}), path)
    header, _, body = path.read_bytes().partition(b"\n")
    path.write_bytes(header + b"\n" + body * repeats)


def _write_json_lines(path, keys, repeats):
    rows = enumerate(keys.astype(float).round(8).tolist())
    body = "".join(json.dumps({"text": f"note {i}", "embedding": row}) + "\n" for i, row in rows)
    path.write_text(body * repeats)


def run():
    keys = np.random.default_rng(0).standard_normal((BLOCK, WIDTH), np.float32)
    report.targets()
    for name, rows, write, peer in (
        ("Parquet", 1_000_000, _write_parquet, "pyarrow.parquet.read_table(path)"),
        ("CSV", 100_000, _write_csv, "pyarrow.csv.read_csv(path)"),
        ("JSON Lines", 100_000, _write_json_lines, "pyarrow.json.read_json(path)"),
    ):
        with tempfile.TemporaryDirectory() as folder:
            write(path := Path(folder, "keys"), keys, rows // BLOCK)
            runs = [(_cost(OURS, path), _cost(("", peer), path)) for _ in range(2)]
        (ours, peak), (theirs, _) = map(min, zip(*runs, strict=True))
        limit = 2 * rows * WIDTH * 4 / 1e6 + 300
        report.target(
            f"{rows:,} × {WIDTH} from {name}, against pyarrow",
            f"{ours:.1f} s, {ours / theirs:.2f}×, {peak:,.0f} MB",
            f"1.5×, {limit:,.0f} MB",
            ours <= 1.5 * theirs and peak <= limit,
        )
