"""Ways to hold a cache, and their bytes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from memtui.core.number_formats import FORMATS

if TYPE_CHECKING:
    from memtui.sources.captures import Layer

UNCOMPRESSED = "f16"
WINDOW, SINKS = 32, 4


class Shape(NamedTuple):
    """All of a layer that its bytes depend on."""

    number: int
    kv_heads: int
    key_dim: int
    value_dim: int
    window: int

    @classmethod
    def of(cls, layer: Layer) -> Shape:
        kv_heads, _, key_dim = layer.keys.shape
        return cls(layer.number, kv_heads, key_dim, layer.values.shape[2], layer.window)


@dataclass(frozen=True)
class Plan:
    key_format: str = UNCOMPRESSED
    value_format: str = UNCOMPRESSED
    rotate: bool = False  # where the engine and the head size allow it
    keep: float = 1.0  # the share of KV heads that keep every token
    window: int = WINDOW  # the others keep this many of the newest
    sinks: int = SINKS  # and this many of the first
    kept: frozenset[tuple[int, int]] | None = None  # (layer, KV head), once they are chosen

    def cuts(self, shape: Shape) -> list[bool]:
        """Whether each KV head is windowed."""
        assert self.kept is not None or self.keep == 1, "choose the heads first"
        heads = range(shape.kv_heads)
        return [self.kept is not None and (shape.number, head) not in self.kept for head in heads]

    def reach(self, shape: Shape, length: int) -> tuple[int, int]:
        """A windowed head's window and sinks. A layer that slides has lost its first tokens."""
        if 0 < shape.window < length:
            return min(self.window, shape.window), 0
        return self.window, self.sinks


def bytes_per_token(plan: Plan, shapes: Sequence[Shape], length: int) -> float:
    """What the cache holds after `length` tokens, over that length."""
    total = 0
    for shape in shapes:
        each = FORMATS[plan.key_format].bytes(shape.key_dim)
        each += FORMATS[plan.value_format].bytes(shape.value_dim)
        for is_cut in plan.cuts(shape):
            held = sum(plan.reach(shape, length)) if is_cut else shape.window or length
            total += each * min(held, length)
    return total / length
