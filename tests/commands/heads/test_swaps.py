import json
import math

import numpy as np
import pytest

import memtui
import naive
import naive_heads
from commands.heads.test_heads import REFERENCE_IDS, needs_hub
from explorer import toy_model as toys
from memtui.commands.heads import report
from memtui.commands.heads.swaps import Swap
from memtui.errors import InputError
from memtui.experiments.settings import Settings
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models.opening import open_source
from memtui.stores.weighing import by_query
from naive_heads import LAYERS, random_tensors, saved

NORMALISED = ("softmax", "window", "topk")
SETTINGS = [
    ("outer", {"decay": 0.9}),
    ("relu2", {"bias": 0.5}),
    ("taylor3", {"beta": 0.1}),
    ("relu3", {"beta": 2.0, "center": True}),
    ("softmax", {"beta": 0.9}),
    ("softmax", {"beta_rule": "su", "ref_length": 20}),
    ("taylor4", {"beta_rule": "logn", "ref_length": 20}),
    ("window", {"window": 60, "sinks": 30, "beta_rule": "yarn", "ref_length": 9}),
    ("window", {"window": 120, "sinks": 0}),
    ("topk", {"top_k": 90, "beta": 0.5}),
    ("delta", {"lr": 0.5, "decay": 0.95}),
    ("lstsq", {"center": True}),
    ("softmax", {"key_format": "fp8_e4m3", "value_format": "bf16"}),
    ("relu2", {"key_format": "sign", "value_format": "fp8_e5m2"}),
    ("topk", {"top_k": 90, "key_format": "fp8_e5m2", "value_format": "sign"}),
    ("lstsq", {"key_format": "bf16", "value_format": "fp8_e5m2"}),
]


def check(row, tensors, store, **given):
    """A float32 score of up to 300 is off by 3e-5, and its exponential by as much again."""
    ratios, weight, pooled, error = naive_heads.figures(tensors, row.head, store, **given)
    expected = np.median(ratios), np.mean(ratios >= 1), weight, pooled
    found = row.ratio_median, row.failed_share, row.weight, row.ratio
    assert found == pytest.approx(expected, rel=3e-4), row.store
    assert row.error == (pytest.approx(error, rel=3e-4, abs=1e-5) if store in NORMALISED else None)
    leads = naive_heads.right_values(tensors, row.head, store, **given)
    assert np.mean(leads > 3e-4) <= row.top1 <= np.mean(leads > -3e-4), row.store


@pytest.mark.parametrize("kind", LAYERS)
def test_every_store_matches_the_reference(tmp_path, kind):
    tensors = random_tensors(0, **LAYERS[kind])
    rows = memtui.heads(saved(tmp_path, tensors), store=naive.STORES, top_k=40, head=3)
    assert [row.store for row in rows] == naive.STORES
    for row in rows:
        check(row, tensors, row.store, top_k=40)
        assert (row.ratio_median_model, row.top1_model) == (rows[3].ratio_median, rows[3].top1)


@pytest.mark.parametrize("kind", ["window", "soft cap", "sinks"])
@pytest.mark.parametrize(("store", "given"), SETTINGS, ids=str)
def test_every_setting_matches_the_reference(tmp_path, kind, store, given):
    tensors = random_tensors(1, **LAYERS[kind])
    [row] = memtui.heads(saved(tmp_path, tensors), store=store, head=1, **given)
    check(row, tensors, store, **given)
    assert {name: getattr(row, name) for name in given} == given


@pytest.mark.parametrize(("store", "given"), SETTINGS, ids=str)
def test_one_querys_weights_match_the_reference(tmp_path, store, given):
    tensors = random_tensors(2, **LAYERS["window"], **LAYERS["sinks"])
    capture, settings = open_source(saved(tmp_path, tensors)).capture(Prompt()), dict(given)
    center = settings.pop("center", False)
    swap = Swap.of(Settings.of(store, **settings), center)
    problem = swap.changed(capture.problem(capture.layer(2), 1), None)
    expected = naive_heads.weights(tensors, 1, store, **given)[tensors["targets"] >= 0]
    for index in (problem.mask.last.argmin(), 5, problem.mask.last.argmax()):
        found = swap.store.shares(problem.asking(slice(index, index + 1)))
        assert naive.relative_error(found, expected[index]) < 1e-4


