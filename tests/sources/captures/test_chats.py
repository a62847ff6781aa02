import json

import numpy as np
import pytest

import memtui
from memtui.errors import InputError
from memtui.sources.captures.chats import read_chats
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models import open_source
from tiny_models import with_bytes

TALKS = [
    [("system", "it is"), ("user", "Paris is it\nRome is it"), ("assistant", "it is Paris, é")],
    [("user", "Rome"), ("assistant", "is it Rome? it is\u2028Rome")],
]
TURNS = [[{"role": role, "content": text} for role, text in talk] for talk in TALKS]
RECORDS = [{"id": n, "messages": turns} for n, turns in enumerate(TURNS)]
_SHARED = {"system": "system", "user": "human", "assistant": "gpt"}
SHAREGPT = [
    {"conversations": [{"from": _SHARED[r], "value": t} for r, t in talk]} for talk in TALKS
]
IN_PARTS = [
    {"messages": [{"role": r, "content": [{"type": "text", "text": t}]} for r, t in talk]}
    for talk in TALKS
]


def lines(records, **options):
    return "".join(json.dumps(record, **options) + "\n" for record in records)


@pytest.mark.parametrize(
    "text",
    [
        lines(RECORDS),
        lines(RECORDS, ensure_ascii=False).replace("\n", "\n\n"),
        lines(RECORDS, indent=2),
        json.dumps(RECORDS, indent=1),
        json.dumps({"data": RECORDS}),
        lines(TURNS),
        json.dumps(TURNS),
        lines({"custom_id": "a", "body": record} for record in RECORDS),
        lines(IN_PARTS),
        lines(
            {"request": {"messages": asked}, "response": {"choices": [{"message": reply}]}}
            for *asked, reply in TURNS
        ),
        lines([{"system": "it is", "messages": TURNS[0][1:]}, RECORDS[1]]),
        lines({"messages": [turn | {"tool_calls": None} for turn in each]} for each in TURNS),
        json.dumps(SHAREGPT),
        lines(SHAREGPT),
        f"// exported\n# by hand\n{lines(RECORDS)}",
        f"```json\n{json.dumps(RECORDS, indent=1)}\n```",
        lines(RECORDS).replace('"user"', '" User "'),
    ],
)
def test_a_log_is_the_same_however_it_is_saved(text):
    found = read_chats("log", text)
    assert [[(t["role"], t["content"]) for t in chat.turns] for chat in found] == TALKS
    assert not any("tool_calls" in turn for chat in found for turn in chat.turns)


@pytest.mark.parametrize("text", ['Say "messages": [1]', '{"name": "x"}', "[1] Smith, 2020", "{x}"])
def test_other_text_is_no_log(text):
    assert read_chats("log", text) is None


def test_a_tools_arguments_are_parsed_for_the_template():
    call = {"function": {"name": "look", "arguments": '{"at": 1}'}}
    record = {"messages": [{"role": "assistant", "content": None, "tool_calls": [call]}]}
    [chat] = read_chats("log", json.dumps(record | {"tools": [{"name": "look"}]}))
    assert chat.turns[0]["tool_calls"][0]["function"]["arguments"] == {"at": 1}
    assert (chat.turns[0]["content"], chat.tools) == ("", [{"name": "look"}])


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (json.dumps(RECORDS[0])[:-2], "is not JSON"),
        (json.dumps(RECORDS[0])[:40], "is not JSON"),
        ("Traceback (most recent call last):", "is not JSON"),
        ('{"text": "hello"}', 'has no "messages"'),
        ('{"messages": []}', 'has no "messages"'),
        ("null", 'has no "messages"'),
        ('{"messages": [{"content": "hello"}]}', "has a message with no role"),
        ('{"messages": [{"role": "user", "parts": []}]}', 'has a message with no "content"'),
        ('{"messages": [{"role": "usr", "content": ""}]}', "has the role 'usr'"),
        ('{"messages": [{"role": "user", "content": 7}]}', "has a message whose content is not"),
    ],
)
def test_a_broken_record_is_refused_with_its_line(broken, cause):
    for after in ("", "\n" + lines(RECORDS)):
        with pytest.raises(InputError, match=f"^line 3 of 'log' {cause}"):
            read_chats("log", lines(RECORDS) + broken + after)


