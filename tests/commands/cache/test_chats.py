"""`cache`, `heads` and `ask` on a log of chats."""

import json

import numpy as np
import pytest

import memtui
from memtui.errors import InputError
from memtui.sources.captures import replies
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models.opening import open_source
from naive_formats import rounded_in_cache
from naive_predictions import naive_log_chances
from tiny_models import with_bytes

TEMPLATE = (
    "<s>{% for m in messages %}{{ m.role }}:{{ '\\n' + m.content }}</s>{% endfor %}"
    "{% if add_generation_prompt %}assistant:{{ '\\n' }}{% endif %}"
)
TALKS = [
    [("system", "it is " * 9), ("user", "Paris"), ("assistant", "it is Paris, é")],
    [("user", "Rome"), ("assistant", "is it Rome?"), ("user", "no"), ("assistant", "it is Rome")],
]
PLAN = {"key_format": "fp8_e5m2", "value_format": "f32"}


def written(path, *talks):
    records = ({"messages": [{"role": r, "content": text} for r, text in talk]} for talk in talks)
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder = with_bytes(tmp_path_factory.mktemp("model") / "bytes")
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    return folder


@pytest.fixture
def log(tmp_path):
    return written(tmp_path / "chats.jsonl", *TALKS)


def ids_and_replies(source, talk):
    """The conversation's ids, and the positions that predict one of the assistant's."""
    ids, positions = [1], []
    for role, text in talk:
        ids += source.files.encode(f"{role}:\n", True)
        own = source.files.encode(f"{text}</s>", True)
        positions += range(len(ids) - 1, len(ids) + len(own) - 1) if role == "assistant" else []
        ids += own
    return ids, positions


@pytest.mark.slow
def test_the_kl_is_over_the_assistants_tokens(model, log, weights_place, command):
    source, kls, tokens = open_source(model), [], 0
    for talk in TALKS:
        ids, positions = ids_and_replies(source, talk)
        true, changed = (
            naive_log_chances(model, ids, keys, positions=positions)
            for keys in (None, lambda k: rounded_in_cache(k, "fp8_e5m2"))
        )
        kls, tokens = [*kls, *(np.exp(true) * (true - changed)).sum(1)], tokens + len(ids)
    [row] = memtui.cache(source, text=log, verify=True, **PLAN)
    assert row.kl == pytest.approx(np.mean(kls), rel=0.02)
    assert (row.run.input, row.run.conversations) == ("chats", 2)
    assert (row.run.tokens, row.run.scored_tokens) == (tokens, len(kls))
    said = " ".join(command("cache --text", log, model).out.split())
    assert f"on {tokens} tokens in 2 conversations" in said
    assert f"the assistant's {len(kls)} tokens" in said