@pytest.mark.parametrize("kind", ["repeats", "low rank", "one huge key", "zeros"])
@pytest.mark.parametrize("extras", [{}, {"window": 30}], ids=["whole", "window"])
def test_lstsq_follows_keys_of_any_rank_and_size(tmp_path, kind, extras):
    tensors = random_tensors(0, **extras)
    keys = tensors["layers.2.keys"]
    if kind == "repeats":
        keys[:, :60] = np.tile(keys[:, :4], (1, 15, 1))
    elif kind == "low rank":
        keys[:, :, 7:] = 0
    elif kind == "one huge key":
        keys[:, 0] *= 1e3
    else:
        keys[:, :20] = 0
    capture = open_source(saved(tmp_path, tensors)).capture(Prompt())
    problem, asked = capture.problem(capture.layer(2), 0), tensors["targets"] >= 0
    values = tensors["layers.2.values"][0]
    found = Settings.of("lstsq").store.recall(problem).outputs(values[problem.targets])
    expected = naive_heads.weights(tensors, 0, "lstsq")[asked] @ values
    assert naive.relative_error(found, expected) < 1e-6


def test_a_users_sigma_may_span_hundreds_of_orders_of_magnitude(tmp_path):
    tensors = random_tensors(0, sharpness=60.0)
    path, own = saved(tmp_path, tensors), memtui.Store("exp", lambda s: math.exp(s))
    mine, softmax = memtui.heads(path, store=[own, "softmax"], head=0)
    check(mine, tensors, math.exp)
    assert mine.ratio_median == pytest.approx(softmax.ratio_median, rel=3e-4)
    with pytest.raises(InputError, match=r"'exp' gives inf at a score of \d"):
        memtui.heads(path, store=own, beta=5)
    with pytest.raises(InputError, match="'arc' gives nan at a score of"):
        memtui.heads(path, store=memtui.Store("arc", lambda s: math.sqrt(1 - s * s)))


def test_a_query_whose_every_weight_is_zero_fails(tmp_path, command):
    tensors = random_tensors(0)
    tensors["layers.2.keys"] = np.abs(tensors["layers.2.keys"])
    tensors["layers.2.queries"] = -np.abs(tensors["layers.2.queries"])
    path = saved(tmp_path, tensors)
    for row in memtui.heads(path, store=["relu", "relu3"]):
        assert (row.ratio, row.ratio_median, row.failed_share) == (math.inf, math.inf, 1)
    said = " ".join(command("heads -s relu --head 0", path).out.split())
    assert "finds the right value 0% of the time, with no signal at all" in said
    assert command("heads -s relu --json", path).document["rows"][0]["failed_share"] == 1


def test_all_the_sigmas_share_one_pass(tmp_path, monkeypatch):
    passes, begin = [], by_query.QueryPass

    def counted(sigmas, keys, values, *rest, **more):
        passes.extend([] if values is None else [len(sigmas)])  # None searches the values
        return begin(sigmas, keys, values, *rest, **more)

    monkeypatch.setattr(by_query, "QueryPass", counted)
    memtui.heads(saved(tmp_path, random_tensors(0)), store="ladder", head=0)
    assert passes == [9]


def test_state_is_a_matrix_or_every_key_and_value_that_is_kept(tmp_path):
    tensors = random_tensors(0, widths=(32, 64))
    stores, path = ["outer", "softmax", "window"], saved(tmp_path, tensors)
    rows = memtui.heads(path, store=stores, head=0)
    each, tokens = 4 * (32 + 64), rows[0].memories
    assert [row.state_bytes for row in rows] == [4 * 32 * 64, each * tokens, each * 36]
    [row] = memtui.heads(path, key_format="q8_0", value_format="f16", head=0)
    assert row.state_bytes == (34 + 2 * 64) * tokens


@pytest.fixture
def toy(tmp_path):
    return toys.saved(toys.planted(), tmp_path / "toy.safetensors")


def test_the_answer_has_a_sentence_for_each_store_and_both_cautions(toy, command):
    text = command("heads -s outer,softmax,topk,window --top-k 100 --window 8", toy).out
    said = " ".join(text.split())
    assert said.startswith("As trained, 2 of 12 heads recall")
    for sentence in (
        "With outer, the 2 heads that recall find the right value 28% of the time",
        "With topk 100, the 2 heads that recall find the right value 100% of the time (100% as"
        " trained), but the store drops no key that a head sees",
        "With window 8+4, the 2 heads that recall find the right value 5% of the time",
        "best first softmax 1.2 2.0 topk 100 1.2 2.0 Output error by layer",
        "a capture cannot be run",
        "a swap without training",
        "a shift of all its scores",
    ):
        assert sentence in said
    assert max(map(len, text.splitlines())) <= 80
    run = command("heads -s outer,delta --lr 0.5 --center --json", toy)
    assert "a swap without training" in command("heads -s relu2 --csv", toy).err
    assert [r.as_dict() for r in memtui.heads(**run.document["settings"])] == run.document["rows"]
    assert "without training" not in command("heads -s softmax", toy).out