def test_a_record_in_a_list_has_its_own_line():
    text = json.dumps([*RECORDS, {"messages": [{"role": "user"}]}], indent=1)
    with pytest.raises(InputError, match=f"^line {len(text.splitlines()) - 7} of"):
        read_chats("log", text)
    with pytest.raises(InputError, match=r"^line 6 of 'log' is not JSON"):
        read_chats("log", text.replace('"system"', "system"))


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return with_bytes(tmp_path_factory.mktemp("model") / "bytes")


@pytest.fixture
def log(tmp_path):
    (path := tmp_path / "chats.jsonl").write_text(lines(RECORDS))
    return path


def templated(source, talk):
    return source.files.encode("<s>" + "".join(f"{r}: {text}</s>" for r, text in talk), True)


def test_each_conversation_is_its_own_context(model, log, weights_place, command):
    source, plan = open_source(model), {"key_format": "fp8_e5m2", "verify": True}
    [whole] = memtui.cache(source, text=log, **plan)
    apart = [memtui.cache(source, ids=templated(source, talk), **plan)[0] for talk in TALKS]
    scored = [row.run.scored_tokens for row in apart]
    assert whole.kl == pytest.approx(np.average([r.kl for r in apart], weights=scored), rel=1e-3)
    assert min(r.error for r in apart) < whole.error < max(r.error for r in apart)
    tokens = sum(row.run.tokens for row in apart)
    assert (whole.run.input, whole.run.conversations, whole.run.tokens) == ("chats", 2, tokens)
    said = " ".join(command("cache --text", log, model).out.split())
    assert f"on {tokens} tokens in 2 conversations" in said
    assert f"half of each: {sum(scored)} tokens" in said


@pytest.mark.parametrize("opening", ["<s>", ""])
def test_a_conversation_has_one_start_token(model, log, opening):
    source = open_source(model)
    tokenizer = source.files.tokenizer()
    tokenizer.chat_template = opening + tokenizer.chat_template.removeprefix("<s>")
    found = source.contexts(Prompt(text=log, takes_every_chat=True)).ids
    assert [ids.tolist() for ids in found] == [templated(source, talk) for talk in TALKS]


def test_a_part_of_a_log_is_called_so(model, log):
    log.write_text(lines(RECORDS * 9))
    [row] = memtui.cache(model, text=log, tokens=150, key_format="bf16")
    assert (row.run.tokens, row.run.conversations) == (150, 5)
    assert row.run.notes == (
        "Of the log's 18 conversations, these are the first 5; --tokens takes more.",
        "1 conversation is cut short by --tokens.",
    )
    alone = open_source(model).capture(Prompt(text=log), needs_targets=False)
    assert (alone.others, alone.notes) == (
        (),
        ("Of the log's 18 conversations, this is the first.",),
    )


@pytest.mark.parametrize(
    "text", [lines([{"prompt": "it is", "completion": "Paris"}]), f"INFO {lines(RECORDS[1:])}"]
)
def test_other_json_is_read_as_text_and_says_so(model, log, text):
    log.write_text(text)
    [row] = memtui.cache(model, text=log, key_format="bf16")
    assert "read as plain text" in row.run.notes[0]


def test_a_log_of_only_prompts_says_so(model, log):
    log.write_text(lines({"messages": turns[:-1]} for turns in TURNS))
    [row] = memtui.cache(model, text=log, key_format="bf16")
    assert row.run.notes[0].startswith("None has a reply")


def test_ask_answers_one_conversation(model, log, command):
    assert "has 2 conversations" in command("ask --text", log, model).complaint
    log.write_text(json.dumps(TURNS[1][:1]))
    assert memtui.ask(model, text=log) == memtui.ask(model, "Rome", chat=True)


def test_a_template_that_is_missing_or_objects_names_the_line(model, tiny_model, log, command):
    said = command("cache --text", log, tiny_model(tokenizer=True)).complaint
    assert "has no chat template for line 1 of" in said
    assert "one conversation" in command("cache --save run --text", log, model).complaint
    source = open_source(model)
    strict = "{% if messages[0].role == 'user' %}{{ raise_exception('no system') }}{% endif %}x"
    source.files.tokenizer().chat_template = strict
    with pytest.raises(InputError, match=r"refuses line 2 of .* \(no system\)"):
        memtui.cache(source, text=log)
