import math

import numpy as np
import pytest

import memtui
import naive
from memtui.sources.selection import select
from memtui.stores.weighing import by_query
from tiny_models import needs_hub


@pytest.fixture
def keys():
    rng = np.random.default_rng(0)
    rows = (rng.standard_normal((300, 24)) + 0.4) * rng.uniform(0.1, 9, (300, 1))
    rows[250] = 3 * rows[17] + rng.normal(0, 0.01, 24)
    return rows


def unit(rows):
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def reference(store, rows, values=None):
    return naive.signal_and_noise(store, unit(rows), values, unit(rows), np.arange(len(rows)))


@pytest.mark.slow
def test_every_figure_matches_the_reference(keys):
    values = np.random.default_rng(1).standard_normal((300, 10)) * 1e30
    before, rows = keys.copy(), memtui.analyze(keys, "all", values=values, center=True, whiten=True)
    assert np.array_equal(keys, before)
    assert {row.store for row in rows} == set(naive.STORES) - {"delta", "window"}
    centred, white = (
        unit(keys) - unit(keys).mean(axis=0),
        np.linalg.svd(unit(keys), full_matrices=False)[0],
    )
    cosines = (unit(keys) @ unit(keys).T)[~np.eye(300, dtype=bool)]
    spectrum = np.linalg.eigvalsh(unit(keys).T @ unit(keys))
    for row in rows[:-1]:  # to topk, in float32, the near twins are a tie
        signal, noise = reference(row.store, keys)
        expected = {
            "ratio": naive.pooled(signal, noise),
            "ratio_median": np.median(noise / signal),
            "failed_share": np.mean(noise >= signal),
            "ratio_values": naive.pooled(*reference(row.store, keys, values)),
            "ratio_centered": naive.pooled(*reference(row.store, centred)),
            "ratio_whitened": naive.pooled(*reference(row.store, white)),
            "mean_cosine": cosines.mean(),
            "max_cosine": cosines.max(),
            "effective_rank": spectrum.sum() ** 2 / np.sum(spectrum**2),
        }
        assert {name: getattr(row, name) for name in expected} == pytest.approx(expected, rel=1e-4)
        assert row.store == "lstsq" or row.capacity == pytest.approx(
            1 + 299 / expected["ratio"] ** 2, rel=1e-4
        )
        assert (row.sampled, row.ratio_se) == (False, 0)
    assert rows[0].geometry.closest_pairs[0][:2] == (17, 250)
    assert memtui.analyze(keys, "relu")[0].effective_rank == pytest.approx(
        rows[0].effective_rank, rel=1e-5
    )


def test_zero_rows_are_dropped_and_duplicates_kept(keys):
    keys[[0, 5]], keys[9] = 0, keys[200] * 2
    [row] = memtui.analyze(keys, "relu2", values=np.ones((300, 1)))
    assert (row.memories, row.dropped_rows, row.duplicate_rows) == (298, 2, 1)
    assert [pair[:2] for pair in row.geometry.closest_pairs[:2]] == [(9, 200), (17, 250)]


def test_a_large_matrix_is_sampled_and_says_so(keys, monkeypatch, command, tmp_path):
    keys = np.vstack([keys, naive.unit_rows(3, 2700, 24)])
    monkeypatch.setattr(by_query, "BUDGET", 1e6)
    [exact] = memtui.analyze(keys, "outer", exact=True)
    samples = [memtui.analyze(keys, "outer", seed=seed)[0] for seed in range(30)]
    assert (exact.sampled, samples[0].sampled, samples[0].queries) == (False, True, 256)
    strays = [(sample.ratio - exact.ratio) / sample.ratio_se for sample in samples]
    assert abs(np.std(strays) - 1) < 3.5 / math.sqrt(2 * 30)
    assert abs(np.mean(strays)) < 3.5 / math.sqrt(30)
    np.save(tmp_path / "keys.npy", keys)
    assert "256 sampled queries" in " ".join(command("analyze", tmp_path / "keys.npy").out.split())


