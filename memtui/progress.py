"""Long work reports the share of it that is done. To cancel the work, raise from the callback."""

from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

Progress = Callable[[float], object]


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
