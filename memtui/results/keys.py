"""Results for a user's keys."""

from dataclasses import dataclass, field
from typing import NamedTuple

from memtui.results.base import Result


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
