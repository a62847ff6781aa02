"""Long work, with a progress bar on stderr and a ctrl+c that is obeyed at once."""

import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from memtui.draw.pen import Pen
from memtui.progress import Progress
from memtui_kernels.status import compiling

Value = TypeVar("Value")

_DRAW_EVERY, _QUIET_AT_FIRST = 0.15, 0.7  # seconds


def _may_be_downloading() -> bool:
    return "huggingface_hub" in sys.modules and not os.environ.get("HF_HUB_DISABLE_PROGRESS_BARS")


def with_progress(pen: Pen, work: Callable[[Progress], Value]) -> Value:
    """The work runs on a thread of its own, as Python handles no signal during a kernel call.

    Whatever it prints, as a user's store or a library may, goes to stderr.
    """
    outcome, share, started = Future[Value](), 0.0, time.monotonic()
    bar = None

    def report(reached: float) -> None:
        nonlocal share
        share = max(share, reached)

    def run() -> None:
        try:
            outcome.set_result(work(report))
        except BaseException as error:
            outcome.set_exception(error)

    stdout, sys.stdout = sys.stdout, sys.stderr
    try:
        threading.Thread(target=run, name="memtui-compute", daemon=True).start()
        while not wait([outcome], timeout=_DRAW_EVERY).done:
            is_compiling = compiling.is_set()
            # Until there is something to say, a download may be drawing a bar of its own.
            may_draw = share or is_compiling or not _may_be_downloading()
            if not bar and may_draw and time.monotonic() - started > _QUIET_AT_FIRST:
                from memtui.cli.bar import Bar  # 9 ms, which a quick command never spends

                bar = Bar(pen, sys.stderr)
            if bar:
                bar.draw(share, is_compiling)
    finally:
        sys.stdout = stdout
        if bar:
            bar.stop()
    return outcome.result()
