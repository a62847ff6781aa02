"""What the library returns. A result's fields are its columns in JSON and CSV."""

from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple

from memtui.problems.glyphs import Picture


def most_fail(failed_share: float) -> bool:
    """Then no verdict or gate passes, however low the strongest signals make the pooled ratio."""
    return failed_share > 0.5


@dataclass(frozen=True, kw_only=True)
class Result:
    def as_dict(self) -> dict[str, Any]:
        """The columns, ready for a data frame."""
        return {name: getattr(self, name) for name in self.columns()}

    @classmethod
    def columns(cls) -> list[str]:
        """A result's own come first: scripts may count on their places."""
        names = [each.name for each in fields(cls) if each.repr]
        return sorted(names, key=lambda name: name not in cls.__annotations__)


@dataclass(frozen=True, kw_only=True)
class Varied(Result):
    """The further settings that can differ between rows, where they have an effect."""

    value_dim: int | None
    lr: float | None
    decay: float | None
    window: int | None
    sinks: int | None
    top_k: int | None
    key_format: str | None
    value_format: str | None
    rotate: bool | None


@dataclass(frozen=True, kw_only=True)
class Measurement(Varied):
    """The interference of one store at one size. A field that does not apply is None."""

    store: str
    memories: int
    key_dim: int
    ratio: float
    ratio_se: float | None  # None after a single trial
    ratio_median: float
    theory: float | None
    top1: float | None
    top1_se: float | None
    undersampled: bool  # rare near neighbours dominate, so the ratio and its error tend to read low
    capacity_theory: float | None
    capacity_rule_of_thumb: float | None
    beta: float | None  # the one in force at this M
    beta_rule: str | None
    similarity: float
    age: int | None
    trials: int
    failed_share: float  # of the queries, with a ratio of their own of 1 or more
    failed_share_se: float | None
    state_bytes: int


@dataclass(frozen=True, kw_only=True)
class Capacity(Varied):
    """The M at which a store's ratio reaches 1 or, if its signals are uneven, half fail."""

    store: str
    key_dim: int
    capacity: float | None
    capacity_se: float | None
    method: Literal["measured", "extrapolated", "not reached"]
    theory: float | None
    rule_of_thumb: float | None
    simulated_memories: int  # the largest M behind the figure
    undersampled: bool
    beta: float | None  # the base one
    beta_rule: str | None
    similarity: float
    trials: int
    horizon: int | None  # the youngest age at which the ratio reaches 1, if the store forgets
    state_bytes: int | None  # when it is full


@dataclass(frozen=True, kw_only=True)
class Size(Varied):
    """The least d_k or β, or the most memories, that meet a target; or else the best there is."""

    store: str
    memories: int
    key_dim: int
    beta: float | None  # the base one
    theory: float | None
    reached: bool
    state_bytes: int
    state: str
    scale_unit: float | None  # attention's `scale`, for queries and keys of length 1
    scale_rms: float | None  # and for those of length √d_k
    beta_rule: str | None
    similarity: float
    ratio: float | None  # that was held to the target: the median, if signals are uneven
    method: str  # "theory", "measured" or "extrapolated"
    undersampled: bool
    at_limit: bool  # a larger store might do better, but is too large to measure


class Pair(NamedTuple):
    first_row: int
    second_row: int
    cosine: float


@dataclass(frozen=True, kw_only=True)
class KeyGeometry(Result):
    """How a user's keys lie. Pairs and cosines cover only the keys that served as queries."""

    tensor: str
    memories: int
    key_dim: int
    queries: int
    mean_cosine: float
    max_cosine: float
    effective_rank: float
    dropped_rows: int
    duplicate_rows: int
    closest_pairs: tuple[Pair, ...]  # each a key and its nearest neighbour
    cosine_histogram: tuple[int, ...]  # (query, other key) pairs, in equal bins from −1 to 1
    notes: tuple[str, ...]
    place: tuple[int, ...] = ()  # a head's indices along the tensor's leading axes
    repeated_rows: int = 0  # the duplicates, and the rows found within a cosine of 0.999 of another


@dataclass(frozen=True, kw_only=True)
class Analysis(Result):
    """One store, holding all of a user's keys."""

    tensor: str
    layer: int | None
    store: str
    memories: int
    key_dim: int
    ratio: float
    ratio_se: float | None  # from sampling the queries; 0 if every key was one
    ratio_median: float
    failed_share: float  # of the queries, with a ratio of 1 or more
    capacity: float | None  # extrapolated to more keys like these
    capacity_random: float | None
    ratio_values: float | None = None
    ratio_values_se: float | None = None
    ratio_centered: float | None = None
    capacity_centered: float | None = None
    ratio_whitened: float | None = None
    capacity_whitened: float | None = None
    mean_cosine: float
    max_cosine: float
    effective_rank: float
    dropped_rows: int
    duplicate_rows: int
    sampled: bool
    queries: int
    undersampled: bool
    beta: float | None
    stack: str | None = None
    expert: int | None = None
    head: int | None = None
    real_queries: bool = False  # or else the keys were their own
    capacity_distinct: float | None = None  # without the rows that repeat another, if any do
    ratio_before: float | None = None  # in the baseline
    geometry: KeyGeometry = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class WorstKey(Result):
    """One key, or one real query's. Rows count from 0 in their source."""

    tensor: str
    store: str
    row: int
    label: str | None
    ratio: float
    rival: int | None  # the other key of most weight
    rival_label: str | None
    rival_cosine: float | None  # with the query
    query: int | None  # its row, if the queries are real
    analysis: Analysis = field(repr=False)  # of all the keys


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


@dataclass(frozen=True, kw_only=True)
class Check(Result):
    name: str
    passed: bool
    detail: str


@dataclass(frozen=True)
class Profile:
    """The extremes of the other memories' weights, in equal bins. The target's weight is 1."""

    memories: int
    target: int
    lows: tuple[float, ...]
    highs: tuple[float, ...]


@dataclass(frozen=True)
class Recalled:
    """A character's picture as one store gives it back."""

    store: str
    picture: Picture
    ratio: float  # of this one recall
