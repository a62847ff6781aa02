"""RoPE's frequencies and the longest context, as each engine has them."""

import json

import numpy as np
import pytest

import gguf_models
import memtui
from gguf_models import needs_llama_cpp, random_file
from memtui.commands.cache.trial import PASSAGE
from memtui.errors import InputError
from memtui.sources.captures.prompts import Prompt, Serving
from memtui.sources.models.opening import open_source
from tiny_models import build, logits_of, need_models, run_eagerly

need_models()

IDS = np.random.default_rng(0).integers(3, 96, 30)
SHORT, LONG = [1.0, 1.5, 2.0, 2.5], [3.0, 5.0, 7.0, 9.0]


def phi3(folder, short=SHORT):
    rope = {"rope_type": "longrope", "short_factor": short, "long_factor": LONG}
    sizes = {"intermediate_size": 48, "original_max_position_embeddings": 32}
    return build(folder, "phi3", rope_parameters=rope, **sizes)


@pytest.mark.slow
@needs_llama_cpp
@pytest.mark.parametrize("context", [256, 257])
def test_phi3_has_the_factors_that_llama_cpp_takes_for_the_context(tmp_path, context):
    original = {"rope.scaling.original_context_length": 300}
    model, text = random_file(tmp_path / "model.gguf", "phi3", **original), tmp_path / "text"
    text.write_text(PASSAGE.read_text())
    gguf_models.perplexity(model, text, f"-c {context} -b {context} -ctk f32 -ctv f32 -fa off")
    ids, expected = gguf_models.kept_predictions(tmp_path / "base")
    source, ids = open_source(model), ids.astype(np.int64)
    assert_same = gguf_models.assert_same_predictions
    assert_same(logits_of(source, ids)[128:-1], expected)
    # A shorter input has the same factors, if it is served in that context.
    source.capture(Prompt(ids=ids[:200], serving=Serving(None, context)), needs_targets=False)
    assert_same(logits_of(source, ids[:200])[128:], expected[:72])


@pytest.mark.slow
def test_a_folder_takes_its_long_factors_for_a_long_context(tmp_path):
    folder, always_long = phi3(tmp_path / "model"), phi3(tmp_path / "twin", LONG)
    source = open_source(folder)
    for context, twin in ((128, always_long), (32, folder), (None, folder)):
        source.capture(Prompt(ids=IDS, serving=Serving(None, context)), needs_targets=False)
        np.testing.assert_allclose(logits_of(source, IDS), run_eagerly(twin, IDS)[0], atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("options", "is_long"),
    [
        ({}, False),
        ({"context": 32}, False),
        ({"context": 33}, True),
        ({"engine": "vllm"}, False),
        ({"engine": "vllm", "users": 2}, True),
        ({"engine": "llama.cpp"}, True),
        ({"bytes": "1MB"}, True),
    ],
)
def test_cache_measures_the_factors_that_its_flags_give(tmp_path, options, is_long):
    [row], [long] = (
        memtui.cache(folder, ids=IDS, key_format="bf16", verify=False, **options)
        for folder in (phi3(tmp_path / "model"), phi3(tmp_path / "twin", LONG))
    )
    assert (row.error == pytest.approx(long.error, rel=1e-4)) == is_long


def test_plans_on_both_sides_of_the_switch_need_a_context(tmp_path):
    with pytest.raises(InputError, match=r"above 32 tokens.*add --context"):
        memtui.cache(phi3(tmp_path / "model"), ids=IDS, key_format="f32,f16", bytes="10kB")


@pytest.mark.parametrize(
    ("rope", "contexts"),
    [
        ({"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 128}, [512, 128, 128]),
        ({"type": "linear", "factor": 2.0}, [256, 128, 256]),
        (None, [128, 128, 128]),
    ],
)
def test_the_context_is_the_longest_that_the_engine_serves(tmp_path, rope, contexts):
    folder = build(tmp_path / "model", "llama", head_dim=32)
    config = json.loads((folder / "config.json").read_text())
    del config["rope_parameters"]
    (folder / "config.json").write_text(json.dumps(config | {"rope_scaling": rope}))
    memtui.heads(folder, ids=[3, 4] * (contexts[0] // 2), save=tmp_path / "capture")
    for source in (folder, tmp_path / "capture"):
        runs = (
            memtui.cache(source, sizes=True, context="32k", engine=engine)[0].run
            for engine in (None, "llama.cpp", "vllm")
        )
        assert [run.context for run in runs] == contexts
