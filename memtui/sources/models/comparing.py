"""Running a model on a changed cache, and comparing its predictions with the true ones."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from memtui.core.problem import is_seen
from memtui.core.rows import Array
from memtui.progress import Progress, silent
from memtui.sources.captures.capture import CachedLayer, Layer
from memtui.sources.captures.prompts import targets_of
from memtui.sources.models.attention import Attention
from memtui.sources.models.runner import Predictions, Runner
from memtui.sources.models.source import layer_of, share_copied

_ROWS_IN_FLOAT64 = 8


def run_holding(
    runner: Runner, ids: Array, hold: Callable[[Layer], CachedLayer], progress: Progress
) -> Predictions:
    """Each layer attends to what `hold` makes of its keys and values, so the errors compound."""

    def meet(asked: Attention) -> Attention:
        held = hold(layer_of(asked))
        keys, values = (torch.from_numpy(each).to(asked.keys) for each in (held.keys, held.values))
        is_whole = ~torch.tensor(held.cuts, device=keys.device)
        is_whole = is_whole.repeat_interleave(len(asked.queries) // len(keys))[:, None, None]

        def sees(rows: Tensor, columns: Tensor) -> Tensor:
            return is_whole | is_seen(columns, rows, held.window, held.sinks)

        return replace(asked, keys=keys, values=values, sees=sees if any(held.cuts) else None)

    return runner.run(ids, meet, progress)


def compare(true: Predictions, changed: Predictions, positions: Array) -> tuple[Array, Array]:
    """At each position, KL(true ‖ changed) in nats, and whether the likeliest tokens agree."""
    kls, agrees = [], []
    for (_, ours), (_, theirs) in zip(
        true.slices(positions), changed.slices(positions), strict=True
    ):
        agrees.append((ours.argmax(-1) == theirs.argmax(-1)).cpu().numpy())
        # In float32, the rounding of the logarithms would outweigh a 16-bit cache's KL.
        for pair in zip(ours.split(_ROWS_IN_FLOAT64), theirs.split(_ROWS_IN_FLOAT64), strict=True):
            p, q = (logits.cpu().double().log_softmax(-1) for logits in pair)
            terms = (p.exp() * (p - q)).masked_fill(p == -torch.inf, 0)  # a token ruled out
            kls.append(terms.sum(-1).nan_to_num(torch.inf, torch.inf).clamp(min=0).numpy())
    return np.concatenate(kls), np.concatenate(agrees)


def copy_accuracy(predictions: Predictions, ids: Array) -> float | None:
    return share_copied(predictions, ids, targets_of(ids), silent)
