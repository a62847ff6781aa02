"""Small files that people write by hand."""

import codecs
import os
from pathlib import Path

from memtui.errors import InputError, quoted

_UTF_16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)  # PowerShell's > writes one


def user_path(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's raises for an unknown user


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    file = user_path(path)
    try:
        if file.exists() and not file.is_file():
            raise InputError(f"{quoted(path)} is not a regular file; give one.")
        return file.read_bytes()
    except (OSError, ValueError) as error:
        if isinstance(error, InputError):
            raise
        reason = getattr(error, "strerror", "not a path")
        raise InputError(f"cannot read {quoted(path)} ({reason}); check the path.") from None


def read_text(path: str | os.PathLike[str], wanted: str = "UTF-8 text") -> str:
    data = read_bytes(path)
    try:
        text = data.decode("utf-16" if data.startswith(_UTF_16_MARKS) else "utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError(f"{quoted(path)} is not {wanted}; save it as that.")
    return text
