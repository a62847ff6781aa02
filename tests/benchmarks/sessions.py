"""The explorer's session and frames, with no terminal between."""

import gc
import random
import re
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks import report
from explorer.keyboard import send
from explorer.toy_model import planted, saved
from memtui.cli.main import YOUNG_OBJECTS
from memtui.draw.pen import Pen
from memtui.explorer.flags import open_state
from memtui.explorer.registry import VIEWS
from memtui.explorer.session import Session

_KEYS = [*"jkhlmMdDsSrr12345678nzfpPe?", "escape", "escape"]
_SMALL = {"trials": 2, "queries": 16}


def _session(folder, **options):
    model = saved(planted(), Path(folder, "toy.safetensors"))
    return Session(open_state({"model": model, "view": "recall", **options}), Pen())


def repaints():
    """Thread time from a key to its frame, with every result on screen.

    The first at each size, usually the worst, finds none of its marks cached. A process's very
    first frame also imports plotext and the views, and counts as start-up.
    """
    gc.set_threshold(YOUNG_OBJECTS)
    with tempfile.TemporaryDirectory() as folder:
        first = _session(folder, **_SMALL)
        first.finish()
        first.frame(60, 18)
    for view in [*VIEWS, "plans"]:
        with tempfile.TemporaryDirectory() as folder:
            session = _session(folder, view=view.replace("plans", "bytes"), trials=2)
            session.state = session.state.with_value("textbook", view != "plans")
            keys = {"heads": "nn", "plans": "nN"}.get(view, "mM")
            for key in keys:
                send(session, key)
                session.finish()
            medians, worst = [], 0
            for size in ((80, 24), (140, 45)):
                times = []
                for key in [*keys] * 8:
                    start = time.thread_time()
                    send(session, key)
                    session.frame(*size)
                    times.append(time.thread_time() - start)
                    session.finish()
                medians.append(statistics.median(times))
                worst = max(worst, *times)
        shown = ", ".join(map(report.ms, [*medians, worst]))
        report.target(
            f"repaint of {view}: median at 80×24, at 140×45; worst", shown, "20 ms", worst <= 0.02
        )


def memory(presses=50_000):
    """Random keys, with the compute threads running and a frame for every tenth key."""
    rng, sizes = random.Random(0), []
    with tempfile.TemporaryDirectory() as folder:
        session = _session(folder, **_SMALL)
        home = session.state
        for key in "12345678":  # each view loads its own kernels, once
            send(session, key)
            session.finish()
        for count in range(1, presses + 1):
            send(session, rng.choice(_KEYS))
            if count % 10 == 0:
                session.frame(100, 30)
                session.worker.want(session.jobs)
                time.sleep(0.01)  # or few jobs would ever finish
            if count % 100 == 0:  # back to small sizes, with a seed that nothing is kept for
                session.state = home.with_value("seed", count)
                session.drop_old_pictures()
            if count % (presses // 10) == 0:
                status = Path("/proc/self/status").read_text()
                sizes.append(int(re.search(r"VmRSS:\s+(\d+)", status)[1]) / 1e3)
        session.worker.stop()
    assert session.worker.crash is None, session.worker.crash
    report.target(
        f"resident memory after each tenth of {presses:,} keys",
        ", ".join(f"{size:.0f}" for size in sizes) + " MB",
        "5% more over the last half",
        sizes[-1] <= 1.05 * sizes[4],
    )
