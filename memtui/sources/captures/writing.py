"""Writing a capture file a layer at a time, whole or not at all.

safetensors' own writer wants every tensor in memory at once.
"""

import json
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.sources.captures.capture import Capture, Layer
from memtui.sources.captures.prompts import FilePath
from memtui.sources.captures.reading import MARK, NUMBERS, VERSION, read_header, version_of
from memtui.sources.text import user_path

_CODES = {np.dtype(kind): code for code, kind in NUMBERS.items()}
_HEADER_BYTES_A_LAYER = 1024  # seven entries of under 140 bytes


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(
            f"cannot write {quoted(path)} ({error.strerror}); save it somewhere else."
        ) from None


def _refuse_to_clobber(path: Path) -> None:
    if path.exists() and not (path.is_file() and (old := read_header(path)) and version_of(old[0])):
        raise InputError(f"{quoted(path)} exists and is not a capture; save under another name.")


def _metadata(capture: Capture) -> dict[str, str]:
    described = {
        "labels": None if capture.labels is None else list(capture.labels),
        "pairs": capture.pairs,
        "copy_accuracy": capture.copy_accuracy,
        "notes": list(capture.notes) or None,
    }
    name = capture.name.encode(errors="replace").decode()  # a folder's name may not be UTF-8
    family = {"model_type": capture.model_type} if capture.model_type else {}
    return {MARK: VERSION, "name": name, **family} | {
        key: json.dumps(value) for key, value in described.items() if value is not None
    }


class Writer:
    """Tensors go after a gap, which the header fills once the run's results are known."""

    def __init__(self, path: Path, file: BinaryIO) -> None:
        self._path, self._file = path, file
        self._entries: dict[str, Any] = {}
        self._gap = self._written = 0

    def _put(self, name: str, array: Array) -> None:
        with _writing(self._path):
            self._file.seek(8 + self._gap + self._written)
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
        self._entries[name] = {
            "dtype": _CODES[array.dtype],
            "shape": array.shape,
            "data_offsets": [self._written, self._written + array.nbytes],
        }
        self._written += array.nbytes

    def add(self, capture: Capture, layer: Layer) -> None:
        if not self._gap:
            room = len(json.dumps(_metadata(capture))) // 8 * 8
            self._gap = room + _HEADER_BYTES_A_LAYER * (len(capture.layers) + 1)
            for name in ("positions", "targets", "tokens"):
                if (integers := getattr(capture, name)) is not None:
                    self._put(name, np.asarray(integers, np.int64))
        held = vars(layer) | {"sinks": layer.sink_scores}
        for part in ("scale", "window", "softcap", "sinks", "queries", "keys", "values"):
            if isinstance(held[part], np.ndarray) or held[part]:
                self._put(f"layers.{layer.number}.{part}", np.asarray(held[part]))

    def finish(self, capture: Capture) -> None:
        header = json.dumps({"__metadata__": _metadata(capture), **self._entries}).encode()
        assert len(header) <= self._gap
        with _writing(self._path):
            self._file.seek(0)
            self._file.write(self._gap.to_bytes(8, "little") + header.ljust(self._gap))
            self._file.flush()
            os.fsync(self._file.fileno())
            _refuse_to_clobber(self._path)
            Path(self._file.name).replace(os.path.realpath(self._path))


@contextmanager
def saving(destination: FilePath) -> Iterator[Writer]:
    """Checks the path at once. Nothing is there until the writer's `finish`."""
    path = user_path(destination)
    with _writing(path):
        _refuse_to_clobber(path)
        partial = Path(os.path.realpath(path)).with_name(f"memtui-{secrets.token_hex(4)}.partial")
        file = partial.open("xb")
    try:
        yield Writer(path, file)
    finally:
        with suppress(OSError):  # a full disk has been reported already
            file.close()
        partial.unlink(missing_ok=True)
