"""What every store is. It recalls f(x) = Σ wᵢ(x) vᵢ, and its weights are what sets it apart.

`--help` imports every store, so stores import NumPy and the kernels only inside their methods.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from memtui.core.limits import MAX_MEMORIES
from memtui.core.number_formats import FORMATS
from memtui.options.declaring import Group
from memtui.progress import Progress, silent
from memtui.stores.weighing.weights import Block

if TYPE_CHECKING:
    from memtui.core.problem import Problem
    from memtui.core.recall import Recall
    from memtui.core.rows import Array

_FARTHEST_CAPACITY = 2**40


class Tip(NamedTuple):
    """Something to try in the explorer, which shows it only where it can be done."""

    text: str
    needs: str  # settings that it changes, "capacity" to jump to, and any "view:NAME" to go to


class About(NamedTuple):
    layer: str  # what it is in a network, in two or three words
    holder: str  # the same, to follow "32 memories in"
    formula: str
    why: str  # why it holds what it does
    try_next: tuple[Tip, ...]
    rule_of_thumb: str = ""  # as a formula
    caveat: str = ""  # on its theory, where that is not exact


class TheoryCase(NamedTuple):
    """The memories that a theory is about. It reaches sizes that cannot be simulated."""

    memories: int
    key_dim: int
    similarity: float = 1.0
    orthogonal: bool = False  # or else random


class Footprint(NamedTuple):
    bytes: int
    kind: str


def first_where(holds: Callable[[int], bool], low: int, high: int, within: float = 0) -> int | None:
    """The least n from `low` to `high` that `holds`, or one `within` that share of it.

    It doubles until one does, and then bisects.
    """
    below, above = low - 1, low
    while not holds(above):
        if above >= high:
            return None
        below, above = above, min(2 * above, high)
    while above - below > max(1, within * below):
        middle = (below + above) // 2
        below, above = (below, middle) if holds(middle) else (middle, above)
    return above


@dataclass(frozen=True)
class BaseStore(Group):
    """A family's parameters are its `option` fields. It must write `weights`, and no more."""

    name: str
    about: About = field(kw_only=True, compare=False, repr=False)
    on_ladder: bool = field(default=True, kw_only=True, compare=False, repr=False)

    def __str__(self) -> str:
        """What -s takes for this store."""
        return self.name

    # Its weights

    def weights(self, problem: Problem, threads: int | None, progress: Progress) -> Iterator[Block]:
        """In float64 blocks, in any order. Those too small to matter may be left out."""
        raise NotImplementedError

    def recall(
        self, problem: Problem, threads: int | None = None, progress: Progress = silent
    ) -> Recall:
        [recall] = self.recall_at(problem, [problem.memories], threads, progress)
        return recall

    def recall_at(
        self, problem: Problem, counts: Sequence[int], threads: int | None, progress: Progress
    ) -> Iterator[Recall]:
        """The recall when the store holds each of the ascending `counts` of the memories."""
        from memtui.stores.weighing import by_blocks

        return by_blocks.recall_at(self.weights, problem, counts, threads, progress)

    def outputs(self, problem: Problem, threads: int | None = None) -> Array:
        """f(x) for each query, by the quickest way there is, for a program's own Memory."""
        from memtui.stores.weighing import by_blocks

        return by_blocks.outputs(self.weights(problem, threads, silent), problem, threads)

    def shares(self, problem: Problem, threads: int | None = None) -> Array:
        """The weight that the first query gives each memory in f(x)."""
        from memtui.stores.weighing import by_blocks

        return by_blocks.joined(self.weights(problem.asking(slice(1)), threads, silent), problem)

    def rivals(self, problem: Problem, threads: int | None = None) -> Array:
        """Each query's rival, for a store whose quick way to a Recall does not find them."""
        from memtui.stores.weighing import by_blocks

        return by_blocks.rivals(self.weights, problem, threads)

    def sharpened(self, problem: Problem) -> Problem:
        """A real head's problem under this store's own β; the same one if that changes nothing."""
        return problem

    def for_writing(self) -> BaseStore:
        """This store, for memories that only ever grow, so that it may keep work between calls."""
        return self

    # Its parameters and limits

    def uses(self, name: str) -> bool:
        """Whether one of the stores' parameters has an effect here."""
        return name in self.options

    def beta_at(self, memories: int, key_dim: int) -> float | None:
        """The sharpness in force, if it has one."""
        return None

    def base_beta(self, key_dim: int) -> float | None:
        return None

    def most_memories(self, key_dim: int) -> int:
        return MAX_MEMORIES

    def cost(self, key_dim: int, value_dim: int, queries: int) -> float:
        """Roughly the float32 operations that one trial spends on each memory."""
        return (12 * max(queries, 16) + 200) * (key_dim + value_dim)

    def features(self, key_dim: int) -> int | None:
        """The rows of a matrix of fixed size that could stand in for the memories."""
        return None

    def kept(self, memories: int) -> int:
        """How many of the memories it must keep, if it keeps them as they are."""
        return memories

    def footprint(
        self, memories: int, key_dim: int, value_dim: int, formats: tuple[str, str] = ("f32", "f32")
    ) -> Footprint:
        """A linear store is its float32 matrix. Others keep their memories, if that is smaller."""
        each = FORMATS[formats[0]].bytes(key_dim) + FORMATS[formats[1]].bytes(value_dim)
        rows, listed = self.features(key_dim), self.kept(memories) * each
        matrix = FORMATS["f32"].bytes((rows or 0) * value_dim)
        if rows is not None and (rows == key_dim or matrix <= listed):
            return Footprint(matrix, "matrix")
        return Footprint(listed, "keys and values")

    def bytes_to_write(self, key_dim: int) -> int:
        """What it needs beyond its footprint, which is enough to recall, to take another memory."""
        return 0

    # Its nature, which tells experiments how to measure it

    def reach(self, key_dim: int) -> int | None:
        """If it forgets: the writes after which a memory no longer matters."""
        return None

    def edges(self, memories: int) -> tuple[int, ...]:
        """The ages at which its recall changes all at once, for a chart to show."""
        return ()

    @property
    def is_written_by_adding(self) -> bool:
        """Whether a write adds value · keyᵀ to a matrix, as a gradient step on it does."""
        return False

    @property
    def normalises(self) -> bool:
        """Whether its weights are a softmax, so that its output can be set beside attention's."""
        return False

    @property
    def reads_scores(self) -> bool:
        """Whether a real head's scale reaches its weights."""
        return self.normalises

    @property
    def forgets(self) -> bool:
        return self.reach(2) is not None

    @property
    def has_uneven_signals(self) -> bool:
        """If so the strongest rule the pooled ratio, and capacity is where half of them fail."""
        return self.forgets

    @property
    def adds_up(self) -> bool:
        """Whether a memory's weight depends on its own score alone, so that ratio² grows as M."""
        return False

    @property
    def changes_with_size(self) -> bool:
        """Whether its parameters follow M, so that no pass over the memories serves two sizes."""
        return False

    # Its theory, if it has one

    def theory(self, case: TheoryCase) -> float | None:
        """The pooled ratio."""
        return None

    def theory_capacity(self, case: TheoryCase) -> float | None:
        """The M at which that ratio first reaches 1; infinite if it never does."""
        if self.theory(case._replace(memories=_FARTHEST_CAPACITY)) is None:
            return None

        def square(m: int) -> float:
            return min(self.theory(case._replace(memories=m)) or 0.0, 1e100) ** 2

        full = first_where(lambda m: square(m) >= 1, 2, _FARTHEST_CAPACITY)
        if full is None:
            return math.inf
        return full - (square(full) - 1) / (square(full) - square(full - 1))

    def rule_of_thumb(self, key_dim: int) -> float | None:
        """The capacity if cosines were Gaussian."""
        return None

    def pairs_for_one_event(self, case: TheoryCase) -> float | None:
        """How many (query, key) pairs it takes to meet a typical source of interference."""
        return None

    def extrapolate(self, memories: int, key_dim: int, ratio: float, median: float) -> float | None:
        """The capacity for more keys like those that gave these ratios, if it can be told."""
        return None
