"""How much can a neural-network layer remember? The names here are the whole public interface."""

import importlib
from typing import TYPE_CHECKING, Any

from memtui import extras

__version__ = extras.VERSION
__all__ = [
    "Analysis",
    "AskRun",
    "CachePlan",
    "CacheRun",
    "Capacity",
    "Head",
    "KeyGeometry",
    "Measurement",
    "Memory",
    "Push",
    "Run",
    "Size",
    "Store",
    "WorstKey",
    "analyze",
    "ask",
    "cache",
    "capacity",
    "heads",
    "measure",
    "plot",
    "size",
    "sweep",
]

if TYPE_CHECKING:
    from memtui.commands.analyze import Analysis, KeyGeometry, WorstKey, analyze
    from memtui.commands.ask import AskRun, Push, ask
    from memtui.commands.cache import CachePlan, CacheRun, cache
    from memtui.commands.capacity import Capacity, capacity
    from memtui.commands.heads import Head, Run, heads
    from memtui.commands.recall import measure
    from memtui.commands.size import Size, size
    from memtui.commands.sweep import sweep
    from memtui.experiments.rows import Measurement
    from memtui.memory import Memory
    from memtui.plotting import plot
    from memtui.stores.custom import Store
else:

    def __getattr__(name: str) -> Any:
        """Import on first use, so that `memtui --help` waits for neither NumPy nor Numba."""
        from memtui.commands import COMMANDS

        homes = []
        if name in COMMANDS:
            homes = [f"commands.{name}"]
        elif name in __all__:
            others = {"plot": "plotting", "Memory": "memory", "Store": "stores.custom"}
            homes = [others[name]] if name in others else [f"commands.{each}" for each in COMMANDS]
        for home in homes:
            if found := getattr(importlib.import_module(f"memtui.{home}"), name, None):
                return found
        raise AttributeError(f"module 'memtui' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
