"""The open view's results, as a figure for a paper."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from pathlib import Path

from memtui.errors import InputError, printable
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.views import view_of
from memtui.extras import require
from memtui.results import Result


def results_of(now: Snapshot) -> Sequence[Result]:
    if results := not now.state.loading and view_of(now.state).drawn(now):
        return results
    raise InputError(f"the {now.state.view.title()} view has nothing to draw as a figure.")


def _write(results: Sequence[Result], path: Path, command: str) -> str:
    from memtui.render import paper

    try:
        data = paper.to_bytes(results, path.suffix, command)
        with path.open("xb") as file:
            file.write(data)
    except (InputError, OSError) as error:
        return f"No figure: {printable(getattr(error, 'strerror', error)).rstrip('.')}."
    return f"Drew the figure, {path}."


def start(now: Snapshot, path: Path, command: str, done: Callable[[], object]) -> Future[str]:
    """On a thread of its own, as matplotlib takes a second or two. It gives what to say."""
    results, said = results_of(now), Future[str]()
    require("plot")

    def draw() -> None:
        try:
            said.set_result(_write(results, path, command))
        except Exception as error:
            said.set_exception(error)
        done()

    threading.Thread(target=draw, name="memtui-figure", daemon=True).start()
    return said
