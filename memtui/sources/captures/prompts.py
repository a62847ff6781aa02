"""What a model is run on: the probe, a text or token ids; and which positions have a target."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from memtui.core import words
from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.options.parsing import Whole
from memtui.sources.captures.chats import Chat, read_chats, resembles_a_log
from memtui.sources.text import FilePath, read_text, with_line_feeds

DEFAULT_PAIRS = 200
CHAT_TOKENS = 4096  # of a log, unless more or fewer are asked for
FEWEST_TOKENS = 8  # to judge a cache by
# Vocabularies are in order of frequency, after the bytes. The probe takes these ids first, since a
# model barely knows its rare tokens: SmolLM2 copies 93% of 300 of these, and 65% of any.
_COMMON = range(1000, 10_000)
PAIRS = Whole(2, 10**7, "200")
_NUMBERS = {"pairs": PAIRS, "tokens": Whole(1, 10**9, "512"), "seed": Whole(0, 2**63 - 1)}
_NOT_A_LOG = (
    'The file is read as plain text: a log has only JSON, with "messages" or "conversations".'
)


class Vocabulary(Protocol):
    size: int
    context: int | None  # the most tokens in one run

    def start_and_ordinary(self) -> tuple[int, Array]: ...
    def encode(self, text: str) -> Sequence[int]: ...
    def encode_chat(self, chat: Chat) -> Sequence[int]: ...


class Contexts(NamedTuple):
    """A prompt as token ids. Each conversation of a log is a context of its own."""

    ids: list[Array]
    is_chat: bool = False
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Prompt:
    """The probe, unless there is a `text` or there are `ids`. Numbers may be given as text."""

    pairs: int | None = None
    text: FilePath | None = None
    ids: FilePath | Sequence[int] | None = None
    tokens: int | None = None  # keeps only the first so many of `text` or `ids`
    seed: int = 0
    takes_every_chat: bool = False  # of a log, and not only the first

    def __post_init__(self) -> None:
        for name, parser in _NUMBERS.items():
            if (value := getattr(self, name)) is not None or name == "seed":
                object.__setattr__(self, name, parser(name, value))
        given = [name for name in ("pairs", "text", "ids") if getattr(self, name) is not None]
        if len(given) > 1:
            raise InputError(f"{' and '.join(given)} are different inputs; give only one.")
        if self.tokens is not None and self.is_probe:
            raise InputError("tokens shortens a text or ids; for the probe's length, give pairs.")
        if not isinstance(self.text, str | os.PathLike | None):
            raise InputError(f"text must be a file's path; got {quoted(self.text)}.")
        if not isinstance(self.ids, str | os.PathLike | None):
            object.__setattr__(self, "ids", _whole_numbers(self.ids))

    @property
    def is_probe(self) -> bool:
        return self.text is None and self.ids is None

    def contexts(self, vocabulary: Vocabulary) -> Contexts:
        if self.is_probe:
            return Contexts([self._probe(vocabulary)])
        notes: tuple[str, ...] = ()
        if self.text is None:
            ids = self.given_ids()
        elif chats := read_chats(self.text, text := self.given_text()):
            return self._of_a_log(chats, vocabulary)
        else:
            ids, notes = vocabulary.encode(text), (_NOT_A_LOG,) if resembles_a_log(text) else ()
        fix = f"keep the first with --tokens {vocabulary.context}"
        return Contexts([checked_ids(ids[: self.tokens], vocabulary, fix)], notes=notes)

    def _of_a_log(self, chats: Sequence[Chat], vocabulary: Vocabulary) -> Contexts:
        """From the top, until the tokens are used up."""
        left, taken, notes, cut = self.tokens or CHAT_TOKENS, list[Array](), [], 0
        for chat in chats if self.takes_every_chat else chats[:1]:
            if taken and left < FEWEST_TOKENS:
                break
            ids = vocabulary.encode_chat(chat)
            taken.append(checked_ids(ids[: min(left, vocabulary.context or left)], vocabulary, ""))
            left, cut = left - len(taken[-1]), cut + (len(taken[-1]) < len(ids))
        if len(taken) < len(chats):
            first = f"these are the first {len(taken):,}" if taken[1:] else "this is the first"
            more = "; --tokens takes more" if self.takes_every_chat else ""
            notes.append(f"Of the log's {len(chats):,} conversations, {first}{more}.")
        if cut:
            limit = "--tokens" if left == 0 else "the model's context"
            notes.append(
                f"{words.plural(cut, 'conversation is', 'conversations are')} cut short by {limit}."
            )
        if not all(chat.is_all_text for chat in chats[: len(taken)]):
            notes.append("What is not text, such as a picture, is left out.")
        roles = {turn["role"] for chat in chats[: len(taken)] for turn in chat.turns}
        if self.takes_every_chat and "assistant" not in roles:
            notes.append("None has a reply, so this says little about the model's own turns.")
        return Contexts(taken, True, tuple(notes))

    def given_text(self) -> str:
        assert self.text is not None
        return _read(self.text)

    def given_ids(self) -> Sequence[int]:
        return _read_ids(self.ids) if isinstance(self.ids, str | os.PathLike) else self.ids or ()

    def _probe(self, vocabulary: Vocabulary) -> Array:
        start, ordinary = vocabulary.start_and_ordinary()
        most, limit = len(ordinary), f"{len(ordinary):,} ordinary tokens"
        if vocabulary.context and (fitting := (vocabulary.context - 1) // 2) < most:
            most, limit = fitting, f"a context of {vocabulary.context:,} tokens"
        pairs = self.pairs or max(PAIRS.low, min(DEFAULT_PAIRS, most))
        if pairs > most:
            raise InputError(
                f"{pairs:,} pairs do not fit a model with {limit}; give at most --pairs {most}."
            )
        # A whole permutation, so that a longer probe keeps a shorter one's tokens.
        drawn = np.random.default_rng(self.seed).permutation(ordinary)
        if vocabulary.size > 2 * _COMMON.stop:
            drawn = drawn[
                np.argsort((drawn < _COMMON.start) | (drawn >= _COMMON.stop), kind="stable")
            ]
        drawn = drawn[:pairs]
        return np.concatenate([[start], drawn, drawn]).astype(np.int64)


def checked_ids(ids: Sequence[int], vocabulary: Vocabulary, to_shorten: str) -> Array:
    if not ids:
        raise InputError("the input has no tokens; give some text or ids.")
    for place, token in enumerate(ids):
        if not 0 <= token < vocabulary.size:
            raise InputError(
                f"id {token}, at position {place:,}, is outside the model's vocabulary of 0 to"
                f" {vocabulary.size - 1}; use the model's own tokenizer."
            )
    if vocabulary.context and len(ids) > vocabulary.context:
        raise InputError(
            f"the input has {len(ids):,} tokens, and the model's context is"
            f" {vocabulary.context:,}; {to_shorten}."
        )
    return np.array(ids, np.int64)


def targets_of(ids: Array) -> Array:
    """Each position's target, or −1.

    Position t aims at p + 1 if its token occurs exactly once before, at p, and token p + 1 equals
    token t + 1.
    """
    ids = np.asarray(ids)
    order = np.argsort(ids, kind="stable")
    _, starts, counts = np.unique(ids[order], return_index=True, return_counts=True)
    first, second = order[starts[counts > 1]], order[starts[counts > 1] + 1]
    first, second = first[second + 1 < len(ids)], second[second + 1 < len(ids)]
    repeats = ids[first + 1] == ids[second + 1]
    targets = np.full(len(ids), -1, np.int64)
    targets[second[repeats]] = first[repeats] + 1
    return targets


def _whole_numbers(ids: object) -> tuple[int, ...]:
    values = ids.tolist() if hasattr(ids, "tolist") else ids
    if isinstance(values, Sequence) and all(
        isinstance(each, int | np.integer) and not isinstance(each, bool) for each in values
    ):
        return tuple(map(int, values))
    raise InputError(f"ids must be a file's path or one list of whole numbers; got {quoted(ids)}.")


def _read(path: FilePath) -> str:
    text = read_text(path)
    if not text.strip():
        raise InputError(f"{quoted(path)} is empty; give a file with some text or ids.")
    return with_line_feeds(text)


def _read_ids(path: FilePath) -> list[int]:
    written = _read(path).split()
    for word in written:
        if not (word.removeprefix("-").isdecimal() and len(word) < 20):
            raise InputError(
                f"{quoted(word, 30)} in {quoted(path)} is not a token id; write whole numbers"
                " between white space, or give prose with --text."
            )
    return [int(word) for word in written]
