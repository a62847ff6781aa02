"""Long work reports the share of it that is done. To cancel the work, raise from the callback."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate, pairwise

from memtui_kernels import effort

Progress = Callable[[float], object]

_AS_EXPECTED = 0.9  # the rest of a metered share is for work that overruns its estimate


def silent(_: float) -> None:
    pass


def part(progress: Progress, start: float, end: float) -> Progress:
    return lambda done: progress(start + (end - start) * done)


def parts(progress: Progress, costs: Sequence[float]) -> list[Progress]:
    """One callback for each of several steps, with a share in proportion to its cost."""
    total = sum(costs) or 1
    edges = [spent / total for spent in accumulate(costs, initial=0.0)]
    return [part(progress, start, end) for start, end in pairwise(edges)]


def attempts(progress: Progress, most: int) -> list[Progress]:
    """For a step that may have to be repeated. Each try takes most of the share that is left."""
    return parts(progress, [0.25**attempt for attempt in range(most)])


@contextlib.contextmanager
def metered(progress: Progress, operations: float) -> Iterator[Progress]:
    """Report the kernels' `effort` within, as a share of about this many operations.

    It gives a callback for what else is known of the same share; the further of the two counts.
    A generator must not yield within, or its caller's work would be counted.
    """
    done = reached = 0.0

    def report(share: float) -> None:
        nonlocal reached
        reached = max(reached, share)
        progress(reached)

    def hear(more: float) -> None:
        nonlocal done
        done += more / operations
        report(_AS_EXPECTED * done if done <= 1 else 1 - (1 - _AS_EXPECTED) / done)

    token = effort.listener.set(hear if operations else None)
    try:
        yield report
    finally:
        effort.listener.reset(token)
