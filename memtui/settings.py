"""Every setting, declared once for the command line, the explorer and the library."""

import copy
import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any

from memtui.errors import InputError, quoted, suggestion
from memtui.options import stepping
from memtui.options.parsing import Choice, OrNone, Parser, Real, Whole, many, switch
from memtui.sharpness import RULES
from memtui.stores import (
    ANALYSABLE,
    STORE_SETTINGS,
    STORES,
    Store,
    means_all,
    next_store,
    parse_store,
)

if TYPE_CHECKING:
    from memtui.problems.keyset import KeySet

MAX_MEMORIES = 2**32  # the generator's counter has 32 bits for a memory's index
MAX_DIM = 16_384
MAX_BETA = 10_000
SOURCE_OPTIONS = ("tensor", "layer", "head", "transpose")  # they pick the keys from a source
FAMILIES = ("random", "orthogonal", "correlated")


@dataclass(frozen=True)
class Option:
    label: str  # on screen and in messages
    parse: Parser
    help: str
    step: stepping.Step | None = None  # None keeps it out of the explorer's panel
    short_flag: str = ""
    is_list: bool = False  # in the commands that take lists


def _option(default: Any, *declaration: Any, **more: Any) -> Any:
    return field(default=default, metadata={"option": Option(*declaration, **more)})


@dataclass(frozen=True)
class Settings:
    """One experiment. Values may be given as typed text; they are parsed and checked here."""

    store: str = _option(
        "outer", "store", parse_store, "the kind of memory", next_store, "-s", is_list=True
    )
    memories: int = _option(
        32,
        "M",
        Whole(1, MAX_MEMORIES, "2048, 2k, 1e6 or 2^20"),
        "how many memories it holds",
        stepping.by_doublings(1, MAX_MEMORIES, 4),
        "-M",
        is_list=True,
    )
    key_dim: int = _option(
        64,
        "d_k",
        Whole(2, MAX_DIM),
        "the dimension of a key",
        stepping.along(
            sorted([2**n for n in range(1, 15)] + [3 * 2**n for n in range(13)]), stride=2
        ),
        "-d",
        is_list=True,
    )
    beta: float | None = _option(
        None,
        "β",
        OrNone(Real(0, MAX_BETA), "auto"),
        "sharpness; it multiplies a cosine (default: √d_k)",
        stepping.by_doublings(0.25, MAX_BETA, 4, digits=2),
        is_list=True,
    )
    beta_rule: str = _option(
        "fixed",
        "β rule",
        Choice(tuple(RULES)),
        f"how β grows with M: {', '.join(RULES)}",
        stepping.around(tuple(RULES)),
        is_list=True,
    )
    ref_length: int = _option(
        1024,
        "ref length",
        Whole(2, MAX_MEMORIES),
        "the M at which a β rule gives the base β",
        stepping.by_doublings(2, MAX_MEMORIES, 1),
    )
    bias: float = _option(
        0.0,
        "bias",
        Real(-1, 1, low_allowed=True, high_allowed=False),
        "the ReLU's threshold",
        stepping.evenly(-1, 0.95, 0.05),
    )
    lr: float = _option(
        1.0,
        "lr",
        Real(0, 2, high_allowed=False),
        "delta's learning rate η",
        stepping.evenly(0.1, 1.9, 0.1, 0.01, 0.02, 0.05),
    )
    decay: float = _option(
        1.0,
        "decay",
        Real(0, 1),
        "delta's decay γ, applied before each write",
        stepping.evenly(0.1, 0.9, 0.1, 0.95, 0.98, 0.99, 0.995, 0.999, 1.0),
    )
    age: int | None = _option(
        None,
        "age",
        OrNone(Whole(0, MAX_MEMORIES - 1), "all"),
        "ask delta for the memory of this age, 0 being the newest (default: all ages)",
        stepping.by_doublings(0, MAX_MEMORIES - 1, 2),
        is_list=True,
    )
    similarity: float = _option(
        1.0,
        "similarity",
        Real(0, 1),
        "ρ, the cosine between a query and its key",
        stepping.evenly(0.05, 1, 0.05, 0.98, 0.99),
        is_list=True,
    )
    key_family: str = _option(
        "random",
        "key family",
        Choice(FAMILIES),
        f"how keys are drawn: {', '.join(FAMILIES)}",
        stepping.around(FAMILIES),
    )
    mean_cosine: float = _option(
        0.3,
        "mean cosine",
        Real(0, 1, low_allowed=True, high_allowed=False),
        "the mean cosine between correlated keys",
        stepping.evenly(0, 0.95, 0.05, 0.01, 0.02),
    )
    value_dim: int = _option(
        64,
        "d_v",
        Whole(1, MAX_DIM),
        "the dimension of a value",
        stepping.by_doublings(1, MAX_DIM, 1),
    )
    top1: bool = _option(
        False,
        "top-1",
        switch,
        "also count how often the right value is the nearest",
        stepping.around((False, True)),
    )
    trials: int = _option(
        8,
        "trials",
        Whole(1, 100_000),
        "independent draws, which give the standard error",
        stepping.by_doublings(1, 4096, 1),
    )
    queries: int = _option(64, "queries", Whole(1, 4096), "queries in each trial")
    seed: int = _option(0, "seed", Whole(0, 2**64 - 1), "the same seed gives the same figures")
    threads: int | None = _option(
        None,
        "threads",
        OrNone(Whole(1, 65_536), "auto"),
        "the most threads to use (default: the CPUs allowed)",
    )
    keys: "KeySet | None" = None  # a user's keys, in place of a key family

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            object.__setattr__(self, name, option.parse(option.label, getattr(self, name)))
        if self.age is not None and self.age >= self.memories:
            raise InputError(
                f"age must be below M = {self.memories:,} (the newest has age 0); got {self.age:,}."
            )
        if self.bias >= self.similarity:
            raise InputError(
                f"a bias of {self.bias:g} silences the target too; keep it below the similarity, "
                f"{self.similarity:g}."
            )
        if self.keys is not None:
            self.keys.check_fits(self.memories, self.key_dim, self.key_family)

    def but(self, **changes: Any) -> "Settings":
        return replace(self, **changes)

    def supposing(self, **changes: Any) -> "Settings":
        """Like `but`, unchecked: the theory reaches sizes that cannot be simulated."""
        twin = copy.copy(self)
        vars(twin).update(changes)
        return twin

    @property
    def kind(self) -> Store:
        return STORES[self.store]

    @property
    def base_beta(self) -> float:
        return math.sqrt(self.key_dim) if self.beta is None else self.beta

    @property
    def beta_in_force(self) -> float:
        return self.base_beta * RULES[self.beta_rule].factor(self.memories, self.ref_length)

    @property
    def beta_varies(self) -> bool:
        return self.uses("beta") and self.beta_rule != "fixed"

    @property
    def grows_steadily(self) -> bool:
        """Whether each further memory adds the same expected ratio²."""
        return bool(self.kind.weight) and not self.beta_varies and self.key_family != "orthogonal"

    @property
    def draws_values(self) -> bool:
        """With a user's keys and plain queries, the expectation over values stands in for them."""
        is_plain = self.similarity == 1 and not self.top1 and self.store in ANALYSABLE
        return self.keys is None or not is_plain

    @property
    def most_memories(self) -> int:
        return MAX_MEMORIES if self.keys is None else len(self.keys)

    def uses(self, name: str) -> bool:
        """Whether this setting has any effect on this experiment."""
        if name in STORE_SETTINGS and name not in self.kind.settings:
            return False
        if name in ("key_dim", "key_family"):
            return self.keys is None
        if name == "value_dim":
            return self.draws_values
        if name == "mean_cosine":
            return self.key_family == "correlated"
        return name != "ref_length" or self.beta_rule != "fixed"

    def in_use(self, name: str) -> Any:
        return getattr(self, name) if self.uses(name) else None

    def essential(self) -> "Settings":
        """With unused settings at their defaults, so that equal experiments compare equal."""
        unused = (name for name in OPTIONS if not name.endswith("_dim") and not self.uses(name))
        return self.supposing(**{name: DEFAULTS[name] for name in unused})


