"""What `cache` found: the sentence, the table, the flags, and error against bytes."""

import math
import string
from collections.abc import Sequence

from memtui.commands.cache import CachePlan, CacheRun
from memtui.commands.cache.plans import Plan, engine_named
from memtui.commands.heads.report import wrote
from memtui.core import words
from memtui.core.chart import Axis, Bars, Curves, Legend, Mark, Series, axis_around
from memtui.core.report import Note, Part, Report, Table, Unwrapped
from memtui.core.words import ACCENT, BOLD, DIM, GOOD, Cell
from memtui.errors import printable

_INPUTS = {
    "passage": "memtui's own passage",
    "text": "your text",
    "ids": "your ids",
    "probe": "the probe",
    "capture": "a capture",
}

_FEW_TOKENS = 256
_ERROR = "relative error of attention's output"


def name(row: CachePlan) -> str:
    formats = f"{row.key_format}/{row.value_format}"
    return f"{formats}, keep {row.keep:g}" if row.keep < 1 else formats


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


def _summary(rows: Sequence[CachePlan], run: CacheRun) -> str:
    best = next((row for row in rows if row.recommended), None)
    if best is None:
        nearest = min(rows, key=lambda row: (math.inf if row.kl is None else row.kl, row.error))
        kl = "" if nearest.kl is None else f" and a KL of {words.number(nearest.kl, 2)}"
        return (
            f"No plan tried stays within {budget(run)}. The nearest, {name(nearest)}, has an error"
            f" of {words.number(nearest.error, 2)}{kl}."
        )
    values = "values" if best.key_format == best.value_format else f"{best.value_format} values"
    formats = f"{best.key_format} keys and {values}"
    if best.rotate:
        formats += ", rotated"
    if best.kept_heads is not None:
        formats += f", with {len(best.kept_heads):,} of {run.kv_heads:,} KV heads whole"
    said = f"Use {formats}: {_size(best, run)}."
    if best.kl is None or best.agreement is None:
        return (
            f"{said} Attention's output moves by {words.percent(best.error)}; no KL was measured."
        )
    said += (
        f" The model then picks the same next token {best.agreement:.1%} of the time, at a KL of"
        f" {_kl(best)}."
    )
    if run.max_kl is not None and best.kl + 2 * (best.kl_se or 0) > run.max_kl:
        said += f" That is so near the budget of {run.max_kl} that other text may exceed it."
    return said


def _copying(rows: Sequence[CachePlan], run: CacheRun) -> str:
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


def _evidence(run: CacheRun) -> str:
    said = f"{printable(run.source)}, on {run.tokens:,} tokens of {_INPUTS[run.input]}."
    said += f" The figures rest on the last {run.scored_tokens:,}"
    said += ", which is few." if run.scored_tokens < _FEW_TOKENS else "."
    if run.input == "passage":
        said += " Check with --text on your own, at the length you serve."
    return " ".join([said, *map(printable, run.notes)])


def _left_out(run: CacheRun) -> str:
    if not run.left_out:
        return ""
    plans, reasons = zip(*run.left_out, strict=True)
    return f"Left out: {', '.join(plans)}. For one, {reasons[0]}."


