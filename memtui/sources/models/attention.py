"""The attention that a model is run with: just what a capture describes, checked against its own.

No array has tokens × tokens entries, the mask included.
"""

import functools
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import sdpa_mask

from memtui.core.problem import is_seen
from memtui.core.rows import Array

NAME = "memtui"
_SCORES_A_BLOCK = 2**23
_QUERIES_CHECKED = 24
_HARMLESS_TENSORS = ("position_ids", "cache_position", "s_aux")


class NotReproduced(Exception):
    """The message ends a sentence that starts with the model's name."""


@dataclass(frozen=True, eq=False)
class Attention:
    """What one layer asks for. The fields are those of `Layer`, as tensors on the device."""

    number: int
    queries: Tensor
    keys: Tensor
    values: Tensor
    scale: float
    window: int = 0
    softcap: float = 0.0
    sink_scores: Tensor | None = None
    # Hides more: (query positions (Q, 1), key positions (T,)) → seen, as (Q, T) or (heads, Q, T).
    sees: Callable[[Tensor, Tensor], Tensor] | None = None
    module: Any = None  # the model's, which asked
    top_k: int = 0  # above 0, each query keeps only this many of its best scores

    def output(self, tick: Callable[[], object] = lambda: None) -> Tensor:
        """(heads, T, d_v)"""
        heads, length, key_dim = self.queries.shape
        plain = not self.softcap and self.sink_scores is None and self.sees is None
        plain = plain and not self.top_k
        # For anything else, PyTorch may fall back on a whole array of scores.
        if plain and not 0 < self.window < length and self.values.shape[-1] == key_dim:
            keys, values = (
                each.repeat_interleave(heads // len(each), 0)[None]
                for each in (self.keys, self.values)
            )
            return torch.nn.functional.scaled_dot_product_attention(
                self.queries[None], keys, values, is_causal=True, scale=self.scale
            )[0]
        output = self.queries.new_empty(heads, length, self.values.shape[-1])
        step = max(1, _SCORES_A_BLOCK // (heads * length))
        for start in range(0, length, step):
            tick()
            output[:, start : start + step] = self._block(start, min(start + step, length))
        return output

    def weighed(self, products: Tensor, seen: Tensor | None = None) -> Tensor:
        """The weights for q·k, as (heads, Q, keys)."""
        scores = products * self.scale
        if self.softcap:
            scores = self.softcap * torch.tanh(scores / self.softcap)
        if seen is not None:
            scores.masked_fill_(~seen, -torch.inf)
        if 0 < self.top_k < scores.shape[-1]:
            best, places = scores.topk(self.top_k)
            scores = torch.full_like(scores, -torch.inf).scatter_(-1, places, best)
        if self.sink_scores is not None:
            sinks = self.sink_scores.float().view(-1, 1, 1).expand(-1, scores.shape[1], 1)
            scores = torch.cat([scores, sinks], -1)
        return scores.softmax(-1)[..., : products.shape[-1]]

    def _block(self, start: int, stop: int) -> Tensor:
        first = max(0, start - self.window + 1) if self.window else 0
        keys, values = self.keys[:, first:stop].float(), self.values[:, first:stop].float()
        grouped = self.queries[:, start:stop].float().reshape(len(keys), -1, keys.shape[-1])
        columns = torch.arange(first, stop, device=keys.device)
        rows = columns[start - first :, None]
        seen = is_seen(columns, rows, self.window)
        seen = seen & self.sees(rows, columns) if self.sees else seen
        weights = self.weighed((grouped @ keys.mT).view(-1, stop - start, stop - first), seen)
        weights = weights.reshape(len(keys), -1, stop - first)
        return (weights @ values).view(len(self.queries), stop - start, -1)


class _OwnMask:
    """The model's own mask, made a few rows at a time."""

    def __init__(self, **recipe: Any) -> None:
        self._recipe = recipe | {
            "batch_size": 1,
            "allow_is_causal_skip": False,
            "allow_is_bidirectional_skip": False,
        }

    def __getitem__(self, axes: tuple[slice, ...]) -> "_OwnMask":
        """Gemma 4 cuts out the rows whose logits are wanted, which here are all of them."""
        if any(axis not in (slice(None), slice(0, None)) for axis in axes):
            raise NotReproduced("cuts its mask")
        return self

    def rows(self, start: int, stop: int) -> Tensor:
        mask: Any = sdpa_mask(**self._recipe | {"q_length": stop - start, "q_offset": start})
        return mask[0, 0]

    @functools.cached_property
    def window(self) -> int | None:
        """None if the mask is not causal, with or without a window."""
        length, window = self._recipe["kv_length"], self._recipe.get("local_size") or 0
        step = max(1, _SCORES_A_BLOCK // length)
        for start in range(0, length, step):
            seen = self.rows(start, min(start + step, length))
            columns = torch.arange(length, device=seen.device)
            if not torch.equal(seen, is_seen(columns, columns[start : start + step, None], window)):
                return None
        return window


def _describe(
    number: int, module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, options: Any
) -> Attention:
    for name, value in options.items():
        if isinstance(value, Tensor) and name not in _HARMLESS_TENSORS:
            raise NotReproduced(
                f"gives layer {number}'s attention a {name}, which no capture holds"
            )
    if not isinstance(mask, _OwnMask) or mask.window is None:
        raise NotReproduced(
            f"has a mask in layer {number} that is neither causal nor a sliding window, such as"
            " chunks, a bias or a view ahead"
        )
    if len(q) % len(k) or k.shape[:2] != v.shape[:2]:
        raise NotReproduced(f"does not have one query, key and value a token in layer {number}")
    scale = options.get("scaling")
    return Attention(
        number,
        q,
        k,
        v,
        q.shape[-1] ** -0.5 if scale is None else float(scale),
        mask.window,
        float(options.get("softcap") or 0),
        options.get("s_aux"),
        module=module,
    )


def _check(module: Any, asked: Attention, output: Tensor, mask: _OwnMask, options: Any) -> None:
    """Compares some queries' outputs with those of the model's own eager attention."""
    if not all(each.isfinite().all() for each in (asked.queries, asked.keys, asked.values)):
        raise NotReproduced(f"gives NaN or infinity in layer {asked.number}")
    own = getattr(sys.modules[type(module).__module__], "eager_attention_forward", None)
    if own is None:
        raise NotReproduced(f"has no eager attention to check layer {asked.number} against")
    last = asked.queries.shape[1] - 1
    rows = sorted({last * i // (_QUERIES_CHECKED - 1) for i in range(_QUERIES_CHECKED)})
    seen = torch.cat([mask.rows(row, row + 1)[:, : last + 1] for row in rows])
    bias = torch.where(seen, 0.0, torch.finfo(torch.float32).min)
    vectors = (each[None].float() for each in (asked.queries[:, rows], asked.keys, asked.values))
    expected = own(module, *vectors, bias[None, None], **options)[0][0].transpose(0, 1)
    # Head by head, or a loud one would hide a quiet one's error.
    errors = (output[:, rows] - expected).flatten(1).norm(dim=1)
    tolerance = max(5e-3, 4 * torch.finfo(output.dtype).eps)
    if not (errors <= tolerance * expected.flatten(1).norm(dim=1) + 1e-7).all():
        raise NotReproduced(f"has attention in layer {asked.number} that memtui cannot reproduce")


class ModelRun(NamedTuple):
    """One input. A changed one's attention is not checked, as the unchanged one's is."""

    ids: Array
    see: Callable[[Attention], object] = lambda _: None  # each layer's, once it is checked
    change: Callable[[Attention], Attention] | None = None  # gives another to compute
    layers_skipped: int = 0  # of those with attention, if the run is resumed at a later one


@dataclass
class Pass:
    """Runs that go through the model together, a row each. The shorter are padded at the end."""

    runs: Sequence[ModelRun]
    tick: Callable[[], object] = lambda: None
    layers_met: int = 0

    def attend(
        self, module: Any, q: Tensor, k: Tensor, v: Tensor, mask: Any, options: Any
    ) -> Tensor:
        """(rows, T, heads, d_v)"""
        number = getattr(module, "layer_idx", None)
        number = self.layers_met if number is None else number
        if (len(q), q.shape[2]) != (len(self.runs), k.shape[2]):
            raise NotReproduced(f"does not have one query, key and value a token in layer {number}")
        outputs = q.new_zeros(len(q), q.shape[2], q.shape[1], v.shape[3])
        for row, run in enumerate(self.runs):
            queries, keys, values = (each[row, :, : len(run.ids)] for each in (q, k, v))
            asked = _describe(number, module, queries, keys, values, mask, options)
            output = (run.change(asked) if run.change else asked).output(self.tick)
            if not run.change:
                _check(module, asked, output, mask, options)
                run.see(asked)
            outputs[row, : len(run.ids)] = output.transpose(0, 1)
        self.layers_met += 1
        self.tick()
        return outputs


_current: ContextVar[Callable[..., Tensor]] = ContextVar("attend")


@contextmanager
def attending(attend: Callable[..., Tensor]) -> Iterator[None]:
    """Meanwhile, every layer's attention is this function, which is called as `Pass.attend` is."""
    token = _current.set(attend)
    try:
        yield
    finally:
        _current.reset(token)


def _attend(
    module: Any, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **options: Any
) -> tuple[Tensor, None]:
    return _current.get()(module, query, key, value, attention_mask, options), None


AttentionInterface.register(NAME, _attend)
AttentionMaskInterface.register(NAME, _OwnMask)
