"""`memtui sweep`: the ratio against M, or against age."""

import math
from collections.abc import Iterable, Mapping, Sequence

from memtui.cli.output import Screen, settings_of, what_was_read, write_data, write_figure
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.experiments import grids
from memtui.experiments.settings import Settings
from memtui.progress import Progress
from memtui.render import curves, tables, words
from memtui.render.curves import Curve
from memtui.render.loglog import Axis
from memtui.render.pen import BOLD, DIM, WARNING, Line
from memtui.results import Measurement

_CHART_HEIGHT = 18


def _measure(points: Sequence[Settings], progress: Progress) -> dict[Settings, Measurement]:
    from memtui.experiments.ratio import measure_all

    return measure_all(points, progress)


def _group(rows: Mapping[Settings, Measurement], along: str) -> list[Curve]:
    """One curve for each experiment that differs in more than `along`."""
    groups = grids.curves(rows, along)
    names = dict.fromkeys(["store", *words.differences(*rows, ignoring=(along,))])
    return [
        Curve(
            group[0],
            [rows[point] for point in group],
            *curves.look(index),
            words.describe(group[0], *names, in_force=False),
        )
        for index, group in enumerate(groups)
    ]


def _chart(
    screen: Screen, lines: Sequence[Curve], every: Iterable[Measurement], along: str
) -> list[Line]:
    pen, width, rows = screen.pen, screen.width - 1, list(every)
    if along == "age":
        aged = [curve for curve in lines if curve.settings.uses("age")]
        flat = [curve._replace(marker="") for curve in lines if not curve.settings.uses("age")]
        oldest = max(row.age or 0 for row in rows)
        chart = curves.age_chart(pen, [*flat, *aged], oldest, width, _CHART_HEIGHT).lines(
            curves.age_ticks(oldest)
        )
        return [
            pen.line(("Interference / signal against age", BOLD)),
            *chart,
            *pen.flow(curves.legend(aged), width),
        ]
    low, high = (math.log10(pick(row.memories for row in rows)) for pick in (min, max))
    x = Axis(low, high) if high - low >= 1 else Axis(math.floor(low), math.floor(high) + 1)
    ticks = [(row.memories, f"{row.memories:,}") for row in rows] if high - low < 3 else None
    chart = curves.ratio_chart(pen, lines, x, width, _CHART_HEIGHT, named=len(lines) > 1).lines(
        ticks
    )
    key = (
        [[(f"{curves.THEORY_SWATCH} theory", DIM)]]
        if any(row.theory is not None for curve in lines for row in curve.measured)
        else []
    )
    return [
        pen.line((curves.RATIO_TITLE, BOLD)),
        *chart,
        *pen.flow([*curves.legend(lines), *key], width),
    ]


def _show(screen: Screen, rows: Mapping[Settings, Measurement]) -> None:
    points = list(rows)
    varying = words.differences(*points)
    along = "age" if "age" in varying and "memories" not in varying else "memories"
    lines = _group(rows, along)
    screen.show(
        *(_chart(screen, some, rows.values(), along) for some in curves.in_charts(lines)),
        tables.measurement_table(
            screen.pen, [(curve.name, row) for curve in lines for row in curve.measured]
        ),
        screen.wrap(words.conditions(*points, leaving_out=("memories",)), DIM),
        screen.wrap(f"! {words.UNDERSAMPLED}", WARNING)
        if any(row.undersampled for row in rows.values())
        else [],
    )


def run(request: Request) -> int:
    screen = Screen(request)
    points = with_progress(screen.pen, lambda _: grids.sweep(request.options))
    in_use = settings_of(request, points, leaving_out=["memories"])
    rows = with_progress(screen.pen, lambda progress: _measure(points, progress))
    if request.form != "text":
        write_data(request, in_use, rows.values(), **what_was_read(request, points))
    else:
        _show(screen, rows)
    write_figure(request, rows.values())
    return 0
