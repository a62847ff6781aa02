"""The library's functions. Their options are the command line's, with underscores.

An option left as None takes the command's default. Each function imports its experiment when it is
called, so that the theory never waits for Numba.
"""

from memtui.api.drawn import capacity, measure, size, sweep
from memtui.api.keys import analyze
from memtui.api.models import cache, heads

__all__ = ["analyze", "cache", "capacity", "heads", "measure", "size", "sweep"]
