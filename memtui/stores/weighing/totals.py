"""Sums over the first M memories, for many M, from one pass."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from memtui.progress import Progress


def running_totals(
    total: Any,
    add: Callable[[Any, int, int], object],
    counts: Sequence[int],
    grain: int,
    step: int,
    progress: Progress,
) -> Iterator[Any]:
    """`total` at each count, from one pass of `add(total, start, stop)`, `step` memories a call.

    The running total only ever takes whole grains. What is left over goes into a copy, so that a
    figure has the same bits whichever other counts were asked for.
    """
    done = 0
    for count in counts:
        whole = count - count % grain
        for start in range(done, whole, step):
            done = min(start + step, whole)
            add(total, start, done)
            progress(done / counts[-1])
        snapshot = total.copy()
        if whole < count:
            add(snapshot, whole, count)
        progress(count / counts[-1])
        yield snapshot
