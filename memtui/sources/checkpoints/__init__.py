"""A source's tensors, with what is known of the model that they belong to."""

import functools
import os
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from memtui.errors import InputError, quoted
from memtui.sources.checkpoints.folders import (
    AN_INDEX,
    LocalFolder,
    WeightFiles,
    check_whole,
    find_weights,
    indexed,
    left_out,
    with_its_shards,
)
from memtui.sources.checkpoints.hub import PREFIX, HubFolder, Repository
from memtui.sources.checkpoints.layers import FoundMlps, find_layers
from memtui.sources.checkpoints.packing import refuse_quantised
from memtui.sources.files.files import head_of, read_file
from memtui.sources.files.tensor import Tensor, listed
from memtui.sources.files.weight_files import is_gguf, is_safetensors, open_gguf

_CONFIG = "config.json"
_HEADERS_AT_ONCE = 8


@dataclass(frozen=True)
class TensorSet:
    tensors: dict[str, Tensor]
    is_model: bool = False
    config: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @functools.cached_property
    def layers(self) -> FoundMlps:
        return find_layers(self.tensors, self.config)


def _header(folder: LocalFolder, name: str) -> tuple[list[Tensor], dict[str, Any]]:
    """A file's tensors, and what it says of its model."""
    if isinstance(folder, HubFolder) and not folder.is_here(name):
        return folder.header(name)
    path = folder.file(name)
    return open_gguf(path) if is_gguf(head_of(path)) else (read_file(path), {})


def _read(
    folder: LocalFolder,
    weights: WeightFiles,
    names: list[str],
    is_model: bool,
    notes: tuple[str, ...] = (),
) -> TensorSet:
    with ThreadPoolExecutor(_HEADERS_AT_ONCE) as pool:
        headers = list(pool.map(functools.partial(_header, folder), weights.files))
    config = headers[0][1] if headers else {}
    is_model = is_model or bool(config)
    if not config and _CONFIG in names:
        try:
            config = folder.json(_CONFIG)
        except InputError:
            if folder.is_published:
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
        notes += (f"{quoted(weights.name)} names {listed(lost, 2)}, not found in its shards",)
    return TensorSet(
        {t.name: t for t in refuse_quantised(tensors, config)}, is_model, config, notes
    )


def read_folder(folder: LocalFolder) -> TensorSet:
    names = folder.names()
    weights = find_weights(folder, names)
    return _read(folder, weights, names, True, left_out(weights, names))


def _read_named(folder: LocalFolder, name: str, names: list[str]) -> TensorSet:
    """An index, or a file with the other shards of its set."""
    is_index = bool(AN_INDEX.fullmatch(name))
    weights = indexed(folder, name) if is_index else with_its_shards(name, names)
    if is_index or name.endswith(".gguf"):
        return _read(folder, check_whole(folder, weights, names), names, True)
    if not set(weights.files) <= set(names):
        note = f"{quoted(name)} is one of {len(weights.files):,} shards, and was read alone"
        return _read(folder, WeightFiles(name, [name]), names, False, (note,))
    return _read(folder, weights, names, False)


def read(text: str, path: Path) -> TensorSet | None:
    """None for anything but the hub, a folder, a shard index, .safetensors and GGUF."""
    if text.startswith(PREFIX):
        repository = Repository(text)
        folder: LocalFolder = HubFolder(repository)
        if repository.file:
            return _read_named(folder, repository.file, folder.names())
        return read_folder(folder)
    if path.is_dir():
        return read_folder(LocalFolder(path))
    if not path.is_file():
        return None
    head, folder = head_of(path), LocalFolder(path.parent)
    if is_safetensors(head) or is_gguf(head) or AN_INDEX.fullmatch(path.name):
        beside = folder.names() if os.access(path.parent, os.R_OK) else []
        return _read_named(folder, path.name, [*beside, path.name])
    return None
