"""Writing what the explorer shows to new files: its data, and its charts as a figure."""

import contextlib
import itertools
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path

from memtui.core.chart import Chart
from memtui.errors import InputError, printable
from memtui.extras import require


def write_new_files(contents: Mapping[str, str], folder: Path) -> str:
    """Write {suffix: text} under one new stem, and give the stem. No file is ever replaced."""
    stamp = time.strftime("memtui-%Y%m%d-%H%M%S")
    for stem in itertools.chain([stamp], (f"{stamp}-{n}" for n in itertools.count(2))):
        created = []
        try:
            for suffix, text in contents.items():
                path = folder / (stem + suffix)
                with path.open("x", encoding="utf-8") as file:
                    created.append(path)
                    file.write(text)
        except OSError as error:
            for path in created:
                with contextlib.suppress(OSError):
                    path.unlink()
            if not isinstance(error, FileExistsError):
                raise InputError(
                    f"cannot export here: {printable(error.strerror)}. Start memtui in a folder you"
                    " can write to."
                ) from None
        else:
            break
    return stem


def _write(charts: Sequence[Chart], path: Path, command: str) -> str:
    from memtui.draw import paper

    try:
        data = paper.to_bytes(charts, path.suffix, command)
        with path.open("xb") as file:
            file.write(data)
    except (InputError, OSError) as error:
        return f"No figure: {printable(getattr(error, 'strerror', error)).rstrip('.')}."
    return f"Drew the figure, {path}."


def start_figure(
    charts: Sequence[Chart], path: Path, command: str, done: Callable[[], object]
) -> Future[str]:
    """On a thread of its own, as matplotlib takes a second or two. It gives what to say."""
    said = Future[str]()
    require("plot")

    def draw() -> None:
        try:
            said.set_result(_write(charts, path, command))
        except Exception as error:
            said.set_exception(error)
        done()

    threading.Thread(target=draw, name="memtui-figure", daemon=True).start()
    return said
