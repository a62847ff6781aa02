"""A user's files, checkpoints and arrays, as key sets. Sources are only ever read."""

from memtui.problems.formats.selection import (
    Selection,
    list_tensors,
    select,
    select_queries,
    without_empty_heads,
)

__all__ = ["Selection", "list_tensors", "select", "select_queries", "without_empty_heads"]
