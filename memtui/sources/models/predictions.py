"""What a model's predictions say: how well it copies, and how far a changed cache moves them."""

from collections.abc import Sequence

import numpy as np
import torch

from memtui.core.rows import Array
from memtui.progress import Progress, silent
from memtui.sources.captures.prompts import targets_of
from memtui.sources.models.runner import Predictions

_ROWS_IN_FLOAT64 = 8


def copy_accuracy(
    predictions: Predictions, ids: Array, progress: Progress = silent
) -> float | None:
    queries = np.flatnonzero(targets_of(ids) >= 0)
    right = done = 0
    for positions, logits in predictions.slices(queries):
        right += int((logits.argmax(-1).cpu().numpy() == ids[positions + 1]).sum())
        done += len(positions)
        progress(done / len(queries))
    return right / done if done else None


def _kls(true: torch.Tensor, changed: torch.Tensor) -> Array:
    """In float32, the rounding of the logarithms would outweigh a 16-bit cache's KL."""
    p, q = (logits.cpu().double().log_softmax(-1) for logits in (true, changed))
    terms = (p.exp() * (p - q)).masked_fill(p == -torch.inf, 0)  # a token ruled out
    return terms.sum(-1).nan_to_num(torch.inf, torch.inf).clamp(min=0).numpy()


def compare(
    true: Predictions, changed: Sequence[Predictions], positions: Array, progress: Progress
) -> tuple[Array, Array]:
    """KL(true ‖ changed) in nats, and if the likeliest tokens agree: (changed, positions)."""
    kls, agrees = np.empty((2, len(changed), len(positions)))
    done = 0
    for some, ours in true.slices(positions):
        place = slice(done, done := done + len(some))
        for row, predictions in enumerate(changed):
            [(_, theirs)] = predictions.slices(some)
            agrees[row, place] = (ours.argmax(-1) == theirs.argmax(-1)).cpu().numpy()
            pieces = (logits.split(_ROWS_IN_FLOAT64) for logits in (ours, theirs))
            kls[row, place] = np.concatenate(list(map(_kls, *pieces)))
        progress(done / len(positions))
    return kls, agrees
