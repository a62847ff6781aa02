"""Where captures come from: a model that is run, or a file that was saved."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from memtui.errors import InputError, quoted
from memtui.progress import Progress, silent
from memtui.sources.captures.capture import Capture, Layer
from memtui.sources.captures.prompts import FilePath, Prompt
from memtui.sources.captures.reading import read_capture
from memtui.sources.captures.writing import saving
from memtui.sources.text import user_path

Visit = Callable[[Capture, Layer], object]


class CaptureSource(ABC):
    name: str
    is_model: bool
    context: int | None = None  # the most tokens in one run

    @abstractmethod
    def check(self, prompt: Prompt, needs_targets: bool = True) -> None:
        """Refuses bad input, without loading any weights."""

    @abstractmethod
    def _run(self, prompt: Prompt, visit: Visit | None, keep: bool, progress: Progress) -> Capture:
        """Shows `visit` each layer. With `keep`, the result can still give them afterwards."""

    def capture(
        self,
        prompt: Prompt,
        visit: Visit | None = None,
        save: FilePath | None = None,
        progress: Progress = silent,
        needs_targets: bool = True,
    ) -> Capture:
        """With `visit`, a model's layers are handed over as they are made, and not kept."""
        self.check(prompt, needs_targets)
        with nullcontext() if save is None else saving(save) as writer:

            def hand_over(capture: Capture, layer: Layer) -> None:
                if writer:
                    writer.add(capture, layer)
                if visit:
                    visit(capture, layer)

            capture = self._run(prompt, hand_over if writer or visit else None, not visit, progress)
            if writer:
                writer.finish(capture)
        if save is not None and not self.is_model:  # it may have replaced its own file
            return replace(capture, layer=read_capture(user_path(save)).layer)
        return capture


class SavedCapture(CaptureSource):
    is_model = False

    def __init__(self, path: Path) -> None:
        self._path, self._capture = path, read_capture(path)
        self.name = self._capture.name

    def check(self, prompt: Prompt, needs_targets: bool = True) -> None:
        if prompt != Prompt():
            raise InputError(
                f"{quoted(self._path)} is a capture, so its input is fixed; drop pairs, text, ids,"
                " tokens and seed, or give the model."
            )
        if needs_targets and (self._capture.targets < 0).all():
            raise InputError(
                f"no query in {quoted(self._path)} has a target; capture the probe, or a text that"
                " repeats itself."
            )

    def _run(self, prompt: Prompt, visit: Visit | None, keep: bool, progress: Progress) -> Capture:
        capture = self._capture
        for done, number in enumerate(capture.layers, 1):
            if visit:
                visit(capture, capture.layer(number))
            progress(done / len(capture.layers))
        return capture
