"""Report which heads still recall under each swap, in sentences, tables and a chart."""

import math
import statistics
from collections.abc import Sequence

from memtui.commands.heads import head_report, layer_report, outcomes
from memtui.commands.heads.head_report import name
from memtui.commands.heads.question import Head
from memtui.commands.heads.swap_charts import best_head, by_swap, chart, grouped, ranked_heads
from memtui.core import words
from memtui.core.limits import ROUNDING_ERROR
from memtui.core.report import Note, Report, Table
from memtui.core.words import BOLD, DIM, GOOD, Cell
from memtui.stores.registry import STORES

UNTRAINED = (
    "These keys were trained for softmax, so this is what a swap without training would do, not"
    " what that store could learn."
)
SHIFTED = (
    "A plain softmax ignores a shift of all its scores and other kinds of weights do not, so"
    " centring the keys can help one store and hurt another."
)
_MOST_HEADS, _MOST_NAMED = 5, 10  # in a table's columns, and in one of its cells
_ERRORS = (
    "'error' is the change in attention's output, relative to the output's length, on these queries"
    " and with each layer given its unchanged input."
)


def cautions(rows: Sequence[Head]) -> list[str]:
    feels_a_shift = any(row.error is None or row.center for row in rows)
    return [UNTRAINED, SHIFTED] if feels_a_shift else [UNTRAINED]


def _short_input_caveat(rows: Sequence[Head]) -> str:
    """Return a caveat if the store keeps every key, or its window every target; otherwise ""."""
    row = max(rows, key=lambda row: row.memories)
    kept = (row.window or 0) + (row.sinks or 0) or row.top_k
    if kept and kept >= row.memories:
        return ", but the store drops no key that a head sees here"
    if row.window and row.window > row.farthest_target:
        return ", but every target of this input is inside the window"
    return ""


def _survivors(rows: Sequence[Head]) -> str:
    """Say how often the heads that recall as trained find the right value under the swap."""
    did = [row for row in rows if row.recalled]
    now, before = (statistics.fmean(getattr(row, n) for row in did) for n in ("top1", "top1_model"))
    who = f"the {len(did):,} heads that recall find"
    who = who if len(did) > 1 else "the one head that recalls finds"
    return f"{who} {outcomes.share_right(now)} ({before:.0%} as trained)"


def survival(rows: Sequence[Head]) -> str:
    """Say how well the heads recall under the rows' one swap, or as trained if there is no swap."""
    summary = head_report.summary(rows).removesuffix(".")
    said = f"{summary[0].lower()}{summary[1:]}"
    if not rows[0].is_swapped:
        return f"As trained, {said}."
    if len(rows) > 1 and any(row.recalled for row in rows):
        said = _survivors(rows)
    caveat = _short_input_caveat(rows) if any(row.recalls for row in rows) else ""
    return f"With {rows[0].swap}, {said}{caveat}."


def error_text(error: float | None) -> str:
    return words.number(error and (error if error >= ROUNDING_ERROR else 0.0), 2)


def pooled_error(rows: Sequence[Head]) -> float | None:
    """Return the relative error of these heads' outputs taken together, or None if unmeasured."""
    if rows[0].error is None:
        return None
    moved = math.hypot(*(row.error * row.output_length for row in rows if row.error))
    length = math.hypot(*(row.output_length for row in rows))
    return moved / length if length else max(row.error or 0 for row in rows)


def _median(row: Head) -> Cell:
    return words.number(row.ratio_median), GOOD if row.recalls else ""