def test_no_verdict_goes_beyond_what_was_measured(toy, command):
    def said(words):
        return " ".join(command(f"heads {words}", toy).out.split())

    assert "Output error by layer" not in said("-s window --window 70 --head 0:1")
    assert "can take" not in said("-s window --window 8")
    assert "every target of this input is inside the window" in said("-s window --window 40")
    assert "inside the window" not in said("-s window --window 39")
    assert "a shift" not in said("-s window")


def test_a_chart_names_its_head_and_what_is_off_its_scale(toy):
    chart = report.chart(memtui.heads(toy, store=["window", "topk", "relu"], window=8))
    assert chart.labels == ["as trained", "window 8+4 (reaches ∞)", "topk 1 (reaches 0)", "relu"]
    assert chart.y_label.endswith("head 1.2")


def test_a_head_that_was_lost_leads_the_table_beside_a_baseline(toy, tmp_path, command):
    (old := tmp_path / "old.json").write_text(command("heads --json", toy).out)
    (capture := toys.planted()).layer(1).queries[2] *= -1
    text = command("heads --baseline", old, toys.saved(capture, tmp_path / "new")).out
    assert text.partition("growth\n")[2].startswith("head 1.2 ")


def test_several_lengths_draw_the_ladder(monkeypatch, command):
    monkeypatch.setattr("memtui.commands.heads.answer.open_source", lambda *_: toys.ToyModel())
    text = command("heads toy -s outer,relu3,softmax --pairs 10,20,40").out
    chart = text.partition("against tokens")[2].partition("by the tokens")[0]
    assert all(f" {store}" in chart for store in ("outer", "relu3", "softmax"))


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--top-k 3", "--top-k is not used by softmax"),
        ("-s lstsq --beta 2", "--beta is not used by lstsq"),
        ("-s rleu2", "relu2"),
        ("--key-format q4_0", "32"),
    ],
)
def test_bad_input_gets_one_line(toy, command, words, message):
    assert message in command(f"heads {words}", toy).complaint


def test_a_gate_compares_each_store_with_its_own_earlier_row(toy, tmp_path, command):
    document, old = command("heads -s relu2,outer --json", toy).document, tmp_path / "old.json"
    old.write_text(json.dumps(document))
    gate = f"--max-growth 1.01 --baseline {old}"
    assert command(f"heads -s outer,relu2 {gate}", toy).status == 0
    assert "--center" in command(f"heads -s relu2 --center {gate}", toy).complaint
    document["rows"][12]["ratio_median"] /= 2
    old.write_text(json.dumps(document))
    run = command(f"heads -s outer,relu2 {gate}", toy)
    assert (run.status, "head 1.2 with relu2" in run.err) == (1, True)


@pytest.mark.slow
@needs_hub
def test_distilgpt2_gives_the_reference_ladder(tmp_path):
    """From float64 NumPy on Transformers' own queries, keys and values."""
    memtui.heads("hf:distilbert/distilgpt2", ids=REFERENCE_IDS, save=(path := tmp_path / "run"))
    for store, (*medians, failed) in {
        "outer": (77.986, 10.941, 12.773, 1),
        "taylor3": (57.846, 8.4057, 5.2116, 1),
        "delta": (17.967, 25.728, 12.424, 1),
        "lstsq": (6.2914, 6.7905, 5.1613, 1),
        "relu": (0.90835, 14.548, 2.6700, 0.4372),
        "relu2": (0.26796, 4.5151, 0.83428, 0.0402),
        "relu3": (0.095817, 1.7574, 0.37804, 0.0101),
        "softmax": (0.0039829, 0.0039829, 0.10385, 0.0101),
    }.items():
        rows = [
            memtui.heads(path, store=store, layer=layer, head=head, center=center)[0]
            for layer, head, center in ((3, 10, False), (3, 10, True), (4, 9, False))
        ]
        assert [row.ratio_median for row in rows] == pytest.approx(medians, rel=2e-4)
        assert rows[0].failed_share == pytest.approx(failed, abs=5e-5)
    rows = memtui.heads(path, store=["topk", "window"], top_k=8, layer=3, head=10)
    assert [row.error for row in rows] == pytest.approx([0.0088537, 0.99935], rel=2e-4)
