"""`memtui analyze`: a user's keys."""

import itertools
from collections.abc import Sequence

from memtui import api
from memtui.cli import gates
from memtui.cli.output import Screen, say, settings_of, write_data, write_figure, write_text
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.errors import printable
from memtui.experiments.grids import grid
from memtui.experiments.settings import OPTIONS
from memtui.options.declaring import flag
from memtui.render import bars, curves, export, keys, words
from memtui.render.pen import BOLD, DIM, WARNING, Line, fit, plain, side_by_side
from memtui.results import Analysis, WorstKey
from memtui.sources import selection
from memtui.sources.checkpoints import WRONG_WAY_ROUND
from memtui.sources.files.tensor import describe_shape
from memtui.stores import ANALYSED, NEAREST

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


def _heading(screen: Screen, row: Analysis, name: str) -> list[Line]:
    text = f"{name}: M = {row.memories:,} keys of d_k = {row.key_dim:,}, {keys.sampling(row)}"
    notes = [note for note in row.geometry.notes if note != WRONG_WAY_ROUND]
    return screen.wrap("; ".join([text, *words.left_out(row.dropped_rows, notes)]) + ".", DIM)


def _name(row: Analysis) -> str:
    return f"{row.store} on {printable(row.tensor)}"


def _by_tensor(rows: Sequence[Analysis]) -> list[list[Analysis]]:
    return [list(group) for _, group in itertools.groupby(rows, key=lambda row: id(row.geometry))]


def _flag_note(screen: Screen, rows: Sequence[Analysis]) -> list[Line]:
    flagged = any(row.undersampled for row in rows)
    return (
        screen.wrap(
            "! One sampled query carries much of this ratio, so it is unsure; --exact settles it.",
            WARNING,
        )
        if flagged
        else []
    )


def _missing_note(rows: Sequence[Analysis]) -> str:
    return "".join(
        f" {row.store}'s capacity cannot be extrapolated here; measure it with 'memtui capacity"
        " --keys'."
        for row in rows
        if row.capacity is None and row.store != NEAREST.name
    )


def _may_be_for_search(row: Analysis) -> bool:
    return row.layer is None and not row.real_queries and row.geometry.mean_cosine > 0.05


def _show_one(screen: Screen, rows: Sequence[Analysis]) -> None:
    pen, geometry = screen.pen, rows[0].geometry
    facts = [
        pen.line(("The keys", BOLD)),
        *(pen.apart(name, value, 28) for name, value in keys.facts(geometry)),
    ]
    pairs = [pen.line(("Most confusable pairs", BOLD)), *keys.pair_table(pen, geometry, 5)]
    padded = list(itertools.zip_longest(facts, pairs, fillvalue=Line()))
    screen.show(
        screen.wrap(f"Note: {WRONG_WAY_ROUND}.", WARNING) * (WRONG_WAY_ROUND in geometry.notes),
        screen.wrap(keys.summary(rows), BOLD)
        + screen.wrap(_SEARCH_HINT * _may_be_for_search(rows[0]), DIM)
        + screen.wrap(keys.duplicates_note(rows), WARNING),
        _heading(screen, rows[0], printable(geometry.tensor)),
        keys.store_table(pen, rows),
        screen.wrap(_TABLE_NOTE + _missing_note(rows), DIM) + _flag_note(screen, rows),
        keys.change_table(pen, {row.store: row for row in rows}, "store"),
        keys.gain_table(pen, rows),
        side_by_side([fit(left, 36) for left, _ in padded], [right for _, right in padded]),
        [
            pen.line(
                ("Pairs of keys by cosine", BOLD),
                (f"  {curves.THEORY_SWATCH} theory for random keys", DIM),
            ),
            *bars.cosine_chart(pen, geometry, screen.width - 1, 11),
        ],
        screen.wrap(_WORST_HINT * any(0 < row.failed_share < 1 for row in rows), DIM),
    )


def _show_many(screen: Screen, rows: Sequence[Analysis]) -> None:
    """One store, on each layer, expert or head."""
    store, pen = rows[0].store, screen.pen
    differing = [name for name in _PICKS if len({getattr(row, name) for row in rows}) > 1]
    noun = "head" if rows[0].layer is None else "layer" if differing == ["layer"] else "MLP"
    picks = " ".join(f"{flag(name)} {_PICKS[name]}" for name in differing) or "--tensor NAME"
    held = sorted((row for row in rows if row.capacity), key=lambda row: row.capacity or 0)
    failing = words.percent(max(row.failed_share for row in rows))
    opening = (
        f"As {store} memories, up to {failing} of the queries fail in these {len(rows)} {noun}s."
    )
    if held:
        randoms = {words.known(row.capacity_random) for row in rows if row.capacity_random}
        beside = f", where random keys give {min(randoms)}" if len(randoms) == 1 else ""
        low, high = (keys.capacity(row, row.capacity) for row in (held[0], held[-1]))
        opening = (
            f"As {store} memories, these {len(rows)} {noun}s would each hold {low} to {high} keys"
            f" like their own{beside}. Capacity is the M at which interference equals signal."
        )
    alike: dict[str, list[Analysis]] = {}
    for row in rows:
        alike.setdefault(plain(_heading(screen, row, "")), []).append(row)
    headings = [
        _heading(screen, group[0], f"Each {noun}" if len(alike) == 1 else _listed(group))
        for group in alike.values()
    ]
    title = pen.line((f"Capacity by {noun}, {store}", BOLD))
    has_chart = held and differing in (["layer"], ["head"])
    screen.show(
        screen.wrap(opening, BOLD) + screen.wrap(keys.duplicates_note(rows), WARNING),
        [line for heading in headings for line in heading],
        keys.overview_table(pen, rows, screen.width - 1),
        _flag_note(screen, rows),
        keys.change_table(pen, {printable(row.tensor): row for row in rows}, "tensor"),
        [title, *keys.overview_chart(pen, rows, screen.width - 1)] if has_chart else [],
        screen.wrap(f"Add {picks} for one in full, or -s STORE for another store.", DIM),
    )


