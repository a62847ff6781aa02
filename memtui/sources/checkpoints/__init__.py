"""Models: which files hold the weights, and which matrices are their MLPs' keys."""

from memtui.sources.checkpoints.choosing import (
    WRONG_WAY_ROUND,
    choose,
    layer_hint,
    notes_on,
)
from memtui.sources.checkpoints.source import TensorSet, read

__all__ = ["WRONG_WAY_ROUND", "TensorSet", "choose", "layer_hint", "notes_on", "read"]
