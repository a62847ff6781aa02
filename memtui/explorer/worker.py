"""Compute threads. Each always works on what is wanted now, and drops what no longer is."""

import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from memtui.errors import InputError
from memtui.explorer.jobs import Job, SoFar

_SLOW = 1e11  # operations: a job whose first result takes longer goes after all the others
_LIGHT = 1e10  # a job this small may start beside any other
_REPORT_EVERY, _PAUSE = 0.25, 0.005  # seconds
_MOST_KEPT, _MOST_BULKY = 500, 64
_THREADS = 4  # for the jobs that are not apart


@dataclass(frozen=True)
class Outcome:
    value: Any = None
    done: bool = False
    share: float = 0.0
    seconds: float = 0.0
    refusal: str = ""  # why these settings cannot be measured


class _DroppedError(Exception):
    pass


def _of_kind(jobs: Iterable[Job], is_apart: bool) -> list[Job]:
    return [job for job in jobs if job.is_apart == is_apart]


class Worker:
    """One job runs at a time. The spare threads are for when a less urgent or stale one is inside
    a call that cannot be cut short, such as LAPACK's: the next job then starts without it.
    Jobs that are apart have one more thread to themselves, as a model runs one input at a time.

    `changed` is called from a compute thread whenever `outcomes` or `crash` has changed.
    """

    def __init__(self, changed: Callable[[], object] = lambda: None) -> None:
        self.outcomes: dict[Job, Outcome] = {}
        self.crash: Exception | None = None
        self._changed = changed
        self._wanted: Sequence[Job] = ()
        self._runs: dict[Job, Iterator[Any]] = {}
        self._stepping: list[Job] = []
        self._lock = threading.Lock()  # never taken by `want`, as choosing may import Numba
        self._wakes = [threading.Event() for _ in range(1 + _THREADS)]
        self._started = self._stopped = False

    def want(self, jobs: Sequence[Job]) -> None:
        """These jobs, most urgent first, in place of all earlier ones. Returns at once."""
        if not _of_kind(jobs, is_apart=True):  # those go on while other views are open
            jobs = [*jobs, *_of_kind(self._wanted, is_apart=True)]
        if jobs != self._wanted:
            self._wanted = jobs
            for wake in self._wakes:
                wake.set()
        if not self._started:
            self._started = True
            for index, wake in enumerate(self._wakes):
                serve = partial(self._serve, wake, is_apart=index == 0)
                threading.Thread(target=serve, name="memtui-compute", daemon=True).start()

    def finish(self, jobs: Sequence[Job]) -> None:
        """Do these jobs to the end, on the caller's thread."""
        self._wanted = jobs
        self._work(is_apart=True)
        self._work(is_apart=False)

    def forget(self, is_outdated: Callable[[Job], bool]) -> None:
        """These jobs and their results, which may hold a whole model in memory."""
        with self._lock:
            self._wanted = [job for job in self._wanted if not is_outdated(job)]
            for job in list(filter(is_outdated, self.outcomes)):
                del self.outcomes[job]

    def stop(self) -> None:
        self._stopped, self._wanted = True, ()
        for wake in self._wakes:
            wake.set()

    def _serve(self, wake: threading.Event, is_apart: bool) -> None:
        if sys.platform == "linux":  # per thread there, and the kernels' threads inherit it
            with contextlib.suppress(OSError):
                os.nice(5)
        try:
            while not self._stopped:
                wake.clear()
                self._work(is_apart)
                wake.wait()
        except Exception as error:
            self.crash = error
            self._changed()

    def _work(self, is_apart: bool) -> None:
        job = None
        while claimed := self._claim(is_apart, after=job):
            job, run = claimed
            try:
                self._step(job, run)
            except BaseException:
                self._stepping.remove(job)
                raise

    def _claim(self, is_apart: bool, after: Job | None) -> tuple[Job, Iterator[Any]] | None:
        """The most urgent job of this kind, unless another thread is on it."""
        with self._lock:
            if after:
                self._stepping.remove(after)
            waiting = [job for job in self._wanted if not self.outcomes.get(job, Outcome()).done]
            self._runs = {job: run for job, run in self._runs.items() if job in waiting}
            # Heavy jobs wait for stale ones of their size, or a held key would fill the memory.
            stale = [job for job in _of_kind(self._stepping, is_apart) if job not in waiting]
            most = max(min((job.first_cost() / 4 for job in stale), default=math.inf), _LIGHT)
            fitting = (job for job in _of_kind(waiting, is_apart) if job.first_cost() <= most)
            job = min(fitting, key=self._rank, default=None)
            if job is None or job in self._stepping:
                return None
            if job not in self._runs:
                self._runs[job] = job.run(self._reporter(job))
            self._stepping.append(job)
            return job, self._runs[job]

    def _rank(self, job: Job) -> tuple[bool, bool]:
        """Every quick job gets its first result before any is refined."""
        return job.first_cost() > _SLOW, self.outcomes.get(job, Outcome()).value is not None

    def _step(self, job: Job, run: Iterator[Any]) -> None:
        try:
            result = next(run)
            if isinstance(result, SoFar):
                self._record(job, value=result.value)
            else:
                self._record(job, value=result, done=True, share=1.0)
        except InputError as error:
            self._record(job, done=True, refusal=str(error))
        except MemoryError:
            self._record(job, done=True, refusal=f"out of memory; {job.to_save_memory}.")
        except _DroppedError:
            with self._lock:
                self._runs.pop(job, None)

    def _reporter(self, job: Job) -> Callable[[float], None]:
        started = reported = time.monotonic()

        def report(share: float) -> None:
            nonlocal reported
            while self._gives_way(job):
                time.sleep(_PAUSE)
            if (now := time.monotonic()) - reported > _REPORT_EVERY:
                reported = now
                self._record(job, share=share, seconds=now - started)

        return report

    def _gives_way(self, job: Job) -> bool:
        """Whether another thread is on a more urgent job. A stale job is dropped."""
        wanted, stepping = self._wanted, _of_kind(tuple(self._stepping), job.is_apart)
        if job not in wanted:
            raise _DroppedError
        if len(stepping) == 1:
            return False
        rivals = (each for each in wanted if each in stepping)
        return min(rivals, key=self._rank, default=job) != job

    def _record(self, job: Job, **changes: Any) -> None:
        with self._lock:
            self.outcomes[job] = replace(self.outcomes.get(job, Outcome()), **changes)
            for old in filter(job.outdates, list(self.outcomes) if changes.get("done") else ()):
                if old != job and old not in self._wanted:
                    del self.outcomes[old]
            rivals = _of_kind(self.outcomes, job.is_apart)  # or a model's run would be crowded out
            rivals = [old for old in rivals if old.is_bulky] if job.is_bulky else rivals
            if len(rivals) > (_MOST_BULKY if job.is_bulky else _MOST_KEPT):
                del self.outcomes[next(old for old in rivals if old not in self._wanted)]
        self._changed()
