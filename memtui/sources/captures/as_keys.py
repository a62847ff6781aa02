"""Messages for a capture that is opened as a plain file of keys, without its queries or mask."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from memtui.errors import InputError, quoted
from memtui.options.shell import joined
from memtui.sources.files.tensor import Tensor
from memtui.sources.keyset import ASKED_THEMSELVES, CaptureNote

_LAYER_TENSOR = re.compile(r"layers\.(\d+)\.\w+")


class CaptureAsKeys(NamedTuple):
    path: str
    tensors: Mapping[str, Tensor]

    def _command(self, *picks: str) -> str:
        return joined(["memtui", "heads", self.path, *picks, "-s", "ladder"])

    def refusal(self) -> InputError:
        """Return the error for a capture that was opened without --tensor."""
        keys = next((name for name in self.tensors if name.endswith(".keys")), "NAME")
        return InputError(
            f"{quoted(self.path)} is a capture; '{self._command()}' measures it with its real"
            f" queries, and --tensor {keys} uses a layer's keys as their own queries."
        )

    def note(self, keys: Tensor, head: int | None) -> str:
        """Return a note that the keys served as queries, with a command for the model's real ones.

        `head` is a KV head, and the command names the query heads that share it.
        """
        picks = []
        if layer := _LAYER_TENSOR.fullmatch(keys.name):
            picks = ["--layer", layer[1]]
            queries = self.tensors.get(f"layers.{layer[1]}.queries")
            if head is not None and queries and len(queries.shape) == len(keys.shape) == 3:
                group = max(queries.shape[0] // keys.shape[0], 1)
                last = f":{(head + 1) * group - 1}" if group > 1 else ""
                picks += ["--head", f"{head * group}{last}"]
        real = f"for the model's real queries, run '{self._command(*picks)}'"
        return CaptureNote(f"{ASKED_THEMSELVES}; {real}")
