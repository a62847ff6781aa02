"""A user's paths and text, and what to say when they cannot be read."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from memtui.errors import InputError, printable, quoted

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch

FilePath = str | os.PathLike[str]
# A few words are too little to tell other encodings by. PowerShell's > writes UTF-16, with a mark.
UNICODE = ["utf_8", "utf_16"]


def user_path(path: FilePath) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's raises for an unknown user


def reason(error: BaseException, limit: int = 160) -> str:
    """A library's error, to go in brackets within a message."""
    line = str(error).strip().partition("\n")[0]
    return printable(line)[:limit].rstrip(".") or type(error).__name__


@contextmanager
def reading(source: object, fix: str = "check the path and its permissions") -> Iterator[None]:
    try:
        yield
    except OSError as error:
        name, cause = quoted(error.filename or source), error.strerror or reason(error)
        raise InputError(f"cannot read {name} ({cause}); {fix}.") from None


def read_bytes(path: FilePath) -> bytes:
    file = user_path(path)
    with reading(path):
        if file.exists() and not file.is_file():
            raise InputError(f"{quoted(path)} is not a regular file; give one.")
        try:
            return file.read_bytes()
        except ValueError:
            raise InputError(f"cannot read {quoted(path)} (not a path); check the path.") from None


def decoded(data: bytes, encodings: list[str]) -> "CharsetMatch | None":
    """The text, and which of these encodings it is in; None if it is in none."""
    from charset_normalizer import from_bytes  # most runs read no text

    return from_bytes(data, cp_isolation=encodings, preemptive_behaviour=False).best()


def read_text(path: FilePath, wanted: str = "UTF-8 text") -> str:
    """A small file that someone wrote by hand."""
    text = decoded(read_bytes(path), UNICODE)
    if text is None or "\0" in str(text):
        raise InputError(f"{quoted(path)} is not {wanted}; save it as that.")
    return str(text)
