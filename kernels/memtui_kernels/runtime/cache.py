"""Compiled kernels on disk.

Numba's own cache raises where nothing is writable, crashes on a damaged file and misses edits to
a callee in another file. This one keeps one checksummed file a kernel, named after everything
that went into it, and treats any trouble as a miss.
"""

import contextlib
import functools
import hashlib
import os
import pickle
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from memtui_kernels import compiling
from memtui_kernels.cpu.simd import LANES

_CHECKSUM_BYTES = 32


def _candidates() -> Iterator[Path]:
    if chosen := os.environ.get("MEMTUI_CACHE_DIR"):
        yield Path(chosen)
    for variable in ("NUMBA_CACHE_DIR", "XDG_CACHE_HOME"):
        if parent := os.environ.get(variable):
            yield Path(parent, "memtui")
    with contextlib.suppress(RuntimeError):  # no home
        yield Path.home() / ".cache" / "memtui"
    with contextlib.suppress(OSError):  # no temporary folder
        yield Path(tempfile.gettempdir(), f"memtui-{os.getuid()}")


@functools.cache
def folder() -> Path | None:
    """The first writable place that is this user's own: what is in it gets executed."""
    for path in _candidates():
        with contextlib.suppress(OSError):
            path.mkdir(mode=0o700, parents=True, exist_ok=True)
            if path.lstat().st_uid == os.getuid() and os.access(path, os.W_OK | os.X_OK):
                return path
    return None


@functools.cache
def _build_id() -> str:
    sources = b"".join(
        path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))
    )
    return f"{hashlib.sha256(sources).hexdigest()} {numba.__version__} {sys.version} {LANES}"


class KernelCache(NullCache):
    """Stands in for a Numba dispatcher's cache."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _path(self, signature: Any, codegen: Any) -> Path | None:
        key = hashlib.sha256(f"{_build_id()} {codegen.magic_tuple()} {signature}".encode())
        parent = folder()
        return parent and parent / f"{self._name}-{key.hexdigest()[:24]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        path = self._path(signature, context.codegen())
        try:
            stored = path.read_bytes() if path else b""
        except OSError:
            stored = b""
        checksum, payload = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
        if checksum != hashlib.sha256(payload).digest():
            compiling.set()
            return None
        # All that loading needs of `context.refresh()`, which takes a third of a second.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        compiling.clear()
        path = self._path(signature, compiled.codegen)
        if path is None:
            return
        payload = dumps(compiled._reduce())
        draft = path.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):
            try:
                draft.write_bytes(hashlib.sha256(payload).digest() + payload)
                draft.replace(path)  # atomic, so that two first runs cannot mix their bytes
            finally:
                draft.unlink(missing_ok=True)
