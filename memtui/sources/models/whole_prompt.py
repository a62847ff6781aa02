"""Run a whole prompt with gradients, and then run parts of it again with more memories silenced."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from memtui.core.address import HEAD, Address
from memtui.core.limits import memory_bytes, release_freed_memory
from memtui.core.problem import is_seen
from memtui.progress import Progress, never_falling, parts
from memtui.sources.models import attention
from memtui.sources.models.attention import Attention, ModelRun, Pass
from memtui.sources.models.effects import Effects
from memtui.sources.models.last_token import ReadPrompt, agree
from memtui.sources.models.layer_outputs import LayerOutputs
from memtui.sources.models.replacing import replacing
from memtui.sources.models.runner import working_bytes, wrap_errors
from memtui.sources.models.silencing import (
    Change,
    Silencer,
    Silences,
    Suffix,
    changed_output,
    changing_mlps,
)

_TOKENS_PER_BATCH, _TOKENS_FROM_DISK = 256, 1024  # weights on disk are read once for each batch
_MOST_SAVED = 10**9  # bytes kept for the backward pass; beyond that, it runs each layer again
_Attend = Callable[..., Tensor]


class Rerun(NamedTuple):
    """What the model makes of the prompt, with some memories silenced."""

    margin: float
    # These two are only given if the logits are asked for.
    probabilities: tuple[float, float] = (math.nan, math.nan)  # the answer's and the rival's
    likeliest: int = -1


class _Packed:
    """Suffixes of a prompt that lie end to end, and run as one sequence.

    A token sees the earlier tokens of its own suffix, and the recorded ones before that suffix.
    """

    def __init__(self, suffixes: Sequence[Suffix], tokens: int, device: torch.device) -> None:
        starts = torch.tensor([each.start for each in suffixes], device=device)
        lengths = tokens - starts
        self.lasts = lengths.cumsum(0) - 1
        # For each token: its suffix's start, where that suffix lies, and its place in the prompt.
        self._starts = starts.repeat_interleave(lengths)
        self._offsets = (self.lasts + 1 - lengths).repeat_interleave(lengths)
        self._places = torch.arange(len(self._starts), device=device)
        self.positions = self._places - self._offsets + self._starts
        self._recorded = torch.arange(int(starts.max()), device=device)

    def _seen(self, some: slice, window: int) -> Tensor:
        is_before = self._recorded < self._starts[some, None]
        is_own = self._places[: some.stop] >= self._offsets[some, None]
        is_own &= self._places[: some.stop] <= self._places[some, None]
        positions = torch.cat([self._recorded, self.positions[: some.stop]])
        return torch.cat([is_before, is_own], 1) & is_seen(
            positions, self.positions[some, None], window
        )

    def attend(self, kept: Attention, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        """Return a layer's attention output, as (1, tokens, heads, d_v)."""
        recorded, count = len(self._recorded), len(self.positions)
        keys = torch.cat([kept.keys[:, :recorded], k[0]], 1)
        values = torch.cat([kept.values[:, :recorded], v[0]], 1)
        if len(self.lasts) == 1 and recorded < count:  # PyTorch's causal attention is then quicker
            queries = torch.nn.functional.pad(q[0], (0, 0, recorded, 0))
            whole = replace(kept, queries=queries, keys=keys, values=values).output()
            return whole[:, recorded:].transpose(0, 1)[None]
        step = attention.queries_per_block(q.shape[1], recorded + count)
        blocks = []
        for some in (slice(start, min(start + step, count)) for start in range(0, count, step)):
            reach, seen = recorded + some.stop, self._seen(some, kept.window)
            blocks.append(kept.attend(q[0, :, some], keys[:, :reach], values[:, :reach], seen))
        return torch.cat(blocks, 1).transpose(0, 1)[None].to(q.dtype)


