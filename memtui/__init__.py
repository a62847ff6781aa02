"""How much can a neural-network layer remember? The names here are the whole public interface."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"
__all__ = [
    "Analysis",
    "CachePlan",
    "CacheRun",
    "Capacity",
    "Head",
    "KeyGeometry",
    "Measurement",
    "Memory",
    "Run",
    "Size",
    "Store",
    "WorstKey",
    "analyze",
    "cache",
    "capacity",
    "heads",
    "measure",
    "plot",
    "size",
    "sweep",
]

if TYPE_CHECKING:
    from memtui.api import analyze, cache, capacity, heads, measure, size, sweep
    from memtui.memory import Memory
    from memtui.render.paper import plot
    from memtui.results import (
        Analysis,
        CachePlan,
        CacheRun,
        Capacity,
        Head,
        KeyGeometry,
        Measurement,
        Run,
        Size,
        WorstKey,
    )
    from memtui.stores.custom import Store
else:

    def __getattr__(name: str) -> Any:
        """Import on first use, so that `memtui --help` waits for neither NumPy nor Numba."""
        if name not in __all__:
            raise AttributeError(f"module 'memtui' has no attribute {name!r}")
        homes = {"plot": "render.paper", "Memory": "memory", "Store": "stores.custom"}
        home = homes.get(name, "api" if name.islower() else "results")
        return getattr(importlib.import_module(f"memtui.{home}"), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
