"""A linear store written by the gated delta rule. Its weights come from a backward pass."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from memtui.options import stepping
from memtui.options.declaring import option
from memtui.options.parsing import Real
from memtui.progress import Progress
from memtui.stores.base import About, BaseStore, Tip
from memtui.stores.linear import decay_option, fades_after
from memtui.stores.weighing import Block

if TYPE_CHECKING:
    from memtui.core.problem import Problem

_STEP = 1024
# Older memories are skipped once their weights are too small to change a sum. Until the oldest
# target is reached, that means too small for float64 to square.
_NEGLIGIBLE, _VANISHED = 1e-12, 1e-150


@dataclass(frozen=True)
class Delta(BaseStore):
    lr: float = option(
        1.0,
        "lr",
        Real(0, 2, high_allowed=False),
        "delta's learning rate η",
        stepping.evenly(0.1, 1.9, 0.1, 0.01, 0.02, 0.05),
        is_list=True,
    )
    decay: float = decay_option()

    def weights(self, problem: Problem, threads: int | None, progress: Progress) -> Iterator[Block]:
        from memtui_kernels.delta import BackwardPass

        assert problem.mask is None, "a write changes what every later query sees"
        walk, count = BackwardPass(problem.queries, self.lr, self.decay, threads), problem.memories
        size, oldest = walk.remaining, problem.targets.min() if len(problem.targets) else 0
        for stop in range(count, 0, -_STEP):
            start = max(stop - _STEP, 0)
            yield Block(start, walk.weights(problem.keys.read(start, stop)))
            progress(1 - start / count)
            if walk.remaining <= size * (_NEGLIGIBLE if start <= oldest else _VANISHED):
                return

    def features(self, key_dim: int) -> int:
        return key_dim

    def reach(self, key_dim: int) -> int:
        return fades_after(self.lr * (2 - self.lr) / key_dim - 2 * math.log(self.decay))


STORES = (
    Delta(
        "delta",
        about=About(
            "gradient steps",
            "Wx, W += η(v − Wk)kᵀ",
            "A gradient step on a linear layer is a write. It first erases what the matrix returns"
            " for this key, so the newest memory is perfect and each later write wears it down. The"
            " store forgets, with a horizon of about a third of d_k, which a decay below 1"
            " shortens. The newest memories rule its pooled ratio, so it counts as full once half"
            " of them all fail.",
            (
                Tip("View 4 has the ratio by age.", "view:age"),
                Tip("Lower lr to trade fresh memories for old ones.", "lr"),
            ),
        ),
    ),
)
