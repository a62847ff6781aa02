"""Record each layer's output once, so that a later run can skip the layers before a change."""

import math
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cached_property, partial
from typing import Any

from torch import Tensor

from memtui.core.limits import memory_bytes
from memtui.errors import InputError
from memtui.sources.models.anatomy import layer_list
from memtui.sources.models.replacing import replacing
from memtui.sources.models.runner import Runner

_SHARE_OF_MEMORY = 1 / 8  # for the recorded outputs; beyond that, only some layers' are kept


def _copy(output: Any, positions: Tensor | None = None) -> Any:
    if isinstance(output, tuple):
        return tuple(_copy(each, positions) for each in output)
    if not isinstance(output, Tensor):
        return output
    return output.detach().clone() if positions is None else output[..., positions, :]


class LayerOutputs:
    """The outputs of a model's layers, from one run.

    Some models pass more than this output between layers, such as shared keys, so no layer is
    skipped until `resumes_exactly(count)` has shown that skipping `count` layers changes nothing.
    """

    def __init__(self, runner: Runner, tokens: int, resumes_exactly: Callable[[int], bool]) -> None:
        self._resumes_exactly = resumes_exactly
        self.layers = list(layer_list(runner.body, runner.attending.values()) or ())
        self._outputs: dict[int, Any] = {}
        needed = 4 * tokens * getattr(runner.files.text_config, "hidden_size", 0) * len(self.layers)
        self._stride = max(1, math.ceil(needed / (_SHARE_OF_MEMORY * memory_bytes())))

    @contextmanager
    def recording(self) -> Iterator[None]:
        def record(index: int, _module: Any, _inputs: Any, output: Any) -> None:
            self._outputs[index] = _copy(output)  # the next layer may change it in place

        with ExitStack() as hooks:
            for index in range(self._stride - 1, len(self.layers) - 1, self._stride):
                hook = self.layers[index].register_forward_hook(partial(record, index))
                hooks.enter_context(hook)
            yield

    @cached_property
    def _can_resume(self) -> bool:
        try:
            return self._resumes_exactly(max(self._outputs) + 1)
        except InputError:
            return False

    def skippable(self, before: int) -> int:
        """Return how many layers a run can skip, if its first change is in the layer `before`."""
        most = max((index + 1 for index in self._outputs if index < before), default=0)
        return most if most and self._can_resume else 0

    def skipping(self, count: int, positions: Tensor | None = None) -> Any:
        """Return a context in which the first `count` layers give the last one's recorded output.

        With `positions`, the output is only that of those tokens.
        """
        output = _copy(self._outputs[count - 1], positions) if count else None
        return replacing(self.layers[:count], lambda _: lambda *_, **__: output)
