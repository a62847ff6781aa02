"""`memtui recall`: one setting."""

from memtui.cli import gates
from memtui.cli.output import Screen, settings_of, what_was_read, write_data, write_figure
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.experiments import grids
from memtui.experiments.costs import runnable
from memtui.experiments.settings import Settings
from memtui.progress import Progress, parts
from memtui.render import bars, tables, words
from memtui.render.pen import BOLD, DIM, WARNING, Cell
from memtui.results import Measurement, Profile


def _measure(
    settings: Settings, with_chart: bool, progress: Progress
) -> tuple[Measurement, Profile | None]:
    from memtui.experiments.profile import profile
    from memtui.experiments.ratio import measure

    measuring, charting = parts(progress, [settings.sampling.trials, with_chart / 2])
    return measure(settings, measuring), profile(settings, charting) if with_chart else None


def _show(screen: Screen, settings: Settings, row: Measurement, profile: Profile) -> None:
    pen = screen.pen
    figures: list[list[Cell]] = [
        [
            "ratio",
            (words.with_error(row.ratio, row.ratio_se), BOLD),
            words.number(row.theory),
            words.long_verdict(settings, row),
        ],
        ["median", words.number(row.ratio_median), "", ""],
        ["fails", words.percent(row.failed_share), "", ""],
    ]
    if row.top1 is not None:
        figures.append(["top-1", tables.top1(row), "", ""])
    if row.capacity_theory is not None:
        rule = row.capacity_rule_of_thumb
        figures.append(
            [
                "capacity",
                "",
                words.count(row.capacity_theory),
                (f"rule of thumb {words.count(rule)}" if rule else "", DIM),
            ]
        )
    screen.show(
        [
            pen.line((row.store, BOLD), f"  f(x) = {settings.store.about.formula}"),
            *screen.wrap(words.conditions(settings), DIM),
        ],
        [
            *screen.wrap(f"Weight of each memory in one recall; {bars.weight_caption(profile)}"),
            *bars.weight_chart(pen, profile, screen.width - 1, 10),
        ],
        pen.table(["<", "measured", "theory", "<"], figures),
        screen.wrap(f"! {words.UNDERSAMPLED}", WARNING) if row.undersampled else [],
    )


def run(request: Request) -> int:
    screen, limit = Screen(request), gates.take_limit(request, "max_ratio")
    settings = with_progress(screen.pen, lambda _: runnable(grids.one(request.options)))
    in_use = settings_of(request, [settings])
    row, profile = with_progress(
        screen.pen,
        lambda progress: _measure(
            settings, request.form == "text" or bool(request.figure), progress
        ),
    )
    if profile and request.form == "text":
        _show(screen, settings, row, profile)
    else:
        write_data(request, in_use, [row], **what_was_read(request, [settings]))
    write_figure(request, [profile])
    return gates.status(request, gates.too_high(limit, {row.store: row}))
