"""Run a model with its attention changed, from the first layer that the change reaches."""

from collections.abc import Callable

import torch

from memtui.core.rows import Array
from memtui.progress import Progress, silent
from memtui.sources.models.attention import Attention, ModelRun
from memtui.sources.models.layer_outputs import LayerOutputs
from memtui.sources.models.runner import Predictions, Runner


class ResumableRun:
    """An unchanged run with its layers' outputs recorded, so changed runs can skip layers."""

    def __init__(self, runner: Runner, ids: Array, context: int | None, progress: Progress) -> None:
        self._runner, self._ids, self._context = runner, ids, context
        self._outputs = LayerOutputs(runner, len(ids), self._resumes_exactly)
        layers = self._outputs.layers
        layer_of = {part: n for n, layer in enumerate(layers) for part in layer.modules()}
        # Maps each attention layer's number to its index in the model's list of layers.
        self._places = {number: layer_of.get(part, 0) for number, part in runner.attending.items()}
        with self._outputs.recording():
            self.unchanged = self._run(0, lambda inputs: inputs, progress)

    def _resumes_exactly(self, skipped: int) -> bool:
        resumed = self._run(skipped, lambda inputs: inputs, silent)
        return torch.equal(*(each.states.last_hidden_state for each in (resumed, self.unchanged)))

    def _run(
        self, skipped: int, change: Callable[[Attention], Attention], progress: Progress
    ) -> Predictions:
        passed = sum(place < skipped for place in self._places.values())
        run = ModelRun(self._ids, change=change, layers_skipped=passed)
        with self._outputs.skipping(skipped):
            return self._runner.run([run], progress, self._context)[0]

    def changed(
        self, first: int, change: Callable[[Attention], Attention], progress: Progress
    ) -> Predictions:
        """Return the predictions with `change` applied, resuming from a recorded layer's output.

        `change` must leave alone every attention before layer `first`, as those layers may be
        skipped.
        """
        return self._run(self._outputs.skippable(self._places[first]), change, progress)
