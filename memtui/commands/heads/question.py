"""The options and result rows of `memtui heads`, which finds the attention heads that recall."""

import functools
import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from memtui.commands.heads import swaps
from memtui.commands.heads.swaps import MODEL, Swap
from memtui.commands.options import (
    BesideABaseline,
    Numbers,
    OnAModel,
    OnStores,
    Stores,
    of_input,
    with_commas,
)
from memtui.core.answer import Result
from memtui.core.number_formats import UNROUNDED
from memtui.core.question import Question, library_function
from memtui.experiments import grids
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.options.declaring import Option, switch_option, value_option
from memtui.options.parsing import Parser, Whole, many, numbered
from memtui.stores.registry import LADDER


@dataclass(frozen=True, kw_only=True)
class Head(Result):
    """How well one head, as trained or with a swap, recalls the token that followed last time."""

    layer: int
    head: int
    kv_head: int
    memories: int  # the most keys that a query sees
    queries: int
    weight: float  # the mean attention weight on the target, known as the induction score
    ratio: float
    ratio_median: float
    failed_share: float
    tokens: int  # the input's length, which tells the runs apart
    pairs: int | None  # how many random tokens were repeated; None for any other input
    key_dim: int
    theory: float | None  # this store's ratio on as many random keys of this size
    ratio_before: float | None = None  # in the baseline
    ratio_median_before: float | None = None
    # The swap: the store that replaces the head's attention. A setting that has no effect is None.
    store: str = MODEL.store.name
    error: float | None = 0.0  # the output's relative error; None unless the weights are a softmax
    state_bytes: int = 0
    ratio_median_model: float = math.nan  # the head's median ratio with no swap
    beta: float | None = None  # in place of the model's scale
    beta_rule: str | None = DEFAULTS["beta_rule"]
    ref_length: int | None = None
    bias: float | None = None
    lr: float | None = None
    decay: float | None = None
    window: int | None = None
    sinks: int | None = None
    top_k: int | None = None
    key_format: str = UNROUNDED
    value_format: str = UNROUNDED
    rotate: bool | None = None
    center: bool = False
    top1: float  # the share of queries whose output is nearest to the right value
    top1_se: float | None  # from sampling the queries; 0 if all were used
    top1_model: float  # `top1` with no swap
    # For the report. `output_length` weights each head when errors are pooled.
    output_length: float = field(default=0.0, repr=False)
    scale: float = field(default=1.0, repr=False)
    model_window: int = field(default=0, repr=False)
    has_sink: bool = field(default=False, repr=False)
    heads_in_layer: int = field(default=1, repr=False)
    farthest_target: int = field(default=0, repr=False)  # tokens back from its query
    run: "Run" = field(repr=False)

    @property
    def recalls(self) -> bool:
        """Whether the signal exceeds the interference for the typical query."""
        return self.ratio_median < 1

    @property
    def recalled(self) -> bool:
        """Whether the head recalled before the swap: its median ratio, unchanged, is below 1."""
        return self.ratio_median_model < 1

    @functools.cached_property
    def swap(self) -> str:
        """The store and settings that replace the head's attention, such as "window 128+4"."""
        return swaps.described({name: getattr(self, name) for name in MODEL.columns})

    @property
    def is_swapped(self) -> bool:
        return any(getattr(self, name) != value for name, value in MODEL.columns.items())


class SwappedLayer(NamedTuple):
    """The model's KL and copy accuracy with a store replacing one layer's attention."""

    store: str
    layer: int
    kl: float  # from the unchanged model, in nats, as a mean over the queries
    copy_accuracy: float
    swap: str  # the store with its settings, such as "window 128+4"


class SwappedLayers(NamedTuple):
    """The model's KL and copy accuracy with a store replacing attention in several layers."""

    store: str
    layers: tuple[int, ...]
    kl: float
    copy_accuracy: float
    swap: str


