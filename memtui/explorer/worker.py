"""Compute threads. Each always works on what is wanted now, and drops what no longer is."""

import contextlib
import os
import sys
import threading
import time
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from memtui.errors import InputError
from memtui.explorer.jobs import Draft, Job

_SLOW = 1e11  # operations: a job whose first result takes longer goes after all the others
_REPORT_EVERY = 0.25  # seconds
_MOST_KEPT, _MOST_BULKY = 2000, 64


@dataclass(frozen=True)
class Outcome:
    value: Any = None
    done: bool = False
    share: float = 0.0
    seconds: float = 0.0
    refusal: str = ""  # why these settings cannot be measured


class _DroppedError(Exception):
    pass


class Worker:
    """`changed` is called from the compute thread whenever `outcomes` or `crash` has changed."""

    def __init__(self, changed: Callable[[], object] = lambda: None) -> None:
        self.outcomes: dict[Job, Outcome] = {}
        self.crash: Exception | None = None
        self._changed = changed
        self._wanted: Sequence[Job] = ()
        self._runs: dict[Job, Iterator[Any]] = {}
        self._stepping: list[Job] = []  # more than one while a long job gives way to others
        self._wake = threading.Event()
        self._stopped = False
        self._thread = threading.Thread(target=self._serve, name="memtui-compute", daemon=True)

    def want(self, jobs: Sequence[Job]) -> None:
        """These jobs, most urgent first, in place of all earlier ones. Returns at once."""
        if jobs != self._wanted:
            self._wanted = jobs
            self._wake.set()
        if self._thread.ident is None:
            self._thread.start()

    def finish(self, jobs: Sequence[Job]) -> None:
        """Do these jobs to the end, on the caller's thread."""
        self._wanted = jobs
        while job := self._next():
            self._step(job)

    def stop(self) -> None:
        self._stopped, self._wanted = True, ()
        self._wake.set()

    def _serve(self) -> None:
        if sys.platform == "linux":  # per thread there, and the kernels' threads inherit it
            with contextlib.suppress(OSError):
                os.nice(5)
        try:
            while not self._stopped:
                self._wake.clear()
                if job := self._next():
                    self._step(job)
                else:
                    self._wake.wait()
        except Exception as error:
            self.crash = error
            self._changed()

    def _next(self, current: Job | None = None) -> Job | None:
        """Every quick job gets its first result before any is refined.

        Of the jobs in mid-step, only `current` may be chosen.
        """
        waiting = [job for job in self._wanted if not self.outcomes.get(job, Outcome()).done]
        self._runs = {job: run for job, run in self._runs.items() if job in waiting}
        free = (job for job in waiting if job not in self._stepping or job == current)
        return min(free, key=self._rank, default=None)

    def _rank(self, job: Job) -> tuple[bool, bool]:
        return job.first_cost() > _SLOW, self.outcomes.get(job, Outcome()).value is not None

    def _step(self, job: Job) -> None:
        if job not in self._runs:
            self._runs[job] = job.run(self._reporter(job))
        self._stepping.append(job)
        try:
            result = next(self._runs[job])
            if isinstance(result, Draft):
                self._record(job, value=result.value)
            else:
                self._record(job, value=result, done=True, share=1.0)
        except InputError as error:
            self._record(job, done=True, refusal=str(error))
        except MemoryError:
            self._record(job, done=True, refusal=f"out of memory; {job.to_save_memory}.")
        except _DroppedError:
            self._runs.pop(job, None)
        finally:
            self._stepping.pop()

    def _reporter(self, job: Job) -> Callable[[float], None]:
        started = reported = time.monotonic()
        considered = self._wanted

        def report(share: float) -> None:
            nonlocal reported, considered
            while considered is not self._wanted:
                considered = self._wanted
                self._give_way(job)
            if (now := time.monotonic()) - reported > _REPORT_EVERY:
                reported = now
                self._record(job, share=share, seconds=now - started)

        return report

    def _give_way(self, job: Job) -> None:
        """In the middle of `job`, drop it if it is stale, or first do what is now more urgent."""
        while job in self._wanted and job in self._runs:
            rival = self._next(job)
            if rival is None or rival == job:
                return
            self._step(rival)
        raise _DroppedError

    def _record(self, job: Job, **changes: Any) -> None:
        self.outcomes[job] = replace(self.outcomes.get(job, Outcome()), **changes)
        rivals = [old for old in self.outcomes if old.is_bulky] if job.is_bulky else self.outcomes
        if len(rivals) > (_MOST_BULKY if job.is_bulky else _MOST_KEPT):
            del self.outcomes[next(old for old in rivals if old not in self._wanted)]
        self._changed()


class Workers:
    """A second thread takes the jobs that are apart, as a model's run cannot be cut into slices."""

    def __init__(self, changed: Callable[[], object]) -> None:
        self._quick, self._apart = Worker(changed), Worker(changed)
        self.outcomes: Mapping[Job, Outcome] = ChainMap(self._quick.outcomes, self._apart.outcomes)

    @property
    def crash(self) -> Exception | None:
        return self._quick.crash or self._apart.crash

    def want(self, jobs: Sequence[Job]) -> None:
        self._quick.want([job for job in jobs if not job.is_apart])
        if apart := [job for job in jobs if job.is_apart]:
            self._apart.want(apart)

    def finish(self, jobs: Sequence[Job]) -> None:
        self._apart.finish([job for job in jobs if job.is_apart])
        self._quick.finish([job for job in jobs if not job.is_apart])

    def stop(self) -> None:
        self._quick.stop()
        self._apart.stop()
