"""`memtui analyze`: a user's keys."""

import itertools
from collections.abc import Sequence

from memtui import api
from memtui.cli.output import Screen, gate, settings_of, take_max_ratio, write_data, write_text
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.errors import printable
from memtui.experiments.grids import grid
from memtui.experiments.settings import OPTIONS
from memtui.problems import formats
from memtui.problems.formats.checkpoints import WRONG_WAY_ROUND
from memtui.problems.formats.tensor import describe_shape
from memtui.render import bars, curves, export, keys, words
from memtui.render.pen import BOLD, DIM, WARNING, Line, fit, side_by_side
from memtui.results import Analysis
from memtui.stores import ANALYSED

_TABLE_NOTE = (
    "The ratio is pooled over all queries, so a few near twins can carry it; the median is the"
    " typical query. Both are expected over random values. Capacity extrapolates to more keys like"
    " these; 'random keys' is theory."
)


def _heading(screen: Screen, row: Analysis, name: str) -> list[Line]:
    text = (
        f"{name}: M = {row.memories:,} keys of d_k = {row.key_dim:,}, {keys.sampling(row.geometry)}"
    )
    notes = [note for note in row.geometry.notes if note != WRONG_WAY_ROUND]
    return screen.wrap("; ".join([text, *notes]) + ".", DIM)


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
        if row.capacity is None
    )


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
        screen.wrap(keys.summary(rows), BOLD),
        _heading(screen, rows[0], printable(geometry.tensor)),
        keys.store_table(pen, rows),
        screen.wrap(_TABLE_NOTE + _missing_note(rows), DIM) + _flag_note(screen, rows),
        keys.gain_table(pen, rows),
        side_by_side([fit(left, 36) for left, _ in padded], [right for _, right in padded]),
        [
            pen.line(
                ("Pairs of keys by cosine", BOLD),
                (f"  {curves.THEORY_SWATCH} theory for random keys", DIM),
            ),
            *bars.cosine_chart(pen, geometry, screen.width - 1, 11),
        ],
    )


def _show_many(screen: Screen, groups: Sequence[Sequence[Analysis]]) -> None:
    mains = [keys.main_row(rows) for rows in groups]
    noun, pick = ("head", "--head") if mains[0].layer is None else ("layer", "--layer")
    held = sorted(row.capacity for row in mains if row.capacity)
    random = mains[0].capacity_random
    beside = "" if random is None else f", where random keys give {words.count(random)}"
    opening = (
        f"As {mains[0].store} memories, these {len(groups)} {noun}s would each hold"
        f" {words.count(held[0])} to {words.count(held[-1])} keys like their own{beside}."
        " Capacity is the M at which interference equals signal."
        if held
        else _missing_note(mains[:1]).strip()
    )
    shapes = {(row.memories, row.key_dim): row for row in reversed(mains)}
    screen.show(
        screen.wrap(opening, BOLD),
        [
            line
            for row in reversed(shapes.values())
            for line in _heading(screen, row, f"Each {noun}")
        ],
        keys.overview_table(screen.pen, mains),
        _flag_note(screen, mains),
        [
            screen.pen.line((f"Capacity by {noun}, {mains[0].store}", BOLD)),
            *keys.overview_chart(screen.pen, mains, screen.width - 1),
        ],
        screen.wrap(f"Add {pick} N for one {noun} in full, or -s STORE for another store.", DIM),
    )


def _list_tensors(request: Request, screen: Screen) -> None:
    tensors = with_progress(screen.pen, lambda _: formats.list_tensors(request.options["source"]))
    rows = [
        {"tensor": t.name, "shape": describe_shape(t.shape).replace(" × ", "x"), "dtype": t.dtype}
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
    screen, limit, options = Screen(request), take_max_ratio(request), request.options
    if options.get("list"):
        _list_tensors(request, screen)
        return 0
    points = grid(
        {"store": ANALYSED} | {name: options[name] for name in options if name in OPTIONS}
    )
    in_use = settings_of(request, points)
    rows = with_progress(screen.pen, lambda progress: api.analyze(**options, progress=progress))
    groups = [list(group) for _, group in itertools.groupby(rows, key=lambda row: row.tensor)]
    if request.form != "text":
        in_use["store"] = [row.store for row in groups[0]]
        write_data(request, in_use, rows, keys=[group[0].geometry.as_dict() for group in groups])
    elif len(groups) == 1:
        _show_one(screen, rows)
    else:
        _show_many(screen, groups)
    return gate(request, limit, {f"{row.store} on {printable(row.tensor)}": row for row in rows})
