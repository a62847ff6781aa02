"""A log of conversations, as JSON or JSON Lines: `messages`, or ShareGPT's `conversations`."""

import contextlib
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import Any

from memtui.errors import InputError, quoted
from memtui.sources.text import FilePath

_LISTS = ("messages", "conversations", "conversation")
_OF_A_LOG = re.compile(r'"(messages|conversations?)"\s*:\s*\[|\[\s*\{[^{}]*"(role|from)"\s*:')
_IS_JSON = re.compile(r'\s*(\[\s*)*\{\s*"')
_REMARK = re.compile(r"^(```|//|#).*", re.M)
_GAP = re.compile(r"[\s,]*")
_DECODER = json.JSONDecoder()
_ROLES = {"human": "user", "developer": "system", "observation": "tool", "function": "tool"}
_ROLES |= dict.fromkeys(["gpt", "chatgpt", "bing", "bard", "model", "function_call"], "assistant")
_KNOWN_ROLES = ("system", "user", "assistant", "tool", "ipython")


@dataclass(frozen=True)
class Chat:
    where: str  # for a message, such as "line 3 of 'chats.jsonl'"
    turns: list[dict[str, Any]]  # as a chat template takes them
    tools: list[Any] | None = None
    is_all_text: bool = True  # or else pictures or sounds were left out


class _Broken(Exception):
    """The message ends a sentence that starts with the record's place."""


def resembles_a_log(text: str) -> bool:
    return bool(_IS_JSON.match(text) or _OF_A_LOG.search(text))


def _is_turns(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, dict) and not {"role", "from", "content", "value"}.isdisjoint(first)


def _text_of(content: Any) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, dict | str) for part in content):
        parts = (part if isinstance(part, str) else part.get("text") for part in content)
        return "\n".join(part for part in parts if isinstance(part, str))
    raise _Broken("has a message whose content is not text")


def _call(call: Any) -> Any:
    """A log has a call's arguments as JSON in a string, and a template wants them parsed."""
    with contextlib.suppress(TypeError, KeyError, ValueError):
        function = call["function"]
        return call | {"function": function | {"arguments": json.loads(function["arguments"])}}
    return call


def _turn(message: Any) -> dict[str, Any]:
    if not isinstance(message, dict) or not (given := message.get("role", message.get("from"))):
        raise _Broken("has a message with no role")
    role = str(given).strip().lower()
    if (role := _ROLES.get(role, role)) not in _KNOWN_ROLES:
        raise _Broken(f"has the role {quoted(given)}, not system, user, assistant or tool")
    # A table saved as JSON has every field in every message, most of them null.
    turn = {name: value for name, value in message.items() if value is not None}
    if isinstance(calls := turn.pop("tool_calls", None), list) and calls:
        turn = {"content": ""} | turn | {"tool_calls": list(map(_call, calls))}
    if (content := turn.get("content", turn.get("value"))) is None:
        raise _Broken('has a message with no "content"')
    return turn | {"role": role, "content": _text_of(content)}


def _chat(where: str, record: dict[str, Any], messages: list[Any]) -> Chat:
    turns = list(map(_turn, messages))
    if record.get("system") and turns[0]["role"] != "system":
        turns.insert(0, {"role": "system", "content": _text_of(record["system"])})
    contents = (each["content"] for each in messages if isinstance(each.get("content"), list))
    is_all_text = all(isinstance(p, str) or "text" in p for parts in contents for p in parts)
    tools = record.get("tools")
    return Chat(where, turns, tools if tools and isinstance(tools, list) else None, is_all_text)


def _chats_in(where: str, value: Any) -> Iterator[Chat]:
    """However deep, as a batch of requests has each in a `body`."""
    record = {"messages": value} if _is_turns(value) else value
    if isinstance(record, dict):
        if own := next((record[name] for name in _LISTS if _is_turns(record.get(name))), None):
            yield _chat(where, record, own)
            return
        record = [each for each in record.values() if not _is_turns(each)]
    for inner in record if isinstance(record, list) else ():
        yield from _chats_in(where, inner)


def _replies_in(value: Any) -> Iterator[Any]:
    """Where a response is logged beside its request, as OpenAI's API shapes it."""
    match value:
        case {"choices": [{"message": reply}, *_]}:
            yield reply
        case dict():
            for inner in value.values():
                yield from _replies_in(inner)


def _values(text: str, start: int, stop: int) -> Iterator[tuple[int, Any]]:
    """Each with its start. A list of records is taken apart, so that each has its own line."""
    while (gap := _GAP.match(text, start)) and (start := gap.end()) < stop:
        value, end = _DECODER.raw_decode(text, start)
        if isinstance(value, list) and value and not _is_turns(value):
            yield from _values(text, start + 1, end - 1)
        else:
            yield start, value
        start = end


def _line_of(error: json.JSONDecodeError) -> int:
    """In JSON Lines, a record that is cut off is noticed only in the next."""
    lines = error.doc.split("\n")
    if not all(line[:1] in '{["' or not line.strip() for line in lines) or lines[0].strip() == "[":
        return min(error.lineno, error.doc.rstrip().count("\n") + 1)
    for number, line in enumerate(lines[: error.lineno], 1):
        try:
            json.loads(line.strip() or "0")
        except ValueError:
            return number
    return error.lineno


def read_chats(path: FilePath, text: str) -> list[Chat] | None:
    """None if the text is not a log. Every record is checked, though few may be used."""
    text = _REMARK.sub("", text)
    if not (_IS_JSON.match(text) and _OF_A_LOG.search(text)):
        return None
    chats: list[Chat] = []
    line, counted = 1, 0
    try:
        for start, value in _values(text, 0, len(text)):
            line, counted = line + text.count("\n", counted, start), start
            if not (own := list(_chats_in(f"line {line} of {quoted(path)}", value))):
                raise _Broken('has no "messages" or "conversations"')
            if len(own) == 1 and own[0].turns[-1]["role"] != "assistant":
                own[0].turns.extend(map(_turn, islice(_replies_in(value), 1)))
            chats += own
    except json.JSONDecodeError as error:
        raise InputError(
            f"line {_line_of(error)} of {quoted(path)} is not JSON ({error.msg}); mend it, or leave"
            " it out."
        ) from None
    except (_Broken, RecursionError) as fault:
        cause = fault if isinstance(fault, _Broken) else "is nested too deeply"
        raise InputError(
            f"line {line} of {quoted(path)} {cause}; mend it, or leave it out."
        ) from None
    return chats
