import json
import shlex
import subprocess
import sys

import numpy as np
import pytest

import gguf_models
import memtui
from gguf_models import needs_llama_cpp, random_file
from memtui.commands.cache.trial import PASSAGE
from memtui.errors import InputError
from tiny_models import FAMILIES, MORE_FAMILIES, WINDOW, need_models

EXACT = {"key_format": "f32", "value_format": "f32"}
SMOLLM2 = {"model_type": "llama", "num_hidden_layers": 30, "hidden_size": 576}
SMOLLM2 |= {"num_attention_heads": 9, "num_key_value_heads": 3, "max_position_embeddings": 8192}
IDS = np.random.default_rng(0).integers(3, 96, 64).tolist()


@pytest.fixture
def described(tmp_path):
    """A folder with only a config.json."""

    def folder(**changes):
        need_models()
        (tmp_path / "config.json").write_text(json.dumps(SMOLLM2 | changes))
        return tmp_path

    return folder


@pytest.fixture
def file(tmp_path):
    return random_file(tmp_path / "my model.gguf", "llama")


def numbers_in_its_cache(folder, length):
    import torch
    import transformers

    from memtui.sources.models.quiet import quietly

    with quietly(), torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder)
        cache = model(torch.tensor([IDS[:length]]), use_cache=True).past_key_values
    count = 0
    for layer in cache.layers:
        for name in ("keys", "values", "conv_states", "recurrent_states"):
            held = getattr(layer, name, None)
            for tensor in held.values() if isinstance(held, dict) else [held]:
                count += 0 if tensor is None else tensor.numel()
        if getattr(layer, "is_sliding", False) and length >= WINDOW:
            # Between steps, it has dropped the oldest token that the last step saw.
            count += (layer.keys.numel() + layer.values.numel()) // (WINDOW - 1)
    return count


@pytest.mark.slow
@pytest.mark.parametrize("family", [*FAMILIES, *MORE_FAMILIES])
def test_the_bytes_are_those_of_transformers_own_cache(tiny_model, tmp_path, family):
    folder = tiny_model(family)
    for length in (5, 64):
        [row] = memtui.cache(folder, sizes=True, context=length, **EXACT)
        assert row.cache_bytes == 4 * numbers_in_its_cache(folder, length)
    [run] = memtui.cache(folder, ids=IDS, verify=False, context=64, **EXACT)
    memtui.heads(folder, pairs=20, save=tmp_path / "capture")
    [captured] = memtui.cache(tmp_path / "capture", context=64, **EXACT)
    assert run.cache_bytes == captured.cache_bytes == row.cache_bytes == 64 * row.bytes_per_token


@pytest.mark.slow
@needs_llama_cpp
@pytest.mark.parametrize("architecture", gguf_models.RUN | gguf_models.ONLY_SIZED)
def test_the_bytes_are_those_that_llama_cpp_allocates(tmp_path, architecture):
    model, text = random_file(tmp_path / "model.gguf", architecture), tmp_path / "text"
    text.write_text(PASSAGE.read_text())
    [row] = memtui.cache(model, sizes=True, context=1100, key_format="q8_0", value_format="q8_0")
    sizes = gguf_models.reported_mib(gguf_models.perplexity(model, text, f"{row.flags} -b 1100 -v"))
    caches = set(sizes)  # it also reports them for a trial fit
    assert row.cache_bytes / 2**20 == pytest.approx(sum(caches), abs=0.005 * len(caches))


def test_smollm2_needs_what_llama_cpp_b9222_reported(described):
    plan = {"engine": "llama.cpp", "key_format": "q5_0", "value_format": "q4_0"}
    [row] = memtui.cache(described(), sizes=True, context=2048, **plan)
    assert round(row.cache_bytes / 2**20, 2) == 14.06
    assert row.flags == "-fa on -ctk q5_0 -ctv q4_0 -c 2048 -np 1"
    assert (row.error, row.kl, row.run.input, row.run.tokens) == (None, None, None, 0)


