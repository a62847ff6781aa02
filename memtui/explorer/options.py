"""The explorer's flags. `memtui --help` imports this, so it imports no NumPy."""

from functools import partial
from typing import Any

from memtui.commands.ask.question import ASKING
from memtui.commands.options import AtGivenSizes, ModelInputOptions, OnAnyKeys, of_keys
from memtui.core.question import Question
from memtui.experiments.settings import OPTIONS
from memtui.explorer.registry import VIEWS, state_class
from memtui.explorer.view_states import NEEDS_MODEL
from memtui.options.declaring import value_option
from memtui.options.parsing import Choice, Whole

SOURCES = ("random", "keys", "head")
MODEL_INPUTS = ("pairs", "text", "ids", "tokens")
# The view that each view's own option belongs to, and the option itself.
OWNERS = {name: view for view in VIEWS for name in state_class(view).options()}
VIEW_OPTIONS = {name: state_class(view).options()[name] for name, view in OWNERS.items()}

_own = partial(value_option, group="explorer")
_SCENE = _own("N", "start at this scene, from 1")


def _parse_query(name: str, value: Any) -> int | str:
    return value if value == "worst" else Whole(1, 10**9)(name, value)


class ExploreOptions(Question):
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
    includes = (
        AtGivenSizes.options
        | {
            name: option if option.group == ASKING else option.but(group="explorer")
            for name, option in VIEW_OPTIONS.items()
        }
        | {
            name: ModelInputOptions.options[name].but(needs=NEEDS_MODEL)
            for name in (*MODEL_INPUTS, "device")
        }
    )

    store = OPTIONS["store"]
    layer = of_keys("N", "this MLP layer of a model; with --model alone, the picked head's layer")
    head = of_keys(
        "N", "one matrix of a tensor with leading axes; with --model alone, the picked head"
    )
    center = OnAnyKeys.options["center"].but(help="subtract the mean key, of your keys or a head's")
    view = _own("NAME", ", ".join(VIEWS), Choice(tuple(VIEWS)))
    source = _own(
        "NAME",
        "where the memories come from: random, keys, or a head of the model",
        Choice(SOURCES),
        usually="keys with --keys, or else random",
    )
    model = _own(
        "SOURCE", "for its heads, cache and answers: hf:owner/name, a folder, GGUF or a capture"
    )
    query = _own(
        "N",
        "the head's query, from 1, or worst",
        _parse_query,
        usually="typical",
        needs=NEEDS_MODEL,
    )
    pin = _own("CURVE", "pin a curve, such as store=relu2,key_dim=32", combine=list)
    scenes = _own("FILE", "step through a file of captioned states, with ] and [")
    scene = _SCENE


class TourOptions(Question):
    """Open the explorer on a few minutes of captioned scenes. ] and [ step through
    them, and every other key works as usual.
    """

    examples = ("memtui tour", "memtui tour --scene 5")
    forms = ()

    scene = _SCENE
    threads = OPTIONS["threads"]