def _table(rows: Sequence[Head]) -> Table:
    places = ranked_heads(rows)
    recalling = len({name(row) for row in rows if row.recalled})
    shown, is_one = places[: min(max(recalling, 1), _MOST_HEADS)], len(places) == 1
    cells = []
    for swap, own in by_swap(rows).items():
        heads, error = {name(row): row for row in own}, pooled_error(own)
        line: list[Cell] = [
            swap,
            *(_median(heads[place]) for place in shown),
            f"{own[0].top1:.0%}" if is_one else "",
            words.percent(own[0].failed_share) if is_one else "",
            error_text(error),
            words.size_in_bytes(max(row.state_bytes for row in own)),
        ]
        cells.append(line)
    if all(row.is_swapped for row in rows):
        before = [(words.number(heads[place].ratio_median_model), DIM) for place in shown]
        right = f"{rows[0].top1_model:.0%}" if is_one else ""
        cells.insert(0, [("as trained", DIM), *before, (right, DIM), "", "", ""])
    title = f"Median interference / signal of {'head' if is_one else 'the best heads'}"
    title += f" {shown[0]}" if is_one else ""
    header = ["<store", *(["median"] if is_one else shown), "right", "over 1", "error", "state"]
    return Table(header, cells, title, spare=shown[:0:-1])


def _who_recalls(rows: Sequence[Head]) -> list[Note]:
    recalling = by_swap(row for row in head_report.best_first(rows) if row.recalls)
    if not recalling or len(set(map(name, rows))) == 1:
        return []
    notes, width = (
        [Note("The heads whose signal exceeds the interference, best first", BOLD)],
        max(map(len, recalling)) + 2,
    )
    for swap in filter(recalling.__contains__, by_swap(rows)):
        names = [name(row) for row in recalling[swap]]
        more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
        notes.append(Note("  ".join(names[:_MOST_NAMED]) + more, term=swap.ljust(width)))
    return notes


def _by_layer(rows: Sequence[Head]) -> Report:
    """Report by layer on the swaps that have softmax weights.

    Return [] if there is no such swap, or if only some of a layer's heads were measured.
    """
    swaps = {s: own for s, own in by_swap(rows).items() if own[0].error is not None}
    layers = {
        s: grouped(own, lambda row: row.layer) for s, own in swaps.items() if own[0].is_swapped
    }
    every = [heads for own in layers.values() for heads in own.values()]
    if not every or any(len(heads) < heads[0].heads_in_layer for heads in every):
        return []
    errors = {s: {n: error_text(pooled_error(own[n])) for n in own} for s, own in layers.items()}
    caveats = {swap: _short_input_caveat(swaps[swap]) for swap in errors}
    return layer_report.sections(rows[0].run, errors, caveats)


def _length_table(rows: Sequence[Head]) -> Table:
    best = best_head(rows)
    first = next(iter(best.values()))
    cells: list[list[Cell]] = [[swap, *map(_median, own)] for swap, own in best.items()]
    header = ["<store", *(f"{row.tokens:,}" for row in first)]
    return Table(header, cells, f"Head {name(first[0])}'s median, by the tokens in the input")


def _legend(rows: Sequence[Head]) -> str:
    notes = [f"{head_report.RECALLS}.", *([_ERRORS] if any(row.error for row in rows) else [])]
    notes.append(f"'state' is one head's size at {max(row.memories for row in rows):,} tokens.")
    for store in dict.fromkeys(row.store for row in rows):
        if store in STORES and STORES[store].bytes_to_write(rows[0].key_dim):
            notes.append(f"{store}'s state leaves out the d_k × d_k matrix that writing needs.")
    return " ".join(notes)


def sections(rows: Sequence[Head]) -> Report:
    runs = head_report.by_run(rows)
    longest, is_curve = runs[-1], len(runs) > 1
    places = ranked_heads(rows)
    model_first = sorted(by_swap(longest).values(), key=lambda own: own[0].is_swapped)
    return [
        [Note(f"At {longest[0].tokens:,} tokens, the longest input:")] if is_curve else [],
        [Note(survival(own), BOLD) for own in model_first],
        [Note(head_report.evidence(longest[0].run), DIM)],
        [_table(longest)],
        _who_recalls(longest),
        *_by_layer(longest),
        [chart(rows)] if is_curve or (len(places) > 1 and len(by_swap(rows)) == 1) else [],
        [_length_table(rows)] if is_curve else [],
        [head_report.growth_table(longest)],
        [Note(_legend(longest), DIM)],
        [Note(" ".join(cautions(rows)))],
    ]
