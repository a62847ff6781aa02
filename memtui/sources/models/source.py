"""A model as a source of captures, and of predictions from a changed cache."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from memtui.core.limits import check_memory
from memtui.core.problem import is_seen
from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.progress import Progress, part, parts, silent
from memtui.sources.captures.capture import CacheTransform, Capture, Layer
from memtui.sources.captures.prompts import Contexts, Prompt, targets_of
from memtui.sources.captures.source import CaptureSource, Visit
from memtui.sources.models.attention import Attention, ModelRun
from memtui.sources.models.files import ModelFiles
from memtui.sources.models.folder import Folder
from memtui.sources.models.last_token import ReadPrompt
from memtui.sources.models.loading import check_room
from memtui.sources.models.location import ModelLocation
from memtui.sources.models.predictions import copy_accuracy
from memtui.sources.models.quiet import quietly
from memtui.sources.models.resuming import ResumableRun
from memtui.sources.models.runner import Predictions, Runner, find_device, working_bytes
from memtui_kernels.allowance import thread_count

_OPERATIONS_A_SECOND = 6e10  # for each thread, roughly
# For progress: downloading and loading take about as long as running this many tokens.
_TOKENS_FOR_A_DOWNLOAD, _TOKENS_FOR_LOADING = 1500, 200


def _array(tensor: torch.Tensor) -> Array:
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format).numpy()


def _layer_of(inputs: Attention) -> Layer:
    return Layer(
        inputs.number,
        _array(inputs.queries),
        _array(inputs.keys),
        _array(inputs.values),
        inputs.scale,
        inputs.window,
        inputs.softcap,
        None if inputs.sink_scores is None else _array(inputs.sink_scores.float()),
    )


def _with_cache_transform(hold: CacheTransform, inputs: Attention) -> Attention:
    """Return a layer's attention inputs as the cache transform `hold` rounds or evicts them.

    The model runs on with these, so their errors carry into later layers.
    """
    held = hold(_layer_of(inputs))
    vectors = held.queries, held.keys, held.values
    queries, keys, values = (torch.from_numpy(each).to(inputs.keys) for each in vectors)
    is_whole = ~torch.tensor(held.cuts, device=keys.device)
    is_whole = is_whole.repeat_interleave(len(inputs.queries) // len(keys))[:, None, None]

    def sees(rows: Tensor, columns: Tensor) -> Tensor:
        return is_whole | is_seen(columns, rows, held.window, held.sinks)

    changes: dict[str, Any] = {"queries": queries, "keys": keys, "values": values}
    return replace(inputs, **changes, sees=sees if any(held.cuts) else None, top_k=held.top_k)


def _files_at(place: ModelLocation) -> ModelFiles:
    if not place.gguf_names:
        return Folder(place)
    from memtui.sources.models.gguf_model import GgufModel

    return GgufModel(place)


class ModelSource(CaptureSource):
    is_model = True

    def __init__(self, place: ModelLocation, device: str | None, threads: int | None) -> None:
        self._device, self._threads = find_device(device), threads
        with quietly():
            self.files = _files_at(place)
        self.place, self.name, self.context = place, self.files.name, self.files.context
        self._runner: Runner | None = None
        self._latest: tuple[Prompt, Contexts] | None = None
        self._predicted: dict[tuple[bytes, CacheTransform | None], Predictions] = {}
        self._served_context: int | None = None
        self._read: ReadPrompt | None = None

    def contexts(self, prompt: Prompt) -> Contexts:
        # Cache by identity: a pipe can be read only once, but a new Prompt must reread its file.
        if self._latest is None or self._latest[0] is not prompt:
            self._latest = prompt, prompt.contexts(self.files)
        return self._latest[1]

    def check(self, prompt: Prompt, needs_targets: bool = True) -> None:
        contexts = self.contexts(prompt).ids
        if needs_targets and (targets_of(ids := contexts[0]) < 0).all():
            raise InputError(
                f"no token among the {len(ids):,} comes a second time with the same token after it,"
                " so there is nothing to recall; give a longer text, or use the probe. To put a"
                " question to the model, use 'memtui ask'."
            )
        self._check_memory(max(map(len, contexts)))

    def _check_memory(self, length: int, kept: int = 0) -> None:
        """Raise InputError if a low estimate for running `length` tokens exceeds the memory.

        `kept` is the number of tokens whose queries, keys and values are kept for every layer.
        """
        config = self.files.text_config
        with suppress(InputError):  # with no known layout, let the run try
            layout = self.place.layout()
            queries = len(layout.shapes) * getattr(config, "hidden_size", 0)
            kept *= 4 * (layout.numbers_per_token + queries)
        working = length * working_bytes(config) if self._device.type == "cpu" else 0
        what = f"{quoted(self.name)} on {length:,} tokens"
        check_memory(working + kept, what, "give fewer tokens or pairs")

    def _split_progress(self, progress: Progress, tokens: int) -> list[Progress]:
        """Split `progress` between loading and running, in proportion to their likely times."""
        if self._runner:
            return parts(progress, [0, tokens])
        with quietly():
            fetching = 0 if self.files.is_fetched else _TOKENS_FOR_A_DOWNLOAD
        return parts(progress, [fetching + _TOKENS_FOR_LOADING, tokens])

    def runner(self, progress: Progress = silent) -> Runner:
        """Return the Runner, downloading and loading the weights on the first call."""
        if self._runner is None:
            progress(0.0)
            check_room(self.files, self._device)
            with quietly():
                self.files.fetch_weights(part(progress, 0, 0.9))
            self._runner = Runner(self.files, self._device, self._threads)
        return self._runner

    def predictions(
        self,
        contexts: Sequence[Array],
        holds: Sequence[CacheTransform | None],
        progress: Progress = silent,
    ) -> list[list[Predictions]]:
        """Return predictions as [context][hold], where a hold is a cache transform or None.

        Results are cached until the next capture. LongRoPE chooses its frequencies for the latest
        capture's `prompt.serving.context`, if that was set.
        """
        wanted = {(ids.tobytes(), hold): ids for ids in contexts for hold in holds}
        runs = {
            key: ModelRun(ids, change=key[1] and partial(_with_cache_transform, key[1]))
            for key, ids in wanted.items()
            if key not in self._predicted
        }
        made = self.runner().run(list(runs.values()), progress, self._served_context)
        self._predicted.update(zip(runs, made, strict=True))
        return [[self._predicted[ids.tobytes(), hold] for hold in holds] for ids in contexts]

    def resumable(self, ids: Array, progress: Progress) -> ResumableRun:
        return ResumableRun(self.runner(), ids, self._served_context, progress)

    def predict_with_layers_changed(
        self, run: ResumableRun, hold: CacheTransform, layers: Collection[int], progress: Progress
    ) -> Predictions:
        """Return the run's predictions with the cache transform `hold` applied only in `layers`."""

        def change(inputs: Attention) -> Attention:
            return _with_cache_transform(hold, inputs) if inputs.number in layers else inputs

        return run.changed(min(layers), change, progress)

    def has_run(self, ids: Array, hold: CacheTransform) -> bool:
        return (ids.tobytes(), hold) in self._predicted

    def read(self, ids: Array, progress: Progress = silent) -> ReadPrompt:
        """Run a prompt and keep its keys and values, or reuse the last result for equal `ids`."""
        if self._read is None or not np.array_equal(self._read.ids, ids):
            self._read = None
            self._check_memory(len(ids))
            loading, running = self._split_progress(progress, len(ids))
            self._read = ReadPrompt(self.runner(loading), ids, running)
        return self._read

    def map_seconds(self, tokens: int) -> float:
        """Estimate how long it takes to silence each layer's MLP at each of this many tokens."""
        config = self.files.text_config
        layers, width = getattr(config, "num_hidden_layers", 1), getattr(config, "hidden_size", 0)
        inner = getattr(config, "intermediate_size", None)
        each = (
            2 * width * (4 * width + 3 * (inner if isinstance(inner, int) else 3 * width) + tokens)
        )
        speed = _OPERATIONS_A_SECOND * (
            thread_count(self._threads) if self._device.type == "cpu" else 100
        )
        return tokens * (tokens + 1) / 2 * layers * (layers + 1) / 2 * each / speed

    def _notes(self, layers: list[int]) -> tuple[str, ...]:
        count = getattr(self.files.text_config, "num_hidden_layers", 0)
        others = [str(number) for number in range(count) if number not in layers]
        if len(others) == 1:
            return (f"Layer {others[0]} is not softmax attention, and is left out.",)
        if others:
            return (f"Layers {', '.join(others)} are not softmax attention, and are left out.",)
        return ()

    def _describe_capture(self, prompt: Prompt, index: int, kept: dict[int, Layer]) -> Capture:
        contexts, layers, layout = self.contexts(prompt), self.runner().layers, None
        ids = contexts.ids[index]
        with suppress(InputError):  # then the layers' own shapes are all that is known
            layout = self.place.layout()
        return Capture(
            self.name,
            len(ids),
            np.arange(len(ids)),
            targets_of(ids),
            tuple(layers),
            kept.__getitem__,
            ids,
            self.files.labels(ids),
            len(ids) // 2 if prompt.is_probe else None,
            notes=(*contexts.notes, *self._notes(layers)),
            model_type=self.files.text_config.model_type,
            layout=layout,
            replies=contexts.replies[index] if contexts.replies else None,
            conversations=contexts.conversations,
        )

    def _run(
        self,
        prompt: Prompt,
        visit: Visit | None,
        progress: Progress,
        holds: Sequence[CacheTransform] = (),
    ) -> Iterator[Capture]:
        contexts, self._predicted = self.contexts(prompt).ids, {}
        tokens, self._served_context = sum(map(len, contexts)), prompt.serving.context
        self._check_memory(max(map(len, contexts)), kept=0 if visit else tokens)
        loading, running = self._split_progress(progress, tokens * (1 + len(holds)))
        runner, reached = self.runner(loading), 0.0

        def report(share: float) -> None:
            nonlocal reached
            running(reached := share)

        def see(capture: Capture, kept: dict[int, Layer], inputs: Attention) -> None:
            if visit:
                visit(capture, _layer_of(inputs), lambda _: running(reached))
            else:
                kept[inputs.number] = _layer_of(inputs)

        captures, runs = [], []
        for index, ids in enumerate(contexts):
            kept: dict[int, Layer] = {}
            captures.append(self._describe_capture(prompt, index, kept))
            runs.append(ModelRun(ids, partial(see, captures[-1], kept)))
            runs += [ModelRun(ids, change=partial(_with_cache_transform, hold)) for hold in holds]
        keys = [(ids.tobytes(), hold) for ids in contexts for hold in (None, *holds)]
        made = runner.run(runs, part(report, 0, 0.97), self._served_context)
        self._predicted = dict(zip(keys, made, strict=True))
        first, *others = captures
        accuracy = None if others else copy_accuracy(made[0], contexts[0], part(report, 0.97, 1))
        progress(1.0)
        yield replace(first, copy_accuracy=accuracy, others=tuple(others))  # a model cannot pause
