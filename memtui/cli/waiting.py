"""Long work, with a progress bar on stderr and a ctrl+c that is obeyed at once."""

import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

import memtui_kernels
from memtui.progress import Progress
from memtui.render import words
from memtui.render.pen import Pen, plain

Value = TypeVar("Value")

_QUIET_AT_FIRST = 0.7  # seconds
_LOG_EVERY = 30  # where stderr is a file, such as a scheduler's log


class _Bar:
    def __init__(self, pen: Pen) -> None:
        self.share, self._pen = 0.0, pen
        self._started = self._working_since = self._logged = time.monotonic()
        self._is_live, self._shown = sys.stderr.isatty(), 0

    def update(self, share: float) -> None:
        self.share = max(self.share, share)

    def _text(self, now: float) -> str:
        if memtui_kernels.compiling.is_set():
            self._working_since = self._logged = now
            return "compiling kernels for this CPU; they are kept for next time"
        spent = now - self._working_since
        left = (
            f", about {words.duration(spent * (1 - self.share) / self.share)} left"
            if self.share > 0 and spent > 2
            else ""
        )
        return f"{plain([self._pen.meter(self.share, 24)])} {self.share:.0%}{left}"

    def draw(self) -> None:
        now = time.monotonic()
        text = self._text(now)
        if not (self.share or self._shown or memtui_kernels.compiling.is_set()):
            return  # a download may be drawing a bar of its own
        if self._is_live and now - self._started > _QUIET_AT_FIRST:
            print("\r" + text.ljust(self._shown), end="", file=sys.stderr, flush=True)
            self._shown = len(text)
        elif not self._is_live and now - self._logged > _LOG_EVERY:
            self._logged = now
            print(text, file=sys.stderr, flush=True)

    def erase(self) -> None:
        if self._shown:
            print("\r" + " " * self._shown, end="\r", file=sys.stderr, flush=True)


def with_progress(pen: Pen, work: Callable[[Progress], Value]) -> Value:
    """The work runs on a thread of its own, as Python handles no signal during a kernel call."""
    bar, outcome = _Bar(pen), Future[Value]()

    def run() -> None:
        try:
            outcome.set_result(work(bar.update))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, name="memtui-compute", daemon=True).start()
    try:
        while not wait([outcome], timeout=0.15).done:
            bar.draw()
    finally:
        bar.erase()
    return outcome.result()