def _listed(rows: Sequence[Analysis]) -> str:
    return keys.place(rows[0]) + f" and {len(rows) - 1:,} more" * (len(rows) > 1)


def _show_worst(screen: Screen, rows: Sequence[WorstKey]) -> None:
    blocks = []
    for _, group in itertools.groupby(rows, key=lambda row: id(row.analysis)):
        listed = list(group)
        analysis = listed[0].analysis
        failing = round(analysis.failed_share * analysis.queries)
        noun = ("sampled " * analysis.sampled) + ("queries" if analysis.real_queries else "keys")
        opening = (
            f"As {analysis.store} memories, {failing:,} of {analysis.queries:,} {noun} fail. These"
            f" are the worst {len(listed):,}, each with its strongest rival."
        )
        blocks += [
            screen.wrap(opening, BOLD) + _heading(screen, analysis, printable(analysis.tensor)),
            keys.worst_table(screen.pen, listed, screen.width - 1),
        ]
    screen.show(*blocks)


def _show(screen: Screen, rows: Sequence[Analysis], by_name: bool) -> list[Analysis]:
    """Returns the rows that were shown: of many tensors, one store's, unless they were named."""
    groups = _by_tensor(rows)
    if len(groups) == 1:
        _show_one(screen, rows)
        return list(rows)
    stores = dict.fromkeys(row.store for row in (rows if by_name else [keys.main_row(groups[0])]))
    for index, store in enumerate(stores):
        if index:
            print()
        _show_many(screen, [row for row in rows if row.store == store])
    return [row for row in rows if row.store in stores]


def _list_tensors(request: Request, screen: Screen) -> None:
    asked = map(request.options.get, ("source", "column", "key_axis"))
    tensors = with_progress(screen.pen, lambda _: selection.list_tensors(*asked))
    rows = [
        {
            "tensor": t.name,
            "shape": describe_shape(t.shape).replace(" × ", "x"),
            "dtype": t.stored_as or t.dtype,
        }
        for t in tensors
    ]
    if request.form == "text":
        screen.show(
            screen.pen.table(
                ["<tensor", "shape", "<dtype"],
                [[printable(cell) for cell in row.values()] for row in rows],
            )
        )
    else:
        write_text(
            request,
            (
                export.to_json(request.options, rows)
                if request.form == "json"
                else export.to_csv(rows)
            ),
        )


def run(request: Request) -> int:
    screen, options = Screen(request), request.options
    limit, max_growth = gates.take_limit(request, "max_ratio"), gates.take_max_growth(request)
    if options.get("list"):
        _list_tensors(request, screen)
        return 0
    usual = [*ANALYSED, *[NEAREST.name] * bool({"query_file", "query_tensor"} & options.keys())]
    points = grid({"store": usual} | {name: options[name] for name in options if name in OPTIONS})
    in_use = settings_of(request, points)
    found: Sequence[Analysis | WorstKey] = with_progress(
        screen.pen, lambda progress: api.analyze(**options, progress=progress)
    )
    worst = [row for row in found if isinstance(row, WorstKey)]
    every = (row.analysis if isinstance(row, WorstKey) else row for row in found)
    rows = list({id(row): row for row in every}.values())
    if request.form != "text":
        geometries = [group[0].geometry for group in _by_tensor(rows)]
        if "store" not in options:
            in_use["store"] = list(dict.fromkeys(row.store for row in rows))
        elif isinstance(in_use["store"], str):
            in_use["store"] = [in_use["store"]]
        write_data(request, in_use, found, keys=[each.as_dict() for each in geometries])
        if request.form == "csv":
            say(request, map(keys.reading, _by_tensor(rows)))
    elif worst:
        _show_worst(screen, worst)
    else:
        rows = _show(screen, rows, "store" in options)
    write_figure(request, worst or rows)
    named = {_name(row): row for row in rows}
    return gates.status(request, gates.too_high(limit, named) + gates.grown(max_growth, named))
