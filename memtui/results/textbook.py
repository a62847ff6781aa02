"""Results for drawn memories."""

from dataclasses import dataclass
from typing import Literal

from memtui.results.base import Result, Varied
from memtui.sources.pictures import Picture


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
    ratio: float | None  # that was held to the target: if signals are uneven, the worst of three
    method: str  # "theory", "measured" or "extrapolated"
    undersampled: bool
    at_limit: bool  # a larger store might do better, but is too large to measure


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
    target_has_weight: bool = True  # without any, it is the strongest memory's that is 1


@dataclass(frozen=True)
class Recalled:
    """A character's picture as one store gives it back."""

    store: str
    picture: Picture
    ratio: float  # of this one recall
