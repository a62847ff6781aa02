"""A real model's keys. This downloads distilgpt2."""

import functools
import tracemalloc

import numpy as np
from safetensors.numpy import load_file

import memtui
from benchmarks import peers, report
from benchmarks.experiments import command
from memtui.sources.checkpoints.hub import Repository
from memtui_kernels.draw import Stream, draw


def _against_numpy(name, keys, values):
    ours = functools.partial(memtui.analyze, keys, values=values)
    contenders = [
        functools.partial(peers.numpy_analysis, keys, values, block) for block in (64, 256, 1024)
    ]
    theirs = contenders[0]()
    for row in ours():
        np.testing.assert_allclose([row.ratio, row.ratio_values or 0], theirs[row.store], rtol=1e-3)
    fast, *slow = report.best_times(ours, *contenders)
    report.target(
        f"one layer, {name}, against blocked NumPy",
        f"{report.ms(fast)}, {min(slow) / fast:.2f}×",
        "2×",
        min(slow) / fast >= 2,
    )


def _one_store(name, keys, values, wanted):
    ours = functools.partial(memtui.analyze, keys, "relu2", values=values)
    peer = functools.partial(peers.numpy_relu2_analysis, keys, values)
    [row] = ours()
    for symmetric in (False, True):
        *figures, histogram = peer(512, symmetric)
        found = row.ratio, row.ratio_values or 0, row.effective_rank, row.max_cosine
        np.testing.assert_allclose(found, figures, rtol=1e-3)
        assert np.abs(histogram - row.geometry.cosine_histogram).sum() < histogram.sum() / 1000
    scores = np.empty((len(keys), len(keys)), np.float32)

    def products():
        np.matmul(keys, keys.T, out=scores)  # NumPy knows to use BLAS's symmetric product
        return values is None or scores @ values

    blocks = (256, 512, 1024)
    contenders = [functools.partial(peer, b, both) for both in (False, True) for b in blocks]
    fast, bare, *slow = report.best_times(ours, products, *contenders)
    blocked, mirrored = min(slow[: len(blocks)]) / fast, min(slow[len(blocks) :]) / fast
    report.target(
        f"relu2, 5,000 keys of 768, {name}, against blocked NumPy",
        f"{report.ms(fast)}, {blocked:.2f}×; {mirrored:.2f}× if NumPy too scores each pair once;"
        f" BLAS's products alone take {report.ms(bare)}",
        f"{wanted}×",
        blocked >= wanted,
    )


def one_store():
    keys, values = (draw(Stream(768, seed, 0, 0), 0, 5000) for seed in (0, 1))
    _one_store("alone", keys, None, 1.5)
    _one_store("with values", keys, values, 1.15)


def search_grid():
    """Twelve ways to store 100,000 keys of 384."""
    keys = draw(Stream(384, 0, 0, 0), 0, 100_000)
    queries = keys[:1000] + 3.5 * draw(Stream(384, 1, 0, 0), 0, 1000)
    widths, formats = (384, 256, 128), ("f32", "q8_0", "q4_0", "sign")
    asked = {"query_file": queries, "truncate": widths, "key_format": formats, "top_k": 10}
    ours = functools.partial(memtui.analyze, keys, targets="order", **asked)
    peer = functools.partial(peers.numpy_search_grid, keys, queries, widths, formats, 10)
    np.testing.assert_allclose([row.missed_share for row in ours()], peer(4096), atol=0.0021)
    contenders = [functools.partial(peer, block) for block in (512, 2048, 8192)]
    fast, *slow = report.best_times(ours, *contenders, rounds=3)
    report.target(
        "a grid of twelve on 100,000 × 384, 1,000 queries, against blocked NumPy",
        f"{fast:.2f} s, {min(slow) / fast:.2f}×",
        "1.3×",
        min(slow) / fast >= 1.3,
    )
    tracemalloc.start()
    ours()
    held = tracemalloc.get_traced_memory()[1] / keys.nbytes
    tracemalloc.stop()
    report.target("its peak memory, in copies of the keys", f"{held:.2f}", "2", held <= 2)


def run():
    folder = Repository("hf:distilbert/distilgpt2", ["config.json", "model.safetensors"]).path
    tensors = load_file(folder / "model.safetensors")
    keys, values = (tensors[f"transformer.h.0.mlp.{name}.weight"] for name in ("c_fc", "c_proj"))
    report.targets()
    one_store()
    search_grid()
    _against_numpy("keys alone", np.ascontiguousarray(keys.T), None)
    _against_numpy("with its values", np.ascontiguousarray(keys.T), values)
    seconds, _ = command(f"analyze {folder} --layer 0", repeats=3)
    report.target("`analyze --layer 0`, with its values", f"{seconds:.1f} s", "3 s", seconds <= 3)
    seconds, peak = command(f"analyze {folder} --tensor transformer.wte.weight", repeats=2)
    report.target(
        "`analyze` of the 50,257 × 768 embedding",
        f"{seconds:.1f} s, {peak:.0f} MB",
        "10 s, 600 MB",
        seconds <= 10 and peak <= 600,
    )
    rows = draw(Stream(128, 0, 0, 0), 0, 500_000)
    few, many = report.best_times(
        *(functools.partial(memtui.analyze, rows[:count]) for count in (50_000, 500_000))
    )
    report.target(
        "sampled, 500,000 rows against 50,000", f"{many / few:.1f}×", "10×", many / few <= 10
    )
