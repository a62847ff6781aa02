"""What `cache` found: the sentence, the table and the command."""

import math
from collections.abc import Sequence

from memtui.commands.cache import DEFAULT_MAX_KL, CachePlan, CacheRun
from memtui.commands.cache.charts import chart, error_chart, mark, name
from memtui.commands.cache.engines import engine_named
from memtui.commands.cache.plans import Plan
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

_FEW_TOKENS, _TOO_FEW_TOKENS = 256, 64
_QUANTISED = (
    "The KL is from this file's own predictions, so the loss from its quantised weights comes on"
    " top. For scale, Q4_K_M weights cost SmolLM2-135M a KL of 0.05."
)


def kl_text(row: CachePlan) -> str:
    if row.kl is None:
        return ""
    return words.with_error(row.kl, row.kl_se) if row.kl >= 1e-4 else words.number(row.kl, 2)


def only_bytes(why: str) -> str:
    return f"Only the bytes are given, since {why}."


def _budget(run: CacheRun) -> str:
    limits = (("a KL", run.max_kl), ("an error", run.max_error))
    return " and ".join(f"{what} of {limit:g}" for what, limit in limits if limit is not None)


def _room(run: CacheRun) -> str:
    return words.size_in_bytes(run.room or 0)


def _fitting(rows: Sequence[CachePlan], run: CacheRun) -> list[CachePlan]:
    room = run.room or math.inf
    return [row for row in rows if (row.cache_bytes or 0) <= room and row.max_context != 0]


def _size(row: CachePlan, run: CacheRun) -> str:
    share = row.bytes_per_token / run.f16_bytes_per_token
    of_f16 = "" if share == 1 else f", {share:.0%} of f16"
    if row.cache_bytes is None:
        return f"{words.size_in_bytes(row.bytes_per_token)} a token{of_f16}"
    return f"{words.size_in_bytes(row.cache_bytes)} for {run.length:,} tokens{of_f16}"


def failure(rows: Sequence[CachePlan], run: CacheRun) -> str:
    if not _fitting(rows, run):
        return f"no plan tried holds {run.length:,} tokens in {_room(run)}"
    that_fits = f" that fits {_room(run)}" if run.room else ""
    return f"no plan tried{that_fits} stays within {_budget(run)}"


def _without_a_plan(rows: Sequence[CachePlan], run: CacheRun) -> str:
    said = f"N{failure(rows, run)[1:]}."
    if not (fitting := _fitting(rows, run)):
        smallest = rows[-1]
        needed = words.size_in_bytes(smallest.cache_bytes or 0)
        return (
            f"{said} The smallest, {name(smallest)}, needs"
            f" {'just over that' if needed == _room(run) else needed}, and fits"
            f" {smallest.max_context:,} tokens in that room."
        )
    nearest = min(fitting, key=lambda row: (math.inf if row.kl is None else row.kl, row.error))
    kl = "" if nearest.kl is None else f" and a KL of {words.number(nearest.kl, 2)}"
    error = words.number(nearest.error, 2)
    return f"{said} The nearest, {name(nearest)}, has an error of {error}{kl}."


def _range(rows: Sequence[CachePlan], run: CacheRun) -> str:
    """Where only the bytes are known, and nothing is asked to fit."""

    def each(row: CachePlan) -> str:
        if row.max_context is not None:
            return f"{row.max_context:,} tokens as {name(row)}"
        size = row.cache_bytes or row.bytes_per_token * run.length
        return f"{words.size_in_bytes(size)} as {name(row)}"

    ends = ", and ".join(dict.fromkeys(map(each, (rows[0], rows[-1]))))
    return f"{_room(run)} holds {ends}." if run.room else f"{run.length:,} tokens take {ends}."


def _harm(best: CachePlan, run: CacheRun) -> str:
    if best.error is None:
        return "That is the largest that fits; its error was not measured."
    if best.kl is None or best.agreement is None:
        return f"Attention's output moves by {words.percent(best.error)}; no KL was measured."
    said = (
        f"The model then picks the same next token {best.agreement:.1%} of the time, at a KL of"
        f" {kl_text(best)}."
    )
    if run.scored_tokens < _TOO_FEW_TOKENS:
        return f"{said} That is from only {run.scored_tokens:,} tokens, too few to choose by."
    if run.max_kl is None and best.kl > DEFAULT_MAX_KL:
        return f"{said} That is over the usual budget of {DEFAULT_MAX_KL}."
    if run.max_kl is not None and best.kl + 2 * (best.kl_se or 0) > run.max_kl:
        return f"{said} That is so near the budget of {run.max_kl} that other text may exceed it."
    return said


def _summary(rows: Sequence[CachePlan], run: CacheRun) -> str:
    best = next((row for row in rows if row.recommended), None)
    if best is None:
        is_judged = run.input or (run.context and run.room)
        return _without_a_plan(rows, run) if is_judged else _range(rows, run)
    values = "values" if best.key_format == best.value_format else f"{best.value_format} values"
    formats = f"{best.key_format} keys and {values}"
    if best.rotate:
        formats += ", rotated"
    if best.kept_heads is not None:
        formats += f", with {len(best.kept_heads):,} of {run.kv_heads:,} KV heads whole"
    said = f"Use {formats}: {_size(best, run)}. {_harm(best, run)}"
    if best.max_context is not None:
        said += f" {_room(run)} holds up to {best.max_context:,} tokens that way."
    return said


