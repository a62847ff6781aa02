"""A loaded model: run it, see or change each layer's attention, and read its predictions."""

import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from memtui.core.limits import memory_bytes
from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.progress import Progress, parts, silent
from memtui.sources.models import attention
from memtui.sources.models.attention import ModelRun, NotReproduced, Pass
from memtui.sources.models.files import ModelFiles
from memtui.sources.models.loading import load
from memtui.sources.models.on_disk import OnDisk
from memtui.sources.models.quiet import quietly
from memtui.sources.models.replacing import replacing
from memtui.sources.models.rope import frequencies_for
from memtui.sources.text import reason
from memtui_kernels.allowance import thread_count

_LOGITS_PER_SLICE = 6 * 2**20
_LOGITS_FROM_DISK = 2**25  # each slice reads the whole unembedding
_TOKENS_PER_BATCH, _MOST_PADDING = 4096, 96
_TRIAL_TOKENS = 12


def find_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        with quietly():
            device = torch.device(str(name).strip().lower())
            torch.zeros(1, device=device).item()
    except Exception:  # each backend raises its own type
        raise InputError(
            f"PyTorch has no device {quoted(name)} here; give cpu, or a GPU that it can use, such"
            " as cuda, cuda:1 or mps."
        ) from None
    return device


class _CallbackError(Exception):
    """Wraps a callback's error, as its cause, so that it is not blamed on the model."""


