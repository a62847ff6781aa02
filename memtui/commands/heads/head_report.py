"""Report a model's heads as trained: a map of the heads, or their ratios against context length."""

import itertools
from collections.abc import Sequence
from typing import Any

from memtui.commands import gates
from memtui.commands.heads.one_head import Query
from memtui.commands.heads.outcomes import is_mostly_right, outcome, verdict
from memtui.commands.heads.question import Head, Run
from memtui.core import words
from memtui.core.chart import (
    RANDOM_THEORY,
    RATIO,
    Axis,
    Chart,
    Curves,
    RatioMap,
    RecallBars,
    Series,
    axis_around,
    marker_and_colour,
    theory_key,
)
from memtui.core.report import Note, Report, Table
from memtui.core.words import ACCENT, BOLD, DIM, Cell
from memtui.errors import printable

OTHER_WORK = (
    "A head that finds few right values may do other work, such as following the last token or the"
    " syntax; this measures only the recall of what came next last time."
)
ONLY_REPEATS = (
    "only tokens that repeat are measured; to see which memories answer a question, give it to"
    " 'memtui ask'"
)

_FAILING_ACCURACY = 0.5  # recall counts as failed below this copy accuracy
_CURVES = 3
_FEWEST_SHOWN, _MOST_SHOWN = 5, 12

RECALLS = (
    "Each query is a repeated token, and its target the token that followed last time. A head"
    " recalls if its median of interference / signal is under 1. 'right' is the share of queries"
    " whose output is nearest to the target's value"
)
MEDIAN = f"median {RATIO}"


def name(row: Head) -> str:
    return f"{row.layer}.{row.head}"


def growths(rows: Sequence[Head]) -> dict[str, gates.Growth]:
    """Return each head's median ratio in the baseline and now, keyed by a label for the head.

    The median is used because one stray query can skew the ratio pooled over all queries.
    """
    has_lengths = len({row.tokens for row in rows}) > 1
    found = {}
    for row in rows:
        swap = f" with {row.swap}" if row.is_swapped else ""
        label = f"head {name(row)}{swap}" + (f" at {row.tokens:,} tokens" if has_lengths else "")
        found[label] = gates.Growth(row.ratio_median_before, row.ratio_median)
    return found


def growth_table(rows: Sequence[Head]) -> Table:
    """Tabulate up to 12 heads that recall now or did before, by growth of their median ratio.

    If no head recalls or did, all are ranked. With no baseline the table is empty.
    """

    def recalled(row: Head) -> bool:
        return row.ratio_median_before is not None and row.ratio_median_before < 1

    relevant = [row for row in rows if row.recalls or recalled(row)] or rows
    ranked = sorted(growths(relevant).items(), key=lambda named: -(named[1].factor or 0))
    return gates.growth_table("median ratio", dict(ranked[:_MOST_SHOWN]))


def best_first(rows: Sequence[Head]) -> list[Head]:
    """Sort by median ratio, lowest first. A few strong signals can flatter the pooled ratio."""
    return sorted(rows, key=lambda row: row.ratio_median)


def summary(rows: Sequence[Head]) -> str:
    best, recalling = best_first(rows)[0], sum(row.recalls for row in rows)
    if len(rows) == 1:
        return f"Head {name(best)} {outcome(best)}."
    said = f"the best, {name(best)}, {outcome(best)}."
    if not recalling:
        return f"In all {len(rows):,} heads the interference exceeds the signal; {said}"
    said = f"{recalling:,} of {len(rows):,} heads recall{'s' * (recalling == 1)}; {said}"
    if more := sum(is_mostly_right(row) and not row.recalls for row in rows):
        said += f" In {more:,} more, most queries find the value despite a ratio over 1."
    return said