@pytest.mark.slow
def test_recall_sweep_and_capacity_take_the_same_keys(keys):
    for analysed in memtui.analyze(keys, "softmax,lstsq"):
        *subsets, whole = memtui.sweep(analysed.store, keys=keys, trials=64)
        assert (whole.memories, whole.ratio, whole.theory) == (
            300,
            pytest.approx(analysed.ratio),
            None,
        )
        assert [row.memories for row in subsets] == [4, 8, 16, 32, 64, 128, 256]
    [outer], part = (
        memtui.analyze(keys, "outer"),
        memtui.measure(keys=keys, memories=100, trials=64),
    )
    assert abs(part.ratio - outer.ratio * math.sqrt(99 / 299)) < 3.7 * part.ratio_se
    assert memtui.capacity("outer", keys=keys)[0].capacity == pytest.approx(outer.capacity)
    noisy = memtui.measure(keys=keys, similarity=0.999, top1=True, trials=64)
    assert abs(noisy.ratio - outer.ratio) < 3.7 * noisy.ratio_se


@pytest.mark.parametrize("shape", [(2, 2), (5, 40), (3, 20, 4)])
@pytest.mark.parametrize("fill", [np.ones, lambda shape: np.random.default_rng(0).random(shape)])
def test_degenerate_keys_give_a_report(command, tmp_path, shape, fill):
    np.save(path := tmp_path / "keys.npy", fill(shape))
    text = command("analyze --center --whiten --ascii", path)
    assert (text.status, text.err) == (0, "")
    assert f"M = {shape[-2]} keys of d_k = {shape[-1]}" in text.out
    assert "nan" not in text.out.split()
    document = command("analyze --json", path).document
    assert memtui.analyze(**document["settings"])[0].ratio == document["rows"][0]["ratio"]


def test_a_users_names_stay_text(command, tmp_path, keys):
    from safetensors.numpy import save_file

    name = "=[bold]x\x1b[2J\n,é"
    save_file({name: keys}, path := tmp_path / "keys.safetensors")
    for words in ("analyze", "analyze --list", "recall --keys"):
        assert "=[bold]x\\x1b[2J\\n,é" in command(words, path).out
    assert (
        command("analyze --csv", path).out.splitlines()[1].startswith('"\'=[bold]x\\x1b[2J\\n,é",')
    )
    assert command("analyze --json", path).document["rows"][0]["tensor"] == name
    assert command("analyze --ascii", path).out.isascii()
    assert "\x1b" not in command("--keys", path).out


@needs_hub
def test_distilgpt2_gives_the_reference_figures():
    outer, relu2, softmax = memtui.analyze(
        "hf:distilbert/distilgpt2", "outer,relu2,softmax", layer=0
    )
    assert (outer.memories, outer.key_dim) == (3072, 768)
    assert (
        round(outer.mean_cosine, 5),
        round(outer.max_cosine, 5),
        round(outer.effective_rank, 2),
    ) == (0.0331, 0.95462, 277.82)
    assert (round(outer.ratio, 4), round(outer.capacity), outer.capacity_random) == (
        3.1714,
        306,
        769,
    )
    assert (round(relu2.ratio, 4), round(relu2.capacity, -1), relu2.capacity_random) == (
        0.4331,
        16_370,
        394_241,
    )
    assert (round(softmax.ratio, 5), round(softmax.ratio_median, 10)) == (0.01556, 1.1e-9)
    assert [selection.layer for selection in select("hf:distilbert/distilgpt2")] == list(range(6))


def test_lstsq_gets_no_capacity_from_keys_that_fare_very_differently():
    keys = naive.unit_rows(0, 2000, 64)
    assert memtui.analyze(keys, "lstsq")[0].capacity == pytest.approx(128, rel=0.01)
    keys[63:] = keys[63]
    assert memtui.analyze(keys, "lstsq")[0].capacity is None
