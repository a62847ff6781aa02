"""Render a conversation as the model's server would, and find the replies in it.

The rules for llama.cpp come from its common/chat.cpp, and the tests compare them with
llama-server's /apply-template. Otherwise the template is applied as Transformers and vLLM apply it.
"""

import contextlib
import datetime
import json
import re
from collections.abc import Iterator
from typing import Any

from memtui.core import words
from memtui.errors import InputError, quoted
from memtui.sources.captures.chats import Chat, Turn
from memtui.sources.captures.replies import Exchange, shared_length
from memtui.sources.models.quiet import refusing

_MARK = "memtui-mark"  # text that is put through a template to see where it comes out
_REASONING_MARK = "memtui-reasoning"
_LONGEST_OPENING = 48  # characters between a reply's header and its content
_THINK, _END_THINK = "<think>", "</think>"


def _turn(role: str, content: Any = _MARK) -> Turn:
    return {"role": role, "content": content}


def _as_list(content: str | list[str]) -> list[str]:
    return content if isinstance(content, list) else [content] if content else []


def _with_parsed_arguments(turn: Turn) -> Turn:
    calls = []
    for call in turn.get("tool_calls", ()):
        with contextlib.suppress(ValueError):  # a model may have written broken JSON
            arguments = json.loads(call["function"]["arguments"])
            call = call | {"function": call["function"] | {"arguments": arguments}}
        calls.append(call)
    return turn | {"tool_calls": calls} if calls else turn


