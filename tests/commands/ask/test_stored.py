"""The neurons at earlier tokens and the map, against a twin by hand and on real models."""

import numpy as np
import pytest

import memtui
import naive_pushes
import tiny_models
from gguf_models import converted
from memtui.commands.ask.question import AskQuestion
from memtui.errors import InputError
from memtui.sources.models.opening import open_source
from tiny_models import needs_hub

IDS = np.random.default_rng(0).integers(3, tiny_models.VOCABULARY, 20).tolist()  # past the window
TOKENS = {"answer": "id:7", "rival": "id:11"}
CLOSE = {"abs": 3e-4}  # float32, through three layers, on logits of about 5


def run_of(source, ids=IDS, **options):
    return memtui.ask(source, ids=ids, **TOKENS | options)[0].run


def figures(run):
    """Return every number that was found at the earlier tokens."""
    stored = [number for each in run.stored for number in (*each[:3], *each[4:])]
    return [*stored, *(cell for row in run.map for cell in row if cell is not None)]


@pytest.mark.slow
@pytest.mark.parametrize("without", [[], ["0.1", "1.n5@all", "0.2@4", "1.mlp@17"]])
@pytest.mark.parametrize("family", naive_pushes.LAYOUTS)
def test_every_figure_is_the_one_by_hand(uneven, family, without):
    folder = uneven(family, num_hidden_layers=3)
    run, model = run_of(folder, without=without, map=True), naive_pushes.load(folder)

    def by_hand(*more):
        hand = naive_pushes.ByHand(model, IDS, [*without, *more])
        return hand.logits[7] - hand.logits[11], *hand.probabilities[[7, 11]], hand

    effects = by_hand()[3].effects_on_margin(7, 11)
    assert [each.effect for each in run.stored] == pytest.approx(
        np.sort(effects[:, 1:-1], None)[:-11:-1], **CLOSE
    )
    for each in run.stored:
        assert each.effect == pytest.approx(effects[each.layer, each.position, each.index], **CLOSE)
        assert each.token == f"id:{IDS[each.position]}"
        assert each[5:] == pytest.approx(by_hand(str(each.address))[:3], **CLOSE)
    *together, hand = by_hand(*(str(each.address) for each in run.stored))
    assert run.without_stored[:3] == pytest.approx(together, **CLOSE)
    assert run.without_stored.likeliest == f"id:{hand.probabilities.argmax()}"
    for layer, (neurons, found) in run.effects.items():
        assert found == pytest.approx(np.take_along_axis(effects[layer], neurons, 1), **CLOSE)
        assert abs(found[:, 0]) == pytest.approx(abs(effects[layer]).max(1), **CLOSE)
    expected = [[by_hand(f"{layer}.mlp@{n}")[0] for n in range(20)] for layer in range(3)]
    assert np.array(run.map) == pytest.approx(np.array(expected), **CLOSE)
    assert run.intact_margin == pytest.approx(run_of(folder).margin, **CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "family", ["opt", "deepseek_v3", "gpt_oss", "lfm2", "mixtral", "qwen3_next", "gemma4_text"]
)
def test_in_other_layouts_a_resumed_run_gives_what_a_whole_one_does(uneven, family):
    source = open_source(uneven(family, intermediate_size=48))
    run = run_of(source, IDS[:12], map=True, top=3)
    silences = {str(each.address): each.margin_without for each in run.stored}
    for layer in run.mlp_layers:
        silences |= {f"{layer}.mlp@{n}": run.map[layer][n] for n in (0, 7, 11)}
    assert len(run.mlp_layers) == len(run.map)
    assert np.ptp([*silences.values()]) > 100 * CLOSE["abs"]
    for name, margin in silences.items():
        draft = next(AskQuestion(source=source, ids=IDS[:12], without=name, **TOKENS).drafts())
        assert draft().rows[0].run.margin == pytest.approx(margin, **CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize(
    "limit",
    [
        ("whole_prompt._MOST_SAVED", 0),
        ("whole_prompt._TOKENS_PER_BATCH", 1),
        ("attention._SCORES_PER_BLOCK", 300),
        ("layer_outputs._SHARE_OF_MEMORY", 1e-15),
        ("loading.MOST_HELD", 0),
    ],
    ids=lambda limit: limit[0],
)
def test_ways_to_save_memory_change_no_figure(uneven, limit, monkeypatch):
    folder = uneven("gemma2", num_hidden_layers=3)
    usual = figures(run_of(folder, map=True, without="0.n1@2"))
    monkeypatch.setattr(f"memtui.sources.models.{limit[0]}", limit[1])
    assert figures(run_of(folder, map=True, without="0.n1@2")) == pytest.approx(usual, **CLOSE)


@pytest.mark.slow
@pytest.mark.parametrize("most_saved", [0, 10**9])
def test_the_search_for_stored_neurons_reports_progress_and_can_be_stopped(
    uneven, most_saved, monkeypatch
):
    monkeypatch.setattr("memtui.sources.models.whole_prompt._MOST_SAVED", most_saved)
    folder = uneven("llama", num_hidden_layers=3)

    def search(report):
        listeners = []
        question = AskQuestion(source=folder, ids=IDS, **TOKENS)
        drafts = question.drafts(lambda share: [each(share) for each in listeners])
        next(drafts), next(drafts)  # the pushes, and their silences
        listeners.append(report)
        return next(drafts)().rows[0].run

    shares = []
    stored = search(shares.append).stored
    assert shares == sorted(shares)
    assert len(set(shares)) == 6  # three layers, forwards and backwards

    for limit in (shares[0], shares[-1]):

        def stop(share, limit=limit):
            if share == limit:
                raise LookupError

        with pytest.raises(LookupError):
            search(stop)
    assert search(shares.append).stored == stored


@pytest.mark.slow
def test_a_gguf_file_gives_the_figures_of_its_folder(tmp_path):
    folder = tiny_models.with_bytes(tmp_path / "folder")
    converted(folder, tmp_path / "model.gguf")
    found, expected = (
        figures(run_of(each, map=True)) for each in (tmp_path / "model.gguf", folder)
    )
    assert found == pytest.approx(expected, **CLOSE)


def test_the_map_runs_no_layer_or_token_before_a_silence(tiny_model, monkeypatch):
    source, seen = open_source(tiny_model()), []
    monkeypatch.setattr("memtui.sources.models.whole_prompt._TOKENS_PER_BATCH", 15)
    drafts = AskQuestion(source=source, ids=IDS[:5], map=True).drafts()
    next(draft for draft in drafts if draft().rows[0].run.map)
    for number, layer in enumerate(source.runner().body.layers):
        layer.mlp.register_forward_hook(
            lambda _, given, __, n=number: seen.append((n, given[0].shape[1]))
        )
    list(drafts)
    # One token tests that layers can be skipped. Each layer's cells take 5 + 4 + 3 + 2 + 1 tokens.
    assert seen == [(1, 1), (0, 15), (1, 15), (1, 15)]


@pytest.mark.parametrize("family", ["gpt2", "llama"])
def test_the_prior_is_the_last_norms_bias_whatever_the_prompt(uneven, family):
    model = naive_pushes.load(folder := uneven(family))
    rows = model.get_output_embeddings().weight
    expected = float((rows[7] - rows[11]) @ model.transformer.ln_f.bias) if family == "gpt2" else 0
    for ids in (IDS[:4], IDS[5:7]):
        assert run_of(folder, ids, top=1).prior == pytest.approx(expected, **CLOSE)


@pytest.mark.parametrize("ids", [[5], [5, 6]])
def test_a_prompt_with_no_token_in_the_middle_stores_nothing(tiny_model, ids):
    run = run_of(tiny_model(), ids, map=True)
    assert (run.stored, run.without_stored, np.shape(run.map)) == ((), None, (2, len(ids)))


def test_no_position_is_the_last_token(tiny_model):
    source = open_source(tiny_model())
    last, named, other = (
        run_of(source, without=f"0.1{at}", top=1).margin for at in ("", "@19", "@18")
    )
    assert last == named != other


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("0.n1@20", "from 0 to 19"),
        ("2.mlp@1", "layers 0, 1"),
        ("0.n1@-1", "@3 or @all"),
        ("0.1@", "@all"),
    ],
)
def test_a_silence_that_is_not_there_is_refused(tiny_model, name, fix):
    with pytest.raises(InputError, match=fix):
        run_of(tiny_model(), without=name)


