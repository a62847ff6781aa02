"""`memtui cache`: how far a real model's KV cache can shrink."""

from collections.abc import Sequence

from memtui import api
from memtui.cli import gates
from memtui.cli.output import Screen, write_data, write_figure
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.errors import printable
from memtui.experiments.cache.engines import engine_named
from memtui.experiments.cache.plans import Plan
from memtui.render import cache
from memtui.render.pen import BOLD, DIM, Line
from memtui.results import CachePlan, CacheRun


def _table_note(rows: Sequence[CachePlan], run: CacheRun) -> str:
    said = "Error is how far attention's output moves, and the layer is where it moves most."
    if any(row.rotate for row in rows):
        said += " Rounded vectors are rotated first."
    if any(row.recommended for row in rows):
        said += f" ▸ is the smallest found within {cache.budget(run)}."
    if 0 < sum(row.kl is not None for row in rows) < len(rows):
        said += " Rows with no KL were not run; --verify runs them all."
    return f"{said} {cache.left_out(run)}"


def _kept_heads(screen: Screen, rows: Sequence[CachePlan]) -> list[list[Line]]:
    return [
        screen.wrap(f"Whole under {cache.name(row)}, as layer.kv_head:", BOLD)
        + screen.wrap(" ".join(row.kept_heads) or "none")
        for row in rows
        if row.kept_heads is not None
    ]


def _flags(screen: Screen, row: CachePlan, run: CacheRun) -> list[Line]:
    if row.flags is None:
        return screen.wrap("For an engine's own figures and flags, add --engine llama.cpp or vllm.")
    engine = engine_named(run.engine)
    command = " ".join(filter(None, [row.environment, engine.program, row.flags]))
    caveat = engine.caveat(Plan(row.key_format, row.value_format))
    return [*screen.wrap(caveat, DIM), screen.pen.line((command, BOLD))]  # one line, to be copied


def _show(screen: Screen, rows: Sequence[CachePlan], run: CacheRun, saved: str | None) -> None:
    pen, width = screen.pen, screen.width - 1
    best = next((row for row in rows if row.recommended), None)
    heads = _kept_heads(screen, rows)
    chart = []
    if len({row.bytes_per_token for row in rows}) > 2:
        title = pen.line(("Error against bytes a token", BOLD))
        chart = [title, *cache.error_chart(pen, rows, width, 14)]
    screen.show(
        screen.wrap(f"{cache.copying(rows, run)} {cache.summary(rows, run)}".strip(), BOLD)
        + screen.wrap(cache.evidence(run), DIM),
        cache.table(pen, rows),
        screen.wrap(_table_note(rows, run), DIM),
        chart,
        screen.wrap(cache.worst_layers(best or rows[-1])),
        [pen.line(f"Wrote {printable(saved)}.")] if saved else [],
        *heads,
        _flags(screen, best, run) if best and not heads else [],
    )


def run(request: Request) -> int:
    screen, options = Screen(request), request.options
    rows = with_progress(screen.pen, lambda progress: api.cache(**options, progress=progress))
    found = rows[0].run
    assert found
    if request.form == "text":
        _show(screen, rows, found, options.get("save"))
    else:
        write_data(request, options, rows, runs=[found.as_dict()])
    write_figure(request, rows)
    if options.keys() & {"max_kl", "max_error"} and not any(row.recommended for row in rows):
        return gates.status(request, [f"no plan tried stays within {cache.budget(found)}"])
    return 0