def _beyond_training(rows: Sequence[CachePlan], run: CacheRun) -> str:
    named = [row for row in rows if row.recommended] or ([] if run.input else rows)
    longest = max([run.context or 0, *(row.max_context or 0 for row in named)])
    if not run.model_context or longest <= run.model_context:
        return ""
    capped = engine_named(run.engine).beyond_training
    return f"The model was trained for only {run.model_context:,} tokens{capped}."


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


def _input(run: CacheRun) -> str:
    if run.input is None:
        return f"{printable(run.source)}, from its settings alone; nothing was run."
    said = f"{printable(run.source)}, on {run.tokens:,} tokens"
    if run.conversations:
        said += f" in {words.plural(run.conversations, 'conversation')}, through its chat template."
        said += f" The figures rest on the second half of each: {run.scored_tokens:,} tokens"
    else:
        said += f" of {_INPUTS[run.input]}. The figures rest on the last {run.scored_tokens:,}"
    said += ", which is few." if run.scored_tokens < _FEW_TOKENS else "."
    if run.input == "passage":
        said += " Check with --text on your own, at the length you serve."
    elif run.context and run.context > 2 * run.longest_input:
        said += (
            f" The longest context run is {run.longest_input:,} tokens; a longer one may differ."
        )
    return said


def _evidence(rows: Sequence[CachePlan], run: CacheRun) -> str:
    said = [_input(run), *map(printable, run.notes)]
    has_a_kl = any(row.kl is not None for row in rows)
    return " ".join([*said, _QUANTISED] if run.is_quantised and has_a_kl else said)


def _memory(run: CacheRun) -> str:
    if run.input and not (run.context or run.room):
        return ""
    return (
        "The bytes are the cache's alone, for one conversation at a time. Not counted: the"
        f" weights, {engine_named(run.engine).not_counted}."
    )


def _left_out(run: CacheRun) -> str:
    if not run.left_out:
        return ""
    plans, reasons = zip(*run.left_out, strict=True)
    return f"Left out: {', '.join(plans)}. For one, {reasons[0]}."


def _table(rows: Sequence[CachePlan], run: CacheRun) -> Table:
    is_cut, fitting = any(row.keep < 1 for row in rows), _fitting(rows, run)
    cells: list[list[Cell]] = []
    for index, row in enumerate(rows):
        texts = [
            f"{row.key_format}/{row.value_format}",
            f"{row.keep:g}" if is_cut else "",
            "" if row.cache_bytes else f"{row.bytes_per_token:,.0f}",
            words.size_in_bytes(row.cache_bytes) if row.cache_bytes else "",
            "" if row.max_context is None else f"{row.max_context:,}",
            "" if row.error is None else words.number(row.error),
            "" if row.worst_layer is None else str(row.worst_layer),
            kl_text(row),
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
    return f"Under {name(row)}, the layers that suffer most: {listed}."


def _table_note(rows: Sequence[CachePlan], run: CacheRun) -> str:
    said = []
    if run.context:
        said.append(f"Cache is what is allocated for {run.context:,} tokens.")
    elif not run.input:
        said.append(f"B/token is at {run.length:,} tokens.")
    if run.room:
        said.append(f"Fits is the longest context in {_room(run)}.")
    if not run.input:
        return " ".join([*said, _left_out(run)])
    said.append("Error is how far attention's output moves, and the layer is where it moves most.")
    if any(row.rotate for row in rows):
        said.append("Rounded vectors are rotated first.")
    if any(row.recommended for row in rows):
        best = "least harmful that fits" if run.context else "one with most usable context"
        best = best if run.room else "smallest found"
        said.append(f"▸ is the {best}{_budget(run) and ' within '}{_budget(run)}.")
    if 0 < sum(row.kl is not None for row in rows) < len(rows):
        said.append("Rows with no KL were not run; --verify runs them all.")
    return " ".join([*said, _left_out(run)])


def _kept_heads(rows: Sequence[CachePlan]) -> Report:
    return [
        [
            Note(f"Whole under {name(row)}, as layer.kv_head:", BOLD),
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
        Note(engine_named(run.engine).caveat(Plan(row.key_format, row.value_format)), DIM),
        Unwrapped([(command, BOLD)]),
    ]


def report(
    rows: Sequence[CachePlan], run: CacheRun, program: Sequence[str], saved: object
) -> Report:
    best, heads = next((row for row in rows if row.recommended), None), _kept_heads(rows)
    opening = f"{_copying(rows, run)} {_summary(rows, run)} {_beyond_training(rows, run)}".strip()
    has_a_chart = run.input and len({row.bytes_per_token for row in rows}) > 2
    return [
        [Note(opening, BOLD), Note(_evidence(rows, run), DIM)],
        [_table(rows, run)],
        [Note(_table_note(rows, run), DIM)],
        [error_chart(rows)] if has_a_chart else [],
        [Note(_worst_layers(best or rows[-1]))] if run.input else [],
        [Note(memory)] if (memory := _memory(run)) else [],
        wrote(saved),
        *heads,
        _command(best, run, program) if best and not heads else [],
    ]


PLOTS = {CachePlan: chart}
