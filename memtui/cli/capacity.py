"""`memtui capacity`: the ladder."""

from collections.abc import Sequence

from memtui import api
from memtui.cli.output import Screen, settings_of, write_data
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.experiments import grids
from memtui.render import curves, tables, words
from memtui.render.curves import Curve
from memtui.render.pen import BOLD, DIM, Line
from memtui.results import Capacity
from memtui.settings import Settings


def _against_key_dim(
    screen: Screen, rows: Sequence[Capacity], varying: Sequence[str]
) -> list[Line]:
    groups: dict[Settings, list[Capacity]] = {}
    for row in rows:
        groups.setdefault(row._settings.supposing(key_dim=2), []).append(row)
    names = [name for name in varying if name != "key_dim"]
    lines = [
        Curve(
            group[0]._settings,
            (),
            *curves.look(index),
            words.describe(group[0]._settings, *names, in_force=False),
        )
        for index, group in enumerate(groups.values())
    ]
    pen, width = screen.pen, screen.width - 1
    return [
        pen.line(("Capacity against d_k", BOLD)),
        *curves.capacity_chart(pen, lines, list(groups.values()), width, 18),
        *pen.flow([*curves.legend(lines), [(f"{curves.THEORY_SWATCH} theory", DIM)]], width),
    ]


def run(request: Request) -> int:
    screen = Screen(request)
    options = with_progress(screen.pen, lambda _: grids.with_keys(request.options))
    limit = options.pop("max_memories", None)
    points = grids.each_store(options)
    in_use = settings_of(request, points)
    options.pop("memories", None)  # which the keys have set
    rows = with_progress(
        screen.pen, lambda progress: api.capacity(**options, max_memories=limit, progress=progress)
    )
    if request.form != "text":
        write_data(request, in_use, rows)
        return 0
    varying = list(dict.fromkeys(["store", *words.differences(*points)]))
    named = [
        (words.describe(row._settings, *varying, in_force=False), row._settings, row)
        for row in rows
    ]
    notes = [
        words.conditions(*points, leaving_out=("memories", "trials", "age"), in_force=False),
        *tables.capacity_notes(rows),
    ]
    screen.show(
        _against_key_dim(screen, rows, varying) if "key_dim" in varying else [],
        [screen.pen.line(("Capacity: the M at which interference equals signal", BOLD))],
        tables.capacity_table(screen.pen, named, screen.width - 1, keep_all=True),
        [line for note in notes for line in screen.wrap(note, DIM)],
    )
    return 0
