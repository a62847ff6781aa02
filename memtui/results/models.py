"""Results for a real model."""

from dataclasses import dataclass, field

from memtui.results.base import Result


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
