"""What `heads` found in a real model."""

import itertools
import math
from collections.abc import Sequence

from memtui.render import curves, words
from memtui.render.loglog import LINE, Axis, LogLog, Series, axis_around
from memtui.render.pen import BOLD, DIM, Cell, Line, Pen
from memtui.results import Head

OTHER_WORK = (
    "A head that does not copy may do other work, such as following the last token or the syntax;"
    " this measures only the recall of what came next last time."
)
_GIVES_OUT = 0.5  # copy accuracy
_CURVES = 3


def name(row: Head) -> str:
    return f"{row.layer}.{row.head}"


def best_first(rows: Sequence[Head]) -> list[Head]:
    """By the median: a few strong signals can give a useless head a low pooled ratio."""
    return sorted(rows, key=lambda row: row.ratio_median)


def summary(rows: Sequence[Head]) -> str:
    best, recalling = best_first(rows)[0], sum(row.recalls for row in rows)
    level = (
        f"{words.number(best.ratio_median, 2 if best.ratio_median >= 0.01 else 1)} of the signal"
    )
    if best.ratio_median == math.inf:
        level = "no signal at all"
    if len(rows) == 1:
        does = "recalls" if best.recalls else "does not recall"
        return f"Head {name(best)} {does}; its interference is at {level}."
    if not recalling:
        return f"None of {len(rows):,} heads recalls; the nearest, {name(best)}, is at {level}."
    verb = "recalls" if recalling == 1 else "recall"
    return f"{recalling:,} of {len(rows):,} heads {verb}; the best, {name(best)}, at {level}."


def table(pen: Pen, rows: Sequence[Head]) -> list[Line]:
    is_grouped = any(row.head != row.kv_head for row in rows)
    cells: list[list[Cell]] = [
        [
            (name(row), BOLD if row.recalls else ""),
            str(row.kv_head) if is_grouped else "",
            (words.number(row.ratio_median), BOLD if row.recalls else ""),
            words.number(row.ratio),
            f"{row.weight:.3f}",
            words.percent(row.failed_share),
            ("" if row.recalls else "does not recall", DIM),
        ]
        for row in rows
    ]
    return pen.table(["head", "KV head", "median", "pooled", "weight", "fails", "<"], cells)


def by_run(rows: Sequence[Head]) -> list[list[Head]]:
    """Shortest input first."""
    ordered = sorted(rows, key=lambda row: row.tokens)
    return [list(run) for _, run in itertools.groupby(ordered, key=lambda row: row.tokens)]


def where_it_gives_out(runs: Sequence[Sequence[Head]]) -> str:
    """By the model's own copying, which is what its heads are for."""
    copied = [(run[0].tokens, run[0].run.copy_accuracy or 0.0) for run in runs]
    held = [(tokens, share) for tokens, share in copied if share >= _GIVES_OUT]
    if not held:
        return f"The model copies under half of the tokens even at {copied[0][0]:,} tokens."
    (tokens, share), first = held[-1], copied[0]
    if held[-1] == copied[-1]:
        return (
            f"Recall holds to {tokens:,} tokens, the longest tried: the model copies {share:.0%}"
            f" there, and {first[1]:.0%} at {first[0]:,}."
        )
    longer, lost = copied[copied.index(held[-1]) + 1]
    return (
        f"Recall gives out between {tokens:,} and {longer:,} tokens, where the share that the model"
        f" copies falls from {share:.0%} to {lost:.0%}."
    )


def followed(runs: Sequence[Sequence[Head]]) -> list[list[Head]]:
    """The heads that are best in the typical run, each across all runs."""
    across = zip(*runs, strict=True)
    ranked = sorted(across, key=lambda rows: sorted(r.ratio_median for r in rows)[len(rows) // 2])
    return [list(rows) for rows in ranked[:_CURVES]]


def length_table(pen: Pen, runs: Sequence[Sequence[Head]]) -> list[Line]:
    best = followed(runs)
    cells: list[list[Cell]] = [
        [
            f"{run[0].pairs:,}",
            f"{run[0].tokens:,}",
            (f"{run[0].run.copy_accuracy:.0%}", BOLD),
            f"{sum(row.recalls for row in run):,}",
            *(words.number(rows[index].ratio_median) for rows in best),
            (words.number(best[0][index].theory), DIM),
        ]
        for index, run in enumerate(runs)
    ]
    names = [name(rows[0]) for rows in best]
    return pen.table(["pairs", "tokens", "copied", "heads", *names, "theory"], cells)


def length_chart(pen: Pen, runs: Sequence[Sequence[Head]], width: int, height: int) -> list[Line]:
    best = followed(runs)
    theory = [(row.tokens, row.theory) for row in best[0]]
    lines = [[(row.tokens, row.ratio_median) for row in rows] for rows in best]
    x = Axis(math.log10(theory[0][0] / 1.1), math.log10(theory[-1][0] * 1.1))
    y = axis_around([2, *(y for line in [theory, *lines] for _, y in line)], -6, 3)
    chart, key = LogLog(pen, width, height, x, y), []
    chart.level(1)
    chart.add(Series(theory, LINE, DIM))
    for index, (rows, line) in enumerate(zip(best, lines, strict=True)):
        marker, style = curves.look(index)
        chart.add(Series(line, LINE, style))
        key.append([(marker, f"bold {style}"), (f" {name(rows[0])}", "")])
    for line, [(marker, style), _] in zip(lines, key, strict=True):
        for point in line:
            chart.tag(point, marker, style)
    chart.label(theory[len(theory) // 2], "random keys", DIM)
    return [
        *chart.lines([(tokens, f"{tokens:,}") for tokens, _ in theory]),
        *pen.flow([*key, [(f"{curves.THEORY_SWATCH} theory for random keys", DIM)]], width),
    ]
