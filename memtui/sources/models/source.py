"""A model as a source of captures, and of predictions from a changed cache."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import ml_dtypes
import numpy as np
import torch
from torch import Tensor

from memtui.core.limits import check_memory
from memtui.core.problem import is_seen
from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.progress import Progress, part, silent
from memtui.sources.captures import CachedLayer, Capture, Layer
from memtui.sources.captures.prompts import Prompt, targets_of
from memtui.sources.captures.source import CaptureSource, Visit
from memtui.sources.models.attention import Attention
from memtui.sources.models.folder import Folder, quietly
from memtui.sources.models.last_token import ReadPrompt
from memtui.sources.models.runner import Predictions, Runner, find_device

_ROWS_IN_FLOAT64 = 8


def _array(tensor: torch.Tensor) -> Array:
    copy = tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
    if copy.dtype == torch.bfloat16:
        return copy.view(torch.int16).numpy().view(ml_dtypes.bfloat16)
    return copy.numpy()


def _layer_of(asked: Attention) -> Layer:
    return Layer(
        asked.number,
        _array(asked.queries),
        _array(asked.keys),
        _array(asked.values),
        asked.scale,
        asked.window,
        asked.softcap,
        None if asked.sink_scores is None else _array(asked.sink_scores.float()),
    )


class ModelSource(CaptureSource):
    is_model = True

    def __init__(
        self, source: str, device: str | None, threads: int | None, progress: Progress = silent
    ) -> None:
        self._device, self._threads = find_device(device), threads
        with quietly():
            self.folder = Folder(source, progress)
        self.name, self.context = self.folder.name, self.folder.context
        self._runner: Runner | None = None
        self._weight_bytes = 0
        self._latest: tuple[Prompt, Array] | None = None
        self._predicted: dict[bytes, Predictions] = {}
        self._read: ReadPrompt | None = None

    def token_ids(self, prompt: Prompt) -> Array:
        # A pipe can be read only once, but a file may have been edited since.
        if self._latest is None or self._latest[0] is not prompt:
            self._latest = prompt, prompt.token_ids(self.folder)
        return self._latest[1]

    def check(self, prompt: Prompt, needs_targets: bool = True) -> None:
        ids = self.token_ids(prompt)
        if needs_targets and (targets_of(ids) < 0).all():
            raise InputError(
                f"no token among the {len(ids):,} comes a second time with the same token after it,"
                " so there is nothing to recall; give a longer text, or use the probe. To put a"
                " question to the model, use 'memtui ask'."
            )
        self._check_memory(len(ids), keep=False)

    def _check_memory(self, length: int, keep: bool) -> None:
        """A low estimate, so that nothing that fits is refused."""
        config = self.folder.text_config
        width, heads = getattr(config, "hidden_size", 0), getattr(config, "num_attention_heads", 1)
        inner = getattr(config, "intermediate_size", None)
        working = 4 * width + 2 * (inner if isinstance(inner, int) else width)
        shared = getattr(config, "num_key_value_heads", None) or heads
        captured = width * (1 + 2 * shared / heads)
        if keep and self._runner:
            captured *= len(self._runner.layers)
        a_token = 4 * (working + captured) if self._device.type == "cpu" else 2 * captured
        what = f"{quoted(self.name)} on {length:,} tokens"
        check_memory(self._weight_bytes + length * a_token, what, "give fewer tokens or pairs")

    def runner(self, progress: Progress = silent) -> Runner:
        """Fetches and loads the weights, the first time."""
        if self._runner is None:
            progress(0.0)
            with quietly():
                weights = self.folder.fetch_weights(progress)
            if self._device.type == "cpu":
                fix = "use a GPU with --device, or a smaller model"
                check_memory(4 * weights, f"{quoted(self.name)} in float32", fix)
                self._weight_bytes = 4 * weights
            self._runner = Runner(self.folder, self._device, self._threads)
        return self._runner

    def predictions(self, ids: Array, progress: Progress = silent) -> Predictions:
        """The unchanged model's. They are kept until the next capture, starting with its own."""
        if (key := ids.tobytes()) not in self._predicted:
            self._predicted[key] = self.runner().run(ids, progress=progress)
        return self._predicted[key]

    def read(self, ids: Array, progress: Progress = silent) -> ReadPrompt:
        """The latest is kept, so that more questions about it cost a token each."""
        if self._read is None or not np.array_equal(self._read.ids, ids):
            self._read, loaded = None, 0.0 if self._runner else 0.5
            runner = self.runner(part(progress, 0, loaded))
            self._check_memory(len(ids), keep=False)
            self._read = ReadPrompt(runner, ids, part(progress, loaded, 1))
        return self._read

    def _notes(self, layers: list[int]) -> tuple[str, ...]:
        count = getattr(self.folder.text_config, "num_hidden_layers", 0)
        others = [str(number) for number in range(count) if number not in layers]
        if len(others) == 1:
            return (f"Layer {others[0]} is not softmax attention, and is left out.",)
        if others:
            return (f"Layers {', '.join(others)} are not softmax attention, and are left out.",)
        return ()

    def _run(self, prompt: Prompt, visit: Visit | None, progress: Progress) -> Iterator[Capture]:
        ids = self.token_ids(prompt)
        loaded = 0.0 if self._runner else 0.2
        runner = self.runner(part(progress, 0, loaded))
        self._check_memory(len(ids), keep=visit is None)
        kept: dict[int, Layer] = {}
        capture = Capture(
            self.name,
            len(ids),
            np.arange(len(ids)),
            targets_of(ids),
            tuple(runner.layers),
            kept.__getitem__,
            ids,
            self.folder.labels(ids),
            len(ids) // 2 if prompt.is_probe else None,
            notes=self._notes(runner.layers),
            model_type=self.folder.text_config.model_type,
        )

        def meet(asked: Attention) -> None:
            layer = _layer_of(asked)
            if visit:
                visit(capture, layer)
            else:
                kept[layer.number] = layer

        predictions = runner.run(ids, meet, part(progress, loaded, 0.9))
        self._predicted = {ids.tobytes(): predictions}
        accuracy = copy_accuracy(predictions, ids, part(progress, 0.9, 1))
        progress(1.0)
        yield replace(capture, copy_accuracy=accuracy)  # a model cannot pause sooner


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


def run_holding(
    runner: Runner, ids: Array, hold: Callable[[Layer], CachedLayer], progress: Progress
) -> Predictions:
    """Each layer attends to what `hold` makes of its keys and values, so the errors compound."""

    def meet(asked: Attention) -> Attention:
        held = hold(_layer_of(asked))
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
