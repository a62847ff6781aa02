"""`memtui size`: the smallest d_k, or β, for a target."""

import math
from collections.abc import Mapping

from memtui.cli.output import Screen, settings_of, take_max_ratio, write_data
from memtui.cli.parser import Request
from memtui.experiments import sizing
from memtui.experiments.accepted import DEFAULT_MAX_RATIO
from memtui.experiments.settings import DEFAULTS, Settings
from memtui.problems.recipe import MAX_DIM
from memtui.render import export, words
from memtui.render.pen import BAD, BOLD, DIM, Cell, Line
from memtui.results import Size

_MODEL_NOTE = (
    "This is the theory for random keys. Trained keys usually hold far less: measure yours with"
    " 'memtui analyze'."
)
_BEST_BETA_NOTE = "Where no β reaches the target, the row gives the best one; raise d_k."
_FLOOR_NOTE = (
    "Where no d_k reaches the target, the row gives the best ratio that can be had, and the d_k"
    " past which more gains under 0.1%. For softmax, raise β."
)
_SCALE_NOTE = (
    "The scales are attention's, for queries and keys of length 1 and for RMS-normalised ones"
    " (length √d_k)."
)


def _recall_command(settings: Settings, row: Size, solved_for_beta: bool) -> str:
    options = {
        name: settings.in_use(name) for name in DEFAULTS if settings.in_use(name) != DEFAULTS[name]
    }
    if solved_for_beta and row.beta:  # rounded up, so that the printed β meets the target too
        step = 10.0 ** (math.floor(math.log10(row.beta)) - 4)
        options["beta"] = float(f"{math.ceil(row.beta / step - 1e-6) * step:.5g}")
    return export.command_line(
        "recall",
        {"store": settings["store"], "memories": row.memories, "key_dim": row.key_dim} | options,
    )


def _table(screen: Screen, found: Mapping[Settings, Size], solved_for_beta: bool) -> list[Line]:
    varying = words.differences(*found, ignoring=("key_dim", "beta"))
    cells: list[list[Cell]] = [
        [
            words.describe(point, *dict.fromkeys(["store", *varying])),
            (f"{row.key_dim:,}", "" if solved_for_beta else BOLD),
            (
                "" if row.beta is None else words.number(row.beta, 4),
                BOLD if solved_for_beta else "",
            ),
            words.number(row.theory),
            *(
                words.number(scale, 4) if solved_for_beta else ""
                for scale in (row.scale_unit, row.scale_rms)
            ),
            words.size_in_bytes(row.state_bytes),
            ("" if solved_for_beta else row.state, DIM),
            ("" if row.reached else "not reached", BAD),
        ]
        for point, row in found.items()
    ]
    beta = "base β" if any(point.store.changes_with_size for point in found) else "β"
    return screen.pen.table(
        ["<store", "d_k", beta, "ratio", "unit scale", "RMS scale", "bytes", "<", "<"], cells
    )


def _show(
    screen: Screen, found: Mapping[Settings, Size], target: float, solved_for_beta: bool
) -> None:
    rows = list(found.values())
    memories = " or ".join(dict.fromkeys(f"{row.memories:,}" for row in rows))
    title = (
        f"The smallest {'β' if solved_for_beta else 'd_k'} that holds {memories}"
        f" {'memory' if memories == '1' else 'memories'} with a ratio of at most {target:g}"
    )
    bytes_note = f"The bytes are for float32 and d_v = {next(iter(found)).recipe.value_dim:,}."
    notes = [_SCALE_NOTE] * solved_for_beta + [bytes_note, _MODEL_NOTE]
    if not all(row.reached for row in rows):
        notes.insert(0, _BEST_BETA_NOTE if solved_for_beta else _FLOOR_NOTE)
    testable = [row for row in rows if row.key_dim <= MAX_DIM]
    test = screen.wrap(f"No answer can be simulated: recall stops at d_k = {MAX_DIM:,}.", DIM)
    if testable:
        best = min(
            testable,
            key=lambda row: (
                not row.reached,
                0 if row.reached else row.theory,
                row.key_dim,
                row.beta or 0,
            ),
        )
        point = next(point for point, row in found.items() if row is best)
        test = [screen.pen.line("Test it: ", (_recall_command(point, best, solved_for_beta), BOLD))]
    screen.show(
        screen.wrap(title, BOLD),
        _table(screen, found, solved_for_beta),
        screen.wrap(" ".join(notes), DIM),
        test,
    )


def run(request: Request) -> int:
    target = take_max_ratio(request) or DEFAULT_MAX_RATIO
    options = {name: value for name, value in request.options.items() if name != "solve"}
    found = sizing.size(options, request.options.get("solve", "key_dim"), target)
    solved_for_beta = request.options.get("solve", "").strip().lower() == "beta"
    in_use = settings_of(
        request,
        list(found),
        leaving_out=["beta" if solved_for_beta else "key_dim"],
    )
    if request.form == "text":
        _show(Screen(request), found, target, solved_for_beta)
    else:
        write_data(request, in_use | {"max_ratio": target}, found.values())
    return 0 if any(row.reached for row in found.values()) else 1