def wrap_errors(callback: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a callback, so that its errors pass unchanged through `Runner.running`."""

    def call(*arguments: Any) -> Any:
        try:
            return callback(*arguments)
        except Exception as error:
            raise _CallbackError from error

    return call


def _body_of(model: Any) -> Any:
    """Return the submodule that turns ids into hidden states, or `model` if none is found."""
    parts = (model.get_decoder(), *model.modules())  # `get_decoder` alone can miss the body
    bodies = (part for part in parts if isinstance(part, transformers.PreTrainedModel))
    return next((body for body in bodies if body.get_output_embeddings() is None), model)


def working_bytes(config: Any) -> int:
    """Estimate the bytes of working memory that one layer needs for each token."""
    width, inner = getattr(config, "hidden_size", 0), getattr(config, "intermediate_size", None)
    return 4 * (4 * width + 2 * (inner if isinstance(inner, int) else width))


class Runner:
    def __init__(self, files: ModelFiles, device: torch.device, threads: int | None) -> None:
        self.files, self._device, self._threads = files, device, threads
        self.model = load(files, device)
        self.body = _body_of(self.model)
        self.is_on_disk = any(isinstance(each, OnDisk) for each in self.model.parameters())
        for name, parameter in self.model.named_parameters():  # `ask` needs the biases' terms
            parameter.requires_grad_(name.endswith(".bias") and parameter.is_floating_point())
        self.biases = [each for each in self.model.parameters() if each.requires_grad]
        self.attending: dict[int, Any] = {}  # each attention layer's module, by its number
        self.layers = self._self_test()

    def _self_test(self) -> list[int]:
        """Switch the model to memtui's attention, and return the attention layers' numbers.

        Record each such layer's module in `self.attending`. Raise InputError unless a random input
        gives nearly the same logits as before, with attention called in some layer and at most once
        in each.
        """
        length = min(_TRIAL_TOKENS, self.files.context or _TRIAL_TOKENS)
        ids = np.random.default_rng(0).integers(self.files.size, size=length)
        with self.running():
            expected = self.model(self.batch(ids), use_cache=False).logits[0].float()
            self.model.set_attn_implementation(attention.NAME)
            if not expected.isfinite().all():
                self._refuse_broken_weights()
        self.layers = []
        met: list[int] = []

        def meet(inputs: attention.Attention) -> None:
            met.append(inputs.number)
            self.attending[inputs.number] = inputs.module

        [predictions] = self.run([ModelRun(ids, meet)])
        if not met:
            raise self.files.refusal("has no layer on Transformers' attention interface")
        if len(set(met)) < len(met):
            raise self.files.refusal("attends more than once in a layer")
        logits = torch.cat([block for _, block in predictions.slices(np.arange(length))])
        if not (logits - expected).norm() <= 5e-3 * expected.norm():
            raise self.files.refusal("predicts otherwise with the attention that memtui captures")
        return met

    def _refuse_broken_weights(self) -> None:
        for name, weight in self.model.named_parameters():
            if not (weight.whole() if isinstance(weight, OnDisk) else weight).isfinite().all():
                raise _CallbackError from InputError(
                    f"the tensor {quoted(name)} of {quoted(self.files.name)} holds NaN or infinity;"
                    " give an undamaged checkpoint."
                )

    def batch(self, ids: Array) -> Tensor:
        return torch.tensor(ids, device=self._device)[None]

    @contextmanager
    def running(self, with_gradients: bool = False) -> Iterator[None]:
        """Run the block quietly on the chosen threads, and turn model errors into InputError.

        PyTorch records no gradients unless `with_gradients` is true.
        """
        threads = torch.get_num_threads()
        torch.set_num_threads(thread_count(self._threads or min(threads, thread_count())))
        try:
            with quietly(), torch.inference_mode(not with_gradients):
                yield
        except _CallbackError as carrier:
            raise carrier.__cause__ or carrier from None
        except NotReproduced as fault:
            raise self.files.refusal(str(fault)) from None
        except Exception as error:  # a model's code may raise anything
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate" in str(error):
                raise InputError(
                    f"{quoted(self.files.name)} ran out of memory on {self._device}; give fewer"
                    " tokens or pairs, or another --device."
                ) from None
            raise self.files.refusal(f"cannot be run and captured ({reason(error)})") from None
        finally:
            torch.set_num_threads(threads)

    def _batches(self, runs: Sequence[ModelRun]) -> list[list[int]]:
        """Return the runs' indices in batches of similar length, the longest first.

        Weights on disk are read once for each batch. With weights in memory, each run goes alone.
        """
        room = memory_bytes() / 8 / max(1, working_bytes(self.files.text_config))
        most = min(_TOKENS_PER_BATCH, room) if self.is_on_disk else 0
        batches: list[list[int]] = []
        longest = 0
        for index in sorted(range(len(runs)), key=lambda index: -len(runs[index].ids)):
            length = len(runs[index].ids)
            if (
                batches
                and longest - length <= _MOST_PADDING
                and longest * (len(batches[-1]) + 1) <= most
            ):
                batches[-1].append(index)
            else:
                batches.append([index])
                longest = length
        return batches

    def _run_batch(self, runs: Sequence[ModelRun], progress: Progress) -> list["Predictions"]:
        """Run the inputs as one batch. The first must be the longest."""
        tick = wrap_errors(lambda: progress(together.layers_done / max(1, len(self.layers))))
        wrapped = [
            run._replace(see=wrap_errors(run.see), change=run.change and wrap_errors(run.change))
            for run in runs
        ]
        together = Pass(wrapped, tick, runs[0].layers_skipped)
        ids = np.stack([np.resize(run.ids, len(runs[0].ids)) for run in runs])
        with self.running(), attention.attending(together.attend):
            states = self.body(input_ids=self.batch(ids)[0], use_cache=False)
        return [
            Predictions(self, run.ids, type(states)(last_hidden_state=hidden[None]))
            for run, hidden in zip(runs, states.last_hidden_state, strict=True)
        ]

    def run(
        self, runs: Sequence[ModelRun], progress: Progress = silent, context: int | None = None
    ) -> list["Predictions"]:
        """Run the inputs and return their predictions, in the same order.

        If `context` is given, LongRoPE chooses its frequencies as for that many tokens.
        """
        batches, made = self._batches(runs), dict[int, Predictions]()
        costs = [len(batch) * len(runs[batch[0]].ids) for batch in batches]
        for batch, share in zip(batches, parts(progress, costs), strict=True):
            with frequencies_for(self.body, context):
                found = self._run_batch([runs[index] for index in batch], share)
            made.update(zip(batch, found, strict=True))
        return [made[index] for index in range(len(runs))]

    def logits(self, ids: Array, states: Any, positions: Array) -> Tensor:
        """Return the logits at `positions`, from the last layer's output in `states`.

        They go through the model's own head, so that its scale or cap applies.
        """
        with self.running():
            hidden = states.last_hidden_state[:, positions.tolist()]
            output = type(states)(last_hidden_state=hidden)
            with replacing([self.body], lambda _: lambda *_, **__: output):
                return self.model(self.batch(ids[positions]), use_cache=False).logits[0].float()

    @functools.cached_property
    def logit_scale(self) -> float:
        """The factor on the unembedding's output, measured near 0, where a soft cap is linear."""
        ids, small = np.zeros(1, np.int64), 2.0**-12
        states = self.run([ModelRun(ids)])[0].states
        with self.model.get_output_embeddings().register_forward_hook(
            lambda _, __, made: torch.full_like(made, small)
        ):
            return float(self.logits(ids, states, ids).max()) / small


class Predictions:
    """One run's next-token logits, computed on demand, as together they may not fit in memory."""

    def __init__(self, runner: Runner, ids: Array, states: Any) -> None:
        self._runner, self._ids, self.states = runner, ids, states

    def slices(self, positions: Array) -> Iterator[tuple[Array, Tensor]]:
        """Yield `positions` in slices, each with its logits as (positions, vocabulary)."""
        most = _LOGITS_FROM_DISK if self._runner.is_on_disk else _LOGITS_PER_SLICE
        step = max(1, most // self._runner.files.size)
        for start in range(0, len(positions), step):
            some = positions[start : start + step]
            yield some, self._runner.logits(self._ids, self.states, some)
