"""The explorer's own options. `memtui --help` imports this, and nothing else of the explorer."""

import re
from functools import partial
from typing import Any

from memtui.commands.ask.question import ASKING, Posed, parse_text
from memtui.commands.cache.question import CacheQuestion
from memtui.commands.options import AtGivenSizes, FeedingAModel, OnAnyKeys, of_keys, parse_limit
from memtui.core.address import parse_address
from memtui.core.question import Question
from memtui.errors import InputError, quoted
from memtui.experiments.settings import OPTIONS
from memtui.options import stepping
from memtui.options.declaring import switch_option, value_option
from memtui.options.parsing import Choice, Whole, byte_count

# In the order of their number keys. Each has a module of its name in views/.
VIEW_NAMES = ("recall", "ladder", "character", "age", "keys", "context", "heads", "bytes", "ask")

SOURCES = ("random", "keys", "head")

MAX_PINS, MOST_WORST = 4, 100
BUDGETS = tuple(digit * 10**power for power in range(3, 12) for digit in (1, 3))[:-1]

_RATIOS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)


def _parse_budget(name: str, value: Any) -> int:
    if BUDGETS[0] <= (budget := byte_count(name, value)) <= BUDGETS[-1]:
        return budget
    raise InputError(
        f"the chart's {name} run from 1kB to 100GB; got {quoted(value)}. 'memtui size --bytes'"
        " takes any."
    )


def _parse_character(name: str, value: Any) -> str:
    if re.fullmatch("[A-Z0-9]", character := str(value).strip().upper()):
        return character
    raise InputError(f"{name} must be one letter from A to Z, or one digit; got {quoted(value)}.")


def _parse_query(name: str, value: Any) -> int | str:
    return value if value == "worst" else Whole(1, 10**9)(name, value)


_own = partial(value_option, group="explorer")
_SCENE = _own("N", "start at this scene, from 1")


class ExploreOptions(AtGivenSizes, FeedingAModel, Posed):
    """How much can a neural-network layer remember? With no command, memtui opens
    the explorer; with no terminal, it prints one frame of it. New here? Run
    'memtui tour'.
    """

    examples = (
        "memtui",
        "memtui -s relu2 -M 2048",
        "memtui --character R",
        "memtui --keys keys.npy",
        "memtui --model hf:distilbert/distilgpt2",
        "memtui --model hf:distilbert/distilgpt2 --source head -s relu2",
        'memtui --model hf:distilbert/distilgpt2 --prompt "Tokyo is in"',
    )

    store = OPTIONS["store"]
    layer = of_keys("N", "this MLP layer of a model; with --model alone, the picked head's layer")
    head = of_keys(
        "N", "one matrix of a tensor with leading axes; with --model alone, the picked head"
    )
    center = OnAnyKeys.options["center"].but(help="subtract the mean key, of your keys or a head's")
    source = _own(
        "NAME",
        "where the memories come from: random, keys, or a head of the model",
        Choice(SOURCES),
        usually="keys with --keys, or else random",
    )
    view = _own("NAME", f"{', '.join(VIEW_NAMES[:-1])} or {VIEW_NAMES[-1]}", Choice(VIEW_NAMES))
    character = _own(
        "C", "the letter or digit that the Character view stores", _parse_character, default="A"
    )
    picture = _own("FILE", "or your own picture: a text drawing, PNG or JPEG")
    worst = _own(
        "N", "the Keys view lists the worst rows, with the Nth picked", Whole(1, MOST_WORST)
    )
    scenes = _own("FILE", "step through a file of captioned states, with ] and [")
    scene = _SCENE
    flip = switch_option("show the ladder as capacity against d_k", group="explorer")
    pin = _own("CURVE", "pin a curve, such as store=relu2,key_dim=32", combine=list)
    model = _own(
        "SOURCE", "for its heads, cache and answers: hf:owner/name, a folder, GGUF or a capture"
    )
    query = _own("N", "the head's query, from 1, or worst", _parse_query, usually="typical")
    prompt = value_option(
        "TEXT", "what to ask the model", parse_text, group=ASKING, usually="--text, or an example"
    )
    pick = value_option("NAME", "the picked memory: 9.6 or 11.n2926", parse_address, group=ASKING)
    bytes = _own(
        "SIZE",
        "the Bytes view's budget, such as 40MB",
        _parse_budget,
        default=10**6,
        usually="1MB",
        step=stepping.along(BUDGETS, 2),
    )
    max_ratio = _own(
        "R",
        "the most interference that the Bytes view allows",
        parse_limit,
        default=0.1,
        label="max ratio",
        step=stepping.along(_RATIOS),
    )
    engine = CacheQuestion.options["engine"].but(
        help="whose cache the Bytes view shows: llama.cpp or vllm", group="explorer"
    )
    context = CacheQuestion.options["context"].but(
        help="the tokens that the Bytes view sizes a model's cache for", group="explorer"
    )
    textbook = switch_option(
        "show the stores in the Bytes view, not the model's cache", group="explorer"
    )


class TourOptions(Question):
    """Open the explorer on a few minutes of captioned scenes. ] and [ step through
    them, and every other key works as usual.
    """

    examples = ("memtui tour", "memtui tour --scene 5")
    forms = ()

    scene = _SCENE
    threads = OPTIONS["threads"]
