"""Rendered chats, against llama-server's /apply-template. The templates imitate common designs."""

import json

import pytest

from gguf_models import converted, needs_llama_cpp
from llama_server import serving
from memtui.errors import InputError
from memtui.sources.captures.chats import chat_of
from memtui.sources.models.opening import open_source
from tiny_models import need_models, with_bytes

need_models()

_TOOLS = "{% for tool in tools or [] %}<tool>{{ tool | tojson }}</tool>\n{% endfor %}"
_CALLS = (
    "{% for call in m.tool_calls or [] %}<tool_call>\n"
    '{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments | tojson }}}\n'
    "</tool_call>{% endfor %}"
)
_REPLY = "{% if add_generation_prompt %}<s>assistant\n"
PLAIN = "{% for m in messages %}<s>{{ m.role }}\n{{ m.content }}</s>\n{% endfor %}" + _REPLY
PLAIN += "{% endif %}"
WITH_TOOLS = _TOOLS + PLAIN.replace("{{ m.content }}", "{{ m.content }}" + _CALLS)
# Like Qwen3's, it keeps reasoning only since the user's last message.
THINKING = (
    "{% set ns = namespace(last=0) %}{% for m in messages %}"
    "{% if m.role == 'user' %}{% set ns.last = loop.index0 %}{% endif %}{% endfor %}"
    f"{_TOOLS}"
    "{% for m in messages %}<s>{{ m.role }}\n"
    "{% if m.role == 'assistant' and loop.index0 > ns.last %}"
    "<think>\n{{ m.reasoning_content }}\n</think>\n\n{% endif %}"
    f"{{{{ m.content }}}}{_CALLS}</s>\n{{% endfor %}}{_REPLY}"
    "{% if enable_thinking is defined and not enable_thinking %}<think>\n\n</think>\n\n{% endif %}"
    "{% endif %}"
)
# Like DeepSeek R1's, it opens the reasoning for the model, and never shows any again.
OPENS_THOUGHT = PLAIN.replace("m.content", "m.content.split('</think>')[-1]").replace(
    _REPLY, _REPLY + "<think>\n"
)
NO_SYSTEM = "{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}"
DATED = "{{ bos_token }}{{ date_string }} {{ style | default('plain') }}\n"
TEMPLATES = {
    "plain": PLAIN,
    "tools": WITH_TOOLS,
    "another for tools": [
        {"name": "default", "template": PLAIN},
        {"name": "tool_use", "template": WITH_TOOLS},
    ],
    "arguments as a string": WITH_TOOLS.replace(
        "call.function.arguments | tojson", "call.function.arguments.strip()"
    ),
    "thinking": THINKING,
    "opens a thought": OPENS_THOUGHT,
    "no system role": NO_SYSTEM + PLAIN,
    "settings": DATED + PLAIN,
}


def say(role, content, **more):
    return {"role": role, "content": content, **more}


SCHEMA = {"type": "object", "properties": {"harbour": {"type": "string"}}}
TOOL = {"type": "function", "function": {"parameters": SCHEMA, "name": "tide", "strict": True}}
CALL = {"id": "c1", "type": "function", "function": {"name": "tide", "arguments": '{"at":"Å <b>"}'}}
ASKED, RESULT = say("user", "When?"), say("tool", "14:05", tool_call_id="c1")
CALLED = say("assistant", None, reasoning_content="Look it up.", tool_calls=[CALL])
REQUESTS = [
    {"messages": [ASKED]},
    {"messages": [say("developer", "Be brief."), ASKED, say("assistant", "Noon."), ASKED]},
    {"messages": [say("user", [{"type": "text", "text": text} for text in ("One.", "Two.")])]},
    {"messages": [ASKED], "tools": [TOOL]},
    {"messages": [ASKED, CALLED, RESULT], "tools": [TOOL]},
    {"messages": [ASKED, say("assistant", "Noon.", reasoning_content="Hmm."), ASKED]},
    {"messages": [ASKED, say("assistant", None), ASKED]},
    {"messages": [ASKED], "chat_template_kwargs": {"enable_thinking": False, "style": "terse"}},
    {"messages": [ASKED, say("assistant", "It is at")]},
    {
        "messages": [ASKED, say("assistant", "It is")],
        "chat_template_kwargs": {"enable_thinking": False},
    },
    {"messages": [ASKED, say("assistant", "", reasoning_content="Let me")]},
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return with_bytes(tmp_path_factory.mktemp("model") / "bytes", max_position_embeddings=1024)


def chat(request):
    return chat_of("the request", request, request["messages"], [])


def template_of(source, text=None, engine=None):
    files = open_source(source).files
    files.tokenizer().chat_template = text or files.tokenizer().chat_template
    return files, files.chat_template(engine, "the request")


@needs_llama_cpp
@pytest.mark.parametrize("name", TEMPLATES)
def test_a_request_gets_llama_servers_own_prompt(folder, tmp_path, name):
    file = converted(folder, tmp_path / "model.gguf", template=TEMPLATES[name])
    _, template = template_of(file)
    with serving(f"llama-server -m {file} -c 1024") as server:
        for request in REQUESTS:
            prompt = server.ask("/apply-template", request)["prompt"]
            found = template.prompt(chat(request))
            assert found.removeprefix("<s>") == prompt, request  # the server adds the start later
            tokens = server.ask("/tokenize", {"content": prompt, "add_special": True})["tokens"]
            assert template.ids(found) == tokens


@needs_llama_cpp
def test_anthropics_blocks_become_what_llama_server_makes_of_them(folder, tmp_path):
    use = {"type": "tool_use", "id": "c1", "name": "tide", "input": {"at": "north"}}
    result = {
        "type": "tool_result",
        "tool_use_id": "c1",
        "content": [{"type": "text", "text": "14"}],
    }
    request = {
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "tide", "description": "The tide.", "input_schema": SCHEMA}],
        "messages": [
            ASKED,
            say("assistant", [{"type": "thinking", "thinking": "Look it up."}, use]),
            say("user", [result]),
        ],
    }
    file = converted(folder, tmp_path / "model.gguf", template=THINKING)
    _, template = template_of(file)
    prompt = template.prompt(chat(request))
    assert all(text in prompt for text in ("Be brief.", "The tide.", "Look it up.", "north", "14"))
    with serving(f"llama-server -m {file} -c 1024") as server:
        counted = server.ask("/v1/messages/count_tokens", request | {"model": "any"})
    assert len(template.ids(prompt)) == counted["input_tokens"]


