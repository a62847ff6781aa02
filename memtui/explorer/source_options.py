"""The flags that say where the explorer's memories come from. This imports no NumPy."""

from functools import partial
from typing import Any

from memtui.commands.options import ModelInputOptions, OnAnyKeys, of_keys
from memtui.explorer.view_states import NEEDS_MODEL
from memtui.options.declaring import value_option
from memtui.options.parsing import Choice, Whole

SOURCES = ("random", "keys", "head")
MODEL_INPUTS = ("pairs", "text", "ids", "tokens")

explorer_option = partial(value_option, group="explorer")


def _parse_query(name: str, value: Any) -> int | str:
    return value if value == "worst" else Whole(1, 10**9)(name, value)


SOURCE_FLAGS = {
    "layer": of_keys("N", "this MLP layer of a model; with --model alone, the picked head's layer"),
    "head": of_keys(
        "N", "one matrix of a tensor with leading axes; with --model alone, the picked head"
    ),
    "center": OnAnyKeys.options["center"].but(
        help="subtract the mean key, of your keys or a head's"
    ),
    "source": explorer_option(
        "NAME",
        "where the memories come from: random, keys, or a head of the model",
        Choice(SOURCES),
        usually="keys with --keys, or else random",
    ),
    "model": explorer_option(
        "SOURCE", "for its heads, cache and answers: hf:owner/name, a folder, GGUF or a capture"
    ),
    "query": explorer_option(
        "N",
        "the head's query, from 1, or worst",
        _parse_query,
        usually="typical",
        needs=NEEDS_MODEL,
    ),
    **{
        name: ModelInputOptions.options[name].but(needs=NEEDS_MODEL)
        for name in (*MODEL_INPUTS, "device")
    },
}
