"""Sections of the column on the left: the settings, what was measured, and the theory."""

import math
from collections.abc import Mapping, Sequence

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
from memtui.explorer.snapshot import Section, Snapshot
from memtui.explorer.state import OWN_ROWS, ROWS, State, as_curve
from memtui.options.declaring import as_typed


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


def result_job(settings: Settings) -> Measure:
    return Measure(settings.without_unused())


def capacity_jobs(settings: Settings) -> list[FindCapacity]:
    """Where there is no theory, the capacity has to be measured too."""
    return [capacity_job(settings)] if theory.capacity(settings) is None else []


def head_name(state: State) -> str:
    layer, head, _ = state.cursor
    return "the best head" if layer is None or head is None else f"head {layer}.{head}"


def _own_value(state: State, row: str) -> str:
    if row == "source":
        return head_name(state) if state.on_head else wording.source(state.settings)
    if row == "center":
        return "on" if state.center else "off"
    return words.size_in_bytes(state.bytes) if row == "bytes" else as_typed(state.value(row))


def settings_section(
    now: Snapshot,
    settings: Settings,
    rows: Sequence[str],
    texts: Mapping[str, str],
    width: int,
    room: int,
) -> Section:
    """Scrolled so that the picked row shows, and the source. `texts` stand in for values."""
    state, pen = now.state, now.pen
    held = rows[:1] if "source" in rows and room > 1 else []
    rows, free = rows[len(held) :], room - len(held)
    place = rows.index(state.picked) if state.picked in rows else 0
    first = max(0, min(place - max(free - 2, 0), len(rows) - free))
    lines = []
    for row in (*held, *rows[first : first + free]):
        value = _own_value(state, row) if row in OWN_ROWS else wording.setting(settings, row)
        mark, style = ("▸ ", f"bold {ACCENT}") if row == state.picked else ("  ", "")
        label = mark + ROWS[row].label, style
        lines.append(pen.apart(label, (texts.get(row, value), style), width - 4))
    more = ("▴" if first else "") + ("▾" if first + free < len(rows) else "")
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
    parts = {
        "Measured": _measured(now, settings, width - 4),
        "Theory": _predicted(now, settings, width - 4),
    }
    return [([(title, BOLD)], lines, len(lines)) for title, lines in parts.items()]
