"""The column on the left: the settings, any tables, what was measured, and the theory."""

import math
from collections.abc import Sequence
from dataclasses import replace

from memtui.commands.capacity.report import measured_capacity
from memtui.commands.recall.report import long_verdict, top1
from memtui.core import words
from memtui.core.words import BOLD, DIM, WARNING, Cell
from memtui.draw.pen import Line
from memtui.errors import InputError
from memtui.experiments import theory
from memtui.experiments.rows import Measurement
from memtui.experiments.settings import Settings
from memtui.explorer.jobs import FindCapacity, Measure, Simulation
from memtui.explorer.settings_list import SettingsList
from memtui.explorer.snapshot import Pane, Section, Snapshot, framed
from memtui.explorer.state import as_curve
from memtui_kernels.status import compiling

_FEWEST_TABLE_ROWS = 2


def width_for(screen_width: int) -> int:
    return 28 if screen_width < 76 else 30 if screen_width < 130 else 40


def capacity_job(settings: Settings) -> FindCapacity:
    return FindCapacity(as_curve(settings.but(age=None)))


def capacity_of(now: Snapshot, settings: Settings) -> float:
    """An M to jump to: the theory's or, failing that, the one measured."""
    capacity = theory.capacity(settings)
    if capacity is None:
        found = now.row(capacity_job(settings))
        if found is None:
            raise InputError(
                "no theory gives this capacity; press c again once view 1 has measured it."
            )
        if found.capacity is None:
            raise InputError(
                f"the ratio is still below 1 at M = {found.simulated_memories:,}; type a larger M"
                " to look further."
            )
        capacity = found.capacity
    if capacity == math.inf:
        raise InputError("the ratio never reaches 1 here, so there is no capacity to jump to.")
    return capacity


def result_job(settings: Settings) -> Measure:
    return Measure(settings.without_unused())


def capacity_jobs(settings: Settings) -> list[FindCapacity]:
    """Where there is no theory, the capacity has to be measured too."""
    return [capacity_job(settings)] if theory.capacity(settings) is None else []


def _status(now: Snapshot, job: Simulation, result: Measurement | None, width: int) -> Line:
    pen, outcome = now.pen, now.outcome(job)
    if outcome.done:
        if result and result.undersampled:
            return pen.line(("! may read low: press e", WARNING))
        if result and result.ratio_se == 0 and job.settings.recipe.keys is not None:
            return pen.line(("exact over all pairs", DIM))
        return pen.line((words.plural(result.trials, "trial") if result else "", DIM))
    if result is None and compiling.is_set():
        return pen.line(("compiling kernels…", WARNING))
    text = f" {outcome.share:.0%}"
    if outcome.share > 0 and outcome.seconds >= 1:
        text += f" {words.duration(outcome.seconds * (1 - outcome.share) / outcome.share)}"
    return pen.meter(outcome.share, width - len(text)) + pen.line((text, DIM))


def _measured(now: Snapshot, settings: Settings, width: int) -> list[Line]:
    job = result_job(settings)
    result, blank = now.row(job), "" if now.refusal(job) else "…"
    figures: dict[str, Cell] = {
        "ratio": (words.with_error(result.ratio, result.ratio_se) if result else blank, BOLD),
        "median": words.number(result.ratio_median) if result else blank,
    }
    if settings.store.has_uneven_signals:
        figures["fails"] = words.percent(result.failed_share) if result else blank
    if settings.sampling.top1:
        figures["top-1"] = top1(result) if result else blank
    for search in capacity_jobs(settings):
        figures["capacity"] = measured_capacity(now.row(search) or blank)
    no_verdict = "measuring…" if blank else "too large to measure", DIM
    return [
        *(now.pen.apart(name, figure, width) for name, figure in figures.items()),
        now.pen.line(long_verdict(settings, result) if result else no_verdict),
        _status(now, job, result, width),
    ]


def _predicted(now: Snapshot, settings: Settings, width: int) -> list[Line]:
    if theory.ratio(settings) is None:
        return [now.pen.line(("none applies here", DIM))]
    capacity = theory.capacity(settings)
    figures = {
        "ratio": words.number(theory.ratio(settings)),
        "capacity": "never full" if capacity == math.inf else words.count(capacity),
        "rule of thumb": words.count(theory.rule_of_thumb(settings)),
    }
    return [now.pen.apart(name, figure, width) for name, figure in figures.items()]


def result_sections(now: Snapshot, settings: Settings, width: int) -> list[Section]:
    is_pooled = settings.store.forgets and settings.in_use("age") is None
    parts = {
        "Measured, over all ages" if is_pooled else "Measured": _measured(now, settings, width - 4),
        "Theory": _predicted(now, settings, width - 4),
    }
    return [([(title, BOLD)], lines, len(lines)) for title, lines in parts.items()]


def column(
    settings: SettingsList,
    tables: Sequence[Pane],
    results: Sequence[Section],
    about: Sequence[Section],
    formula: str,
    width: int,
    height: int,
) -> list[Line]:
    """The settings, then as much of the tables and the results as fits, and the first of `about`
    that does. The settings unfold if there is still room for them all."""
    pen, least = settings.now.pen, min(settings.least_rows, height - 2)
    spare, sections = height - 2 - least, list[Section]()
    spellings = (f"f(x) = {formula}", formula) if formula else ()
    caption: Sequence[Cell] = [text for text in spellings if len(pen.spell(text)) <= width - 5][:1]
    for table in tables:
        if (rows := min(table.rows or spare, spare - 1)) >= _FEWEST_TABLE_ROWS:
            sections.append((table.heading(rows), table.lines(width - 4, rows), rows))
            spare, caption = spare - 1 - rows, table.caption or caption
    for section in results:
        if section[2] >= spare:
            break
        sections.append(section)
        spare -= 1 + section[2]
    room = min(settings.most_rows(width), least + spare)
    sections.insert(0, settings.section(width, room))
    spare -= room - least
    if fitting := [each for each in about if each[2] < spare]:
        sections.append(fitting[0])
        spare -= 1 + fitting[0][2]
    whole = replace(settings, is_whole=True)
    if 0 < (more := whole.most_rows(width) - room) <= spare:
        sections[0], spare = whole.section(width, room + more), spare - more
    title, lines, rows = sections.pop()
    return framed(pen, [*sections, (title, lines, rows + spare)], width, caption)
