"""What `analyze` found, in words and charts."""

import itertools
import math
from collections.abc import Sequence
from functools import partial

from memtui.commands import gates
from memtui.commands.analyze import Analysis, KeyGeometry, WorstKey, tables
from memtui.core import words
from memtui.core.chart import (
    RANDOM_THEORY,
    RATIO,
    Bars,
    Chart,
    Curves,
    Histogram,
    Series,
    axis_around,
    look,
    theory_key,
)
from memtui.core.report import Beside, Note, Report, Table
from memtui.core.words import ACCENT, BOLD, DIM, WARNING
from memtui.errors import printable, quoted
from memtui.options.declaring import flag
from memtui.stores import NEAREST, TYPICAL, cosines

_DECIDES = 1.25  # the factor on a capacity from which duplicates are said to decide it

_PICKS = {"stack": "NAME", "layer": "N", "expert": "N", "head": "N"}

_SEARCH_HINT = (
    "That is for a layer that sums all its keys. Search takes only the nearest, and bears far more;"
    " measure it with --query-file."
)

_WORST_HINT = "Add --worst 10 to list the keys that fail, with their rivals."

_TABLE_NOTE = (
    "The ratio is pooled over all queries, so a few near twins can carry it; the median is the"
    " typical query. Both are expected over random values. Capacity extrapolates to more keys like"
    " these; 'random keys' is theory."
)

_UNSURE = "! One sampled query carries much of this ratio, so it is unsure; --exact settles it."


def by_tensor(rows: Sequence[Analysis]) -> list[list[Analysis]]:
    return [list(group) for _, group in itertools.groupby(rows, key=lambda row: id(row.geometry))]


def main_row(rows: Sequence[Analysis]) -> Analysis:
    """The store to speak of when there is room for one."""
    wanted = NEAREST if rows[0].real_queries else TYPICAL
    return next((row for row in rows if row.store == wanted.name), rows[0])


def _summary(rows: Sequence[Analysis]) -> str:
    row = main_row(rows)
    failing = words.percent(row.failed_share)
    who = f"{row.queries:,} {'sampled real' if row.sampled else 'real'} queries"
    if row.real_queries and row.store == NEAREST.name:
        return f"Searching these {row.memories:,} keys for the nearest, {failing} of {who} miss."
    text = (
        f"As {row.store} memories, these {row.memories:,} keys interfere at"
        f" {words.number(row.ratio, 2)} of the signal (1 means recall fails), and"
        f" {failing} of {who if row.real_queries else 'them'} fail."
    )
    if row.capacity and row.capacity < math.inf and row.capacity_random:
        text += (
            f" Such a store would hold about {tables.capacity(row, row.capacity)} keys like"
            f" these, where it holds {words.rounded_count(row.capacity_random)} random ones."
        )
    return text


def _duplicates_note(rows: Sequence[Analysis]) -> str:
    """Of the stores whose capacity a few repeated rows decide."""
    decided = [
        row
        for row in rows
        if row.capacity and (row.capacity_distinct or 0) > _DECIDES * row.capacity
    ]
    if not decided:
        return ""
    row = main_row(decided)
    repeats, others = row.geometry.repeated_rows, len({each.store for each in decided}) - 1
    verb, them = ("decides", "it") if repeats == 1 else ("decide", "them")
    without, with_all = (
        tables.capacity(row, each) for each in (row.capacity_distinct, row.capacity)
    )
    said = (
        f"{words.plural(repeats, 'duplicate row')} of {printable(row.tensor)} {verb} the capacity:"
        f" without {them}, {row.store} would hold {without} keys, not {with_all}."
    )
    return f"{said} So it is for {words.plural(others, 'more store')}." if others else said


def _sampling(row: Analysis) -> str:
    if row.sampled:
        return f"estimated from {row.queries:,} sampled queries against all keys"
    return "exact over all pairs"


def reading(row: Analysis) -> str:
    notes = [*row.geometry.notes, _sampling(row)] if row.sampled else row.geometry.notes
    return words.reading(row.tensor, row.memories, row.key_dim, row.dropped_rows, notes)


