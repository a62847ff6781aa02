"""A user's paths and text, and what to say when they cannot be read or written."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from memtui.errors import InputError, printable, quoted
from memtui_kernels.whole_files import written_whole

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


@contextmanager
def writing(path: Path, fix: str = "save it somewhere else") -> Iterator[BinaryIO]:
    """The file appears whole when the block ends. Until then, an earlier one stays as it was."""
    try:
        with written_whole(path) as file:
            yield file
    except OSError as error:
        cause = error.strerror or reason(error)
        raise InputError(f"cannot write {quoted(path)} ({cause}); {fix}.") from None


def read_bytes(path: FilePath) -> bytes:
    file = user_path(path)
    with reading(path):
        if file.exists() and not file.is_file():
            raise InputError(f"{quoted(path)} is not a regular file; give one.")
        try:
            return file.read_bytes()
        except ValueError:
            raise InputError(f"cannot read {quoted(path)} (not a path); check the path.") from None


def decoded(data: bytes, encodings: list[str]) -> str | None:
    """The one place where a user's bytes become text. None if they are in none of these."""
    from charset_normalizer import from_bytes  # most runs read no text

    match = from_bytes(data, cp_isolation=encodings, preemptive_behaviour=False).best()
    return None if match is None else str(match)


def lines_of(text: str) -> Iterator[str]:
    """Each ending in a newline. Not StringIO, which would hold four bytes for each character."""
    return (line[1] + "\n" for line in re.finditer(r"(?!\Z)([^\r\n]*)(?:\r\n?|\n)?", text))


def with_line_feeds(text: str) -> str:
    """In place of Windows' line breaks, and of lone carriage returns."""
    return re.sub(r"\r\n?", "\n", text)


def read_text(path: FilePath, wanted: str = "UTF-8 text") -> str:
    """A small file that someone wrote by hand."""
    text = decoded(read_bytes(path), UNICODE)
    if text is None or "\0" in text:
        raise InputError(f"{quoted(path)} is not {wanted}; save it as that.")
    return text