class ChatTemplate:
    def __init__(self, tokenizer: Any, model: str, engine: str | None) -> None:
        self._tokenizer, self._model, self._engine = tokenizer, model, engine
        self._probed: dict[str, str | None] = {}
        self._left_out: set[str] = set()  # what the template had no place for, such as "tools"

    def notes(self) -> list[str]:
        """Return a note of what the template has left out of the chats so far, if anything."""
        if not self._left_out:
            return []
        lost = words.joined(sorted(self._left_out))
        return [f"The model's chat template has no place for {lost}, so its server omits them too."]

    def _apply(self, chat: Chat, turns: list[Turn], add_generation_prompt: bool) -> str:
        settings = chat.settings
        if self._engine == "llama.cpp":
            today = datetime.date.today()
            dates = {"date_string": f"{today:%d %b %Y}", "datetime": f"{today:%b %d %Y}"}
            settings = {"enable_thinking": True} | dates | settings
        what = f"the chat template of {quoted(self._model)} refuses {chat.where}"
        with refusing(what, "fix or remove that conversation"):
            return self._tokenizer.apply_chat_template(
                turns,
                tools=chat.tools,
                chat_template=self._source(chat),
                add_generation_prompt=add_generation_prompt,
                tokenize=False,
                **settings,
            )

    def _source(self, chat: Chat) -> str:
        return self._tokenizer.get_chat_template(tools=chat.tools)

    def _probe(self, chat: Chat, *turns: Turn) -> str | None:
        """Return the template's rendering of these turns, or None if it refuses them."""
        if (key := repr((bool(chat.tools), chat.settings, turns))) not in self._probed:
            self._probed[key] = None
            with contextlib.suppress(InputError):
                self._probed[key] = self._apply(chat, list(turns), False)
        return self._probed[key]

    def _content(self, chat: Chat, content: str | list[str]) -> Any:
        """Return a message's text as typed parts or one joined string, to suit the template."""
        texts = [content] if isinstance(content, str) else content
        as_string = self._probe(chat, _turn("user"))
        as_parts = self._probe(chat, _turn("user", [{"type": "text", "text": _MARK}]))
        needs_parts = _MARK in (as_parts or "") and _MARK not in (as_string or "")
        if needs_parts or (len(texts) > 1 and as_parts == as_string):
            return [{"type": "text", "text": text} for text in texts]
        return "\n".join(texts)

    def _adapted(self, chat: Chat, turn: Turn) -> Turn:
        """Return a copy of the turn with its text and reasoning where this template reads them."""
        source, turn = self._source(chat), turn | {"content": self._content(chat, turn["content"])}
        if not (reasoning := turn.get("reasoning_content")):
            return turn
        if "<|channel|>" in source:  # gpt-oss
            turn["thinking"] = reasoning
            if "tool_calls" in turn:
                del turn["content"]
        elif "[THINK]" in source:  # Mistral's reasoning models
            content = turn["content"]
            parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
            turn["content"] = [{"type": "thinking", "thinking": reasoning}, *parts]
        return turn

    def _with_system_merged(self, chat: Chat, turns: list[Turn]) -> list[Turn]:
        """Return the turns, with a leading system message merged into the next one if needed.

        That is only for llama.cpp and a template with no system role, as in llama-server.
        """
        if self._engine != "llama.cpp" or turns[0]["role"] != "system" or len(turns) < 2:
            return turns
        if _MARK in (self._probe(chat, _turn("system"), _turn("user", "Hello")) or ""):
            return turns
        system, first = ("\n".join(_as_list(turn["content"])) for turn in turns[:2])
        return [turns[1] | {"content": f"{system}\n{first}"}, *turns[2:]]

    def render(self, chat: Chat, turns: list[Turn], add_generation_prompt: bool) -> str:
        if chat.media:
            raise InputError(
                f"{chat.where} has content of the kind {chat.media!r}, which memtui cannot run;"
                " give a conversation of text alone."
            )
        turns = [self._adapted(chat, turn) for turn in self._with_system_merged(chat, turns)]
        try:
            text = self._apply(chat, [*map(_with_parsed_arguments, turns)], add_generation_prompt)
        except InputError:  # some templates want a call's arguments as a string
            text = self._apply(chat, turns, add_generation_prompt)
        if chat.tools and chat.tools[0]["function"]["name"] not in text:
            self._left_out.add("tools")
        return text

    def _reasoning_tags(self, chat: Chat) -> tuple[str, str] | None:
        """Return the opening and closing tags that memtui must put around reasoning itself.

        Return None if the template has no known tags, or writes the reasoning itself. Gemma 4's
        tags are always returned.
        """
        source = self._source(chat)
        if "<|channel>thought" in source:  # Gemma 4
            return "<|channel>thought\n", "<channel|>"
        thought = _turn("assistant") | {"reasoning_content": _REASONING_MARK}
        is_written = _REASONING_MARK in (self._probe(chat, _turn("user"), thought) or "")
        return (_THINK, _END_THINK) if _THINK in source and not is_written else None

    def _reply_header(self, chat: Chat, before: list[Turn], prompt: str) -> str:
        """Return the end of the prompt that opens the assistant's turn."""
        return prompt[shared_length(self.render(chat, before, False), prompt) :]

    def _prompt_and_reply(self, chat: Chat, before: list[Turn], turn: Turn) -> tuple[str, str]:
        """Return the server's prompt for the assistant's `turn`, and the text of the reply."""
        prompt, whole = self.render(chat, before, True), self.render(chat, [*before, turn], False)
        if whole.startswith(prompt):
            return prompt, whole[len(prompt) :]
        # The template writes a finished conversation differently, so see where a reply goes in it.
        lead = self.render(chat, [*before, _turn("assistant")], False).partition(_MARK)[0]
        start, header = shared_length(lead, whole), self._reply_header(chat, before, prompt)
        if header and (found := lead.rfind(header, -len(header) - _LONGEST_OPENING)) >= 0:
            start = min(start, found + len(header))
        return prompt, whole[start:]

    def _with_reasoning(self, chat: Chat, turn: Turn, prompt: str, reply: str) -> str:
        """Return `reply` with the reasoning that the template dropped put back, if it has tags."""
        reasoning = turn.get("reasoning_content", "").strip()
        if prompt.rstrip().endswith(_THINK):  # the model began inside its reasoning
            if _END_THINK in reply:
                return reply.removeprefix(_THINK).lstrip(" ")
            inline = "".join(turn["content"]).rpartition(_END_THINK)[0].removeprefix(_THINK)
            return f"{reasoning or inline.strip()}\n{_END_THINK}\n\n{reply}"
        if reasoning not in reply and (tags := self._reasoning_tags(chat)):
            return reasoning.join(tags) + reply
        return reply

    def prompt(self, chat: Chat) -> str:
        """Return the rendered chat, as the text that the model is asked to continue.

        A last message from the assistant is left unfinished, or raises InputError if it calls a
        tool. Neither applies if it is the chat's only message.
        """
        *before, last = chat.turns
        if last["role"] != "assistant" or not before:
            return self.render(chat, chat.turns, True)
        if "tool_calls" in last:
            raise InputError(
                f"{chat.where} ends with a tool call, which a server does not continue; add the"
                " tool's result, or remove the call."
            )
        started, reasoning = "".join(last["content"]), last.get("reasoning_content", "")
        marked = last | {"content": _MARK}
        # llama-server closes the reasoning before the content, even if there is none.
        if has_reasoning := reasoning or self._engine == "llama.cpp":
            marked["reasoning_content"] = _REASONING_MARK
        prompt, reply = self._prompt_and_reply(chat, before, marked)
        opening = reply.partition(_MARK)[0]
        if has_reasoning and (tags := self._reasoning_tags(chat)):
            if tags[0] in self._reply_header(chat, before, prompt):
                prompt = prompt.rpartition(tags[0])[0]
            opening = _REASONING_MARK.join(tags)
        elif prompt.rstrip().endswith(_END_THINK):  # the request turned reasoning off
            opening = ""
        if reasoning and not started:  # the reasoning itself is continued
            opening = "".join(opening.partition(_REASONING_MARK)[:2])
        if reasoning and _REASONING_MARK not in opening:
            self._left_out.add("reasoning texts")
        return prompt + opening.replace(_REASONING_MARK, reasoning) + started

    def ids(self, text: str) -> list[int]:
        """Tokenize a rendered chat, ensuring BOS if the tokenizer adds one, except for vLLM."""
        # A log may hold half of an emoji, which no tokenizer takes.
        text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        with refusing("cannot tokenize the conversation", "give --ids"):
            ids = self._tokenizer(text, add_special_tokens=False)["input_ids"]
            start = [self._tokenizer.bos_token_id]
            adds_one = self._engine != "vllm" and self._tokenizer("")["input_ids"][:1] == start
        return start + ids if adds_one and ids[:1] != start else ids

    def transcript(self, chat: Chat) -> list[int]:
        """Return the tokens of the whole conversation, with every turn finished."""
        return self.ids(self.render(chat, chat.turns, False))

    def exchanges(self, chat: Chat) -> Iterator[Exchange]:
        """Yield the tokens of each assistant reply with its whole prompt, in order.

        Empty replies, and one that opens the chat, are skipped. What the template omits goes in
        `notes`.
        """
        second_end = rf"(?<=\|>)\s+{re.escape(self._tokenizer.eos_token or '')}\Z"  # Phi-3's EOS
        for index, turn in enumerate(chat.turns):
            if turn["role"] != "assistant" or not index:
                continue
            prompt, reply = self._prompt_and_reply(chat, chat.turns[:index], turn)
            reply = self._with_reasoning(chat, turn, prompt, reply)
            called = turn["tool_calls"][0]["function"]["name"] if "tool_calls" in turn else ""
            reasoning = turn.get("reasoning_content", "").strip()
            written = {"tool calls": called, "reasoning texts": reasoning}
            self._left_out |= {what for what, text in written.items() if text not in reply}
            if "".join(turn["content"]).strip() or any(x and x in reply for x in written.values()):
                # The model stops at the token that ends its turn.
                ids = self.ids(prompt + re.sub(second_end, "", reply.rstrip()))
                yield Exchange(ids, max(1, shared_length(self.ids(prompt), ids)))
