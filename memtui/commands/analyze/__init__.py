"""`memtui analyze`: all of a user's keys."""

import builtins
from dataclasses import dataclass, field
from typing import Any, NamedTuple, cast

from memtui.commands.options import (
    KEY_SOURCES,
    MAX_RATIO,
    BesideABaseline,
    KeySource,
    Name,
    Number,
    Numbers,
    OnStores,
    PickingKeys,
    Stores,
    keys_switch,
    of_keys,
)
from memtui.core.answer import Result
from memtui.core.limits import MAX_MEMORIES
from memtui.core.question import Question, library_function
from memtui.errors import InputError
from memtui.experiments import grids
from memtui.experiments.settings import OPTIONS, Settings
from memtui.options.declaring import Option, flag, switch_option, value_option
from memtui.options.parsing import OrNone, Whole
from memtui.stores import ANALYSABLE, ANALYSED, NEAREST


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
class Listed(Result):
    tensor: str
    shape: str
    dtype: str


_Analysed = list[Analysis] | list[WorstKey]


def _parse_worst(name: str, value: Any) -> int:
    return OrNone(Whole(1, MAX_MEMORIES), "all")(name, value) or MAX_MEMORIES


class _OnASource(Question, kw_only=False):
    source: Option[KeySource] = of_keys("SOURCE", KEY_SOURCES, is_required=True)
    store: Option[Stores] = OPTIONS["store"].but(
        default=None, usually="the ladder, but for delta", all_means=ANALYSABLE
    )


class AnalyzeQuestion(_OnASource, OnStores, PickingKeys, BesideABaseline):
    """Measure how much your own keys can hold, beside what random keys would.
    For a model with no layer named, give the capacity of every layer.
    """

    examples = (
        "memtui analyze keys.npy --center --whiten",
        "memtui analyze hf:distilbert/distilgpt2 --layer 0",
        "memtui analyze keys.npy --worst 10",
        "memtui analyze keys.npy -s softmax --max-ratio 0.1",
    )
    lists = ("store",)

    layer: Option[Numbers] = of_keys("N", "these MLP layers of a model: 3, 0,5, 2:4 or all")
    values: Option[KeySource] = of_keys("SOURCE", "also give the ratio under these values")
    values_tensor: Option[Name] = of_keys(
        "NAME", "the tensor of values, in --values or else in SOURCE"
    )
    query_file: Option[KeySource] = of_keys("SOURCE", "real queries; query i is after key i")
    query_tensor: Option[Name] = of_keys(
        "NAME", "the queries' tensor or columns, there or in SOURCE"
    )
    targets: Option[KeySource] = of_keys("FILE", "or after the key whose row is on line i of this")
    center: Option[bool] = keys_switch("also show what subtracting the mean key would gain")
    whiten: Option[bool] = keys_switch("also show what whitening the keys would gain")
    list = keys_switch("list the source's tensors, and stop")
    worst: Option[Number] = value_option(
        "N", "list the N worst keys, or 'all', with their rivals", _parse_worst
    )
    exact: Option[bool] = switch_option("use every key as a query, however long it takes")
    max_ratio = MAX_RATIO

    @property
    def has_real_queries(self) -> bool:
        return self.query_file is not None or self.query_tensor is not None

    def _points(self) -> builtins.list[Settings]:
        """The stores that it may use. Their keys come later, a set at a time."""
        usual = (*ANALYSED, NEAREST) if self.has_real_queries else ANALYSED
        return grids.grid({"store": usual} | {n: self.given[n] for n in self.given if n in OPTIONS})

    def refuse_unused(self) -> None:
        super().refuse_unused()
        limits = [flag(name) for name in ("max_ratio", "max_growth") if name in self.given]
        if self.list and limits:
            raise InputError(f"--list measures nothing for {limits[0]} to judge; drop one of them.")

    def settings(self) -> dict[str, Any]:
        return dict(self.typed) if self.list else super().settings()


analyze = library_function("analyze", AnalyzeQuestion, cast(type[_Analysed], _Analysed))
