import json

import gguf
import numpy as np
import pytest

import gguf_models
import memtui
from gguf_models import converted, needs_llama_cpp, random_file
from memtui.commands.cache.trial import PASSAGE
from memtui.errors import InputError
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models.opening import open_source
from tiny_models import logits_of, need_models, run_eagerly, with_bytes

need_models()

IDS = np.random.default_rng(0).integers(3, 250, 40)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return with_bytes(tmp_path_factory.mktemp("model") / "bytes")


@pytest.fixture
def file(folder, tmp_path):
    return converted(folder, tmp_path / "model.gguf")


@pytest.mark.slow
@needs_llama_cpp
@pytest.mark.parametrize("architecture", gguf_models.RUN)
def test_the_model_is_the_one_that_llama_cpp_runs(tmp_path, architecture, weights_place):
    model, text = random_file(tmp_path / "model.gguf", architecture), tmp_path / "text"
    text.write_text(PASSAGE.read_text()[:600])
    gguf_models.perplexity(model, text, "-c 128 -b 128 -ctk f32 -ctv f32 -fa off")
    ids, expected = gguf_models.kept_predictions(tmp_path / "base")
    source = open_source(model)
    assert source.contexts(Prompt(text=text, tokens=128)).ids[0].tolist() == ids.tolist()
    gguf_models.assert_same_predictions(logits_of(source, ids.astype(np.int64))[64:-1], expected)


def test_a_converted_model_predicts_as_its_original(folder, file, weights_place):
    expected, _ = run_eagerly(folder, IDS)
    np.testing.assert_allclose(logits_of(open_source(file), IDS), expected, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["Q8_0", "Q5_0", "Q4_1", "BF16"])
def test_quantised_weights_are_the_files_own(tmp_path, kind, weights_place):
    reader = gguf.GGUFReader(random_file(tmp_path / "exact.gguf", "llama"))
    kind = gguf.GGMLQuantizationType[kind]
    for name in ("packed", "widened"):
        writer = gguf.GGUFWriter(tmp_path / name, "llama")
        for key, field in reader.fields.items():
            if key.startswith("llama."):
                writer.add_key_value(key, field.contents(), field.types[0])
        for tensor in reader.tensors:
            if tensor.data.ndim == 1:
                writer.add_tensor(tensor.name, tensor.data)
            elif name == "packed":
                writer.add_tensor(tensor.name, gguf.quantize(tensor.data, kind), raw_dtype=kind)
            else:
                writer.add_tensor(
                    tensor.name, gguf.dequantize(gguf.quantize(tensor.data, kind), kind)
                )
        gguf_models.finish(writer)
    packed, widened, exact = (
        logits_of(open_source(tmp_path / name), IDS) for name in ("packed", "widened", "exact.gguf")
    )
    np.testing.assert_allclose(packed, widened, atol=1e-4)
    assert abs(packed - exact).max() > 1e-3


@pytest.mark.slow
def test_every_command_takes_it_with_its_own_tokenizer_and_template(folder, file):
    for ask in (
        lambda source: [row.ratio_median for row in memtui.heads(source, ids=[*IDS, *IDS])],
        lambda source: [row.push for row in memtui.ask(source, "it is Paris", chat=True)],
        lambda source: [row.push for row in memtui.ask(source, "it is Rome")],
        lambda source: [row.error for row in memtui.cache(source, engine="llama.cpp")],
    ):
        assert ask(file) == pytest.approx(ask(folder), rel=1e-3, abs=1e-6)


@pytest.mark.parametrize("starts", [True, False])
def test_the_file_says_whether_a_text_gets_a_start_token(folder, tmp_path, starts):
    files = open_source(converted(folder, tmp_path / "model", starts=starts)).files
    assert (files.encode("it is")[0] == 1) == starts


