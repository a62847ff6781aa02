"""From a caller's options to the experiments to run. The library and the commands share this."""

import itertools
import math
from collections.abc import Iterable, Mapping
from typing import Any

from memtui.core.limits import MAX_MEMORIES, check_memory
from memtui.errors import InputError
from memtui.experiments import theory
from memtui.experiments.accepted import CHANGES, SOURCE_OPTIONS
from memtui.experiments.costs import affordable, runnable
from memtui.experiments.settings import OPTIONS, Settings
from memtui.options.declaring import flag
from memtui.options.parsing import OrNone, Whole, many
from memtui.stores import LADDER, STORES, means_all

_LONGEST_DEFAULT_SWEEP = 2**21
MAX_ROWS = 100_000
_BYTES_A_TRIAL = 300  # a row keeps each trial's figures until they are pooled


def _check_rows(count: int, qualifier: str = "") -> None:
    if count > MAX_ROWS:
        raise InputError(
            f"the lists give {qualifier}{count:,} rows, and one run takes at most {MAX_ROWS:,};"
            " shorten a list, or split the run."
        )


def most_memories(max_memories: Any) -> int | None:
    """`capacity`'s limit, parsed."""
    return OrNone(Whole(2, MAX_MEMORIES), "auto")("max memories", max_memories)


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
    _check_rows(math.prod(len(parsed[name]) for name in axes))
    combinations = itertools.product(*(parsed[name] for name in axes))
    points = (Settings.of(**parsed | dict(zip(axes, each, strict=True))) for each in combinations)
    return list(dict.fromkeys(point.without_unused() for point in points))


def curves(points: Iterable[Settings], along: str) -> list[list[Settings]]:
    """The points in groups, within which only the option `along` differs."""
    groups: dict[tuple[Any, ...], list[Settings]] = {}
    for point in points:
        key = tuple(point[name] for name in OPTIONS if name != along)
        groups.setdefault(key, []).append(point)
    return list(groups.values())


def with_keys(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with `keys` read. They set d_k, and M unless it is given."""
    rest = {name: value for name, value in options.items() if name not in SOURCE_OPTIONS + CHANGES}
    changes = {name: options[name] for name in CHANGES if options.get(name) is not None}
    picks = {name: options[name] for name in SOURCE_OPTIONS if options.get(name) is not None}
    if (keys := rest.pop("keys", None)) is None:
        for name in (name for name, value in (picks | changes).items() if value is not False):
            raise InputError(f"{flag(name)} is for your own keys; add --keys SOURCE.")
        return rest
    from memtui.sources import selection  # its readers take a moment to import
    from memtui.sources.keyset import Changes, KeySet

    if not isinstance(keys, KeySet):
        first, *others = selection.select(keys, **picks)
        if others:
            picks = {"layer": "--layer N", "stack": "--stack NAME", "expert": "--expert N"}
            hint = "pick one with " + (
                " and ".join(
                    words
                    for name, words in picks.items()
                    if any(getattr(other, name) != getattr(first, name) for other in others)
                )
                or "--head N"
            )
            raise InputError(
                f"the source holds {1 + len(others):,} sets of keys; {hint}, or use analyze."
            )
        keys, _ = Changes(**changes).apply(first.load())
    return {"memories": len(keys), "key_dim": keys.key_dim, **rest, "keys": keys}


def one(options: Mapping[str, Any]) -> Settings:
    return Settings.of(**with_keys(options))


def doublings(low: int, high: int) -> list[int]:
    return [*(2**n for n in range(high.bit_length()) if low <= 2**n < high), high]


def _useful_sizes(settings: Settings) -> list[int]:
    """Doublings to just past the store's capacity, as far as a few seconds allow."""
    lowest = max(4, 1 << (settings.recipe.age or 0).bit_length())
    if settings.recipe.keys is not None:
        return doublings(lowest, len(settings.recipe.keys))
    expected = theory.rough_capacity(settings)
    wanted = min(max(1.5 * (expected or 0), 8 * settings.key_dim), _LONGEST_DEFAULT_SWEEP)
    largest = min(1 << int(wanted - 1).bit_length(), 1 << affordable(settings).bit_length() - 1)
    return doublings(lowest, max(largest, lowest))


def _stores_for(options: Mapping[str, Any]) -> dict[str, Any]:
    return {**options, "store": LADDER if options.get("store") is None else options["store"]}


def _sweep(options: Mapping[str, Any]) -> list[Settings]:
    given = _stores_for(with_keys(options))
    if options.get("memories") is not None:
        return grid(given)
    ages = parse_lists(given).get("age", [None])
    curves = grid(given | {"memories": len(given["keys"]) if "keys" in given else MAX_MEMORIES})
    if len(ages) > 1:  # a curve against age needs one M, large enough to hold the oldest
        memories = max(600, 1 + max(age or 0 for age in ages))
        return [curve.but(memories=min(memories, curve.recipe.most_memories)) for curve in curves]
    sized, count = [], 0
    for curve in curves:
        sized.append((curve, sizes := _useful_sizes(curve)))
        _check_rows(count := count + len(sizes), "at least ")
    return [curve.but(memories=m) for curve, sizes in sized for m in sizes]


def sweep(options: Mapping[str, Any]) -> list[Settings]:
    points = list(map(runnable, _sweep(options)))
    trials = sum(point.sampling.trials for point in points)
    check_memory(trials * _BYTES_A_TRIAL, "this sweep", "lower --trials, or shorten a list")
    return points


def each_store(options: Mapping[str, Any]) -> list[Settings]:
    return grid(_stores_for(with_keys(options)))