def at_a_glance(row: Head) -> list[list[Cell]]:
    """Return one head's outcome and figures as groups of cells, the most important first."""
    figures: list[list[Cell]] = [
        [(f"Head {name(row)}", f"bold {ACCENT}")],
        [("right value ", DIM), (f"{row.top1:.0%}", BOLD)],
        [("median ratio ", DIM), (words.number(row.ratio_median), verdict(row)[1])],
        [("weight ", DIM), words.number(row.weight, 2)],
        [("swamped ", DIM), words.percent(row.failed_share)],
        [("pooled ", DIM), words.number(row.ratio)],
        [("KV head ", DIM), str(row.kv_head)],
    ]
    if row.is_swapped:
        figures[1].append((f" (was {row.top1_model:.0%})", DIM))
        figures[2].append((f" (was {words.number(row.ratio_median_model)})", DIM))
        del figures[3]
        figures[4:4] = [[("error ", DIM), words.number(row.error, 2)]] if row.error else []
    elif not (row.recalls or is_mostly_right(row)):
        figures.insert(3, [("(it may do other work)", DIM)])
    return figures


def is_on_repeats(run: Run) -> bool:
    """Whether the queries are the repeated tokens of a user's own text or ids.

    They are not if the input is memtui's probe, or a hand-made capture with no copy accuracy.
    """
    return run.pairs is None and run.copy_accuracy is not None


def evidence(run: Run, is_brief: bool = False) -> str:
    text = f"{printable(run.source)} on {run.tokens:,} tokens"
    if run.pairs and not is_brief:
        text += f" ({run.pairs:,} random ones, twice)"
    queries = words.plural(run.queries, "query", "queries")
    repeats = words.plural(run.queries, "repeat")
    text += f": only its {repeats}" if is_on_repeats(run) else f": {queries}"
    if run.copy_accuracy is not None:
        copied = words.percent(run.copy_accuracy)
        text += f", {copied} copied" if is_brief else f", of which the model copies {copied}"
    ask = "View 9 takes a question." if is_brief else f"{ONLY_REPEATS.capitalize()}."
    return " ".join([f"{text}.", *[ask] * is_on_repeats(run), *map(printable, run.notes)])


def _table(rows: Sequence[Head]) -> Table:
    is_grouped = any(row.head != row.kv_head for row in rows)
    cells: list[list[Cell]] = [
        [
            (name(row), BOLD if row.recalls else ""),
            str(row.kv_head) if is_grouped else "",
            (f"{row.top1:.0%}", BOLD),
            (words.number(row.ratio_median), BOLD if row.recalls else ""),
            words.number(row.ratio),
            f"{row.weight:.3f}",
            words.percent(row.failed_share),
            ("" if row.recalls else verdict(row)[0], DIM),
        ]
        for row in rows
    ]
    header = ["head", "KV head", "right", "median", "pooled", "weight", "over 1", "<"]
    return Table(header, cells)


def by_run(rows: Sequence[Head]) -> list[list[Head]]:
    """Group the rows by input length, shortest first."""
    ordered = sorted(rows, key=lambda row: row.tokens)
    return [list(run) for _, run in itertools.groupby(ordered, key=lambda row: row.tokens)]


def length_limit(runs: Sequence[Sequence[Head]]) -> str:
    """Say the longest tested length, if any, at which the copy accuracy is at least one half.

    `runs` has the rows of each input length, shortest first, as `by_run` returns them.
    """
    copied = [(run[0].tokens, run[0].run.copy_accuracy or 0.0) for run in runs]
    held = [(tokens, share) for tokens, share in copied if share >= _FAILING_ACCURACY]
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


