"""From a path to its tensors. Files are told apart by their first bytes, not by their names."""

import json
import re
from pathlib import Path

from memtui.errors import InputError, quoted
from memtui.problems.formats.numpy_files import pickle_error, read_npy, read_npz
from memtui.problems.formats.safetensors_files import read_safetensors
from memtui.problems.formats.tensor import CUT_OFF, Tensor
from memtui.problems.formats.text_files import read_text

_REFUSED = {
    b"version https://git-lfs": "is a Git LFS pointer, not the data; run 'git lfs pull'",
    b"GGUF": "is GGUF, which is usually quantised; use the model's .safetensors files",
    b"\x89HDF": "is HDF5; save the matrix as .npy",
    b"\x1f\x8b": "is compressed; run gunzip on it",
    b"<!DOCTYPE": "is a web page, not the data; download it again",
}
_SHARD = re.compile(r"(.*-)(\d+)(-of-(\d+)\.safetensors)")


def read_file(path: Path) -> list[Tensor]:
    if not path.exists():
        raise InputError(
            f"{quoted(path)} does not exist; check the path, or write hf:owner/name for a hub"
            " model."
        )
    if not path.is_file():
        raise InputError(f"{quoted(path)} is not a regular file; save the data to one first.")
    with path.open("rb") as file:
        head = file.read(32)
    if not head:
        raise InputError(f"{quoted(path)} is empty; download or save it again.")
    for start, fault in _REFUSED.items():
        if head.startswith(start):
            raise InputError(f"{quoted(path)} {fault}.")
    if head.startswith(b"\x93NUMPY"):
        return read_npy(path)
    if head.startswith(b"PK\x03\x04"):
        return read_npz(path)
    if head[6:9] == b"\0\0{":
        return read_safetensors(path)
    if head.startswith(b"\x80") or path.suffix in (".pt", ".pth", ".pkl", ".pickle", ".ckpt"):
        raise pickle_error(path)
    if path.suffix in (".npy", ".npz", ".safetensors"):
        raise InputError(f"{quoted(path)} does not start as {path.suffix} files do: {CUT_OFF}.")
    return read_text(path)


def _indexed_shards(index: Path) -> list[Path]:
    try:
        names = set(json.loads(index.read_bytes())["weight_map"].values())
        # Only the name is used, so an index cannot point outside its folder.
        return sorted(index.parent / Path(name).name for name in names)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise InputError(f"{quoted(index)} is not a shard index: {CUT_OFF}.") from None


def _shards(folder: Path) -> list[Path]:
    if indexes := sorted(folder.glob("*.safetensors.index.json")):
        return _indexed_shards(indexes[0])
    found = sorted(folder.glob("model.safetensors")) or sorted(folder.glob("*.safetensors"))
    if found and (numbered := _SHARD.fullmatch(found[0].name)):
        before, digits, after, total = numbered.groups()
        first = min(int(digits), 1)
        return [
            folder / f"{before}{first + i:0{len(digits)}}{after}"
            for i in range(min(int(total), 10_000))
        ]
    return found


def read_folder(folder: Path) -> list[Tensor]:
    shards = _shards(folder)
    if not shards:
        for pickled in sorted(
            [*folder.glob("pytorch_model*.bin"), *folder.glob("*.pt"), *folder.glob("*.pth")]
        ):
            raise pickle_error(pickled)
        raise InputError(
            f"{quoted(folder)} has no .safetensors files; give a model's folder, or one file."
        )
    for shard in shards:
        if not shard.exists():
            raise InputError(
                f"the shard {quoted(shard.name)} is missing from {quoted(folder)}; download it"
                " again."
            )
    return [tensor for shard in shards for tensor in read_file(shard)]