def _heading(row: Analysis, name: str, leaving_out: str = "") -> Note:
    text = f"{name}: M = {row.memories:,} keys of d_k = {row.key_dim:,}, {_sampling(row)}"
    notes = [note for note in row.geometry.notes if note != leaving_out]
    return Note("; ".join([text, *words.left_out(row.dropped_rows, notes)]) + ".", DIM)


def _unsure(rows: Sequence[Analysis]) -> Note:
    return Note(_UNSURE if any(row.undersampled for row in rows) else "", WARNING)


def _missing_note(rows: Sequence[Analysis]) -> str:
    return "".join(
        f" {row.store}'s capacity cannot be extrapolated here; measure it with 'memtui capacity"
        " --keys'."
        for row in rows
        if row.capacity is None and row.store != NEAREST.name
    )


def _may_be_for_search(row: Analysis) -> bool:
    return row.layer is None and not row.real_queries and row.geometry.mean_cosine > 0.05


def cosine_chart(geometry: KeyGeometry) -> Histogram:
    """On a log scale, because the few pairs in the tail are the ones that interfere."""
    counts, reach = geometry.cosine_histogram, min(1.0, 6 / math.sqrt(geometry.key_dim))
    occupied = [index for index, count in enumerate(counts) if count]
    low, high = (2 * edge / len(counts) - 1 for edge in (occupied[0], occupied[-1] + 1))
    return Histogram(
        "Pairs of keys by cosine",
        "cosine between two keys",
        "pairs",
        f"{geometry.tensor}, sampled" if geometry.queries < geometry.memories else geometry.tensor,
        counts,
        min(low, -reach),
        max(high, reach),
        partial(cosines.density, d=geometry.key_dim),
        RANDOM_THEORY,
        key=[[("█", ACCENT), (" these keys", DIM)], theory_key(RANDOM_THEORY, BOLD)],
    )


def _differing(rows: Sequence[Analysis]) -> list[str]:
    return [name for name in _PICKS if len({getattr(row, name) for row in rows}) > 1]


def _noun(rows: Sequence[Analysis]) -> str:
    return "head" if rows[0].layer is None else "layer" if _differing(rows) == ["layer"] else "MLP"


def chart(rows: Sequence[Analysis]) -> Chart:
    """One tensor's cosines, or one store's capacity in each of several."""
    if len({row.tensor for row in rows}) == 1:
        return cosine_chart(rows[0].geometry)
    store = main_row(rows).store
    shown = [row for row in rows if row.store == store]
    noun, differing = _noun(shown), _differing(shown)
    is_numbered = differing in (["layer"], ["head"])
    return Bars(
        f"Capacity by {noun}, {store}",
        noun,
        f"capacity as {store} memories, extrapolated",
        [str(getattr(row, differing[0])) if is_numbered else tables.place(row) for row in shown],
        [row.capacity or 0 for row in shown],
        [(row.capacity or 0) * tables.relative_error(row) for row in shown],
        [row.capacity_random for row in shown],
        RANDOM_THEORY,
        name="these keys",
        is_log=True,
    )


def worst_chart(rows: Sequence[WorstKey]) -> Curves:
    ratios: dict[str, list[float]] = {}
    for row in rows:
        ratios.setdefault(f"{row.store}, {row.tensor}", []).append(row.ratio)
    series = [
        Series(name, list(enumerate(own, 1)), marker=look(index)[0], style=look(index)[1])
        for index, (name, own) in enumerate(ratios.items())
    ]
    x = axis_around("keys, worst first", [1, max(map(len, ratios.values()))])
    y = axis_around(RATIO, [1, *(row.ratio for row in rows)])
    return Curves("The worst keys", x, y, series, level=1, has_legend=True)


def _of_one(rows: Sequence[Analysis]) -> Report:
    """Every store, on one tensor."""
    from memtui.sources.checkpoints.choosing import WRONG_WAY_ROUND  # the explorer need not wait

    geometry = rows[0].geometry
    facts = Table(["<", ""], tables.facts(geometry), "The keys")
    return [
        [Note(f"Note: {WRONG_WAY_ROUND}.", WARNING)] if WRONG_WAY_ROUND in geometry.notes else [],
        [
            Note(_summary(rows), BOLD),
            Note(_SEARCH_HINT if _may_be_for_search(rows[0]) else "", DIM),
            Note(_duplicates_note(rows), WARNING),
        ],
        [_heading(rows[0], printable(geometry.tensor), WRONG_WAY_ROUND)],
        [tables.of_stores(rows)],
        [Note(_TABLE_NOTE + _missing_note(rows), DIM), _unsure(rows)],
        [gates.growth_table({row.store: row for row in rows}, "store")],
        [tables.of_gains(rows)],
        [Beside(facts, tables.of_pairs(geometry, 5))],
        [cosine_chart(geometry)],
        [Note(_WORST_HINT, DIM)] if any(0 < row.failed_share < 1 for row in rows) else [],
    ]