@dataclass(frozen=True, kw_only=True)
class Run(Result):
    """One input to a model, with the model's copy accuracy and the results of any layer swaps."""

    source: str
    tokens: int
    pairs: int | None
    queries: int
    copy_accuracy: float | None  # how often the likeliest next token was right
    notes: tuple[str, ...]
    layers: tuple[SwappedLayer, ...] = ()  # empty for a capture, which cannot be run
    together: tuple[SwappedLayers, ...] = ()  # the sets of harmless layers that were tried


def _with_the_ladder(name: str, value: Any, parse: Parser) -> list[Any]:
    def rungs(name: str, item: Any) -> tuple[Any, ...]:
        is_ladder = isinstance(item, str) and item.strip().lower() == "ladder"
        return tuple(parse(name, each) for each in (LADDER if is_ladder else [item]))

    return list(dict.fromkeys(store for own in many(name, value, rungs) for store in own))


class _WithStores(Question, kw_only=False):
    store: Option[Stores] = OPTIONS["store"].but(
        default=None,
        help="put these stores in each head's place; 'ladder' names the usual ones",
        usually="softmax, which is the model",
        split=_with_the_ladder,
    )


class HeadsQuestion(_WithStores, OnAModel, OnStores, BesideABaseline):
    """Run a model on tokens that repeat, and measure each attention head as a memory:
    does it fetch the token that followed last time, and how cleanly? With -s, put
    other stores on the same keys, to see which heads survive the swap. For a
    window, topk or rounding, the model is also run with each layer swapped.
    """

    answered_by = "memtui.commands.heads.answer:drafts"
    examples = (
        "memtui heads hf:distilbert/distilgpt2",
        "memtui heads hf:distilbert/distilgpt2 -s ladder,window,topk --top-k 8",
        "memtui heads hf:distilbert/distilgpt2 --pairs 25,100,400",
        "memtui heads hf:distilbert/distilgpt2 -s window --window 128",
        "memtui heads hf:distilbert/distilgpt2 --layer 3 --save run.safetensors",
    )
    lists = ("pairs", "store", *(name for name in swaps.SETTINGS if OPTIONS[name].is_list))

    layer: Option[Numbers] = value_option(
        "N", "only these layers: 3, 0,5 or 2:4", numbered, group="the model", combine=with_commas
    )
    head: Option[Numbers] = value_option(
        "N", "only these heads of each", numbered, group="the model", combine=with_commas
    )
    pairs: Option[Numbers] = of_input(
        "N",
        "the probe: this many tokens, twice; a list gives a curve",
        Whole(2, 2**24),
        usually="200",
    )
    beta: Option[Numbers] = OPTIONS["beta"].but(
        help="multiplies q·k, in place of the model's own scale"
    )
    lr: Option[Numbers] = OPTIONS["lr"]
    decay: Option[Numbers] = OPTIONS["decay"]
    window: Option[Numbers] = OPTIONS["window"]
    sinks: Option[Numbers] = OPTIONS["sinks"]
    max_growth = BesideABaseline.options["max_growth"].but(
        help="exit 1 if a head's median ratio is over X times the baseline's, or the model copies"
        " clearly less"
    )
    center: Option[bool] = switch_option("subtract the mean of each head's keys", group="settings")

    @functools.cached_property
    def swaps(self) -> list[Swap]:
        given = {name: self.given[name] for name in self.given if name in OPTIONS}
        betas = given.pop("beta", [None])  # `grid` would drop β for a store that has none
        points = grids.grid({"store": MODEL.store} | given)
        crossed = (Swap.of(point.but(beta=beta), self.center) for point in points for beta in betas)
        return list(dict.fromkeys(crossed))

    def _points(self) -> list[Settings]:
        return [swap.settings for swap in self.swaps]

    def uses(self, name: str) -> bool:
        return name not in swaps.SETTINGS or any(swap.uses(name) for swap in self.swaps)


heads = library_function("heads", HeadsQuestion, list[Head])
