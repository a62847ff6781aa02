"""What `cache` was asked, checked before any model is opened."""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from memtui.core.number_formats import parse_format
from memtui.errors import InputError
from memtui.experiments.cache.engines import Engine, default_plans, engine_named
from memtui.experiments.cache.plans import SINKS, UNCOMPRESSED, WINDOW, Plan
from memtui.options.parsing import Real, Whole, many, switch

DEFAULT_MAX_KL = 0.01
DEFAULT_MAX_ERROR = 0.05  # where the model is not run
_BUDGET = Real(0, 1000)


@dataclass(frozen=True)
class Question:
    engine: Engine
    plans: tuple[Plan, ...]
    is_named: bool  # then a plan that does not fit is refused, not left out
    must_rotate: bool
    keeps: bool
    verify: bool | None  # None runs only what the recommendation needs
    max_kl: float | None
    max_error: float | None


def _formats(engine: Engine, keys: Any, values: Any) -> list[tuple[str, str]]:
    keys, values = (
        None if given is None else many(name, given, parse_format)
        for name, given in (("key_format", keys), ("value_format", values))
    )
    if engine.has_one_format and not (keys and values):
        return [(name, name) for name in keys or values or [UNCOMPRESSED]]
    return list(product(keys or [UNCOMPRESSED], values or [UNCOMPRESSED]))


def question_of(
    *,
    engine: str | None = None,
    key_format: Any = None,
    value_format: Any = None,
    rotate: bool | None = None,
    keep: Any = None,
    window: Any = None,
    sinks: Any = None,
    verify: bool | None = None,
    max_kl: Any = None,
    max_error: Any = None,
) -> Question:
    chosen = engine_named(engine)
    rotate = None if rotate is None else switch("rotate", rotate)
    verify = None if verify is None else switch("verify", verify)
    if verify is False and max_kl is not None:
        raise InputError("a KL comes only from running the model; drop --no-verify or --max-kl.")
    for name, value in (("window", window), ("sinks", sinks)):
        if keep is None and value is not None:
            raise InputError(f"--{name} has no effect without --keep; add that, or drop it.")
    is_named = any(each is not None for each in (key_format, value_format, keep))
    plans = default_plans(chosen, rotate)
    if is_named:
        pairs = _formats(chosen, key_format, value_format)
        plans = [Plan(*pair, plans[0].rotate) for pair in pairs]
    if keep is not None:
        window = WINDOW if window is None else Whole(1, 10**9)("window", window)
        sinks = SINKS if sinks is None else Whole(0, 10**9)("sinks", sinks)
        plans = [
            replace(plan, keep=share, window=window, sinks=sinks)
            for plan, share in product(plans, many("keep", keep, Real(0, 1, low_allowed=True)))
        ]
    for objection in filter(None, map(chosen.objection, plans)):
        raise InputError(f"{objection}.")
    return Question(
        chosen,
        tuple(plans),
        is_named,
        bool(rotate),
        keep is not None,
        verify,
        None if max_kl is None else _BUDGET("max_kl", max_kl),
        None if max_error is None else _BUDGET("max_error", max_error),
    )
