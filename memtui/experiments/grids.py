"""From parsed options to the experiments that they span."""

import itertools
import math
from collections.abc import Mapping
from typing import Any

from memtui.errors import InputError
from memtui.experiments.settings import OPTIONS, Settings
from memtui.options.declaring import flag

MAX_ROWS = 100_000
# They pick the keys from a source.
SOURCE_OPTIONS = ("tensor", "layer", "stack", "expert", "head", "transpose", "column", "key_axis")
CHANGES = ("truncate", "center", "whiten")  # to the keys that were picked


def check_rows(count: int, qualifier: str = "") -> None:
    if count > MAX_ROWS:
        raise InputError(
            f"the lists give {qualifier}{count:,} rows, and one run takes at most {MAX_ROWS:,};"
            " shorten a list, or split the run."
        )


def grid(options: Mapping[str, Any]) -> list[Settings]:
    """Every distinct experiment that the tuples among these span. M and then age vary fastest."""
    axes = [name for name in OPTIONS if isinstance(options.get(name), tuple)]
    axes.sort(key=lambda name: (name == "age", name == "memories"))
    check_rows(math.prod(len(options[name]) for name in axes))
    combinations = itertools.product(*(options[name] for name in axes))
    points = (
        Settings.of(**{**options, **dict(zip(axes, each, strict=True))}) for each in combinations
    )
    return list(dict.fromkeys(point.without_unused() for point in points))


def with_keys(options: Mapping[str, Any]) -> dict[str, Any]:
    """The settings among these options, with `keys` read. They set d_k, and M if none is."""
    settings = {name: options[name] for name in options if name in OPTIONS}
    changes = {name: options[name] for name in CHANGES if name in options}
    picks = {name: options[name] for name in SOURCE_OPTIONS if name in options}
    if (keys := options.get("keys")) is None:
        if unused := [*picks, *changes]:
            raise InputError(f"{flag(unused[0])} is for your own keys; add --keys SOURCE.")
        return settings
    from memtui.sources.keyset import Changes, KeySet

    if not isinstance(keys, KeySet):
        keys, _ = Changes(**changes).apply(_only_set(keys, picks))
    return {"memories": len(keys), "key_dim": keys.key_dim, **settings, "keys": keys}


def _only_set(source: Any, picks: Mapping[str, Any]) -> Any:
    from memtui.sources import selection  # its readers take a moment to import

    first, *others = selection.select(source, **picks)
    if others:
        flags = {"layer": "--layer N", "stack": "--stack NAME", "expert": "--expert N"}
        differing = [
            flags[name]
            for name in flags
            if any(getattr(other, name) != getattr(first, name) for other in others)
        ]
        raise InputError(
            f"the source holds {1 + len(others):,} sets of keys; pick one with"
            f" {' and '.join(differing) or '--head N'}, or use analyze."
        )
    return first.load()


def one(options: Mapping[str, Any]) -> Settings:
    return Settings.of(**with_keys(options))


def doublings(low: int, high: int) -> list[int]:
    return [*(2**n for n in range(high.bit_length()) if low <= 2**n < high), high]
