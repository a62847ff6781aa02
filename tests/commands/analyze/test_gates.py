"""A checkpoint beside its baseline: what is gone, what moved, and what cannot be compared."""

import json
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

import memtui
import naive
from memtui.sources.selection import Selection

LAYERS = [naive.unit_rows(seed, 48, 16) + np.float32(0.25) for seed in range(3)]
RANDOM = naive.unit_rows(9, 48, 16)
FEWER = LAYERS[2] * (np.arange(48) < 20)[:, None]
FORMS = ["", "--json", "--csv"]


def checkpoint(name, layers, prefix="model."):
    Path(name).mkdir()
    weights = {
        f"{prefix}layers.{n}.mlp.gate_proj.weight": x.astype("f4") for n, x in enumerate(layers)
    }
    save_file(weights, f"{name}/model.safetensors")
    return name


@pytest.fixture(autouse=True)
def earlier(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("old.json").write_text(command("analyze --json", checkpoint("old", LAYERS)).out)
    np.save("keys.npy", naive.unit_rows(0, 60, 32))


def cosines(now, then):
    lengths = np.linalg.norm(now.astype(float), axis=1) * np.linalg.norm(then.astype(float), axis=1)
    return np.sum(now.astype(float) * then, axis=1) / np.where(lengths > 0, lengths, 1)


LOSSES = {
    "a layer": (
        LAYERS[:2],
        "",
        "layers.2.mlp.gate_proj.weight, which the baseline had, is missing",
    ),
    "a layer among those named": (LAYERS[:2], "--layer 1:2", "is missing"),
    "the layer that is named": (LAYERS[:2], "--layer 2", "is missing"),
    "all of a layer's rows": ([*LAYERS[:2], 0 * FEWER], "", "layers.2.mlp.gate_proj.weight"),
    "most of its rows": (
        [*LAYERS[:2], FEWER],
        "",
        "20 keys that are not zero, and the baseline had 48",
    ),
    "dimensions": ([x[:, :12] for x in LAYERS], "", "d_k = 12, and the baseline had 16"),
}


@pytest.mark.slow
@pytest.mark.parametrize("baseline", ["old", "old.json"])
@pytest.mark.parametrize("gate", ["--max-growth 9", "--max-ratio 99"])
@pytest.mark.parametrize("loss", LOSSES)
def test_any_gate_fails_on_what_is_gone(command, loss, gate, baseline):
    layers, picks, message = LOSSES[loss]
    asked = f"analyze {checkpoint('new', layers)} {picks} --baseline {baseline}"
    for form in FORMS:
        run = command(f"{asked} {gate} {form}")
        assert (run.status, message in run.err) == (1, True)
    ungated = command(asked)
    said = "1 missing" if "is missing" in message else message
    assert (ungated.status, said in " ".join(ungated.out.split())) == (0, True)


@pytest.mark.parametrize("baseline", ["old", "old.json"])
def test_what_was_not_asked_for_is_not_missed(command, baseline):
    short = checkpoint("short", LAYERS[:2], "transformer.")
    for picks in ("--layer 0:1", "--layer 1 -s softmax"):
        assert command(f"analyze {short} {picks} --baseline {baseline} --max-growth 1").status == 0
    assert (
        "layer 7 has no MLP" in command(f"analyze old --layer 1,7 --baseline {baseline}").complaint
    )


def test_change_is_one_less_the_mean_cosine():
    moved = [LAYERS[0], LAYERS[1] + 0.3 * RANDOM, FEWER]
    rows = memtui.analyze(checkpoint("new", moved), "relu2", baseline="old")
    each = [1 - cosines(now, then) for now, then in zip(moved, LAYERS, strict=True)]
    assert [row.change for row in rows] == pytest.approx(np.mean(each, axis=1), abs=1e-7)
    assert (rows[0].change, rows[0].most_moved) == (0, ())
    assert [key.row for key in rows[1].most_moved] == np.argsort(-each[1])[:10].tolist()
    assert [key.row for key in rows[2].most_moved] == list(range(20, 30))
    assert [row.ratio_before for row in rows] == [r.ratio for r in memtui.analyze("old", "relu2")]


def test_rows_that_are_zero_on_both_sides_have_not_changed():
    assert memtui.analyze(FEWER, "relu2", baseline=2 * FEWER)[0].change == 0


def test_keys_are_compared_by_their_labels():
    frame = pd.DataFrame({"text": [f"word{i}" for i in range(48)], "vector": RANDOM.tolist()})
    frame.to_csv("then.csv", index=False)
    frame[:0:-1].to_csv("now.csv", index=False)
    [row] = memtui.analyze("now.csv", "relu2", baseline="then.csv")
    assert (row.change, row.most_moved) == (1 / 48, ((0, "word0", 1),))


@pytest.mark.parametrize("form", FORMS)
def test_a_layer_that_was_reset_fails_on_its_change(command, form):
    asked = f"analyze {checkpoint('reset', [LAYERS[0], RANDOM, LAYERS[2]])} --baseline old {form}"
    assert "as if it had been replaced" in command(f"{asked} --max-growth 1").err  # its ratio fell
    run = command(f"{asked} --max-change 0.1")
    assert (run.status, run.err.count("--max-change"), "layers.1" in run.err) == (1, 1, True)
    assert form or "layer 1 moved most" in run.out
    assert command(f"analyze old --baseline old --max-change 0 {form}").status == 0


def test_the_figure_has_both_checkpoints_and_what_moved(command):
    pytest.importorskip("matplotlib", reason="needs the plot extra")
    new = checkpoint("new", [LAYERS[0], RANDOM, LAYERS[2]])
    assert command(f"analyze {new} --baseline old --figure both.svg").status == 0
    drawn = Path("both.svg").read_text("utf-8")
    assert all(
        text in drawn for text in ("the baseline", ">now<", "Change by layer", "layer 1 row")
    )


def test_one_layer_of_each_is_held_at_a_time(monkeypatch):
    held, most, load = weakref.WeakSet(), [], Selection.load

    def counted(*given):
        held.add(keys := load(*given))
        most.append(len(held))
        return keys

    monkeypatch.setattr(Selection, "load", counted)
    memtui.analyze("old", baseline="old")
    assert most == [1, 2] * 3


OTHER_SETTINGS = [
    "--beta 2",
    "--beta-rule logn",
    "--bias 0.1",
    "--top-k 3",
    "--key-format q8_0",
    "--value-format q8_0",
    "--truncate 8",
    "--transpose",
    "--query-file keys.npy",
]


@pytest.mark.parametrize("other", OTHER_SETTINGS)
def test_a_gate_refuses_a_baseline_of_other_settings(command, other):
    asked = "analyze keys.npy -s softmax,relu2,topk"
    for then, now in ((other, ""), ("", other)):
        Path("then.json").write_text(command(f"{asked} {then} --json").out)
        compared = f"{asked} --baseline then.json"
        assert "the baseline was measured" in command(f"{compared} {now} --max-growth 9").complaint
        assert command(f"{compared} {then} --max-growth 1").status == 0
        assert "Note: the baseline was measured" in command(f"{compared} {now}").out


def test_a_setting_of_another_store_or_a_longer_list_is_no_difference(command):
    made = command("analyze keys.npy -s softmax,relu2 --beta 2 --key-format f16,sign --json")
    Path("then.json").write_text(made.out)
    run = command("analyze keys.npy -s relu2 --key-format sign --baseline then.json --max-growth 1")
    assert (run.status, run.err) == (0, "")


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.encode("utf-16"),
        lambda text: text.encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), sort_keys=True).encode(),
    ],
)
def test_a_baseline_is_the_same_however_it_was_saved(command, resave):
    Path("again").write_bytes(resave(Path("old.json").read_text()))
    assert command("analyze old --baseline again --max-growth 1").status == 0


def test_what_cannot_be_a_baseline_gets_one_line(command):
    Path("old.csv").write_text(command("analyze old --csv").out)
    Path("cut.json").write_text(Path("old.json").read_text()[:-50])
    for words, message in {
        "--baseline old.csv": "is not a baseline",
        "--baseline cut.json": "is not a baseline",
        "--baseline older": "in the baseline, 'older' does not exist",
        "--baseline keys.npy": "no row of",
        "--baseline old.json --max-change 0.1": "give the earlier checkpoint",
        "--max-change 0.1": "add --baseline",
    }.items():
        assert message in command(f"analyze old {words}").complaint