def _opening(rows: Sequence[Analysis]) -> str:
    store, these = rows[0].store, f"these {len(rows)} {_noun(rows)}s"
    held = sorted((row for row in rows if row.capacity), key=lambda row: row.capacity or 0)
    if not held:
        failing = words.percent(max(row.failed_share for row in rows))
        return f"As {store} memories, up to {failing} of the queries fail in {these}."
    randoms = {words.rounded_count(row.capacity_random) for row in rows if row.capacity_random}
    beside = f", where random keys give {min(randoms)}" if len(randoms) == 1 else ""
    low, high = (tables.capacity(row, row.capacity) for row in (held[0], held[-1]))
    return (
        f"As {store} memories, {these} would each hold {low} to {high} keys like their own{beside}."
        " Capacity is the M at which interference equals signal."
    )


def _headings(rows: Sequence[Analysis]) -> list[Note]:
    """One for all the tensors of which the same is said."""
    alike: dict[Note, list[Analysis]] = {}
    for row in rows:
        alike.setdefault(_heading(row, ""), []).append(row)
    if len(alike) == 1:
        return [_heading(rows[0], f"Each {_noun(rows)}")]
    return [
        _heading(first, tables.place(first) + (f" and {len(more):,} more" if more else ""))
        for first, *more in alike.values()
    ]


def _of_many(rows: Sequence[Analysis]) -> Report:
    """One store, on each layer, expert or head."""
    differing = _differing(rows)
    picks = " ".join(f"{flag(name)} {_PICKS[name]}" for name in differing) or "--tensor NAME"
    has_chart = any(row.capacity for row in rows) and differing in (["layer"], ["head"])
    return [
        [Note(_opening(rows), BOLD), Note(_duplicates_note(rows), WARNING)],
        _headings(rows),
        [tables.overview(rows)],
        [_unsure(rows)],
        [gates.growth_table({printable(row.tensor): row for row in rows}, "tensor")],
        [chart(rows)] if has_chart else [],
        [Note(f"Add {picks} for one in full, or -s STORE for another store.", DIM)],
    ]


def report(rows: Sequence[Analysis]) -> Report:
    if len(by_tensor(rows)) == 1:
        return _of_one(rows)
    stores = dict.fromkeys(row.store for row in rows)
    each = ([row for row in rows if row.store == store] for store in stores)
    return [section for own in each for section in _of_many(own)]


def of_worst(rows: Sequence[WorstKey]) -> Report:
    sections: Report = []
    for _, group in itertools.groupby(rows, key=lambda row: id(row.analysis)):
        listed = list(group)
        whole = listed[0].analysis
        failing = round(whole.failed_share * whole.queries)
        noun = ("sampled " if whole.sampled else "") + ("queries" if whole.real_queries else "keys")
        opening = (
            f"As {whole.store} memories, {failing:,} of {whole.queries:,} {noun} fail. These"
            f" are the worst {len(listed):,}, each with its strongest rival."
        )
        sections.append([Note(opening, BOLD), _heading(whole, printable(whole.tensor))])
        sections.append([tables.of_worst(listed)])
    return sections


def fate(row: WorstKey) -> str:
    def named(number: int, label: str | None) -> str:
        return f"{number} {quoted(label, 80)}" if label else str(number)

    said = f"Row {named(row.row, row.label)} {'fails' if row.ratio >= 1 else 'is recalled'}"
    if row.rival is None:
        return f"{said}."
    return f"{said}; its rival is {named(row.rival, row.rival_label)}."


PLOTS = {Analysis: chart, WorstKey: worst_chart, KeyGeometry: lambda rows: cosine_chart(rows[0])}
