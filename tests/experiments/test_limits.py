"""Requests that are too large are refused at once, and long ones report honestly."""

import subprocess
import sys

import pytest

import memtui
from memtui.errors import InputError

UP_TO_400 = ",".join(map(str, range(2, 402)))
LOADS_NUMBA = (
    "import sys, memtui.cli.main; print(memtui.cli.main.run(sys.argv[1:]), 'numba' in sys.modules)"
)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (f"sweep -s outer -M {UP_TO_400} -d {UP_TO_400}", "160,000 rows"),
        (f"capacity -d {UP_TO_400} --value-dim {UP_TO_400}", "at most 100,000"),
        ("sweep -s outer,lstsq -M 8,10k -d 10k", "at most 8,192"),
        ("recall --key-family orthogonal -M 3k -d 3k", "at most 2,048"),
        ("capacity --max-memories 1e12", "max memories must be"),
    ],
    ids=["sweep", "capacity", "lstsq", "orthogonal", "max memories"],
)
def test_a_request_past_a_limit_is_refused_before_numba_loads(words, cause):
    done = subprocess.run(
        [sys.executable, "-c", LOADS_NUMBA, *words.split()], capture_output=True, text=True
    )
    assert done.stdout == "2 False\n"
    assert cause in done.stderr


def test_the_default_sizes_count_toward_the_limit(monkeypatch):
    monkeypatch.setattr("memtui.experiments.grids.MAX_ROWS", 20)
    with pytest.raises(InputError, match=r"at least \d+ rows"):
        memtui.sweep("outer", key_dim=[16, 32, 64, 128])


@pytest.mark.parametrize(
    "options", [{"store": "outer", "trials": 100_000}, {"store": "lstsq", "key_dim": 1024}]
)
def test_a_sweep_that_memory_cannot_hold_is_refused(monkeypatch, options):
    monkeypatch.setattr("memtui.core.limits.memory_bytes", lambda: 10**7)
    with pytest.raises(InputError, match="GB of memory"):
        memtui.sweep(memories=1024, **options)


def test_a_search_of_many_small_steps_is_not_shown_as_nearly_over():
    class EnoughError(Exception):
        pass

    def note(share):
        shares.add(share)
        if len(shares) > 100:
            raise EnoughError

    shares = set()
    with pytest.raises(EnoughError):
        memtui.size("delta", lr=1e-9, memories=100, progress=note)
    assert 0 < max(shares) < 0.9