def _table(rows: Sequence[CachePlan]) -> Table:
    is_cut = any(row.keep < 1 for row in rows)
    cells: list[list[Cell]] = []
    for index, row in enumerate(rows):
        texts = [
            f"{row.key_format}/{row.value_format}",
            f"{row.keep:g}" if is_cut else "",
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
    return Table(header, cells)


def _worst_layers(row: CachePlan) -> str:
    worst = sorted(row.layer_errors, key=lambda each: -each[1])[:3]
    listed = ", ".join(f"{number} ({words.number(error, 2)})" for number, error in worst)
    return f"Under {name(row)}, the layers that suffer most: {listed}."


def _frontier(rows: Sequence[CachePlan]) -> list[CachePlan]:
    """The plans that no other beats in both bytes and error, smallest first."""
    found: list[CachePlan] = []
    for row in sorted(rows, key=lambda row: (row.bytes_per_token, row.error)):
        if not found or row.error < found[-1].error:
            found.append(row)
    return found


def error_chart(rows: Sequence[CachePlan], picked: int | None = None, key: Legend = ()) -> Curves:
    """Each row by its `mark`. The one at `picked`, or else the recommended one, stands out."""
    low, high = (pick(row.bytes_per_token for row in rows) for pick in (min, max))
    sizes = sorted({low * (high / low) ** (step / 3) for step in range(4)})
    x = Axis("bytes a token", low / 1.08, high * 1.08, [(s, words.size_in_bytes(s)) for s in sizes])
    # A 16-bit cache's error is far below the rest, and would squeeze them into a corner.
    y = axis_around(_ERROR, [row.error for row in rows], 10**-2.5, 10)
    marks: list[Mark] = []
    for index, row in enumerate(rows):
        named = f"{name(row)}, recommended" if row.recommended else name(row)
        own = Mark((row.bytes_per_token, row.error), mark(index), f"{BOLD} {ACCENT}", "", named)
        if row.recommended if picked is None else index == picked:
            marks.insert(0, own._replace(style=f"{GOOD} reverse", text=name(row)))
        else:
            marks.append(own)
    line = [(row.bytes_per_token, row.error) for row in _frontier(rows)]
    best = Series("none is better in both", line, is_joined=True)
    return Curves("Error against bytes a token", x, y, [best], marks, key=key)


def layer_chart(row: CachePlan, layers: Sequence[int], is_whole: bool) -> Bars:
    """The layers that are not measured yet have no bar."""
    assert row.run
    errors, share = dict(row.layer_errors), row.bytes_per_token / row.run.f16_bytes_per_token
    size = f"{words.size_in_bytes(row.bytes_per_token)}, {share:.0%} of f16"
    return Bars(
        f"Error by layer under {name(row)}",
        "layer",
        _ERROR,
        [str(number) for number in layers],
        [errors.get(number, 0.0) for number in layers],
        marks_tallest=True,
        key=[[(f"{size}; layer {row.worst_layer} is worst", DIM)]] if is_whole else [],
    )


def _table_note(rows: Sequence[CachePlan], run: CacheRun) -> str:
    said = "Error is how far attention's output moves, and the layer is where it moves most."
    if any(row.rotate for row in rows):
        said += " Rounded vectors are rotated first."
    if any(row.recommended for row in rows):
        said += f" ▸ is the smallest found within {budget(run)}."
    if 0 < sum(row.kl is not None for row in rows) < len(rows):
        said += " Rows with no KL were not run; --verify runs them all."
    return f"{said} {_left_out(run)}"


def _kept_heads(rows: Sequence[CachePlan]) -> Report:
    return [
        [
            Note(f"Whole under {name(row)}, as layer.kv_head:", BOLD),
            Note(" ".join(row.kept_heads) or "none"),
        ]
        for row in rows
        if row.kept_heads is not None
    ]


def _flags(row: CachePlan, run: CacheRun) -> list[Part]:
    if row.flags is None:
        return [Note("For an engine's own figures and flags, add --engine llama.cpp or vllm.")]
    engine = engine_named(run.engine)
    command = " ".join(filter(None, [row.environment, engine.program, row.flags]))
    return [
        Note(engine.caveat(Plan(row.key_format, row.value_format)), DIM),
        Unwrapped([(command, BOLD)]),
    ]


def report(rows: Sequence[CachePlan], run: CacheRun, saved: object) -> Report:
    best, heads = next((row for row in rows if row.recommended), None), _kept_heads(rows)
    opening = f"{_copying(rows, run)} {_summary(rows, run)}".strip()
    return [
        [Note(opening, BOLD), Note(_evidence(run), DIM)],
        [_table(rows)],
        [Note(_table_note(rows, run), DIM)],
        [error_chart(rows)] if len({row.bytes_per_token for row in rows}) > 2 else [],
        [Note(_worst_layers(best or rows[-1]))],
        wrote(saved),
        *heads,
        _flags(best, run) if best and not heads else [],
    ]


PLOTS = {CachePlan: error_chart}
