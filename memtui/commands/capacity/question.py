"""`memtui capacity`: the ladder."""

from dataclasses import dataclass
from typing import Literal

from memtui.commands.options import Number, OnAnyKeys, OnTheLadder
from memtui.core.limits import MAX_MEMORIES
from memtui.core.question import library_function
from memtui.experiments.rows import MoreVaried, Varied
from memtui.options.declaring import Option, value_option
from memtui.options.parsing import OrNone, Whole


@dataclass(frozen=True, kw_only=True)
class Capacity(MoreVaried, Varied):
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


class CapacityQuestion(OnAnyKeys, OnTheLadder):
    """Find by simulation the M at which each store's ratio reaches 1, and set it
    beside the theory and the rule of thumb. Cheap stores get extra trials.
    """

    answered_by = "memtui.commands.capacity.answer:answer"
    examples = (
        "memtui capacity",
        "memtui capacity -s outer,relu2 -d 16:128",
        "memtui capacity -s mlp --similarity 0.9 --json",
    )

    max_memories: Option[Number] = value_option(
        "M",
        "simulate stores up to this size, and extrapolate beyond",
        OrNone(Whole(2, MAX_MEMORIES), "auto"),
        label="max memories",
        usually="what takes a few seconds",
    )


capacity = library_function("capacity", CapacityQuestion, list[Capacity])
