"""The printed command, given to a real llama-server."""

import functools
import http.server
import re
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gguf_models
from gguf_models import needs_llama_cpp, random_file
from llama_server import serving
from tiny_models import needs_hub

pytestmark = needs_llama_cpp


def advised(command, *words):
    """Return the recommended row, the run and the printed command."""
    document = command("cache --json", *words).document
    [row] = [row for row in document["rows"] if row["recommended"]]
    return row, document["runs"][0], command("cache", *words).out.splitlines()[-1]


def assert_serves(server, row, run, room):
    caches = set(gguf_models.reported_mib(server.log))  # it also reports them for a trial fit
    assert row["cache_bytes"] / 2**20 == pytest.approx(sum(caches), abs=0.005 * len(caches))
    assert row["cache_bytes"] <= room
    slots = server.ask("/slots")
    assert [slot["n_ctx"] for slot in slots] == [-(-run["context"] // 256) * 256] * run["users"]
    assert "capping" not in server.log
    assert "prompt cache is disabled" in server.log
    assert re.search(rf"K \({row['key_format']}\):.*V \({row['value_format']}\):", server.log)


@pytest.mark.slow
@pytest.mark.parametrize("users", [1, 4])
@pytest.mark.parametrize(
    ("architecture", "context"), [("llama", "32k"), ("gemma3", "1100"), ("qwen35", "2k")]
)
def test_the_server_allocates_what_the_answer_says(tmp_path, command, architecture, context, users):
    model = random_file(tmp_path / "my model.gguf", architecture)
    asked = model, "--sizes", "--context", context, "--users", users
    room = command("cache --json", *asked).document["rows"][0]["cache_bytes"] - 1  # not for f16
    row, run, line = advised(command, *asked, "--bytes", room)
    assert (row["key_format"], row["value_format"], run["users"]) == ("q8_0", "q8_0", users)
    with serving(line) as server:
        assert_serves(server, row, run, room)
        request = {"prompt": list(range(4, 204)), "n_predict": 3, "logit_bias": [[50, 100]]}
        for _ in range(2):
            assert server.ask("/completion", request)["tokens_evaluated"] == 200
        assert "created context checkpoint" not in server.log


def test_a_revision_that_was_not_fetched_is_served_from_its_own_address(
    tmp_path, command, fake_hub, monkeypatch
):
    import huggingface_hub

    (tmp_path / "c0ffee").mkdir()
    model = random_file(tmp_path / "c0ffee/model.gguf", "llama")
    hub = fake_hub(model.parent)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as files:
        threading.Thread(target=files.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{files.server_port}"
        monkeypatch.setattr(
            huggingface_hub, "hf_hub_url", lambda _, name, revision: f"{address}/{revision}/{name}"
        )
        words = "hf:owner/name/model.gguf@v2 --sizes --context 512 --bytes 1MB"
        row, run, line = advised(command, *words.split())
        assert (hub.revisions[0], hub.fetched) == ("v2", [])
        assert f"--model-url {address}/c0ffee/model.gguf " in line
        with serving(line) as server:
            assert_serves(server, row, run, 1e6)
        files.shutdown()


@pytest.mark.slow
@needs_hub
def test_a_real_model_answers_four_users_at_once(tmp_path, command):
    from memtui.sources.models.opening import open_source

    source = open_source("hf:HuggingFaceTB/SmolLM2-135M-Instruct")
    source.files.fetch_weights(lambda _: None)
    exact, model = tmp_path / "f16.gguf", tmp_path / "model.gguf"
    gguf_models.converted(source.place.folder.path, exact, np.float16, starts=False)
    subprocess.run(["llama-quantize", exact, model, "Q4_K_M"], capture_output=True, check=True)
    words = ["--sizes", "--context", "8k", "--users", "4", "--bytes", "500MB"]
    row, run, line = advised(command, model, *words)
    capitals = {"France": "Paris", "Italy": "Rome", "Japan": "Tokyo", "Spain": "Madrid"}

    def answer(country):
        turn = {"role": "user", "content": f"What is the capital of {country}?"}
        request = {"messages": [turn], "max_tokens": 16, "temperature": 0}
        return server.ask("/v1/chat/completions", request)["choices"][0]["message"]["content"]

    with serving(line) as server, ThreadPoolExecutor(4) as users:
        assert_serves(server, row, run, 500e6)
        for capital, said in zip(capitals.values(), users.map(answer, capitals), strict=True):
            assert capital in said
