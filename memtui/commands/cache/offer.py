"""The plans that an engine has for one model, as rows with only their bytes."""

from dataclasses import replace
from itertools import product
from typing import Any

from memtui.commands.cache import CachePlan, CacheQuestion, CacheRun
from memtui.commands.cache.engines import Engine
from memtui.commands.cache.plans import Plan
from memtui.commands.cache.sizes import Sizes
from memtui.core import words
from memtui.core.number_formats import FORMATS
from memtui.errors import InputError
from memtui.sources.cache_layout import CacheLayout


class Offer:
    def __init__(self, question: CacheQuestion, engine: Engine, layout: CacheLayout) -> None:
        self._question, self._engine = question, engine
        self.sizes = Sizes(engine, layout)
        if question.keep and (self.sizes.is_latent or layout.shared):
            raise InputError(
                "this model's heads or layers share their cache, so none can be windowed alone;"
                " drop --keep."
            )
        self.left_out: dict[Plan, str] = {}
        plans = question.plans(engine, layout)
        for shape, plan in product(self.sizes.shapes, plans):
            if question.rotate and not engine.can_rotate(shape):
                raise InputError(
                    f"{engine.name or 'memtui'} does not rotate heads of size {shape.key_dim}; drop"
                    " --rotate."
                )
            if objection := engine.objection(plan, shape):
                if question.names_plans:
                    raise InputError(f"{objection}.")
                self.left_out.setdefault(plan, objection.partition(";")[0])
        self.plans = [plan for plan in plans if plan not in self.left_out]
        whole = (replace(plan, keep=1.0) for plan in self.plans)  # one token is in every window
        if not (question.context or any(map(self.fits, whole))):
            raise InputError(
                f"{words.size_in_bytes(question.bytes)} holds no cache of this model; give more,"
                " with its unit, as in --bytes 2GB."
            )

    def fits(self, plan: Plan) -> bool:
        context, room = self._question.context or 1, self._question.bytes
        return not room or self.sizes.allocated(plan, context) <= room

    def served(self, plan: Plan) -> int | None:
        """The context that was given or else, up to the model's own, the longest that fits."""
        if self._question.context or not self._question.bytes:
            return self._question.context
        longest = self.sizes.longest(plan, self._question.bytes)
        return min(longest, self.sizes.layout.context or longest)

    def largest_that_fits(self) -> Plan | None:
        """Of two the same size, the one with more for its keys, whose errors count for more."""

        def size(plan: Plan) -> tuple[float, int]:
            return self.sizes.per_token(plan, 1), FORMATS[plan.key_format].bytes(32)

        return max(filter(self.fits, self.plans), key=size, default=None)

    def run(self, length: int, notes: tuple[str, ...], **more: Any) -> CacheRun:
        """The bytes a token are at that `length`, unless a context is given."""
        question, sizes = self._question, self.sizes
        return CacheRun(
            engine=self._engine.name,
            kv_heads=sum(shape.kv_heads for shape in sizes.shapes),
            context=question.context,
            length=question.context or length,
            f16_bytes_per_token=sizes.per_token(Plan(), question.context or length),
            model_context=sizes.layout.context,
            room=question.bytes,
            left_out=tuple(
                (f"{plan.key_format}/{plan.value_format}", why)
                for plan, why in self.left_out.items()
            ),
            notes=(*notes, *sizes.notes()),
            **more,
        )

    def row(self, plan: Plan, run: CacheRun) -> CachePlan:
        engine, sizes, context = self._engine, self.sizes, run.context
        kept = None if plan.kept is None else tuple(f"{n}.{head}" for n, head in sorted(plan.kept))
        served = self.served(plan)
        can_rotate = any(map(engine.can_rotate, sizes.shapes))
        return CachePlan(
            key_format=plan.key_format,
            value_format=plan.value_format,
            rotate=any(any(engine.rotations(plan, shape)) for shape in sizes.shapes),
            keep=plan.keep,
            kept_heads=kept,
            bytes_per_token=sizes.per_token(plan, run.length),
            flags=None if served == 0 else engine.flags(plan, sizes.layout, served),
            # Where the engine would not rotate anyway, there is nothing to switch off.
            environment=engine.environment(plan) if can_rotate else None,
            cache_bytes=sizes.allocated(plan, context) if context else None,
            max_context=sizes.longest(plan, run.room) if run.room else None,
            run=run,
        )