@pytest.mark.parametrize(
    ("family", "engine", "tokens"),
    [
        ("mistral", None, 1000),
        ("mistral", "llama.cpp", 5120),
        ("phi3", "llama.cpp", 5120),
        ("starcoder2", "llama.cpp", 5120),
        ("gemma2", "llama.cpp", (1536 + 5120) // 2),
    ],
)
def test_a_window_counts_only_where_the_engine_uses_it(described, family, engine, tokens):
    folder = described(model_type=family, sliding_window=1000, head_dim=64)
    [row] = memtui.cache(folder, sizes=True, context=5000, engine=engine, key_format="f16")
    assert row.cache_bytes == 23_040 * tokens
    assert any("whole context" in note for note in row.run.notes) == (tokens == 5120)


@pytest.mark.parametrize("architecture", ["llama", "gemma4", "qwen35"])
def test_max_context_is_the_longest_that_fits(tmp_path, architecture):
    model = random_file(tmp_path / "model.gguf", architecture, context_length=10**6)
    for row in memtui.cache(model, sizes=True, bytes="3MB", users=2):
        plan = {"key_format": row.key_format, "value_format": row.value_format, "users": 2}
        at, over = (
            memtui.cache(model, sizes=True, context=row.max_context + more, **plan)[0].cache_bytes
            for more in (0, 1)
        )
        assert at <= 3e6 < over


def test_a_cache_that_stops_growing_fits_the_models_own_context(described):
    folder = described(model_type="mistral", sliding_window=10)
    assert {row.max_context for row in memtui.cache(folder, sizes=True, bytes="1GB")} == {8192}


def test_sizes_of_a_gguf_file_need_no_pytorch(file):
    script = (
        "import sys; sys.modules['torch'] = sys.modules['transformers'] = None;"
        "from memtui.cli.main import main; main()"
    )
    words = ["cache", file, "--sizes", "--context", "2k", "--bytes", "1.2MB"]
    lines = subprocess.check_output([sys.executable, "-c", script, *words], text=True).splitlines()
    assert lines[0].startswith("Use q8_0 keys and values: 1.11 MB for 2,048 tokens")
    flags = "-fa on -ctk q8_0 -ctv q8_0 --cache-ram 0 -c 2048 -np 1"
    assert shlex.split(lines[-1]) == ["llama-server", "-m", str(file), *flags.split()]


@pytest.mark.slow
def test_sizes_of_a_config_leave_stderr_alone(described):
    script = "import sys, memtui; memtui.cache(sys.argv[1], sizes=True)"
    run = subprocess.run([sys.executable, "-c", script, described()], capture_output=True)
    assert (run.returncode, run.stderr) == (0, b"")


@pytest.mark.slow
def test_the_least_harmful_plan_that_fits_is_recommended(file, weights_place):
    need_models()
    asked = {"context": 2048, "bytes": "800kB", "tokens": 200, "backend": "cpu"}
    every, few = (memtui.cache(file, verify=verify, **asked) for verify in (True, None))
    fitting = [row for row in every if row.cache_bytes <= 800_000]
    assert 2 < len(fitting) < len(every)
    [best] = [row for row in few if row.recommended]
    assert best.cache_bytes <= 800_000
    assert best.kl == pytest.approx(min(row.kl for row in fitting), rel=0.02)
    assert sum(row.kl is not None for row in few) < len(fitting)
    assert not any(row.recommended for row in memtui.cache(file, max_kl=best.kl / 2, **asked))


def test_with_only_bytes_the_flags_keep_to_them(file, command):
    need_models()
    whole = {"bytes": "2.5MB", "tokens": 200, "max_kl": 100}  # the model's 4,096 tokens, as q8_0
    [best] = [row for row in memtui.cache(file, **whole) if row.recommended]
    assert best.flags == "-fa on -ctk q8_0 -ctv q8_0 --cache-ram 0 -c 4096 -np 1"
    [best] = [row for row in memtui.cache(file, **whole | {"bytes": "600kB"}) if row.recommended]
    assert best.flags == "-fa on -ctk q4_0 -ctv q4_0 --cache-ram 0 -c 2048 -np 1"


def test_the_first_sentences_say_what_the_answer_lacks(file, command):
    need_models()
    said = " ".join(command("cache --tokens 40 --context 5k --bytes 1GB", file).out.split())
    opening = said.partition("my model.gguf")[0]
    assert "from only 20 tokens, too few to choose by" in opening
    assert opening.startswith("The model's context is 4,096 tokens, so this answer is for that")


def test_bytes_that_hold_nothing_are_refused_with_keep_too(tiny_model, command):
    run = command("cache --keep 0.5 --pairs 20 --bytes 2", tiny_model())
    assert "2 B holds no cache" in run.complaint


def test_a_config_without_weights_has_its_bytes(described):
    for source in (described(), described() / "config.json"):
        [row] = memtui.cache(source, key_format="f16")
        assert (row.bytes_per_token, row.error) == (23_040, None)
        assert "has no weights" in row.run.notes[0]


def test_a_failed_download_is_called_so(file, command):
    file.write_text("<html>Not found</html>")
    assert "is not GGUF; download it again" in command("cache", file).complaint


def test_where_nothing_fits_nothing_is_run(described, command):
    words = "cache --engine llama.cpp --context 8k --users 4 --bytes"
    run = command(words, "100MB", described())
    assert run.status == 1
    assert " ".join(run.out.split()).startswith(
        "No plan holds 4 users with 8,192 tokens each in 100 MB. The smallest, q4_0/q4_0, needs"
        " 212 MB, and fits 4 users with 3,840 tokens each in that room."
    )
    assert "needs just over that" in " ".join(command(words, "212MB", described()).out.split())


def test_context_that_will_not_be_served_is_not_paid_for(described):
    rows = memtui.cache(described(), sizes=True, engine="llama.cpp", context="32k", bytes="300MB")
    [best] = [row for row in rows if row.recommended]
    assert (best.key_format, best.cache_bytes, best.run.context) == ("f16", 8192 * 23_040, 8192)
    assert best.flags.endswith(" -c 8192 -np 1")


def test_four_users_need_what_llama_cpp_b9222_reported(described):
    plan = {"engine": "llama.cpp", "key_format": "q5_1", "value_format": "q5_1", "users": 4}
    for context in ("8k", None):
        [row] = memtui.cache(described(), sizes=True, context=context, **plan)
        assert (row.cache_bytes / 2**20, row.flags[-14:]) == (270, "-c 32768 -np 4")


def test_sizes_alone_recommend_a_pair_for_the_back_end(described, command):
    words = "cache --sizes --engine llama.cpp --context 8k --bytes 75MB"
    usual, on_a_cpu = (
        command(f"{words} {more}", described()).out for more in ("", "--backend cpu")
    )
    assert usual.startswith("Use q4_0 keys and values") and on_a_cpu.startswith("Use q5_1 keys and")
    assert "With --backend cpu, the larger q5_1/q5_1 fits too: 70.8 MB.\n" in usual
    assert "is for llama.cpp" in command("cache --sizes --backend cpu", described()).complaint


@pytest.mark.slow
def test_a_window_that_llama_cpp_may_or_may_not_use_is_refused(described, command):
    folder = described(model_type="novel", sliding_window=100)
    assert "window of 'novel'" in command("cache --sizes --engine llama.cpp", folder).complaint


def test_what_cannot_be_simulated_has_its_bytes_and_says_so(tiny_model, tmp_path, command):
    for source, cause in (
        (tiny_model("deepseek_v3"), "caches a latent vector"),
        (random_file(tmp_path / "model.gguf", "lfm2"), "an architecture, lfm2,"),
        (tiny_model("opt"), "channel order for 'opt'"),
    ):
        document = command("cache --engine llama.cpp --context 99 --json", source).document
        assert all(row["cache_bytes"] and row["error"] is None for row in document["rows"])
        assert cause in document["runs"][0]["notes"][0]
        assert cause in command("cache --engine llama.cpp --max-kl 0.1", source).complaint


def test_a_family_that_transformers_does_not_know_has_bytes_too(described):
    latent = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128}
    folder = described(
        model_type="novel", auto_map={"AutoModel": "own.M"}, v_head_dim=128, **latent
    )
    [row] = memtui.cache(folder, key_format="f16")
    assert row.bytes_per_token == 30 * 576 * 2
    assert "needs its own code" in row.run.notes[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "deepseek_v32"}, "'indexed_attention' layers"),
        ({"model_type": "novel", "mamba_d_state": 16}, "'mamba_d_state'"),
        ({"model_type": "novel", "num_attention_heads": None}, "none of the usual settings"),
    ],
)
def test_a_cache_of_an_unknown_kind_is_not_guessed_at(described, command, changes, cause):
    assert cause in command("cache --sizes", described(**changes)).complaint


