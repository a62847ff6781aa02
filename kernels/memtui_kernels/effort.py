"""Slow routines say how many operations they have done, to whoever listens on their thread.

They lie too deep to be handed a callback: under a solver's branches, or rows made as they are read.
"""

from collections.abc import Callable
from contextvars import ContextVar

listener: ContextVar[Callable[[float], object] | None] = ContextVar("listener", default=None)


def spent(operations: float) -> None:
    """The listener may raise, to cancel the work."""
    if hear := listener.get():
        hear(operations)
