"""`memtui capacity`: the ladder."""

from collections.abc import Mapping, Sequence

from memtui.cli.output import Screen, settings_of, what_was_read, write_data, write_figure
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.experiments import grids
from memtui.experiments.settings import Settings
from memtui.progress import Progress
from memtui.render import curves, tables, words
from memtui.render.curves import Curve
from memtui.render.pen import BOLD, DIM, Line
from memtui.results import Capacity


def _against_key_dim(
    screen: Screen, rows: Mapping[Settings, Capacity], varying: Sequence[str]
) -> list[Line]:
    groups = grids.curves(rows, "key_dim")
    found = {group[0]: [rows[point] for point in group] for group in groups}
    names = [name for name in varying if name != "key_dim"]
    lines = [
        Curve(
            group[0],
            (),
            *curves.look(index),
            words.describe(group[0], *names, in_force=False),
        )
        for index, group in enumerate(groups)
    ]
    pen, width = screen.pen, screen.width - 1
    drawn: list[Line] = []
    for some in curves.in_charts(lines):
        drawn += [
            [],
            pen.line(("Capacity against d_k", BOLD)),
            *curves.capacity_chart(pen, some, [found[each.settings] for each in some], width, 18),
            *pen.flow([*curves.legend(some), [(f"{curves.THEORY_SWATCH} theory", DIM)]], width),
        ]
    return drawn[1:]


def _find(
    points: Sequence[Settings], limit: int | None, progress: Progress
) -> dict[Settings, Capacity]:
    from memtui.experiments.capacity import find_all

    return find_all(points, limit, progress)


def _show(screen: Screen, rows: Mapping[Settings, Capacity]) -> None:
    points = list(rows)
    varying = list(dict.fromkeys(["store", *words.differences(*points)]))
    named = [
        (words.describe(point, *varying, in_force=False), point, row) for point, row in rows.items()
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


def run(request: Request) -> int:
    screen = Screen(request)
    options = with_progress(screen.pen, lambda _: grids.with_keys(request.options))
    limit = grids.most_memories(options.pop("max_memories", None))
    points = with_progress(screen.pen, lambda _: grids.each_store(options))
    in_use = settings_of(request, points)
    rows = with_progress(screen.pen, lambda progress: _find(points, limit, progress))
    if request.form != "text":
        write_data(request, in_use, rows.values(), **what_was_read(request, points))
    else:
        _show(screen, rows)
    write_figure(request, rows.values())
    return 0