OPTIONS: dict[str, Option] = {f.name: f.metadata["option"] for f in fields(Settings) if f.metadata}
DEFAULTS: dict[str, Any] = {f.name: f.default for f in fields(Settings) if f.metadata}

_MODEL = (
    "store",
    *(name for name in OPTIONS if any(name in STORES[store].settings for store in ANALYSABLE)),
)
_EVERYTHING = (*OPTIONS, "keys", *SOURCE_OPTIONS)
ACCEPTED = {  # by each command, and by the function of the same name
    "recall": _EVERYTHING,
    "sweep": _EVERYTHING,
    "capacity": tuple(name for name in _EVERYTHING if name not in ("memories", "age", "top1")),
    "size": (*_MODEL, "memories", "key_dim", "value_dim", "similarity"),
    "analyze": (*_MODEL, "seed", "threads", *SOURCE_OPTIONS),
}


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_names(options: Mapping[str, Any], known: Sequence[str]) -> None:
    for name in options:
        if name not in known:
            raise InputError(
                f"unknown option {quoted(name)}.{suggestion(name, known)} Choose from"
                f" {', '.join(known)}."
            )


def parse_lists(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options parsed, with a list for each one that may be a list."""
    parsed = dict(options)
    for name in options.keys() & OPTIONS.keys():
        option, value = OPTIONS[name], options[name]
        if name == "store" and means_all(value):
            value = list(STORES)
        parse = option.parse
        parsed[name] = (
            many(option.label, value, parse) if option.is_list else parse(option.label, value)
        )
    return parsed


def grid(options: Mapping[str, Any]) -> list[Settings]:
    """Every distinct experiment that the lists span. M and then age vary fastest."""
    parsed = parse_lists(options)
    axes = [name for name in OPTIONS if name in parsed and OPTIONS[name].is_list]
    axes.sort(key=lambda name: (name == "age", name == "memories"))
    combinations = itertools.product(*(parsed[name] for name in axes))
    points = (Settings(**parsed | dict(zip(axes, values, strict=True))) for values in combinations)
    return list(dict.fromkeys(point.essential() for point in points))
