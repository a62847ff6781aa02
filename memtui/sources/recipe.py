"""The options that say which memories a store holds, and how it is asked for them."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from memtui.core.limits import MAX_DIM, MAX_MEMORIES
from memtui.core.number_formats import FORMATS, UNROUNDED, parse_format, rotation_for
from memtui.errors import InputError
from memtui.options import stepping
from memtui.options.declaring import Group, option
from memtui.options.parsing import Choice, OrNone, Real, Whole, switch

if TYPE_CHECKING:
    from memtui.sources.keyset import KeySet

ROUNDING = ("key_format", "value_format", "rotate")
FAMILIES = ("random", "orthogonal", "correlated")
_KEY_DIMS = sorted([2**n for n in range(1, 15)] + [3 * 2**n for n in range(13)])


@dataclass(frozen=True)
class Recipe(Group):
    memories: int = option(
        32,
        "M",
        Whole(1, MAX_MEMORIES, "2048, 2k, 1e6 or 2^20", rounds=True),
        "how many memories it holds",
        stepping.by_doublings(1, MAX_MEMORIES, 4),
        "-M",
        metavar="M",
        is_list=True,
    )
    key_dim: int = option(
        64,
        "d_k",
        Whole(2, MAX_DIM, rounds=True),
        "the dimension of a key",
        stepping.along(_KEY_DIMS, stride=2),
        "-d",
        is_list=True,
    )
    age: int | None = option(
        None,
        "age",
        OrNone(Whole(0, MAX_MEMORIES - 1, rounds=True), "all"),
        "ask a store that forgets for the memory of this age, 0 being the newest (default: all)",
        stepping.by_doublings(0, MAX_MEMORIES - 1, 2),
        is_list=True,
    )
    similarity: float = option(
        1.0,
        "similarity",
        Real(0, 1),
        "ρ, the cosine between a query and its key",
        stepping.evenly(0.05, 1, 0.05, 0.98, 0.99),
        is_list=True,
    )
    key_family: str = option(
        "random",
        "key family",
        Choice(FAMILIES),
        f"how keys are drawn: {', '.join(FAMILIES)}",
        metavar="FAMILY",
        is_list=True,
    )
    mean_cosine: float = option(
        0.3,
        "mean cosine",
        Real(0, 1, low_allowed=True, high_allowed=False),
        "the mean cosine between correlated keys",
        stepping.evenly(0, 0.95, 0.05, 0.01, 0.02),
        is_list=True,
        needs="--key-family correlated",
    )
    value_dim: int = option(
        64,
        "d_v",
        Whole(1, MAX_DIM),
        "the dimension of a value",
        stepping.by_doublings(1, MAX_DIM, 1),
        is_list=True,
    )
    key_format: str = option(
        UNROUNDED,
        "key format",
        parse_format,
        f"round the stored keys: {', '.join(FORMATS)}",
        metavar="FORMAT",
        is_list=True,
    )
    value_format: str = option(
        UNROUNDED,
        "value format",
        parse_format,
        "round the stored values, to one of the same formats",
        metavar="FORMAT",
        is_list=True,
    )
    rotate: bool = option(
        False,
        "rotate",
        switch,
        "rotate by a Hadamard matrix before rounding, and back after",
        needs="--key-format or --value-format",
    )
    keys: "KeySet | None" = None  # a user's keys, in place of a key family

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.age is not None and self.age >= self.memories:
            raise InputError(
                f"age must be below M = {self.memories:,} (the newest has age 0); got {self.age:,}."
            )
        if self.keys is not None:
            self.keys.check_fits(self.memories, self.key_dim, self.key_family)
        rotation_for(self.key_format, self.key_dim, "d_k", self.rotate)
        rotation_for(self.value_format, self.value_dim, "d_v", self.rotate)

    def uses(self, name: str) -> bool:
        if name == "rotate":
            return self.is_rounded
        if name in ("key_dim", "key_family"):
            return self.keys is None
        return name != "mean_cosine" or self.key_family == "correlated"

    @property
    def is_rounded(self) -> bool:
        return self.key_format != UNROUNDED or self.value_format != UNROUNDED

    @property
    def is_orthogonal(self) -> bool:
        return self.key_family == "orthogonal"

    @property
    def lean(self) -> float:
        """The mean cosine between drawn keys, which is 0 unless they are correlated."""
        return self.mean_cosine if self.uses("mean_cosine") else 0.0

    @property
    def most_memories(self) -> int:
        return MAX_MEMORIES if self.keys is None else len(self.keys)
