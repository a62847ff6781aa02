"""What `size` found: the table, its caveats, and a command that tests the best row."""

import math
from collections.abc import Iterable, Mapping, Sequence

from memtui.commands.size import Size, SizeQuestion
from memtui.core import words
from memtui.core.chart import Bars, Chart, Curves, Series, axis_around
from memtui.core.limits import MAX_DIM, MAX_MEMORIES
from memtui.core.report import Note, Part, Report, Table, Unwrapped
from memtui.core.words import BAD, BOLD, DIM, Cell
from memtui.errors import InputError
from memtui.experiments import wording
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.options.declaring import command_line

_MODEL_NOTE = (
    "It is all for random keys. Trained ones usually hold far less: measure yours with 'memtui"
    " analyze'."
)

_MISSED_NOTES = {
    "beta": "Where no β reaches the target, the row gives the best one; raise d_k.",
    "key_dim": (
        "Where no d_k reaches the target, the row gives the best ratio that can be had, and the d_k"
        " past which more gains under 0.1%. For softmax, raise β."
    ),
    "memories": "Where it is not reached, not even one memory fits and is clean enough.",
}

_LIMIT_NOTE = "A row with ≥, or that is not reached, stops at the largest store tried."

_SCALE_NOTE = (
    "The scales are attention's, for queries and keys of length 1 and for RMS-normalised ones"
    " (length √d_k)."
)


def _recall_command(settings: Settings, row: Size, solved: str) -> str:
    changed = {
        name: value for name in DEFAULTS if (value := settings.in_use(name)) != DEFAULTS[name]
    }
    if solved == "beta" and row.beta:  # rounded up, so that the printed β meets the target too
        step = 10.0 ** (math.floor(math.log10(row.beta)) - 4)
        changed["beta"] = float(f"{math.ceil(row.beta / step - 1e-6) * step:.5g}")
    found = {"store": settings["store"], "memories": row.memories, "key_dim": row.key_dim}
    return command_line("recall", found | changed | found)


def _remark(row: Size) -> Cell:
    if not row.reached:
        return "too large to measure" if row.ratio is None else "not reached", BAD
    return ("!" if row.undersampled else "") + ("" if row.method == "theory" else row.method), DIM


def _table(found: Mapping[Settings, Size], solved: str) -> Table:
    names = wording.telling_apart(found, "key_dim", "beta")
    is_beta, is_budget = solved == "beta", solved == "memories"

    def cells(point: Settings, row: Size) -> list[Cell]:
        memories = f"≥ {row.memories:,}" if row.at_limit else f"{row.memories:,}"
        beta = "" if row.beta is None or is_budget else words.number(row.beta, 4)
        return [
            wording.describe(point, *names),
            (memories if is_budget else "", BOLD),
            (f"{row.key_dim:,}", BOLD if solved == "key_dim" else ""),
            (beta, BOLD if is_beta else ""),
            words.number(row.ratio),
            *(
                words.number(scale, 4) if is_beta else ""
                for scale in (row.scale_unit, row.scale_rms)
            ),
            words.size_in_bytes(row.state_bytes),
            ("" if is_beta else row.state, DIM),
            _remark(row),
        ]

    beta = "base β" if any(point.store.changes_with_size for point in found) else "β"
    header = ["<store", "memories", "d_k", beta, "ratio", "unit scale", "RMS scale", "bytes"]
    return Table([*header, "<", "<"], [cells(point, row) for point, row in found.items()])


def _notes(found: Mapping[Settings, Size], solved: str) -> list[str]:
    rows, points = list(found.values()), list(found)
    missed = [
        row for row in rows if not row.reached and (row.method == "theory" or not row.memories)
    ]
    measured = [row for row in rows if row.method != "theory"]
    shared = {"value_dim", "key_format", "value_format"} - set(wording.differences(*points))
    formats = wording.describe(points[0], *(name for name in DEFAULTS if name in shared))
    notes = {
        _MISSED_NOTES[solved]: missed,
        _LIMIT_NOTE: any(row.at_limit for row in rows),
        _SCALE_NOTE: solved == "beta",
        f"The bytes are for {formats}; a matrix is always float32.": formats,
        "A measured row has no theory, and its last digits are noise.": measured,
        "One that is extrapolated follows the slope of a smaller store.": any(
            row.method == "extrapolated" for row in rows
        ),
        "Where a store forgets or picks, the ratio is the worst of the pooled one, the median and"
        " twice the share that fail.": any(point.store.has_uneven_signals for point in points),
        f"! {wording.UNDERSAMPLED}": any(row.undersampled for row in rows),
        "The other rows are theory." if measured else "This is theory.": len(measured) < len(rows),
        _MODEL_NOTE: True,
    }
    return [note for note, applies in notes.items() if applies]


def _test(found: Mapping[Settings, Size], solved: str) -> Part:
    def rank(point: Settings) -> tuple[float, ...]:
        row = found[point]
        shortfall = 0 if row.reached else row.ratio or math.inf
        return shortfall, -row.memories if solved == "memories" else 0, row.key_dim, row.beta or 0

    testable = [
        point
        for point, row in found.items()
        if row.key_dim <= MAX_DIM and 1 <= row.memories <= MAX_MEMORIES and row.ratio is not None
    ]
    if not testable:
        return Note("No answer is small enough to simulate.", DIM)
    best = min(testable, key=rank)
    return Unwrapped(["Test it: ", (_recall_command(best, found[best], solved), BOLD)])


def _title(question: SizeQuestion, rows: Iterable[Size]) -> str:
    if question.bytes is not None:
        return f"The most memories that fit in {words.size_in_bytes(question.bytes)}"
    memories = " or ".join(dict.fromkeys(f"{row.memories:,}" for row in rows))
    noun = "memory" if memories == "1" else "memories"
    return f"The smallest {OPTIONS[question.solved].label} that holds {memories} {noun}"


def report(question: SizeQuestion, found: Mapping[Settings, Size]) -> Report:
    title = f"{_title(question, found.values())} with a ratio of at most {question.max_ratio:g}"
    return [
        [Note(title, BOLD)],
        [_table(found, question.solved)],
        [Note(" ".join(_notes(found, question.solved)), DIM)],
        [_test(found, question.solved)],
    ]


def chart(rows: Sequence[Size]) -> Chart:
    if not (reached := [row for row in rows if row.reached]):
        raise InputError("no row reached its target, so there is nothing to draw.")
    curves = wording.curves_of_rows(reached, "state_bytes", "memories", "key_dim", "beta")
    if len(curves) == len(reached):
        names = [f"{curve.name} ({curve.rows[0].method})" for curve in curves]
        is_budget = len({row.memories for row in rows}) > 1
        column, label = ("memories", "memories") if is_budget else ("state_bytes", "bytes")
        values = [getattr(curve.rows[0], column) for curve in curves]
        return Bars(f"{label.title()} by store", "store", label, names, values, is_log=True)
    series = [
        Series(
            curve.name,
            [(row.state_bytes, row.memories) for row in curve.rows],
            marker=curve.marker,
            note=curve.rows[-1].method,
        )
        for curve in curves
    ]
    x = axis_around("bytes", [row.state_bytes for row in reached])
    y = axis_around("memories held", [row.memories for row in reached])
    return Curves("Memories held against bytes", x, y, series, has_legend=True)


PLOTS = {Size: chart}
