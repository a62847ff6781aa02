"""A source's tensors, with what is known of the model that they belong to."""

import functools
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memtui.errors import InputError, quoted
from memtui.sources.checkpoints import folders
from memtui.sources.checkpoints.folders import Shelf, Weights
from memtui.sources.checkpoints.hub import PREFIX, Repository
from memtui.sources.checkpoints.layers import Layers, find_layers
from memtui.sources.checkpoints.packing import refuse_quantised
from memtui.sources.checkpoints.remote import HubShelf
from memtui.sources.files.files import read_file
from memtui.sources.files.gguf_files import is_gguf, open_gguf
from memtui.sources.files.safetensors_files import is_safetensors
from memtui.sources.files.tensor import Tensor

_CONFIG = "config.json"
_HEADERS_AT_ONCE = 8


@dataclass(frozen=True)
class Source:
    tensors: dict[str, Tensor]
    is_model: bool = False
    config: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def layers(self) -> Layers:
        return find_layers(self.tensors, self.config)


def _head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def _header(shelf: Shelf, name: str) -> tuple[list[Tensor], dict[str, Any]]:
    """A file's tensors, and what it says of its model."""
    if isinstance(shelf, HubShelf) and not shelf.is_here(name):
        return shelf.header(name)
    path = shelf.file(name)
    return open_gguf(path) if is_gguf(_head(path)) else (read_file(path), {})


def _read(
    shelf: Shelf, weights: Weights, names: list[str], is_model: bool, notes: tuple[str, ...] = ()
) -> Source:
    with ThreadPoolExecutor(_HEADERS_AT_ONCE) as pool:
        headers = list(pool.map(functools.partial(_header, shelf), weights.files))
    config = headers[0][1] if headers else {}
    is_model = is_model or bool(config)
    if not config and _CONFIG in names:
        try:
            config = shelf.json(_CONFIG)
        except InputError:
            if shelf.is_published:
                raise
            notes += (f"left out {_CONFIG}, which is not a JSON object",)
    tensors = []
    homes: dict[str, str] = {}
    for file, (held, _) in zip(weights.files, headers, strict=True):
        for tensor in (t for t in held if (weights.homes or {}).get(t.name, file) == file):
            if homes.setdefault(tensor.name, file) != file:
                raise InputError(
                    f"{quoted(homes[tensor.name])} and {quoted(file)} both hold"
                    f" {quoted(tensor.name)}; give the file that you mean, or remove the leftover."
                )
            tensors.append(tensor)
    if lost := [name for name in weights.homes or () if name not in homes]:
        notes += (
            f"{quoted(weights.name)} names {folders.listed(lost, 2)}, not found in its shards",
        )
    return Source({t.name: t for t in refuse_quantised(tensors, config)}, is_model, config, notes)


def read_folder(shelf: Shelf) -> Source:
    names = shelf.names()
    weights = folders.find_weights(shelf, names)
    return _read(shelf, weights, names, True, folders.left_out(weights, names))


def _read_named(shelf: Shelf, name: str, names: list[str]) -> Source:
    """An index, or a file with the other shards of its set."""
    is_index = bool(folders.AN_INDEX.fullmatch(name))
    weights = folders.indexed(shelf, name) if is_index else folders.with_its_shards(name, names)
    if is_index or name.endswith(".gguf"):
        return _read(shelf, folders.check_whole(shelf, weights, names), names, True)
    if not set(weights.files) <= set(names):
        note = f"{quoted(name)} is one of {len(weights.files):,} shards, and was read alone"
        return _read(shelf, Weights(name, [name]), names, False, (note,))
    return _read(shelf, weights, names, False)


def read(text: str, path: Path) -> Source | None:
    """None for anything but the hub, a folder, a shard index, .safetensors and GGUF."""
    if text.startswith(PREFIX):
        repository = Repository(text)
        shelf: Shelf = HubShelf(repository)
        if repository.file:
            return _read_named(shelf, repository.file, shelf.names())
        return read_folder(shelf)
    if path.is_dir():
        return read_folder(Shelf(path))
    if not path.is_file():
        return None
    head, shelf = _head(path), Shelf(path.parent)
    if is_safetensors(head) or is_gguf(head) or folders.AN_INDEX.fullmatch(path.name):
        beside = shelf.names() if os.access(path.parent, os.R_OK) else []
        return _read_named(shelf, path.name, [*beside, path.name])
    return None
