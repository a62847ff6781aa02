"""`memtui heads`: which attention heads of a real model recall."""

from dataclasses import dataclass, field

from memtui.commands.options import BesideABaseline, Numbers, OnAModel, of_input
from memtui.core.answer import Result
from memtui.core.question import library_function
from memtui.options.declaring import Option, value_option
from memtui.options.parsing import Whole, numbered


@dataclass(frozen=True, kw_only=True)
class Head(Result):
    """How well one attention head of a real model recalls the token that followed last time."""

    layer: int
    head: int
    kv_head: int
    memories: int  # the most keys that a query sees
    queries: int
    weight: float  # the mean one on the target, known as the induction score
    ratio: float
    ratio_median: float
    failed_share: float
    tokens: int  # of the input, which tells the runs apart
    pairs: int | None  # if that was the probe
    key_dim: int
    theory: float  # softmax's ratio on as many random keys of this size
    ratio_before: float | None = None  # in the baseline
    ratio_median_before: float | None = None
    run: "Run" = field(repr=False)

    @property
    def recalls(self) -> bool:
        return self.ratio_median < 1


@dataclass(frozen=True, kw_only=True)
class Run(Result):
    """One input to a model."""

    source: str
    tokens: int
    pairs: int | None
    queries: int
    copy_accuracy: float | None  # how often the likeliest next token was right
    notes: tuple[str, ...]


class HeadsQuestion(OnAModel, BesideABaseline):
    """Run a model on tokens that repeat, and measure each attention head as a memory:
    does it fetch the token that followed last time, and how cleanly?
    """

    examples = (
        "memtui heads hf:distilbert/distilgpt2",
        "memtui heads hf:distilbert/distilgpt2 --pairs 25,100,400",
        "memtui heads hf:distilbert/distilgpt2 --layer 3 --save run.safetensors",
    )
    lists = ("pairs",)

    layer: Option[Numbers] = value_option(
        "N", "only these layers: 3, 0,5 or 2:4", numbered, group="the model"
    )
    head: Option[Numbers] = value_option(
        "N", "only these heads of each", numbered, group="the model"
    )
    pairs: Option[Numbers] = of_input(
        "N",
        "the probe: this many tokens, twice; a list gives a curve",
        Whole(2, 2**24),
        usually="200",
    )


heads = library_function("heads", HeadsQuestion, list[Head])
