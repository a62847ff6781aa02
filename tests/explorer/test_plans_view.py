"""The Bytes view on a model that can be run."""

import json

import pytest

import memtui
from explorer.keyboard import opened, reopened, said, screen, send, settled
from explorer.toy_model import planted, saved
from gguf_models import converted, random_file
from tiny_models import need_models, with_bytes


def data(session):
    return json.loads(session.data()[".json"])


def by_plan(rows):
    return {(row["key_format"], row["value_format"]): row for row in rows}


def pressed(session, keys):
    for key in keys.split():
        send(session, key)
        session.finish()
    return said(session)


@pytest.fixture
def served(tmp_path):
    need_models()
    return {"model": str(random_file(tmp_path / "model.gguf", "gemma3")), "view": "bytes"}


@pytest.mark.slow
def test_a_gguf_file_has_the_rows_of_cache_at_the_context(served):
    found = by_plan(data(settled(**served, context="2k"))["rows"])
    expected = memtui.cache(served["model"], context="2k", verify=False)
    assert len(found) == len(expected) == 12
    for row in expected:
        own = found[row.key_format, row.value_format]
        assert (own["cache_bytes"], own["flags"]) == (row.cache_bytes, row.flags)
        assert own["error"] == pytest.approx(row.error)


@pytest.mark.slow
def test_the_flags_follow_the_plan_the_context_and_the_engine(served):
    session = settled(**served)
    assert "-fa on -ctk f16 -ctv f16 n/N" in said(session)
    assert "-fa on -ctk q8_0 -ctv q8_0 -c 2048 -np 1" in pressed(session, "n M M")
    assert "-ctv q8_0 -c 2048 -np 1" in pressed(session, "j j l")  # vLLM does not serve GGUF
    again = reopened(session)
    again.finish()
    assert data(again) == data(session)
    assert "4,096 tokens, the model's most" in pressed(session, "M M")
    assert "-np" not in pressed(session, "m m m m")


@pytest.mark.slow
def test_v_measures_the_kl_that_cache_does_and_keeps_it(served):
    session = settled("n n", **served)
    assert "q8_0 keys and q5_1 values" in said(session) and "Press v to measure" in said(session)
    assert "at a KL of " in pressed(session, "v")
    assert "Press v to measure" in pressed(session, "n M")
    [expected] = memtui.cache(served["model"], key_format="q8_0", value_format="q5_1")
    measured = {
        plan: row["kl"] for plan, row in by_plan(data(session)["rows"]).items() if row["kl"]
    }
    assert measured == {("q8_0", "q5_1"): pytest.approx(expected.kl, rel=0.01)}


def test_the_bytes_and_flags_come_before_the_run(served):
    session = opened(**served, context=4096, key_format="q4_0")
    for _ in range(2):
        session.worker.finish([job for job in session.jobs if job != session.view.study.run_job])
    shown = screen(session)
    assert "Loading and running" in shown and "-ctk q4_0 -ctv f16 -c 4096" in shown
    assert all(row["cache_bytes"] and row["error"] is None for row in data(session)["rows"])


def test_a_capture_says_why_it_has_no_kl(tmp_path):
    session = settled(model=saved(planted(), tmp_path / "toy.safetensors"), view="bytes")
    assert "Press v" not in screen(session)
    assert "only from running the model" in pressed(session, "v")


def test_every_chat_of_a_log_counts(tmp_path):
    model = converted(with_bytes(tmp_path / "bytes", head_dim=32), tmp_path / "model.gguf")
    log = tmp_path / "log"
    roles = "user", "assistant"
    chats = [[{"role": role, "content": f"it is {n} " * 5} for role in roles] for n in range(3)]
    log.write_text("\n".join(map(json.dumps, chats)))
    session = settled("n v", model=str(model), text=str(log), view="bytes")
    assert "tokens of 3 chats" in screen(session)
    [expected] = memtui.cache(model, text=log, key_format="q8_0", value_format="q8_0")
    found = by_plan(data(session)["rows"])["q8_0", "q8_0"]
    assert (found["error"], found["kl"]) == pytest.approx((expected.error, expected.kl), rel=0.01)


def test_a_latent_cache_has_its_bytes_and_says_why_no_more(tiny_model):
    folder = tiny_model("deepseek_v3")
    session = settled(model=str(folder), engine="llama.cpp", context=100, pairs=20)
    expected = memtui.cache(folder, engine="llama.cpp", context=100)
    assert data(session)["rows"] == [row.as_dict() for row in expected]
    assert "Only the bytes are given" in screen(session)


def test_a_file_that_cannot_be_run_has_its_bytes_too(tmp_path):
    need_models()
    model = random_file(tmp_path / "model.gguf", "lfm2")
    session = settled(model=str(model), context=1000)
    assert data(session)["rows"] == [row.as_dict() for row in memtui.cache(model, context=1000)]
    assert "Only the bytes are given" in screen(session)