class WholePrompt:
    """One run of a prompt with `silences`, which finds each neuron's effect on the margin.

    The run keeps each layer's keys, values and output, so that `outcomes` need not repeat the
    layers and tokens that come before a further silence.
    """

    def __init__(
        self,
        read: ReadPrompt,
        silences: Silences,
        tokens: tuple[int, int],
        listed: int,
        progress: Progress,
    ) -> None:
        """`tokens` are the answer and the rival, and `listed` is how many neurons to find."""
        self._read, self._runner, self._length = read, read.runner, len(read.ids)
        self._silences, self._tokens = tuple(silences), list(tokens)
        self._unembedding: Any = self._runner.model.get_output_embeddings()
        self._numbers = {module: number for number, module in self._runner.attending.items()}
        self._kept: dict[Any, Attention] = {}  # by module
        self._outputs = LayerOutputs(self._runner, self._length, self._resumes_exactly)
        per_layer = 2 * working_bytes(self._runner.files.text_config) * self._length
        saved = per_layer * len(self._outputs.layers)
        self._is_large = saved > min(_MOST_SAVED, memory_bytes() / 8)
        self._scale = self._runner.logit_scale
        self.effects = Effects(listed)
        with self._runner.running(with_gradients=True):
            self._ids = self._runner.batch(read.ids)
            self._answer_and_rival = self._unembedding.weight[self._tokens].float()
            self._trace(never_falling(wrap_errors(progress)))

    def _margins(self, hidden: Tensor) -> Tensor:
        scores, bias = hidden.float() @ self._answer_and_rival.T, self._unembedding.bias
        scores = scores if bias is None else scores + bias[self._tokens]
        return self._scale * (scores[:, 0] - scores[:, 1])

    @contextmanager
    def _changing(self, attend: _Attend, change: Change) -> Iterator[None]:
        def attend_and_change(module: Any, *inputs: Any) -> Tensor:
            if self._is_large:  # small blocks that stay split up the freed ones, so the heap grows
                release_freed_memory()
            output, first = attend(module, *inputs), Address(HEAD, self._numbers[module])
            return changed_output(change, first, output, *output.shape[2:])

        with attention.attending(attend_and_change), changing_mlps(self._read.anatomy, change):
            yield

    def _forward(self, positions: Tensor, lasts: Any, with_logits: bool) -> tuple[Tensor, Tensor]:
        """Run the tokens at `positions`. Return the unembedding's input and the logits at `lasts`.

        Without `with_logits`, the unembedding is not read, and the logits mean nothing.
        """
        hidden = []

        def keep_lasts(_: Any, arguments: tuple[Tensor, ...]) -> Tensor:
            hidden.append(arguments[0][0, lasts])
            return hidden[0].detach()[None]

        unread = replacing([] if with_logits else [self._unembedding], lambda _: torch.clone)
        with unread, self._unembedding.register_forward_pre_hook(keep_lasts):
            made = self._runner.model(
                input_ids=self._ids[:, positions], position_ids=positions[None], use_cache=False
            )
        return hidden[0], made.logits[0].float()

    def _attend_to_all(self, see: Callable[[Attention], Attention]) -> _Attend:
        return lambda *inputs: Pass([ModelRun(self._read.ids, change=see)]).attend(*inputs)

    def _keep(self, inputs: Attention) -> Attention:
        if inputs.module not in self._kept:  # the backward pass may run a layer again
            keys, values = inputs.keys.detach().clone(), inputs.values.detach().clone()
            self._kept[inputs.module] = replace(inputs, queries=keys[:0], keys=keys, values=values)
        return inputs

    def _trace(self, progress: Progress) -> None:
        anatomy, layers, embedding = self._read.anatomy, self._outputs.layers, []
        silence = Silencer(anatomy, [Suffix(self._silences, 0)], self._length)

        def at_embedding(_: Any, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
            embedding.append(arguments[0].detach().requires_grad_())
            return embedding[0].clone(), *arguments[1:]

        forwards, backwards = parts(progress, [1, 2])
        depth = 1 + max(first.layer for first in self._read.counts)

        def at_gradient(layer: int, _: Tensor) -> None:
            backwards(1 - layer / depth)

        def change(first: Address, outputs: Tensor) -> Tensor:
            forwards(first.layer / depth)
            if outputs.requires_grad:
                outputs.register_hook(partial(at_gradient, first.layer))
            return self.effects.watched(first, silence(first, outputs))

        repeated = layers if self._is_large else []
        with ExitStack() as stack:
            for context in (
                torch.set_grad_enabled(bool(anatomy.values)),
                # A layer that is run again must stay on this thread, to find its attention.
                torch.autograd.set_multithreading_enabled(False),
                replacing(
                    repeated, lambda own: partial(checkpoint, own.forward, use_reentrant=False)
                ),
                self._changing(self._attend_to_all(self._keep), change),
                anatomy.first_layer.register_forward_pre_hook(at_embedding),
                self._outputs.recording(),
            ):
                stack.enter_context(context)
            positions = torch.arange(self._length, device=self._ids.device)
            hidden, _ = self._forward(positions, [-1], with_logits=False)
            self._hidden = hidden.detach()
            if anatomy.values:
                torch.autograd.grad(self._margins(hidden)[0], embedding)

    def _rerun(self, suffixes: Sequence[Suffix], skipped: int, with_logits: bool) -> Any:
        with self._runner.running():
            packed = _Packed(suffixes, self._length, self._ids.device)

            def attend_packed(module: Any, q: Tensor, k: Tensor, v: Tensor, *_: Any) -> Tensor:
                return packed.attend(self._kept[module], q, k, v)

            attend = attend_packed if self._read.is_cached else self._attend_to_all(lambda own: own)
            silence = Silencer(self._read.anatomy, suffixes, self._length)
            with self._changing(attend, silence), self._outputs.skipping(skipped, packed.positions):
                return self._forward(packed.positions, packed.lasts, with_logits)

    def _resumes_exactly(self, skipped: int) -> bool:
        suffix = Suffix(self._silences, self._length - 1 if self._read.is_cached else 0)
        hidden, _ = self._rerun([suffix], skipped, False)
        return agree(hidden, self._hidden, hidden.dtype)

    def _batches(self, further: Sequence[Silences]) -> Iterator[tuple[list[Suffix], int]]:
        """Yield batches of suffixes in the order given, each with the layers that it can skip."""
        is_cached, length = self._read.is_cached, self._length
        room = memory_bytes() / 8 / max(1, working_bytes(self._runner.files.text_config))
        most = min(_TOKENS_FROM_DISK if self._runner.is_on_disk else _TOKENS_PER_BATCH, room)
        batch, tokens, skips = list[Suffix](), 0, list[int]()
        for silences in further:
            # A model with other state than keys and values must run each whole prompt alone.
            start = min(each.positions(length).start for each in silences) if is_cached else 0
            skipped = self._outputs.skippable(min(each.layer for each in silences))
            if batch and (tokens + length - start > most or skipped < skips[0] or not is_cached):
                yield batch, skips[0]
                batch, tokens, skips = [], 0, []
            batch.append(Suffix((*self._silences, *silences), start))
            skips.append(skipped)
            tokens += length - start
        if batch:
            yield batch, skips[0]

    def outcomes(
        self, further: Sequence[Silences], progress: Progress, with_logits: bool = False
    ) -> Iterator[list[Rerun]]:
        """Yield the outcome of adding each set of silences, in order, a batch at a time.

        The work is least if the sets are sorted by their first layer.
        """
        batches, layers = list(self._batches(further)), len(self._outputs.layers)
        costs = [
            (layers - skipped) * sum(self._length - each.start for each in suffixes)
            for suffixes, skipped in batches
        ]
        for (suffixes, skipped), done in zip(batches, np.cumsum(costs) / sum(costs), strict=True):
            hidden, logits = self._rerun(suffixes, skipped, with_logits)
            with self._runner.running():
                margins = self._margins(hidden).tolist()
                if with_logits:
                    pairs = logits.softmax(-1)[:, self._tokens].tolist()
                    found = list(map(Rerun, margins, map(tuple, pairs), logits.argmax(-1).tolist()))
                else:
                    found = [Rerun(margin) for margin in margins]
            progress(float(done))
            yield found
