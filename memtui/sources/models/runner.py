"""A loaded model: run it, see or change each layer's attention, and read its predictions."""

import functools
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor

from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.progress import Progress, silent
from memtui.sources.models import attention
from memtui.sources.models.attention import Attention, NotReproduced, Pass
from memtui.sources.models.folder import SAFELY, Folder, quietly, refusing
from memtui.sources.text import reason
from memtui_kernels.allowance import thread_count

_LOGITS_A_SLICE = 2**21
_TRIAL_TOKENS = 12


def find_device(name: str | None) -> torch.device:
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        with quietly():
            device = torch.device(str(name).strip().lower())
            torch.zeros(1, device=device).item()
    except Exception:  # each backend has its own
        raise InputError(
            f"PyTorch has no device {quoted(name)} here; give cpu, or a GPU that it can use, such"
            " as cuda, cuda:1 or mps."
        ) from None
    return device


class _Callers(Exception):
    """Carries an error of the caller's own through the model, as its cause."""


def _shielded(callback: Callable[..., Any]) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        try:
            return callback(*arguments)
        except Exception as error:
            raise _Callers from error

    return call


def _body_of(model: Any) -> Any:
    """The part that turns ids into hidden states. Some models' `get_decoder` misses it."""
    parts = (model.get_decoder(), *model.modules())
    bodies = (part for part in parts if isinstance(part, transformers.PreTrainedModel))
    return next((body for body in bodies if body.get_output_embeddings() is None), model)


class Runner:
    def __init__(self, folder: Folder, device: torch.device, threads: int | None) -> None:
        self.folder, self._device, self._threads = folder, device, threads
        with refusing(f"cannot load {quoted(folder.name)}", "check its files, or try --device cpu"):
            loaded: Any = transformers.AutoModelForCausalLM.from_pretrained(
                folder.path,
                use_safetensors=True,
                dtype=torch.float32 if device.type == "cpu" else "auto",
                attn_implementation="eager",
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # to name them below
                **SAFELY,
            )
            model, report = loaded
            # Transformers would fill these with random numbers.
            if lost := [*report["missing_keys"], *(m[0] for m in report["mismatched_keys"])]:
                raise InputError(
                    f"{quoted(folder.name)} has no weights that fit {quoted(min(lost))}; give a"
                    " whole causal language model, with its own config.json."
                )
            self.model = model.to(device).eval()
            self.body = _body_of(model)
        for name, parameter in model.named_parameters():  # `ask` needs the biases' terms
            parameter.requires_grad_(name.endswith(".bias") and parameter.is_floating_point())
        self.biases = [each for each in model.parameters() if each.requires_grad]
        self.layers = self._try_out()

    def _try_out(self) -> list[int]:
        """Checks that the model predicts as it did untouched. Returns its attention layers."""
        length = min(_TRIAL_TOKENS, self.folder.context or _TRIAL_TOKENS)
        ids = np.random.default_rng(0).integers(self.folder.size, size=length)
        with self.running():
            expected = self.model(self.batch(ids), use_cache=False).logits[0].float()
            self.model.set_attn_implementation(attention.NAME)
        self.layers = []
        met: list[int] = []
        predictions = self.run(ids, lambda asked: met.append(asked.number))
        if not met:
            raise self.folder.refusal("has no layer on Transformers' attention interface")
        if len(set(met)) < len(met):
            raise self.folder.refusal("attends more than once in a layer")
        logits = torch.cat([block for _, block in predictions.slices(np.arange(length))])
        tolerance = 5e-3 if self.model.dtype == torch.float32 else 0.2
        if not (logits - expected).norm() <= tolerance * expected.norm():
            raise self.folder.refusal("predicts otherwise with the attention that memtui captures")
        return met

    def batch(self, ids: Array) -> Tensor:
        return torch.tensor(ids, device=self._device)[None]

    @contextmanager
    def running(self, with_gradients: bool = False) -> Iterator[None]:
        threads = torch.get_num_threads()
        torch.set_num_threads(thread_count(self._threads or min(threads, thread_count())))
        try:
            with quietly(), torch.inference_mode(not with_gradients):
                yield
        except _Callers as carrier:
            raise carrier.__cause__ or carrier from None
        except NotReproduced as fault:
            raise self.folder.refusal(str(fault)) from None
        except Exception as error:  # a model's code may raise anything
            if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate" in str(error):
                raise InputError(
                    f"{quoted(self.folder.name)} ran out of memory on {self._device}; give fewer"
                    " tokens or pairs, or another --device."
                ) from None
            raise self.folder.refusal(f"cannot be run and captured ({reason(error)})") from None
        finally:
            torch.set_num_threads(threads)

    def run(
        self,
        ids: Array,
        meet: Callable[[Attention], Attention | None] = lambda _: None,
        progress: Progress = silent,
    ) -> "Predictions":
        """`meet` sees each layer's attention once it is checked, and may return a changed one."""
        tick = _shielded(lambda: progress(run.layers_met / max(1, len(self.layers))))
        run = Pass(_shielded(meet), tick)
        with self.running(), attention.attending(run.attend):
            states = self.body(input_ids=self.batch(ids), use_cache=False)
        return Predictions(self, ids, states)

    def logits(self, ids: Array, states: Any, positions: Array) -> Tensor:
        """Runs the model with its body's answer replayed, to keep any scale or cap on its head."""
        with self.running():
            hidden = states.last_hidden_state[:, positions.tolist()]
            self.body.forward = lambda *_, **__: type(states)(last_hidden_state=hidden)
            try:
                return self.model(self.batch(ids[positions]), use_cache=False).logits[0].float()
            finally:
                del self.body.forward

    @functools.cached_property
    def logit_scale(self) -> float:
        """What the model multiplies its unembedding's output by. It is measured near 0, where a
        soft cap changes nothing."""
        ids, small = np.zeros(1, np.int64), 2.0**-12
        states = self.run(ids).states
        with self.model.get_output_embeddings().register_forward_hook(
            lambda _, __, made: torch.full_like(made, small)
        ):
            return float(self.logits(ids, states, ids).max()) / small


class Predictions:
    """One run's next-token logits, made on demand: whole, they can outweigh the model."""

    def __init__(self, runner: Runner, ids: Array, states: Any) -> None:
        self._runner, self._ids, self.states = runner, ids, states

    def slices(self, positions: Array) -> Iterator[tuple[Array, Tensor]]:
        """Some of `positions` at a time, with their logits as (positions, vocabulary)."""
        step = max(1, _LOGITS_A_SLICE // self._runner.folder.size)
        for start in range(0, len(positions), step):
            some = positions[start : start + step]
            yield some, self._runner.logits(self._ids, self.states, some)