@pytest.mark.parametrize("saver", [memtui.cache, memtui.heads])
def test_the_errors_are_over_the_replies_in_a_saved_capture_too(model, log, tmp_path, saver):
    from safetensors.numpy import load_file, save_file

    [live] = memtui.cache(model, text=written(log, TALKS[1]), **PLAN)
    saver(model, text=log, save=tmp_path / "run")
    [saved] = memtui.cache(tmp_path / "run", **PLAN)
    assert (saved.error, saved.run.scored_tokens) == (live.error, live.run.scored_tokens)
    # A capture with only the last reply's queries has them all in its second half.
    ids, positions = ids_and_replies(open_source(model), TALKS[1])
    late = [n for n in positions if n >= len(ids) // 2]
    assert 0 < len(late) < len(positions) == live.run.scored_tokens
    tensors = load_file(tmp_path / "run")
    for name in tensors:
        if name.endswith(("queries", "positions", "targets")):
            tensors[name] = tensors[name].take(late, axis=tensors[name].ndim // 2)
    errors = []
    for more in ({}, {"replies": json.dumps(positions)}):
        save_file(tensors, tmp_path / "late", {"memtui_capture": "1"} | more)
        errors.append(memtui.cache(tmp_path / "late", **PLAN)[0].error)
    assert errors[0] == errors[1] != live.error


def test_a_long_system_prompt_does_not_crowd_the_replies_out(model, log, monkeypatch):
    monkeypatch.setattr(replies, "ENOUGH_REPLY_TOKENS", 50)
    source, found = open_source(model), []
    for system in ("it", "it is " * 40):
        written(log, *[[("system", system), *TALKS[0][1:]]] * 20)
        contexts = source.contexts(Prompt(text=log, needs_replies=True))
        found.append(sum(map(len, contexts.replies)))
    assert 50 <= found[0] == found[1] < 60
    monkeypatch.setattr(replies, "MOST_TOKENS", 20)  # less than one system prompt
    contexts = source.contexts(Prompt(text=log, needs_replies=True))
    assert list(map(len, contexts.replies)) == [found[0] // 7]


def test_tokens_bounds_what_is_run(model, log):
    [row] = memtui.cache(model, text=written(log, *TALKS * 9), tokens=180, **PLAN)
    assert (row.run.tokens, row.run.conversations) == (180, 4)
    assert row.run.notes == ("The log has more conversations; --tokens takes more of them.",)
    alone = open_source(model).capture(Prompt(text=log), needs_targets=False)
    assert (alone.others, alone.notes) == ((), ("This is the first of the log's conversations.",))


PICTURE = [("user", [{"type": "image_url"}]), ("assistant", "Rome")]
TOO_LONG = [("user", "it is " * 99), ("assistant", "Rome")]


@pytest.mark.parametrize(
    ("talk", "options", "cause"),
    [
        (TALKS[0][:2], "", "the log has no reply"),
        (TALKS[0], "--tokens 20", "leaves no room for its reply in --tokens 20"),
        (TOO_LONG, "", "leaves no room for its reply in a context of 128"),
        (PICTURE, "", "has content of the kind 'image_url'"),
    ],
)
def test_with_no_reply_to_score_nothing_is_recommended(model, log, command, talk, options, cause):
    written(log, talk)
    for more, status in (("", 0), ("--max-kl 1", 1), ("--context 99 --bytes 1GB", 1)):
        words = f"cache {options} {more} --text", log, model
        run = command(*words)
        assert (run.status, run.out.startswith("No plan is recommended")) == (status, True)
        assert cause in " ".join(run.out.split())
        assert not any(row["recommended"] for row in command(*words, "--json").document["rows"])


@pytest.mark.slow
def test_conversations_that_cannot_be_scored_are_counted(model, log):
    [clean] = memtui.cache(model, text=log, **PLAN)
    [row] = memtui.cache(model, text=written(log, PICTURE, TOO_LONG, TALKS[0][:2], *TALKS), **PLAN)
    assert (row.error, row.run.conversations) == (clean.error, 2)
    assert [note.partition(" is ")[0] for note in row.run.notes] == ["1 conversation"] * 3


def test_other_json_is_read_as_text_and_says_so(model, tmp_path):
    (path := tmp_path / "settings.json").write_text('{"from it": "is Paris"}')
    [row] = memtui.cache(model, text=path, **PLAN)
    assert (row.run.input, "read as plain text" in row.run.notes[0]) == ("text", True)


def test_ask_answers_one_conversation(model, log, command):
    assert "has several conversations" in command("ask --text", log, model).complaint
    assert memtui.ask(model, text=written(log, TALKS[1][:1])) == memtui.ask(
        model, "Rome", chat=True
    )
    started = memtui.ask(model, text=written(log, TALKS[1][:2]))
    assert started == memtui.ask(model, "user:\nRome</s>assistant:\nis it Rome?")
    assert "image_url" in command("ask --text", written(log, PICTURE), model).complaint


def test_a_template_that_is_missing_or_objects_names_the_line(model, tiny_model, log, command):
    said = command("cache --text", log, tiny_model(tokenizer=True)).complaint
    assert "has no chat template for the chats in" in said
    assert "one conversation" in command("cache --save run --text", log, model).complaint
    source = open_source(model)
    strict = "{% if messages[0].role == 'user' %}{{ raise_exception('no system') }}{% endif %}x"
    source.files.tokenizer().chat_template = strict
    with pytest.raises(InputError, match=r"refuses line 2 of .* \(no system\)"):
        memtui.cache(source, text=log)
