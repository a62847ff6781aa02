"""Which heads survive which swap: a sentence for each, a table, and the ladder."""

import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from statistics import geometric_mean
from typing import Any

from memtui.commands.heads import Head, head_report
from memtui.commands.heads.head_report import MEDIAN, name
from memtui.core import words
from memtui.core.chart import Bars, Chart, Point, Series
from memtui.core.report import Note, Report, Table
from memtui.core.words import BOLD, DIM, GOOD, Cell
from memtui.stores import LADDER, STORES

UNTRAINED = (
    "These keys were trained for softmax, so this is what a swap without training would do, not"
    " what that store could learn."
)
SHIFTED = (
    "Softmax ignores a shift of all its scores and the other stores do not, so centring the keys"
    " can help one and hurt another."
)
SMALL_ERROR = 0.1
_MOST_HEADS = 5  # in a table
_BEST_KNOWN = ("softmax", "outer", "relu2", "relu3")
_ERRORS = (
    "Error is how far the output moves, over its length, on these queries alone and with each layer"
    " given its true input; 'memtui cache' measures a model's own loss."
)


def _grouped(rows: Iterable[Head], key: Callable[[Head], Hashable]) -> dict[Any, list[Head]]:
    groups: dict[Any, list[Head]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def by_swap(rows: Iterable[Head]) -> dict[str, list[Head]]:
    return _grouped(rows, lambda row: row.swap)


def _level(ratio: float) -> str:
    if ratio == math.inf:
        return "with no signal at all"
    return f"at {words.number(ratio, 2)} {'of' if ratio < 1 else 'times'} the signal"


def survival(rows: Sequence[Head]) -> str:
    """Of one swap, on one input."""
    if not rows[0].is_swapped:
        return f"As trained, {head_report.summary(rows)[0].lower()}{head_report.summary(rows)[1:]}"
    did = [row for row in rows if row.recalled]
    still, new = (sum(row.recalls for row in rows if row.recalled == was) for was in (True, False))
    if len(rows) == 1:
        verbs = (
            ("no longer recalls", "still recalls") if did else ("does not recall", "now recalls")
        )
        said = f"head {name(rows[0])} {verbs[rows[0].recalls]}, {_level(rows[0].ratio_median)}"
    elif not did:
        said = f"{new:,} of {len(rows):,} heads recall; none did before"
    else:
        count = "all" if still == len(did) else f"{still:,} of the" if still else "none of the"
        said = f"{count} {len(did):,} heads that recall still {'do' if still > 1 else 'does'}"
        if len(did) == 1:
            said = f"the one head that recalls {'still' if still else 'no longer'} does"
        said += f", and {new:,} more {'starts' if new == 1 else 'start'} to" if new else ""
    return f"With {rows[0].swap}, {said}."


def pooled_error(rows: Sequence[Head]) -> float | None:
    """Over these heads' outputs together."""
    if rows[0].error is None:
        return None
    moved = math.hypot(*(row.error * row.output_length for row in rows if row.error))
    length = math.hypot(*(row.output_length for row in rows))
    return moved / length if length else max(row.error or 0 for row in rows)


def _median(row: Head) -> Cell:
    return words.number(row.ratio_median), GOOD if row.recalls else ""


def _best_places(rows: Sequence[Head]) -> list[str]:
    """The model's own best heads, in its typical run."""

    def typical(own: Sequence[Head]) -> float:
        return sorted(row.ratio_median_model for row in own)[len(own) // 2]

    heads = _grouped(rows, name)
    return sorted(heads, key=lambda place: typical(heads[place]))


def _table(rows: Sequence[Head]) -> Table:
    places = _best_places(rows)
    recalling = len({name(row) for row in rows if row.recalled})
    shown, is_one = places[: min(max(recalling, 1), _MOST_HEADS)], len(places) == 1
    cells = []
    for swap, own in by_swap(rows).items():
        heads, error = {name(row): row for row in own}, pooled_error(own)
        line: list[Cell] = [
            swap,
            *(_median(heads[place]) for place in shown),
            words.percent(own[0].failed_share) if is_one else "",
            words.NONE if error is None else words.number(error, 2),
            words.size_in_bytes(max(row.state_bytes for row in own)),
        ]
        cells.append(line)
    if all(row.is_swapped for row in rows):
        before = [(words.number(heads[place].ratio_median_model), DIM) for place in shown]
        cells.insert(0, [("as trained", DIM), *before, "", "", ""])
    title = f"Median interference / signal of {'head' if is_one else 'the best heads'}"
    title += f" {shown[0]}" if is_one else ""
    header = ["<store", *(["median"] if is_one else shown), "fails", "error", "state"]
    return Table(header, cells, title, spare=shown[:0:-1])


def _by_layer(rows: Sequence[Head]) -> Report:
    """Where the swaps that keep the softmax would do little harm."""
    errors = {
        swap: {n: pooled_error(of) or 0 for n, of in _grouped(own, lambda row: row.layer).items()}
        for swap, own in by_swap(rows).items()
        if own[0].is_swapped and own[0].error is not None
    }
    layers = sorted({row.layer for row in rows})
    if not errors or len(set(map(name, rows))) < 2:
        return []
    said = []
    for swap, own in errors.items():
        fit, least = [n for n in layers if own[n] < SMALL_ERROR], min(layers, key=own.__getitem__)
        which = f"Layer{'s' if len(fit) > 1 else ''} {words.listed(fit)}" if fit else "No layer"
        which = "Every layer" if fit == layers and len(fit) > 1 else which
        best = "" if fit else f"; layer {least} has the least, {words.number(own[least], 2)}"
        said.append(f"{which} could take {swap} with an error under {SMALL_ERROR:g}{best}.")
    cells: list[list[Cell]] = [
        [
            str(n),
            *(
                (words.number(own[n], 2), GOOD if own[n] < SMALL_ERROR else "")
                for own in errors.values()
            ),
        ]
        for n in layers
    ]
    table = Table(["layer", *errors], cells, "Output error by layer")
    return [[Note(sentence, BOLD) for sentence in said], [table]]


def rung(store: str, points: Sequence[Point]) -> Series:
    """One store's line against tokens. Where lines would tangle, the best known stores' stay."""
    rank = 0 if store not in LADDER else 1 if store in _BEST_KNOWN else 2
    finite = [point for point in points if 0 < point[1] < math.inf]
    landmark = (finite[-1][0], geometric_mean(y for _, y in finite)) if finite else None
    errors = [None] * len(points)  # measured, so a paper marks each
    return Series(store, points, errors, is_joined=True, rank=rank, landmark=landmark)


def by_store(rows: Sequence[Head]) -> Bars:
    """Of one head, on one input."""
    return Bars(
        f"Head {name(rows[0])} under each store",
        "store",
        MEDIAN,
        [row.swap for row in rows],
        [row.ratio_median for row in rows],
        is_log=True,
    )


def _best_head(rows: Sequence[Head]) -> Mapping[str, list[Head]]:
    best = _best_places(rows)[0]
    return by_swap(sorted((row for row in rows if name(row) == best), key=lambda row: row.tokens))


def chart(rows: Sequence[Head]) -> Chart:
    best = _best_head(rows)
    firsts = [own[0] for own in best.values()]
    if len(head_report.by_run(rows)) == 1:
        is_map = len(best) == 1 and len(rows) > 1
        return head_report.head_map(rows) if is_map else by_store(firsts)
    series = [rung(swap, [(r.tokens, r.ratio_median) for r in own]) for swap, own in best.items()]
    title = f"Head {name(firsts[0])}: median interference / signal against tokens"
    sizes = sorted({row.tokens for row in rows})
    key = [[("Lines that would tangle are left to the table.", DIM)]] if len(series) > 1 else []
    return head_report.against_tokens(title, series, sizes, names="on lines", key=key)


def _length_table(rows: Sequence[Head]) -> Table:
    best = _best_head(rows)
    first = next(iter(best.values()))
    cells: list[list[Cell]] = [[swap, *map(_median, own)] for swap, own in best.items()]
    header = ["<store", *(f"{row.tokens:,}" for row in first)]
    return Table(header, cells, f"Head {name(first[0])}'s median, by the tokens in the input")


def _key(rows: Sequence[Head]) -> str:
    said = [f"{head_report.RECALLS}.", *([_ERRORS] if any(row.error for row in rows) else [])]
    said.append(f"State is one head's, for {max(row.memories for row in rows):,} tokens.")
    for store in dict.fromkeys(row.store for row in rows):
        if store in STORES and STORES[store].bytes_to_write(rows[0].key_dim):
            said.append(f"{store}'s leaves out the d_k² numbers that it needs to keep writing.")
    return " ".join(said)


def sections(rows: Sequence[Head]) -> Report:
    runs = head_report.by_run(rows)
    longest, is_curve = runs[-1], len(runs) > 1
    places = _best_places(rows)
    model_first = sorted(by_swap(longest).values(), key=lambda own: own[0].is_swapped)
    return [
        [Note(survival(own), BOLD) for own in model_first],
        [Note(head_report.evidence(longest[0].run), DIM)],
        [_table(longest)],
        *_by_layer(longest),
        [chart(rows)] if is_curve or (len(places) > 1 and len(by_swap(rows)) == 1) else [],
        [_length_table(rows)] if is_curve else [],
        [head_report.growth_table([row for row in longest if name(row) in places[:_MOST_HEADS]])],
        [Note(_key(longest), DIM)],
        [Note(f"{UNTRAINED} {SHIFTED}")],
    ]
