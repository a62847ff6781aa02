"""The column on the left: the settings, then what was measured, then what the theory says."""

import math
from collections.abc import Sequence

import memtui_kernels
from memtui.commands.capacity.report import measured_capacity
from memtui.commands.recall.report import long_verdict, top1
from memtui.core import words
from memtui.core.words import ACCENT, BOLD, DIM, WARNING, Cell
from memtui.draw.pen import Line
from memtui.errors import InputError
from memtui.experiments import theory, wording
from memtui.experiments.rows import Measurement
from memtui.experiments.settings import Settings
from memtui.explorer.jobs import FindCapacity, Measure, Simulation
from memtui.explorer.snapshot import Snapshot, framed
from memtui.explorer.state import OWN_ROWS, ROWS, State, as_curve
from memtui.options.declaring import typed


def width_for(screen_width: int) -> int:
    return 28 if screen_width < 130 else 38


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


def result_jobs(settings: Settings) -> list[Simulation]:
    """Where there is no theory, the capacity has to be measured too."""
    has_theory = theory.capacity(settings) is not None
    return [Measure(settings.without_unused()), *([] if has_theory else [capacity_job(settings)])]


def _own_value(state: State, row: str) -> str:
    return words.size_in_bytes(state.bytes) if row == "bytes" else typed(state.value(row))


def settings_section(
    now: Snapshot, settings: Settings, rows: Sequence[str], width: int, room: int
) -> tuple[list[Cell], list[Line], int]:
    """Scrolled so that the picked row shows."""
    state, pen = now.state, now.pen
    first = (
        max(0, min(rows.index(state.picked) - max(room - 2, 0), len(rows) - room))
        if state.picked in rows
        else 0
    )
    lines = []
    for row in rows[first : first + room]:
        value = _own_value(state, row) if row in OWN_ROWS else wording.setting(settings, row)
        mark, style = ("▸ ", f"bold {ACCENT}") if row == state.picked else ("  ", "")
        lines.append(pen.apart((mark + ROWS[row].label, style), (value, style), width - 4))
    more = ("▴" if first else "") + ("▾" if first + room < len(rows) else "")
    return [("Settings", BOLD), *([(f" {more} more", DIM)] if more else [])], lines, room


def _status(now: Snapshot, job: Simulation, result: Measurement | None, width: int) -> Line:
    pen, outcome = now.pen, now.outcome(job)
    if outcome.done:
        if result and result.undersampled:
            return pen.line(("! may read low: press e", WARNING))
        if result and result.ratio_se == 0 and job.settings.recipe.keys is not None:
            return pen.line(("exact over all pairs", DIM))
        return pen.line((words.plural(result.trials, "trial") if result else "", DIM))
    if result is None and memtui_kernels.compiling.is_set():
        return pen.line(("compiling kernels…", WARNING))
    text = f" {outcome.share:.0%} {now.time_left(job)}".rstrip()
    return pen.meter(outcome.share, width - len(text)) + pen.line((text, DIM))


def _measured(now: Snapshot, settings: Settings, width: int) -> list[Line]:
    pen, (job, *capacity) = now.pen, result_jobs(settings)
    result = now.row(job)
    blank = "" if now.outcome(job).refusal else "…"
    lines = [
        pen.apart(
            "ratio",
            (words.with_error(result.ratio, result.ratio_se) if result else blank, BOLD),
            width,
        ),
        pen.apart("median", words.number(result.ratio_median) if result else blank, width),
    ]
    if settings.store.has_uneven_signals:
        lines.append(
            pen.apart("fails", words.percent(result.failed_share) if result else blank, width)
        )
    if settings.sampling.top1:
        lines.append(pen.apart("top-1", top1(result) if result else blank, width))
    for search in capacity:
        lines.append(pen.apart("capacity", measured_capacity(now.row(search) or blank), width))
    verdict = (
        long_verdict(settings, result)
        if result
        else ("measuring…" if blank else "too large to measure", DIM)
    )
    return [*lines, pen.line(verdict), _status(now, job, result, width)]


def _predicted(now: Snapshot, settings: Settings, width: int) -> list[Line]:
    if theory.ratio(settings) is None:
        return [now.pen.line(("none applies here", DIM))]
    capacity = theory.capacity(settings)
    return [
        now.pen.apart("ratio", words.number(theory.ratio(settings)), width),
        now.pen.apart(
            "capacity", "never full" if capacity == float("inf") else words.count(capacity), width
        ),
        now.pen.apart("rule of thumb", words.count(theory.rule_of_thumb(settings)), width),
    ]


def sidebar(
    now: Snapshot,
    settings: Settings,
    rows: Sequence[str],
    width: int,
    height: int,
    results: bool = True,
    try_next: str = "",
) -> list[Line]:
    sections: list[tuple[Sequence[Cell], Sequence[Line], int]] = []
    if results:
        for title, lines in (
            ("Measured", _measured(now, settings, width - 4)),
            ("Theory", _predicted(now, settings, width - 4)),
        ):
            sections.append(([(title, BOLD)], lines, len(lines)))
    room = height - 2 - sum(size + 1 for _, _, size in sections)
    about = now.pen.wrap(settings.store.about.why, width - 4)
    if room > len(rows) + len(about):
        tip = [Line(), *now.pen.wrap(try_next, width - 4, DIM)]
        about += tip if room > len(rows) + len(about) + len(tip) else []
        sections.append(
            ([(f"Why: {settings.store.about.layer}", BOLD)], about, room - len(rows) - 1)
        )
        room = len(rows)
    spellings = (f"f(x) = {settings.store.about.formula}", settings.store.about.formula)
    formula = [text for text in spellings if len(now.pen.spell(text)) <= width - 5][:1]
    sections.insert(0, settings_section(now, settings, rows, width, room))
    return framed(now.pen, sections, width, formula)