def _best_across_runs(runs: Sequence[Sequence[Head]]) -> list[list[Head]]:
    """Return the three best heads, each as a list of its rows, one for each input length.

    Heads are ranked by the median, over the lengths, of their median ratio.
    """
    across = zip(*runs, strict=True)
    ranked = sorted(across, key=lambda rows: sorted(r.ratio_median for r in rows)[len(rows) // 2])
    return [list(rows) for rows in ranked[:_CURVES]]


def _length_table(runs: Sequence[Sequence[Head]]) -> Table:
    best = _best_across_runs(runs)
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
    return Table(["pairs", "tokens", "copied", "heads", *names, "theory"], cells)


def head_map(rows: Sequence[Head], picked: tuple[int, int] | None = None) -> RatioMap:
    medians = {(row.layer, row.head): row.ratio_median for row in rows}
    title = "Median interference / signal, by layer and head"
    note = f"{rows[0].run.source}: a dot marks a head that recalls"
    note += f" with {rows[0].swap}" if rows[0].is_swapped else ""
    return RatioMap(title, "head", "layer", medians, MEDIAN, note, picked)


def against_tokens(
    title: str, series: Sequence[Series], sizes: Sequence[float], **more: Any
) -> Curves:
    """Chart median ratios against the ascending lengths `sizes`, with a level line at ratio 1."""
    points = [mark.point for mark in more.get("marks", ())]
    points += [point for each in series for point in (*each.points, *each.theory)]
    ticks = [(tokens, f"{tokens:,.0f}") for tokens in (sizes[0], sizes[-1], *sizes)]
    x = Axis("tokens", sizes[0] / 1.1, sizes[-1] * 1.1, ticks)
    y = axis_around(MEDIAN, [0.5, 2, *(ratio for _, ratio in points)], 1e-12, 1e12)
    return Curves(title, x, y, series, level=1, **more)


def chart(rows: Sequence[Head]) -> Chart:
    if len(runs := by_run(rows)) == 1:
        return head_map(rows)
    series = [Series(RANDOM_THEORY, theory=[(run[0].tokens, run[0].theory or 0) for run in runs])]
    for rank, own in enumerate(_best_across_runs(runs)):
        points, (marker, style) = (
            [(row.tokens, row.ratio_median) for row in own],
            marker_and_colour(rank),
        )
        line = Series(f"head {name(own[0])}", points, marker=marker, style=style, rank=rank)
        series.append(line._replace(is_joined=True))
    return against_tokens(
        "Median interference / signal against tokens",
        series,
        [run[0].tokens for run in runs],
        has_legend=True,
        key=[theory_key(RANDOM_THEORY)],
    )


def query_chart(title: str, query: Query) -> RecallBars:
    others = query.weights.tolist()
    own, others[query.target] = others[query.target], 0.0
    lows, highs = ([pick(weight, 0.0) for weight in others] for pick in (min, max))
    return RecallBars(title, "token", "weight", range(len(others)), query.target, own, lows, highs)


def _of_one_run(rows: Sequence[Head]) -> Report:
    recalling = sum(row.recalls for row in rows)
    ranked, fewest = best_first(rows), max(recalling, _FEWEST_SHOWN)
    best = [*ranked[:fewest], *filter(is_mostly_right, ranked[fewest:])][:_MOST_SHOWN]
    note = f"{RECALLS}, and 'weight' is the mean attention weight on the target."
    if recalling > len(best):
        note += f" {recalling - len(best):,} more recall; --csv has them all."
    return [
        [Note(summary(rows), BOLD), Note(evidence(rows[0].run), DIM)],
        [_table(best)],
        [Note(note, DIM)],
        [growth_table(rows)],
        [head_map(rows)] if len(rows) > 1 else [],
    ]


def _of_lengths(rows: Sequence[Head]) -> Report:
    runs = by_run(rows)
    longest, run = runs[-1], runs[-1][0].run
    note = (
        f"{printable(run.source)}, on one draw of random tokens at each length. 'copied' is how"
        " often its likeliest next token is right, and 'heads' is how many heads recall. Next are"
        " the best heads' median ratios. 'theory' is softmax's ratio on as many random keys of"
        f" dimension {longest[0].key_dim}."
    )
    return [
        [Note(f"{length_limit(runs)} At {run.tokens:,}: {summary(longest)}", BOLD)],
        [chart(rows)],
        [_length_table(runs)],
        [Note(" ".join([note, *map(printable, run.notes)]), DIM)],
    ]


def sections(rows: Sequence[Head]) -> Report:
    return [*(_of_one_run if len(by_run(rows)) == 1 else _of_lengths)(rows), [Note(OTHER_WORK)]]
