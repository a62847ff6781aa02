"""A pinned head's curve, which can stand beside any source's."""

from collections.abc import Iterator

from memtui.commands.heads.swaps import described
from memtui.core.chart import Series
from memtui.core.words import PINNED, SERIES
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import Snapshot
from memtui.explorer.state import HeadPin
from memtui.explorer.views.heads.focus import focus_of
from memtui.explorer.views.heads.jobs import Load


def _numbered(now: Snapshot) -> Iterator[tuple[int, HeadPin]]:
    return ((n, pin) for n, pin in enumerate(now.state.pins, 1) if isinstance(pin, HeadPin))


def _is_absent(now: Snapshot, pin: HeadPin) -> bool:
    focus = focus_of(now)
    if not (focus and now.are_done(Load(focus.model))):
        return False
    return all((row.layer, row.head) != (pin.layer, pin.head) for row in focus.loaded.rows)


def complaint(now: Snapshot) -> str:
    absent = (pin for _, pin in _numbered(now) if _is_absent(now, pin))
    return next((f"there is no head {p.layer}.{p.head}; drop that pin." for p in absent), "")


def jobs(now: Snapshot) -> list[Job]:
    assert now.state.model
    found: list[Job] = [Load(now.state.model)]
    if focus := focus_of(now):
        for _, pin in _numbered(now):
            found += focus.curve_jobs([pin.swap], (pin.layer, pin.head))
    return found


def series(now: Snapshot) -> list[Series]:
    focus, found = focus_of(now), []
    for number, pin in _numbered(now):
        rows = focus.curve(pin.swap, place=(pin.layer, pin.head)) if focus else []
        name = f"head {pin.layer}.{pin.head}, {described(pin.swap.columns)}, median"
        points = [(tokens, row.ratio_median) for tokens, row in rows]
        found.append(Series(name, points, marker=PINNED, style=SERIES[number], is_joined=True))
    return found
