"""Running a Transformers model. Only this package imports PyTorch, and only to run one."""

import os

from memtui.errors import InputError, quoted
from memtui.extras import require
from memtui.progress import Progress, silent
from memtui.sources.captures import Capture
from memtui.sources.captures.file import read_capture
from memtui.sources.captures.source import CaptureSource, FixedCapture
from memtui.sources.text import FilePath, user_path


def open_source(
    source: FilePath | Capture | CaptureSource,
    device: str | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> CaptureSource:
    """`hf:owner/name[@revision]`, a model's folder, or a capture file.

    A model's weights are fetched and loaded by its first capture.
    """
    if isinstance(source, CaptureSource):
        return source
    if isinstance(source, Capture):
        return FixedCapture(source, source.name)
    if not isinstance(source, str | os.PathLike) or not (given := os.fspath(source)):
        raise InputError("the source must be hf:owner/name, a model's folder or a capture file.")
    if not given.startswith("hf:"):
        path = user_path(given)
        if os.path.isfile(path):  # noqa: PTH113 - and this for too long a name
            return FixedCapture(read_capture(path), path)
        if not os.path.isdir(path):  # noqa: PTH112
            raise InputError(
                f"{quoted(given)} is not a file or a folder; check the path, or write"
                " hf:owner/name for a hub model."
            )
        given = str(path.absolute())
    require("models")
    progress(0.0)
    from memtui.sources.models.source import ModelSource

    opened = ModelSource(given, device, threads, progress)
    progress(1.0)
    return opened
