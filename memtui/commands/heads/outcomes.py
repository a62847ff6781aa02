"""Put one head's outcome into words, without a verdict that another input could reverse."""

import math

from memtui.commands.heads.question import Head
from memtui.core import words
from memtui.core.words import BAD, GOOD, WARNING, Cell


def _interference(row: Head) -> str:
    """Describe the median ratio, as in "interference at 0.2 of the signal"."""
    if (ratio := row.ratio_median) == math.inf:
        return "no signal at all"
    figure = words.number(ratio, 2 if ratio >= 0.01 else 1)
    return f"interference at {figure} {'of' if ratio < 1 else 'times'} the signal"


def share_right(share: float) -> str:
    return f"the right value {share:.0%} of the time"


def outcome(row: Head) -> str:
    """Say what a head does, as a clause that starts with its verb."""
    return f"finds {share_right(row.top1)}, with {_interference(row)}"


def _margin(share: float, queries: int, sampling_error: float | None = None) -> float:
    """Return how far a share of the queries is above one half, less two standard errors."""
    error = math.hypot(math.sqrt(share * (1 - share) / queries), sampling_error or 0)
    return share - 0.5 - 2 * error


def is_mostly_right(row: Head) -> bool:
    """Whether most queries find the right value, by a margin that another input would not undo."""
    return _margin(row.top1, row.queries, row.top1_se) > 0


def verdict(row: Head) -> Cell:
    """Compare the signal with the interference, unless another input could reverse the two."""
    if _margin(1 - row.failed_share, row.queries) > 0:
        return "recalls", GOOD
    if _margin(row.failed_share, row.queries) > 0:
        return "interference is larger", BAD
    return "the two are about equal", WARNING
