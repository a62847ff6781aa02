"""What the open page offers: the models in the hub's local cache, and paths."""

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from memtui import extras
from memtui.core import words
from memtui.explorer.jobs import Job
from memtui.progress import Progress


class Suggestion(NamedTuple):
    text: str
    about: str = ""


_TO_START_WITH = Suggestion("hf:distilbert/distilgpt2", "a small model, 350 MB to fetch")


def _cached_models() -> Iterator[Suggestion]:
    from huggingface_hub import CacheNotFound, scan_cache_dir

    with contextlib.suppress(CacheNotFound, OSError, ValueError):
        for repo in (each for each in scan_cache_dir().repos if each.repo_type == "model"):
            for revision in repo.revisions:
                at = "" if "main" in revision.refs else f"@{revision.commit_hash}"
                sizes: dict[str, int] = {}
                for file in revision.files:
                    inside = file.file_path.relative_to(revision.snapshot_path)
                    if inside.suffix in (".gguf", ".safetensors"):
                        named = inside if inside.suffix == ".gguf" else inside.parent
                        name = f"hf:{Path(repo.repo_id, named).as_posix()}{at}"
                        sizes[name] = sizes.get(name, 0) + file.size_on_disk
                for name, size in sizes.items():
                    yield Suggestion(name, f"in the cache, {words.size_in_bytes(size)}")


@dataclass(frozen=True)
class ListModels(Job):
    """Those whose weights have been fetched, and one for whoever has none."""

    def run(self, progress: Progress) -> Iterator[Any]:
        cached = sorted(_cached_models()) if extras.installed()["hub"] else []
        has_it = any(each.text == _TO_START_WITH.text for each in cached)
        yield cached if has_it else [*cached, _TO_START_WITH]


@functools.lru_cache(maxsize=4)
def _names(folder: str, _changed_at: int) -> list[str]:
    with os.scandir(folder) as entries:
        names = (entry.name + ("/" if entry.is_dir() else "") for entry in entries)
        return sorted(names, key=str.lower)


def _paths(typed: str) -> list[Suggestion]:
    """Hidden ones are left out until their dot is typed."""
    start = typed.rpartition("/")[2]
    within = typed.removesuffix(start)
    try:
        folder = Path(within).expanduser().absolute()
        names = _names(str(folder), folder.stat().st_mtime_ns)
    except (OSError, RuntimeError, ValueError):  # no such folder, or user
        return []
    found = (name for name in names if name.startswith(start) and (start or name[0] != "."))
    return [Suggestion(within + name) for name in found]


def matching(typed: str, models: Sequence[Suggestion]) -> list[Suggestion]:
    """The models that have this text anywhere in their names, and the paths that start with it."""
    named = [each for each in models if typed.lower() in each.text.lower()]
    return [*_paths(typed), *named] if typed else [*named, *_paths(typed)]
