"""Where rows lived in earlier releases, which is where their pickles look for them."""

import sys

from memtui.commands.analyze import Analysis, KeyGeometry, Pair, WorstKey
from memtui.commands.cache import CachePlan, CacheRun
from memtui.commands.capacity import Capacity
from memtui.commands.heads import Head, Run
from memtui.commands.size import Size
from memtui.core.answer import Results as Table
from memtui.experiments.rows import Measurement

__all__ = [
    "Analysis",
    "CachePlan",
    "CacheRun",
    "Capacity",
    "Head",
    "KeyGeometry",
    "Measurement",
    "Pair",
    "Run",
    "Size",
    "Table",
    "WorstKey",
]

for _module in ("base", "keys", "models", "textbook"):
    sys.modules[f"{__name__}.{_module}"] = sys.modules[__name__]
