import threading
import time
from dataclasses import dataclass

import pytest

from memtui.experiments.settings import Settings
from memtui.explorer.jobs import Simulation
from memtui.explorer.worker import Worker

PATIENCE = 30  # seconds


@dataclass(frozen=True, eq=False)
class Fake(Simulation):
    """Reports progress until it is released."""

    cost: float
    log: list
    started: threading.Event
    released: threading.Event
    __hash__, __eq__ = object.__hash__, object.__eq__

    def first_cost(self):
        return self.cost

    def run(self, progress):
        self.log.append("start")
        self.started.set()
        try:
            while not self.released.wait(0.001):
                progress(0.5)
        finally:
            self.log.append("end")
        yield "result"


def fake(cost, released):
    job = Fake(Settings.of(), cost, [], threading.Event(), threading.Event())
    if released:
        job.released.set()
    return job


def finish(worker, job):
    deadline = time.monotonic() + PATIENCE
    while not (job in worker.outcomes and worker.outcomes[job].done):
        assert worker.crash is None
        assert time.monotonic() < deadline, f"the job never finished; its log is {job.log}"
        time.sleep(0.001)


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.stop()


def test_a_long_job_gives_way_without_starting_again_and_is_dropped_once_stale(worker):
    long, quick, later = fake(1e13, False), fake(1, True), fake(1, True)
    worker.want([long])
    assert long.started.wait(PATIENCE), worker.crash
    worker.want([long, quick])
    finish(worker, quick)
    assert long.log == ["start"]
    worker.want([later])
    finish(worker, later)
    assert worker.outcomes[quick].value == worker.outcomes[later].value == "result"
    deadline = time.monotonic() + PATIENCE
    while "end" not in long.log and time.monotonic() < deadline:  # on a thread of its own
        time.sleep(0.001)
    assert long.log == ["start", "end"]
    assert long not in worker.outcomes or worker.outcomes[long].value is None


class Stuck(Fake):
    """Inside one long call, as in LAPACK."""

    def run(self, progress):
        self.started.set()
        self.released.wait(2 * PATIENCE)
        progress(0.5)
        yield "result"


@pytest.mark.parametrize("still_wanted", [False, True])
def test_a_job_that_cannot_be_cut_short_holds_up_only_others_of_its_size(worker, still_wanted):
    stuck = Stuck(Settings.of(), 1e13, [], threading.Event(), threading.Event())
    heavy, quick = fake(1e13, True), fake(1e11, True)
    worker.want([stuck])
    assert stuck.started.wait(PATIENCE), worker.crash
    worker.want([*[stuck] * still_wanted, heavy, quick])
    finish(worker, quick)
    assert not heavy.started.wait(0.05)
    stuck.released.set()
    finish(worker, heavy)
    assert (stuck in worker.outcomes and worker.outcomes[stuck].done) == still_wanted


def test_only_the_newest_results_are_kept(worker, monkeypatch):
    monkeypatch.setattr("memtui.explorer.worker._MOST_KEPT", 5)
    jobs = [fake(1, True) for _ in range(20)]
    for job in jobs:
        worker.finish([job])
    assert list(worker.outcomes) == jobs[-5:]


class Apart(Fake):
    is_apart = True


def test_a_job_that_is_apart_goes_on_beside_others_and_is_not_crowded_out(worker, monkeypatch):
    monkeypatch.setattr("memtui.explorer.worker._MOST_KEPT", 2)
    apart = Apart(Settings.of(), 0, [], threading.Event(), threading.Event())
    worker.want([apart])
    assert apart.started.wait(PATIENCE), worker.crash
    worker.want([heavy := fake(1e13, True)])
    finish(worker, heavy)
    assert apart.log == ["start"]
    apart.released.set()
    finish(worker, apart)
    for _ in range(5):
        worker.finish([fake(1, True)])
    assert worker.outcomes[apart].value == "result"
