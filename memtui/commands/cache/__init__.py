"""`memtui cache`: what a smaller KV cache costs a real model."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from itertools import product

from memtui.commands.cache.plans import (
    ENGINES,
    SINKS,
    UNCOMPRESSED,
    WINDOW,
    Engine,
    Plan,
    engine_named,
)
from memtui.commands.options import File, Name, Names, Number, Numbers, OnAModel, of_input
from memtui.core.answer import Result
from memtui.core.number_formats import parse_format
from memtui.core.question import library_function
from memtui.errors import InputError
from memtui.options.declaring import Option, switch_option, value_option
from memtui.options.parsing import Choice, Real, Whole

DEFAULT_MAX_KL = 0.01
DEFAULT_MAX_ERROR = 0.05  # where the model is not run


@dataclass(frozen=True, kw_only=True)
class CachePlan(Result):
    """One way to hold a model's KV cache, and what it costs. What was not run is None."""

    key_format: str
    value_format: str
    rotate: bool
    keep: float  # the share of KV heads that keep every token
    kept_heads: tuple[str, ...] | None  # as "layer.kv_head"; None if all do
    bytes_per_token: float
    error: float  # of attention's output, relative; the root mean square over layers
    worst_layer: int
    kl: float | None = None  # measured, in nats
    kl_se: float | None = None  # from stretches of the text; None if it is too short
    agreement: float | None = None
    copy_accuracy: float | None = None  # on a probe
    recommended: bool = False
    flags: str | None  # the engine's
    environment: str | None  # NAME=value, if the engine needs that beside the flags
    layer_errors: tuple[tuple[int, float], ...] = field(repr=False)  # (layer, error)
    run: "CacheRun | None" = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class CacheRun(Result):
    """What a model's cache plans were judged on, and by."""

    source: str
    input: str  # passage, text, ids, probe or capture
    tokens: int
    scored_tokens: int
    engine: str | None
    kv_heads: int  # in all layers
    f16_bytes_per_token: float
    copy_accuracy: float | None  # of the unchanged model, on the rows' probe
    max_kl: float | None
    max_error: float | None
    left_out: tuple[tuple[str, str], ...]  # ("keys/values", why)
    notes: tuple[str, ...]


_of_plans = partial(value_option, group="the plans")


class CacheQuestion(OnAModel):
    """Measure what each way of shrinking a model's KV cache costs, recommend the
    smallest within a budget, and run the model on it to make sure.
    """

    examples = (
        "memtui cache hf:distilbert/distilgpt2 --engine llama.cpp",
        "memtui cache hf:distilbert/distilgpt2 --key-format q8_0,q4_0 --verify",
        "memtui cache hf:distilbert/distilgpt2 --keep 0.25,0.5",
    )
    lists = ("key_format", "value_format", "keep")

    engine: Option[Name] = _of_plans(
        "NAME", "llama.cpp or vllm: its formats, layout and flags", Choice(tuple(ENGINES))
    )
    key_format: Option[Names] = _of_plans(
        "LIST", "such as f16,q8_0,q4_0", parse_format, usually="a dozen pairs"
    )
    value_format: Option[Names] = _of_plans(
        "LIST", "crossed with the keys'; f16 if only those are given", parse_format
    )
    rotate: Option[bool | None] = switch_option(
        "rotate before rounding", default=None, group="the plans", usually="as the engine does"
    )
    keep: Option[Numbers] = _of_plans(
        "LIST", "the share of KV heads that keep every token", Real(0, 1, low_allowed=True)
    )
    window: Option[Number] = _of_plans(
        "N", "the other heads keep the newest N", Whole(1, 10**9), default=WINDOW
    )
    sinks: Option[Number] = _of_plans("N", "and the first N", Whole(0, 10**9), default=SINKS)
    verify: Option[bool | None] = switch_option(
        "run the model on every plan, or on none", default=None, usually="as needed"
    )
    max_kl: Option[Number] = value_option(
        "X", "the most KL to allow; exit 1 if none fits", Real(0, 1000), usually=f"{DEFAULT_MAX_KL}"
    )
    max_error: Option[Number] = value_option(
        "X", "or the most error", Real(0, 1000), usually=f"{DEFAULT_MAX_ERROR} without a KL"
    )
    text: Option[File] = of_input("FILE", "your own text", usually="1,024 tokens of prose")
    pairs: Option[Number] = of_input(
        "N", "the probe: this many random tokens, twice", usually="200 with --keep"
    )

    @property
    def names_plans(self) -> bool:
        """Then a plan that does not fit is refused, not left out."""
        return bool(self.key_format or self.value_format or self.keep)

    def _formats(self, engine: Engine) -> Iterable[tuple[str, str]]:
        keys, values = self.key_format, self.value_format
        if engine.has_one_format and not (keys and values):
            return [(name, name) for name in keys or values or [UNCOMPRESSED]]
        return product(keys or [UNCOMPRESSED], values or [UNCOMPRESSED])

    def plans(self) -> list[Plan]:
        """Checked as far as they can be before any model is opened."""
        if self.verify is False and self.max_kl is not None:
            raise InputError(
                "a KL comes only from running the model; drop --no-verify or --max-kl."
            )
        for name in ("window", "sinks"):
            if name in self.given and not self.keep:
                raise InputError(f"--{name} has no effect without --keep; add that, or drop it.")
        engine = engine_named(self.engine)
        rotate = engine.rotates if self.rotate is None else self.rotate
        formats = self._formats(engine) if self.names_plans else engine.pairs
        plans = [
            Plan(keys, values, rotate, keep, self.window, self.sinks)
            for (keys, values), keep in product(formats, self.keep or [1.0])
        ]
        if objection := next(filter(None, map(engine.objection, plans)), None):
            raise InputError(f"{objection}.")
        return plans


cache = library_function("cache", CacheQuestion, list[CachePlan])