def replies(folder, text, turns):
    files, template = template_of(folder, text)
    return [
        (files.decode(ids[:start]), files.decode(ids[start:]))
        for ids, start in template.exchanges(chat({"messages": turns}))
    ]


def test_each_reply_follows_the_prompt_that_the_server_gave_for_it(folder):
    first, second = (
        say("assistant", f"Tide {n}.", reasoning_content=f"Think {n}.") for n in (1, 2)
    )
    asking = "<s>user\nWhen?</s>\n<s>assistant\n"
    assert replies(folder, THINKING, [ASKED, first, ASKED, second]) == [
        (asking, "<think>\nThink 1.\n</think>\n\nTide 1.</s>"),
        (f"{asking}Tide 1.</s>\n{asking}", "<think>\nThink 2.\n</think>\n\nTide 2.</s>"),
    ]


@pytest.mark.parametrize(
    "turn",
    [say("assistant", "Noon.", reasoning="Hmm."), say("assistant", "<think>\nHmm.\n</think>Noon.")],
)
def test_reasoning_that_the_template_drops_is_still_part_of_the_reply(folder, turn):
    [(prompt, reply)] = replies(folder, OPENS_THOUGHT, [ASKED, turn])
    assert (prompt[-8:], reply) == ("<think>\n", "Hmm.\n</think>\n\nNoon.</s>")


def test_a_reply_is_found_when_the_template_moves_the_system_prompt(folder):
    moving = (
        "{% for m in messages[1:] %}{% if m.role == 'user' %}["
        "{% if loop.last %}{{ messages[0].content }} {% endif %}{{ m.content }}]"
        "{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
    )
    turns = [say("system", "Be brief."), ASKED, say("assistant", "Noon.")]
    assert replies(folder, moving, turns) == [("<s>[Be brief. When?]", "Noon.</s>")]


def test_what_a_template_has_no_place_for_is_named(folder):
    request = {"messages": [ASKED, CALLED, RESULT, say("assistant", "Noon.")], "tools": [TOOL]}
    for text, notes in ((THINKING, 0), (PLAIN, 1)):
        _, template = template_of(folder, text)
        assert len(list(template.exchanges(chat(request)))) == 2 - notes
        assert len(template.notes()) == notes
    assert "no place for reasoning texts, tool calls and tools" in template.notes()[0]


def test_a_folder_has_its_own_template_for_tools(tmp_path, fake_hub):
    folder = with_bytes(tmp_path / "model")
    (folder / "additional_chat_templates").mkdir()
    (folder / "additional_chat_templates/tool_use.jinja").write_text(WITH_TOOLS)
    fake_hub(folder)
    for source in (folder, "hf:owner/name"):
        _, template = template_of(source)
        assert template.prompt(chat(REQUESTS[3])).startswith("<tool>")
        assert template.prompt(chat(REQUESTS[0])).startswith("<s>user: When?")


def test_only_vllm_adds_no_start_token(folder):
    starts = [
        template_of(folder, "x", each)[1].ids("x")[0] == 1 for each in (None, "llama.cpp", "vllm")
    ]
    assert starts == [True, True, False]


def test_half_an_emoji_becomes_a_replacement_character(folder):
    [(_, reply)] = replies(
        folder, PLAIN, json.loads(json.dumps([ASKED, say("assistant", "a\ud83d")]))
    )
    assert reply == "a\N{REPLACEMENT CHARACTER}</s>"


def test_a_started_tool_call_is_refused(folder):
    with pytest.raises(InputError, match="ends with a tool call"):
        template_of(folder)[1].prompt(chat({"messages": [ASKED, CALLED]}))


def test_a_chats_prompt_does_not_depend_on_the_settings_of_the_chat_before_it(folder):
    text = "{% for m in messages if m.role != 'system' or not bare %}[{{ m.content }}]{% endfor %}"
    plain = {"messages": [say("system", "Be brief."), ASKED]}
    _, template = template_of(folder, text, "llama.cpp")
    template.prompt(chat(plain | {"chat_template_kwargs": {"bare": True}}))
    assert template.prompt(chat(plain)) == "[Be brief.][When?]"
