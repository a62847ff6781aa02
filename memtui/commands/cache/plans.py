"""A way to hold a cache."""

from dataclasses import dataclass

from memtui.sources.cache_layout import Shape

UNCOMPRESSED = "f16"
WINDOW, SINKS = 32, 4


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
