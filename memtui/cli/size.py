"""`memtui size`: the smallest d_k, or β, for a target; or the most memories for some bytes."""

import math
from collections.abc import Mapping, Sequence

from memtui.cli import gates
from memtui.cli.output import Screen, refuse_unused, settings_of, write_data, write_figure
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.core.limits import MAX_DIM, MAX_MEMORIES
from memtui.experiments import sizing
from memtui.experiments.accepted import DEFAULT_MAX_RATIO, MEASURING
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.options.parsing import byte_count
from memtui.render import export, words
from memtui.render.pen import BAD, BOLD, DIM, Cell, Line
from memtui.results import Size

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
    return export.command_line("recall", found | changed | found)


def _remark(row: Size) -> Cell:
    if not row.reached:
        return "too large to measure" if row.ratio is None else "not reached", BAD
    return "!" * row.undersampled + ("" if row.method == "theory" else row.method), DIM


def _table(screen: Screen, found: Mapping[Settings, Size], solved: str) -> list[Line]:
    names = dict.fromkeys(["store", *words.differences(*found, ignoring=("key_dim", "beta"))])
    is_beta, is_budget = solved == "beta", solved == "memories"
    cells: list[list[Cell]] = [
        [
            words.describe(point, *names),
            (f"{'≥ ' * row.at_limit}{row.memories:,}" * is_budget, BOLD),
            (f"{row.key_dim:,}", BOLD * (solved == "key_dim")),
            ("" if row.beta is None or is_budget else words.number(row.beta, 4), BOLD * is_beta),
            words.number(row.ratio),
            *(words.number(scale, 4) * is_beta for scale in (row.scale_unit, row.scale_rms)),
            words.size_in_bytes(row.state_bytes),
            ("" if is_beta else row.state, DIM),
            _remark(row),
        ]
        for point, row in found.items()
    ]
    beta = "base β" if any(point.store.changes_with_size for point in found) else "β"
    header = ["<store", "memories", "d_k", beta, "ratio", "unit scale", "RMS scale", "bytes"]
    return screen.pen.table([*header, "<", "<"], cells)


def _notes(found: Mapping[Settings, Size], solved: str) -> list[str]:
    rows, points = list(found.values()), list(found)
    missed = [
        row for row in rows if not row.reached and (row.method == "theory" or not row.memories)
    ]
    measured = [row for row in rows if row.method != "theory"]
    shared = {"value_dim", "key_format", "value_format"} - set(words.differences(*points))
    formats = words.describe(points[0], *(name for name in DEFAULTS if name in shared))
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
        f"! {words.UNDERSAMPLED}": any(row.undersampled for row in rows),
        "The other rows are theory." if measured else "This is theory.": len(measured) < len(rows),
        _MODEL_NOTE: True,
    }
    return [note for note, applies in notes.items() if applies]


def _test(screen: Screen, found: Mapping[Settings, Size], solved: str) -> list[Line]:
    def rank(point: Settings) -> tuple[float, ...]:
        row = found[point]
        shortfall = 0 if row.reached else row.ratio or math.inf
        return shortfall, -row.memories * (solved == "memories"), row.key_dim, row.beta or 0

    testable = [
        point
        for point, row in found.items()
        if row.key_dim <= MAX_DIM and 1 <= row.memories <= MAX_MEMORIES and row.ratio is not None
    ]
    if not testable:
        return screen.wrap("No answer is small enough to simulate.", DIM)
    best = min(testable, key=rank)
    return [screen.pen.line("Test it: ", (_recall_command(best, found[best], solved), BOLD))]


def _title(rows: Sequence[Size], solved: str, budget: str | None) -> str:
    if budget is not None:
        return f"The most memories that fit in {words.size_in_bytes(byte_count('bytes', budget))}"
    memories = " or ".join(dict.fromkeys(f"{row.memories:,}" for row in rows))
    noun = "memory" if memories == "1" else "memories"
    return f"The smallest {'β' if solved == 'beta' else 'd_k'} that holds {memories} {noun}"


def run(request: Request) -> int:
    screen, target = Screen(request), gates.take_limit(request, "max_ratio") or DEFAULT_MAX_RATIO
    options = dict(request.options)
    solve, budget = options.pop("solve", "key_dim"), options.pop("bytes", None)
    found = with_progress(
        screen.pen, lambda progress: sizing.size(options, solve, target, budget, progress)
    )
    rows = list(found.values())
    solved = "memories" if budget else "beta" if solve.strip().lower() == "beta" else "key_dim"
    unused = [] if any(row.method != "theory" for row in rows) else MEASURING
    refuse_unused(options, lambda name: name not in unused, (point.store for point in found))
    in_use = settings_of(request, list(found), [solved, *["key_dim"] * bool(budget), *unused])
    if request.form == "text":
        title = f"{_title(rows, solved, budget)} with a ratio of at most {target:g}"
        screen.show(
            screen.wrap(title, BOLD),
            _table(screen, found, solved),
            screen.wrap(" ".join(_notes(found, solved)), DIM),
            _test(screen, found, solved),
        )
    else:
        write_data(request, in_use | {"max_ratio": target}, rows)
    write_figure(request, rows)
    return 0 if any(row.reached for row in rows) else 1
