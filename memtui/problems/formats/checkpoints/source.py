"""A source's tensors, with what is known of the model that they belong to."""

from dataclasses import dataclass
from pathlib import Path

from memtui.problems.formats import hub
from memtui.problems.formats.checkpoints.folders import read_folder
from memtui.problems.formats.tensor import Tensor


@dataclass(frozen=True)
class Source:
    tensors: dict[str, Tensor]
    is_model: bool = False


def read(text: str, path: Path) -> Source | None:
    path = hub.download(text) if text.startswith(hub.PREFIX) else path
    return Source({t.name: t for t in read_folder(path)}, True) if path.is_dir() else None
