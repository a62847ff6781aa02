"""A folder on the hub. Headers are read where they are, and a file is fetched when it is needed."""

import functools
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from memtui.core.rows import Array
from memtui.errors import InputError, quoted
from memtui.sources.checkpoints.folders import Shelf
from memtui.sources.checkpoints.hub import Repository
from memtui.sources.files.files import read_file
from memtui.sources.files.gguf_files import open_gguf
from memtui.sources.files.pickles import pickle_error
from memtui.sources.files.safetensors_files import dtype_name
from memtui.sources.files.tensor import Index, Tensor

GGUF_HEADER_SIZES = (2**21, 2**24, 2**26)  # it holds the vocabulary, and does not state its length


class HubShelf(Shelf):
    is_published = True

    def __init__(self, repository: Repository) -> None:
        self.repository, self.path, self.label = repository, repository.path, repository.label

    def names(self) -> list[str]:
        return self.repository.names

    def is_here(self, name: str) -> bool:
        return (self.path / name).exists()

    def file(self, name: str) -> Path:
        self.repository.fetch([name])
        return self.path / name

    def header(self, name: str) -> tuple[list[Tensor], dict[str, Any]]:
        fetch = functools.partial(self.repository.fetch, [name])
        stored = functools.cache(lambda: {t.name: t for t in read_file(self.file(name))})

        def filler(tensor: str) -> Callable[[Index, Array], None]:
            return lambda index, out: stored()[tensor].fill(index, out)

        if name.endswith(".gguf"):
            tensors, config = self._gguf_header(name)
            return [replace(t, fill=filler(t.name), fetch=fetch) for t in tensors], config
        if not name.endswith(".safetensors"):
            raise pickle_error(Path(self.label, name))
        return [
            Tensor(tensor, tuple(info.shape), dtype_name(info.dtype), filler(tensor), fetch=fetch)
            for tensor, info in sorted(self.repository.safetensors_header(name).items())
        ], {}

    def _gguf_header(self, name: str) -> tuple[list[Tensor], dict[str, Any]]:
        """The package reads only whole files, so it gets one with a hole for the weights."""
        with tempfile.TemporaryDirectory() as folder:
            for length in GGUF_HEADER_SIZES:
                start, size = self.repository.start_of(name, length)
                with (path := Path(folder, name)).open("wb") as file:
                    file.write(start)
                    file.truncate(size)
                try:
                    return open_gguf(path, len(start))
                except EOFError:
                    continue
        raise InputError(
            f"cannot read the header of {quoted(name)} on the hub; download it and give the file."
        )
