"""Every file is written here, so that it appears whole or not at all.

It is in this package because the cache of compiled kernels is one of the writers.
"""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

_unfinished: set[Path] = set()


@contextmanager
def written_whole(path: Path) -> Iterator[BinaryIO]:
    """A draft, which takes the place of `path` only if the block ends well."""
    path = Path(os.path.realpath(path))  # a link stays a link
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise OSError(errno.EACCES, "it is read-only, or not a regular file")
    draft = path.with_name(f"memtui-{os.urandom(6).hex()}.partial")
    _unfinished.add(draft)
    try:
        with draft.open("xb") as file:
            with suppress(OSError):  # there may be no earlier file, or no modes on this disk
                draft.chmod(stat.S_IMODE(path.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())  # a network's disk may say only now that it is full
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
        _unfinished.discard(draft)


def discard_unfinished() -> None:
    """For a process that ends without waiting for the threads that are writing."""
    for draft in list(_unfinished):
        with suppress(OSError):
            draft.unlink()
