"""`memtui check`: does this install give right answers?"""

from typing import Any

from memtui.cli.output import Screen, write_data
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.errors import printable
from memtui.experiments.settings import Settings
from memtui.progress import Progress
from memtui.render.pen import BAD, DIM, GOOD, Cell
from memtui.results import Check


def _check(threads: int | None, progress: Progress) -> tuple[list[Check], dict[str, Any]]:
    from memtui import selfcheck

    return selfcheck.run(threads, progress), selfcheck.machine(threads)


def _show(screen: Screen, rows: list[Check], machine: dict[str, Any]) -> None:
    failed = sum(not row.passed for row in rows)
    layer = machine["threading_layer"]
    about = {
        "versions": ", ".join(f"{name} {version}" for name, version in machine["versions"].items()),
        "cpu": (
            f"{machine['cpu']}, vector width {machine['vector_bits']} bits ({machine['lanes']}"
            " floats a strip)"
        ),
        "threads": f"{machine['threads']}" + (f", through {layer}" if layer else ""),
        "extras": ", ".join(
            f"{name} {'yes' if is_there else 'no'}" for name, is_there in machine["extras"].items()
        ),
        "cache": printable(
            machine["cache_folder"]
            or "no writable folder, so every run compiles; set MEMTUI_CACHE_DIR"
        ),
    }
    cells: list[list[Cell]] = [
        [("ok", GOOD) if row.passed else ("FAILED", BAD), row.name, (row.detail, DIM)]
        for row in rows
    ]
    screen.show(
        [
            screen.pen.line((("" if index else name).ljust(10), DIM)) + line
            for name, text in about.items()
            for index, line in enumerate(
                screen.pen.wrap(text, screen.width - 11)
                if name != "cache"
                else [screen.pen.line(text)]
            )
        ],
        screen.pen.table(["<", "<", "<"], cells)[1:],
        [
            screen.pen.line(
                (f"{failed} of {len(rows)} checks failed; do not trust this install.", BAD)
                if failed
                else (f"All {len(rows)} checks passed.", GOOD)
            )
        ],
    )


def run(request: Request) -> int:
    screen, threads = Screen(request), Settings.of(**request.options).sampling.threads
    rows, machine = with_progress(screen.pen, lambda progress: _check(threads, progress))
    if request.form == "text":
        _show(screen, rows, machine)
    else:
        write_data(request, {"threads": threads} if threads else {}, rows, machine=machine)
    return 0 if all(row.passed for row in rows) else 1
