"""What `cache` found: the sentence, the table, and error against bytes."""

import math
import string
from collections.abc import Sequence

from memtui.errors import printable
from memtui.render import words
from memtui.render.loglog import LINE, Axis, LogLog, Series, axis_around
from memtui.render.pen import ACCENT, BOLD, DIM, GOOD, Cell, Line, Pen
from memtui.results import CachePlan, CacheRun

_INPUTS = {
    "passage": "memtui's own passage",
    "text": "your text",
    "ids": "your ids",
    "probe": "the probe",
    "capture": "a capture",
}
_FEW_TOKENS = 256


def name(row: CachePlan) -> str:
    return f"{row.key_format}/{row.value_format}" + f", keep {row.keep:g}" * (row.keep < 1)


def mark(index: int) -> str:
    """What stands for a row in the chart."""
    return string.ascii_letters[index] if index < len(string.ascii_letters) else "+"


def _kl(row: CachePlan) -> str:
    if row.kl is None:
        return ""
    return words.with_error(row.kl, row.kl_se) if row.kl >= 1e-4 else words.number(row.kl, 2)


def budget(run: CacheRun) -> str:
    limits = (("a KL", run.max_kl), ("an error", run.max_error))
    return " and ".join(f"{what} of {limit:g}" for what, limit in limits if limit is not None)


def _size(row: CachePlan, run: CacheRun) -> str:
    share = row.bytes_per_token / run.f16_bytes_per_token
    return f"{words.size_in_bytes(row.bytes_per_token)} a token, {share:.0%} of f16"


def summary(rows: Sequence[CachePlan], run: CacheRun) -> str:
    best = next((row for row in rows if row.recommended), None)
    if best is None:
        nearest = min(rows, key=lambda row: (math.inf if row.kl is None else row.kl, row.error))
        kl = f" and a KL of {words.number(nearest.kl, 2)}" * (nearest.kl is not None)
        return (
            f"No plan tried stays within {budget(run)}. The nearest, {name(nearest)}, has an error"
            f" of {words.number(nearest.error, 2)}{kl}."
        )
    same = best.key_format == best.value_format
    formats = f"{best.key_format} keys and {f'{best.value_format} ' * (not same)}values"
    formats += ", rotated" * best.rotate
    if best.kept_heads is not None:
        formats += f", with {len(best.kept_heads):,} of {run.kv_heads:,} KV heads whole"
    said = f"Use {formats}: {_size(best, run)}."
    if best.kl is None or best.agreement is None:
        return (
            f"{said} Attention's output moves by {words.percent(best.error)}; no KL was measured."
        )
    is_close = run.max_kl is not None and best.kl + 2 * (best.kl_se or 0) > run.max_kl
    return (
        f"{said} The model then picks the same next token {best.agreement:.1%} of the time, at a KL"
        f" of {_kl(best)}."
    ) + f" That is so near the budget of {run.max_kl} that other text may exceed it." * is_close


def copying(rows: Sequence[CachePlan], run: CacheRun) -> str:
    """The smallest windowed cache that keeps most of the model's copying, or else the best."""
    cut = [row for row in rows if row.kept_heads is not None and row.copy_accuracy is not None]
    if not cut or (whole := run.copy_accuracy) is None:
        return ""
    good = [row for row in cut if (row.copy_accuracy or 0) >= 0.9 * whole]
    row = good[-1] if good else max(cut, key=lambda row: row.copy_accuracy or 0)
    return (
        f"With {len(row.kept_heads or ()):,} of {run.kv_heads:,} KV heads whole, the model copies"
        f" {row.copy_accuracy:.0%} of a fresh probe, against {whole:.0%} with all:"
        f" {_size(row, run)}."
    )


def evidence(run: CacheRun) -> str:
    said = f"{printable(run.source)}, on {run.tokens:,} tokens of {_INPUTS[run.input]}."
    said += f" The figures rest on the last {run.scored_tokens:,}"
    said += ", which is few." if run.scored_tokens < _FEW_TOKENS else "."
    if run.input == "passage":
        said += " Check with --text on your own, at the length you serve."
    return " ".join([said, *map(printable, run.notes)])


def left_out(run: CacheRun) -> str:
    if not run.left_out:
        return ""
    plans, reasons = zip(*run.left_out, strict=True)
    return f"Left out: {', '.join(plans)}. For one, {reasons[0]}."


def table(pen: Pen, rows: Sequence[CachePlan], width: int = 10_000) -> list[Line]:
    is_cut = any(row.keep < 1 for row in rows)
    cells: list[list[Cell]] = []
    for index, row in enumerate(rows):
        texts = [
            f"{row.key_format}/{row.value_format}",
            f"{row.keep:g}" * is_cut,
            f"{row.bytes_per_token:,.0f}",
            words.number(row.error),
            str(row.worst_layer),
            _kl(row),
            "" if row.agreement is None else f"{row.agreement:.1%}",
            "" if row.copy_accuracy is None else f"{row.copy_accuracy:.0%}",
        ]
        style = GOOD if row.recommended else ""
        lead = f"{'▸' if row.recommended else ' '}{mark(index)}", style or ACCENT
        cells.append([lead, *((text, style) for text in texts)])
    header = ["<", "<keys/values", "keep", "B/token", "error", "layer", "KL", "agree", "copies"]
    return pen.table(header, cells, width)


def worst_layers(row: CachePlan) -> str:
    worst = sorted(row.layer_errors, key=lambda each: -each[1])[:3]
    listed = ", ".join(f"{number} ({words.number(error, 2)})" for number, error in worst)
    return f"Under {name(row)}, the layers that suffer most: {listed}."


def frontier(rows: Sequence[CachePlan]) -> list[CachePlan]:
    """The plans that no other beats in both bytes and error, smallest first."""
    found: list[CachePlan] = []
    for row in sorted(rows, key=lambda row: (row.bytes_per_token, row.error)):
        if not found or row.error < found[-1].error:
            found.append(row)
    return found


def error_chart(
    pen: Pen, rows: Sequence[CachePlan], width: int, height: int, picked: int | None = None
) -> list[Line]:
    """Each row by its `mark`. The one at `picked`, or else the recommended one, stands out."""
    sizes = [row.bytes_per_token for row in rows]
    low, high = min(sizes), max(sizes)
    # A 16-bit cache's error is far below the rest, and would squeeze them into a corner.
    y = axis_around([row.error for row in rows], -2.5, 1)
    chart = LogLog(pen, width, height, Axis(math.log10(low / 1.08), math.log10(high * 1.08)), y)
    y = chart.y

    def point(row: CachePlan) -> tuple[float, float]:
        return row.bytes_per_token, min(max(row.error, 10**y.low), 10**y.high)

    chart.add(Series([(row.bytes_per_token, row.error) for row in frontier(rows)], LINE, DIM))
    chosen = [i == picked if picked is not None else r.recommended for i, r in enumerate(rows)]
    for index in sorted(range(len(rows)), key=lambda index: not chosen[index]):
        style = f"{GOOD} reverse" if chosen[index] else f"{BOLD} {ACCENT}"
        chart.tag(point(rows[index]), mark(index), style)
    for index, row in enumerate(rows):
        if not 10**y.low <= row.error <= 10**y.high:
            chart.label(point(row), "▽" if row.error < 10**y.low else "△", DIM, (0,))
        elif chosen[index]:
            chart.label(point(row), name(row), GOOD, (0, -1, 1))
    ticks = sorted({low * (high / low) ** (step / 3) for step in range(4)})
    return chart.lines([(size, words.size_in_bytes(size)) for size in ticks])
