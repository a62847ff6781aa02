"""Which files of a model's folder are its weights."""

import json
import re
from pathlib import Path

from memtui.errors import InputError, quoted
from memtui.problems.formats.files import read_file
from memtui.problems.formats.pickles import pickle_error
from memtui.problems.formats.tensor import CUT_OFF, Tensor

_SHARD = re.compile(r"(.*-)(\d+)(-of-(\d+)\.safetensors)")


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
