"""Where captures come from: a model that is run, or a file that was saved."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from memtui.errors import InputError, quoted
from memtui.extras import require
from memtui.problems.capture import Capture, Layer
from memtui.problems.capture_file import read_capture
from memtui.problems.capture_writer import saving
from memtui.problems.formats.hub import PREFIX
from memtui.problems.prompts import FilePath, Prompt
from memtui.problems.text import user_path
from memtui.progress import Progress, silent

Visit = Callable[[Capture, Layer], object]


class Source(ABC):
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


class _Saved(Source):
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


def open_source(
    source: FilePath,
    device: str | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> Source:
    """`hf:owner/name[@revision]`, a model's folder, or a capture file.

    A model's weights are fetched and loaded by its first capture.
    """
    if not isinstance(source, str | os.PathLike) or not (given := os.fspath(source)):
        raise InputError("the source must be hf:owner/name, a model's folder or a capture file.")
    if not given.startswith(PREFIX):
        path = user_path(given)
        if os.path.isfile(path):  # noqa: PTH113 - and this for too long a name
            return _Saved(path)
        if not os.path.isdir(path):  # noqa: PTH112
            raise InputError(
                f"{quoted(given)} is not a file or a folder; check the path, or write"
                " hf:owner/name for a hub model."
            )
        given = str(path.absolute())
    require("models")
    progress(0.0)
    from memtui.problems.models.source import ModelSource

    opened = ModelSource(given, device, threads, progress)
    progress(1.0)
    return opened
