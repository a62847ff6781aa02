"""`hf:owner/name`: a model's weights from the Hugging Face Hub."""

from pathlib import Path
from typing import Any

from memtui.errors import InputError, printable, quoted

PREFIX = "hf:"


def download(source: str) -> Path:
    """The folder of `hf:owner/name`, or `hf:owner/name@revision`, in the hub's usual cache."""
    try:
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import tqdm
    except ImportError:
        raise InputError(
            "hf: sources need the hub client; run: pip install huggingface_hub"
        ) from None

    class Bar(tqdm):
        """Only for a download that takes a while, and gone afterwards."""

        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"delay": 1, "leave": False})  # type: ignore[no-untyped-call]

    name, _, revision = source.removeprefix(PREFIX).partition("@")
    try:
        for patterns in (["model*.safetensors", "model*.index.json"], ["*.safetensors"]):
            folder = Path(
                snapshot_download(
                    name,
                    revision=revision or None,
                    allow_patterns=patterns,
                    ignore_patterns="*/*",
                    tqdm_class=Bar,
                )
            )
            if any(folder.glob("*.safetensors")):
                return folder
    except Exception as error:  # the client raises its own errors, and its HTTP library's
        reason = printable(str(error).strip().partition("\n")[0])[:120].rstrip(".")
        raise InputError(
            f"cannot fetch {quoted(name)} ({reason}); check the name, the network and your access,"
            " or give a folder."
        ) from None
    raise InputError(
        f"{quoted(name)} has no .safetensors weights; convert them and give the folder."
    )