def test_a_count_that_transformers_cache_contradicts_is_refused(described, monkeypatch):
    from memtui.sources.cache_layout import Shape

    folder = described()
    monkeypatch.setattr(
        "memtui.sources.models.layouts._shape", lambda n, *_: Shape(n, 9, 64, 64, 0)
    )
    with pytest.raises(InputError, match="other keys and values than its settings suggest"):
        memtui.cache(folder, sizes=True)


@pytest.mark.parametrize(
    ("kind", "own"), [("bfloat16", "bfloat16"), ("float16", "float16"), ("float32", "bfloat16")]
)
def test_vllms_flags_fix_the_type_and_the_bytes(described, kind, own):
    first, *_ = memtui.cache(described(dtype=kind), sizes=True, engine="vllm", context=100, users=3)
    size = (3 * 2 + 1) * 64 * 23_040  # two blocks for each user, and one that vLLM holds back
    assert (first.key_format, first.cache_bytes) == (own.replace("loat", ""), size)
    assert first.flags == (
        f"--kv-cache-dtype auto --dtype {own} --block-size 64 --kv-cache-memory-bytes {size}"
        " --max-num-seqs 3 --max-model-len 100"
    )


def test_vllm_serves_the_commit_that_was_read(described, fake_hub, command):
    (described() / "model.safetensors").touch()
    fake_hub(described())
    out = command("cache hf:owner/name@v2 --sizes --engine vllm --context 99 --bytes 1GB").out
    assert out.splitlines()[-1].startswith("vllm serve owner/name --revision c0ffee --kv-cache")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma3_text"}, "sliding windows"),
        ({"model_type": "minicpm3"}, "latent attention"),
        ({"model_type": "qwen3_next"}, "recurrent layers"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2.0}}, "dynamic RoPE"),
        ({"quantization_config": {"kv_cache_scheme": {"num_bits": 8}}}, "calibrated cache scales"),
    ],
)
def test_vllms_other_layouts_are_refused_by_name(described, command, changes, cause):
    assert cause in command("cache --sizes --engine vllm", described(**changes)).complaint


@pytest.mark.parametrize("method", ["awq", "compressed-tensors"])
def test_weights_that_cannot_be_unpacked_are_named(described, command, method):
    folder = described(quantization_config={"quant_method": method})
    (folder / "model.safetensors").touch()
    assert f"quantised with '{method}'" in command("heads", folder).complaint


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--sizes --verify", "--verify has no effect"),
        ("--sizes --text chats.jsonl", "--text has no effect"),
        ("--context 0", "from 1 to"),
        ("--sizes --bytes 2", "as in --bytes 2GB"),
        ("--bytes plenty", "such as 64kB"),
        ("--sizes --users 257", "at most 256 users"),
        ("--sizes --engine vllm", "needs a plugin"),
        ("--sizes --key-format fp8_e4m3", "llama.cpp has no fp8_e4m3"),
    ],
)
def test_bad_questions_get_one_line(file, command, options, words):
    assert words in command(f"cache {options}", file).complaint


def test_sizes_have_a_figure_and_csv(file, command, tmp_path):
    run = command("cache --sizes --context 1k --csv --figure", tmp_path / "sizes.svg", file)
    assert run.out.splitlines()[1].endswith(",1048576,")
    assert "q4_0/q4_0" in (tmp_path / "sizes.svg").read_text()