def test_shards_are_one_model(folder, tmp_path):
    converted(folder, tmp_path / "model.gguf", split_max_tensors=8)
    first, *_, last = sorted(tmp_path.iterdir())
    expected, _ = run_eagerly(folder, IDS)
    for given in (first, last, tmp_path):
        np.testing.assert_allclose(logits_of(open_source(given), IDS), expected, atol=1e-3)
    last.unlink()
    with pytest.raises(InputError, match=f"{last.name}' is missing"):
        open_source(first)


def test_a_tensor_that_would_be_dropped_is_refused_by_name(folder, tmp_path, command):
    file = converted(folder, tmp_path / "model.gguf", more={"blk.1.attn_q.scale": np.ones(1, "f4")})
    assert "its tensor 'blk.1.attn_q.scale'" in command("heads", file).complaint


@pytest.mark.parametrize(
    ("fields", "complaint"),
    [
        ({"general.type": "adapter"}, "llama-export-lora"),
        ({"general.architecture": "clip"}, "not a causal language model"),
        ({}, "cannot read the settings"),
    ],
)
def test_other_kinds_of_file_get_one_line(tmp_path, command, fields, complaint):
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", fields.get("general.architecture", "llama"))
    if "general.type" in fields:
        writer.add_type(fields["general.type"])
    gguf_models.finish(writer)
    assert complaint in command("cache", tmp_path / "model.gguf").complaint


def test_a_download_that_was_cut_short_is_called_so(file, command):
    file.write_bytes(file.read_bytes()[:-999])
    assert "cut off" in command("cache", file).complaint


def test_on_the_hub_only_a_run_fetches_it(file, fake_hub, command):
    hub, source = fake_hub(file.parent), "hf:owner/name/model.gguf"
    assert command("cache --sizes --context 99 --bytes 1MB", source).out.endswith(
        "llama-server --hf-repo owner/name --hf-file model.gguf -fa on -ctk f16 -ctv f16"
        " --cache-ram 0 -c 99 -np 1\n"
    )
    (log := file.with_name("log")).write_text(json.dumps({"messages": [{"role": "user"}]}))
    assert "line 1 of" in command(f"cache {source} --text", log).complaint
    assert hub.fetched == []
    assert f"-m {hub.cache / 'model.gguf'} " in command("cache", source).out
    assert hub.fetched == ["model.gguf"]


@pytest.mark.parametrize(
    ("architecture", "changes", "cause"),
    [
        ("gemma3", {"rope.global.freq_base": 1e6}, "ollama's own format"),
        ("gemma3", {"vision.block_count": 2}, "ollama's own format"),
        ("granite", {"rope.scaling.finetuned": False}, "without RoPE"),
    ],
)
def test_a_file_that_would_run_as_another_model_is_refused(
    tmp_path, command, architecture, changes, cause
):
    file = random_file(tmp_path / "blob", architecture, **changes)
    assert cause in command("ask", file, "it is").complaint


def test_an_architecture_that_llama_cpp_lacks_is_not_sized(tmp_path, command):
    writer = gguf.GGUFWriter(tmp_path / "blob", "gptoss")
    writer.add_block_count(2)
    gguf_models.finish(writer)
    assert "architecture 'gptoss'" in command("cache --sizes", tmp_path / "blob").complaint


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "changes"),
    [("gemma4", {"attention.shared_kv_layers": 2.0}), ("granite", {"ssm.conv_kernel": 4})],
)
def test_settings_that_change_nothing_are_no_obstacle(tmp_path, architecture, changes):
    clean, odd = (
        memtui.cache(random_file(tmp_path / name, architecture, **own), ids=IDS, key_format="f16")
        for name, own in (("clean", {}), ("odd", changes))
    )
    assert [(row.bytes_per_token, row.error) for row in odd] == [
        (row.bytes_per_token, row.error) for row in clean
    ]


def test_a_vision_tower_beside_the_model_is_passed_over(file):
    file.with_name("mmproj-model-f16.gguf").write_bytes(b"GGUF")
    assert open_source(file.parent).place.gguf_names == ["model.gguf"]
