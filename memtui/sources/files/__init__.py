"""From a path to its tensors. Files are told apart by their first bytes, and are only ever read."""

from pathlib import Path

from memtui import extras
from memtui.errors import InputError, quoted
from memtui.sources.files import binary_files as binary
from memtui.sources.files.tables import Picks
from memtui.sources.files.tensor import Tensor, damaged, pickle_error
from memtui.sources.files.text_files import read_text_file

_REFUSED = {
    b"version https://git-lfs": "is a Git LFS pointer, not the data; run 'git lfs pull'",
    b"\x89HDF": "is HDF5; save the matrix as .npy",
    b"\x1f\x8b": "is compressed; run gunzip on it",
    b"<!DOCTYPE": "is a web page, not the data; download it again",
}
_ARROW_STREAM = b"\xff\xff\xff\xff"  # as Hugging Face's datasets saves
_NO_PICKS = Picks()


def head_of(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(32)


def read_file(path: Path, picks: Picks = _NO_PICKS) -> list[Tensor]:
    if not path.exists():
        raise InputError(
            f"{quoted(path)} does not exist; check the path, or write hf:owner/name for a hub"
            " model."
        )
    if not path.is_file():
        raise InputError(f"{quoted(path)} is not a regular file; save the data to one first.")
    if not (head := head_of(path)):
        raise InputError(f"{quoted(path)} is empty; download or save it again.")
    if path.suffix.lower() in binary.VECS:
        return binary.read_vecs(path)
    if binary.is_safetensors(head):  # early, as its length can spell any other magic
        return binary.read_safetensors(path)
    if binary.is_gguf(head):
        return binary.open_gguf(path)[0]
    for start, fault in _REFUSED.items():
        if head.startswith(start):
            raise InputError(f"{quoted(path)} {fault}.")
    if head.startswith(b"\x93NUMPY"):
        return binary.read_npy(path)
    if head.startswith(b"PK\x03\x04"):
        return binary.read_npz(path)
    if head.startswith((b"PAR1", b"ARROW1", _ARROW_STREAM)):
        extras.require("formats", "pyarrow")
        from memtui.sources.files.arrow_files import read_feather, read_parquet

        if head.startswith(b"PAR1"):
            return [read_parquet(path, picks)]
        return [read_feather(path, picks, head.startswith(_ARROW_STREAM))]
    if path.suffix == ".bin" and binary.WORD2VEC_HEADER.match(head):
        return binary.read_word2vec(path)
    if head.startswith(b"\x80") or path.suffix in (".pt", ".pth", ".pkl", ".pickle", ".ckpt"):
        raise pickle_error(path)
    if path.suffix in (".npy", ".npz", ".safetensors", ".parquet", ".feather"):
        raise damaged(f"{quoted(path)} does not start as {path.suffix} files do")
    return [read_text_file(path, picks)]
