"""Small files that people write by hand."""

import os
from pathlib import Path

from memtui.errors import InputError, quoted


def read_bytes(path: str | Path) -> bytes:
    file = Path(os.path.expanduser(path))  # noqa: PTH111 - Path's raises for an unknown user
    try:
        if file.exists() and not file.is_file():
            raise InputError(f"{quoted(path)} is not a regular file; give one.")
        return file.read_bytes()
    except (OSError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        reason = getattr(error, "strerror", "not a path")
        raise InputError(f"cannot read {quoted(path)} ({reason}); check the path.") from None


def read_text(path: str | Path, wanted: str = "UTF-8 text") -> str:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{quoted(path)} is not {wanted}; save it as that.")
    return text