def test_a_long_map_says_so_first(command, tiny_model, tmp_path, monkeypatch):
    (ids := tmp_path / "ids").write_text("5 6 7 8")
    assert command("ask --map --ids", ids, tiny_model()).err == ""
    monkeypatch.setattr("memtui.sources.models.source._OPERATIONS_A_SECOND", 1e3)
    assert "this may take about" in command("ask --map --ids", ids, tiny_model()).err
    assert command("ask --ids", ids, tiny_model()).err == ""


@pytest.mark.slow
@needs_hub
@pytest.mark.parametrize(
    ("model", "prompt", "tokens", "neurons", "together", "cells"),
    [
        (
            "openai-community/gpt2",
            "Michael Jordan plays the sport of",
            {"answer": "basketball", "rival": "football"},
            {"0.n2946@1": (0.2318, 0.2361), "4.n431@1": (0.1925, 0.2674)},
            -0.5347,
            {(7, 1): 0.0257, (6, 1): 0.0432},
        ),
        (
            "HuggingFaceTB/SmolLM2-135M-Instruct",
            "The Eiffel Tower is in",
            {"answer": "Paris", "rival": "London"},
            {"0.n1503@2": (0.3038, 5.9070), "7.n664@3": (0.2483, 6.1475)},
            4.0360,
            {(2, 2): 4.6415, (5, 3): 4.6974},
        ),
    ],
    ids=["gpt2", "SmolLM2"],
)
def test_real_models_give_the_figures_of_hooked_passes(
    model, prompt, tokens, neurons, together, cells
):
    run = memtui.ask(f"hf:{model}", prompt, map=True, **tokens)[0].run
    found = {str(each.address): (each.effect, each.margin_without) for each in run.stored}
    assert next(iter(found)) == next(iter(neurons))
    for name, expected in neurons.items():
        assert found[name] == pytest.approx(expected, abs=6e-4)
    assert run.without_stored.margin == pytest.approx(together, abs=6e-4)
    assert [run.map[layer][n] for layer, n in cells] == pytest.approx([*cells.values()], abs=6e-4)
