"""A cache's bytes: what it holds, what an engine allocates for it, and how long a context fits."""

from bisect import bisect_right
from collections.abc import Callable

from memtui.commands.cache.engines import Engine
from memtui.commands.cache.plans import Plan
from memtui.core import words
from memtui.core.number_formats import FORMATS
from memtui.sources.cache_layout import CacheLayout, Shape

LONGEST_CONTEXT = 2**31 - 1


class Sizes:
    def __init__(self, engine: Engine, layout: CacheLayout) -> None:
        self.engine, self.layout = engine, layout
        self.is_latent = engine.keeps_latent(layout)
        self.state = engine.state_bytes(layout.state)
        self.shapes = [self._held(s) for s in layout.shapes if s.number not in layout.shared]

    def _held(self, shape: Shape) -> Shape:
        window = shape.window if self.engine.slides(self.layout) else 0
        if self.is_latent:
            return Shape(shape.number, 1, self.layout.latent, 0, window)
        return shape._replace(window=window)

    def _bytes(self, plan: Plan, length: int, places: Callable[[int, int], int]) -> int:
        total = self.state
        for shape in self.shapes:
            each = FORMATS[plan.key_format].bytes(shape.key_dim)
            each += FORMATS[plan.value_format].bytes(shape.value_dim) if shape.value_dim else 0
            cuts = sum(plan.cuts(shape))
            total += each * (shape.kv_heads - cuts) * places(length, shape.window)
            total += each * cuts * min(length, sum(plan.reach(shape, length)))
        return total

    def per_token(self, plan: Plan, length: int) -> float:
        """What the cache holds after `length` tokens, over that length."""
        return self._bytes(plan, length, Engine().places) / length

    def allocated(self, plan: Plan, context: int) -> int:
        return self._bytes(plan, context, self.engine.places)

    def longest(self, plan: Plan, room: int) -> int:
        """The context that fits. A cache that stops growing gives the model's own."""
        contexts = range(1, LONGEST_CONTEXT + 1)
        fitting = bisect_right(contexts, room, key=lambda context: self.allocated(plan, context))
        return self.layout.context or fitting if fitting == LONGEST_CONTEXT else fitting

    def notes(self) -> list[str]:
        """Wherever the bytes are not those of plain attention."""
        layout, engine, said = self.layout, self.engine, []
        if self.is_latent:
            said.append(
                f"Each layer caches one latent vector a token, of {layout.latent:,} numbers."
            )
        elif layout.latent:
            said.append(
                f"{engine.name} caches this model's keys and values, not its latent vector."
            )
        if layout.shared:
            layers = words.plural(len(layout.shared), "layer reads", "layers read")
            said.append(f"{layers} an earlier layer's cache.")
        if self.state:
            state = words.size_in_bytes(self.state)
            said.append(f"The bytes include {state} of recurrent state, whatever the context.")
        if sliding := [shape.window for shape in self.shapes if shape.window]:
            layers = words.plural(len(sliding), "layer holds", "layers hold")
            said.append(f"{layers} only a window of {max(sliding):,} tokens.")
        elif any(shape.window for shape in layout.shapes):
            said.append(
                f"{engine.name} is not known to use this model's sliding window, so the whole"
                " context is counted."
            )
        return said
