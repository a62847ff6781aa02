"""What the library returns. A result's fields are its columns in JSON and CSV."""

from memtui.results.base import Result, Table, Varied, most_fail
from memtui.results.keys import Analysis, KeyGeometry, Pair, WorstKey
from memtui.results.models import CachePlan, CacheRun, Head, Run
from memtui.results.textbook import Capacity, Check, Measurement, Profile, Recalled, Size

__all__ = [
    "Analysis",
    "CachePlan",
    "CacheRun",
    "Capacity",
    "Check",
    "Head",
    "KeyGeometry",
    "Measurement",
    "Pair",
    "Profile",
    "Recalled",
    "Result",
    "Run",
    "Size",
    "Table",
    "Varied",
    "WorstKey",
    "most_fail",
]
