"""`cache`'s report: the evidence, the table of plans and the command."""

from collections.abc import Sequence

from memtui.commands.cache import summary
from memtui.commands.cache.charts import error_chart, mark, name
from memtui.commands.cache.engines import engine_named
from memtui.commands.cache.plans import Plan
from memtui.commands.cache.question import CachePlan, CacheRun
from memtui.commands.heads.report import wrote
from memtui.core import words
from memtui.core.report import Note, Part, Report, Table, Unwrapped
from memtui.core.words import ACCENT, BOLD, DIM, GOOD, Cell
from memtui.errors import printable
from memtui.options import shell

_INPUTS = {
    "passage": "memtui's own passage",
    "text": "your text",
    "ids": "your ids",
    "probe": "the probe",
    "capture": "a capture",
}

_FEW_TOKENS = 256
_QUANTISED = (
    "The KL is from this file's own predictions, so the loss from its quantised weights comes on"
    " top. For scale, Q4_K_M weights cost SmolLM2-135M a KL of 0.05."
)


def _input(run: CacheRun) -> str:
    if run.input is None:
        return f"{printable(run.source)}, from its settings alone; nothing was run."
    text = f"{printable(run.source)}, on {run.tokens:,} tokens"
    if run.conversations:
        text += f" in {words.plural(run.conversations, 'conversation')}, through its chat template."
        text += f" The figures rest on the assistant's {run.scored_tokens:,} tokens"
    else:
        text += f" of {_INPUTS[run.input]}. The figures rest on the last {run.scored_tokens:,}"
    text += ", which is few." if run.scored_tokens < _FEW_TOKENS else "."
    if run.input == "passage":
        text += " Check on your own text with --text, at the length you serve."
    elif run.context and run.context > 2 * run.longest_input:
        text += f" The longest input was {run.longest_input:,} tokens; a longer one may differ."
    return text


def _evidence(rows: Sequence[CachePlan], run: CacheRun) -> str:
    in_the_opening = run.is_context_capped + bool(run.refusal)
    notes = [_input(run), *map(printable, run.notes[in_the_opening:])]
    has_a_kl = any(row.kl is not None for row in rows)
    return " ".join([*notes, _QUANTISED] if run.is_quantised and has_a_kl else notes)


def _memory(run: CacheRun) -> str:
    if run.input and not (run.context or run.room):
        return ""
    users = "one conversation" if run.users == 1 else f"{run.users:,} conversations"
    return (
        f"The bytes are the cache's alone, for {users} at a time. They leave out"
        f" {engine_named(run.engine).not_counted(bool(run.room))}."
    )


def _left_out(run: CacheRun) -> str:
    if not run.left_out:
        return ""
    plans, reasons = zip(*run.left_out, strict=True)
    return f"Left out: {', '.join(plans)}. For example, {reasons[0]}."


def _table(rows: Sequence[CachePlan], run: CacheRun) -> Table:
    is_cut, fitting = any(row.keep < 1 for row in rows), summary.fitting(rows, run)
    cells: list[list[Cell]] = []
    for index, row in enumerate(rows):
        texts = [
            f"{row.key_format}/{row.value_format}{'' if row.is_allowed else '*'}",
            f"{row.keep:g}" if is_cut else "",
            "" if row.cache_bytes else f"{row.bytes_per_token:,.0f}",
            words.size_in_bytes(row.cache_bytes) if row.cache_bytes else "",
            "" if row.max_context is None else f"{summary.served_context(row, run):,}",
            "" if row.error is None else words.number(row.error),
            "" if row.worst_layer is None else str(row.worst_layer),
            summary.kl_text(row),
            "" if row.agreement is None else f"{row.agreement:.1%}",
            "" if row.copy_accuracy is None else f"{row.copy_accuracy:.0%}",
        ]
        style = GOOD if row.recommended else "" if row in fitting else DIM
        lead = f"{'▸' if row.recommended else ' '}{mark(index)}", style or ACCENT
        cells.append([lead, *((text, style) for text in texts)])
    header = ["<", "<keys/values", "keep", "B/token", "cache", "fits"]
    return Table([*header, "error", "layer", "KL", "agree", "copies"], cells)


def _worst_layers(row: CachePlan) -> str:
    worst = sorted(row.layer_errors, key=lambda each: -each[1])[:3]
    listed = ", ".join(f"{number} ({words.number(error, 2)})" for number, error in worst)
    return f"Under {name(row)}, the layers with the most error: {listed}."


def _table_note(rows: Sequence[CachePlan], run: CacheRun) -> str:
    notes = []
    if run.context:
        notes.append(f"'cache' is the memory allocated for {summary.tokens(run.context, run)}.")
    elif not run.input:
        notes.append(f"B/token is at {run.length:,} tokens.")
    if run.room:
        notes.append(f"'fits' is the longest context that {summary.room(run)} can serve.")
    if not all(row.is_allowed for row in rows):
        notes.append("* is not recommended, since some GPU back ends run it slowly or not at all.")
    if not run.input:
        return " ".join([*notes, _left_out(run)])
    notes.append("'error' is the change in attention's output, and 'layer' is where it is largest.")
    if any(row.rotate for row in rows):
        notes.append("Rounded vectors are rotated first.")
    if any(row.recommended for row in rows):
        best = "least harmful that fits" if run.context else "one with most usable context"
        best = best if run.room else "smallest found"
        budget = summary.budget(run)
        notes.append(f"▸ is the {best}{budget and ' within '}{budget}.")
    if 0 < sum(row.kl is not None for row in rows) < len(rows):
        notes.append("Rows with no KL were not run; --verify runs them all.")
    return " ".join([*notes, _left_out(run)])


def _kept_heads(rows: Sequence[CachePlan]) -> Report:
    return [
        [
            Note(f"Heads that keep every token under {name(row)}, as layer.kv_head:", BOLD),
            Note(" ".join(row.kept_heads) or "none"),
        ]
        for row in rows
        if row.kept_heads is not None
    ]


def _command(row: CachePlan, run: CacheRun, program: Sequence[str]) -> list[Part]:
    if row.flags is None:
        return [Note("For an engine's own figures and flags, add --engine llama.cpp or vllm.")]
    command = " ".join(filter(None, [row.environment, shell.joined(program), row.flags]))
    return [
        Note(engine_named(run.engine).caveat(Plan(row.key_format, row.value_format), command), DIM),
        Unwrapped([(command, BOLD)]),
    ]


def report(
    rows: Sequence[CachePlan], run: CacheRun, hint: str, program: Sequence[str], saved: object
) -> Report:
    best, heads = next((row for row in rows if row.recommended), None), _kept_heads(rows)
    has_a_chart = run.input and len({row.bytes_per_token for row in rows}) > 2
    return [
        [Note(summary.opening(rows, run), BOLD), *([Note(hint)] if hint else [])],
        [Note(_evidence(rows, run), DIM)],
        [_table(rows, run)],
        [Note(_table_note(rows, run), DIM)],
        [error_chart(rows)] if has_a_chart else [],
        [Note(_worst_layers(best or rows[-1]))] if run.input else [],
        [Note(memory)] if (memory := _memory(run)) else [],
        wrote(saved),
        *heads,
        _command(best, run, program) if best and not heads else [],
    ]
