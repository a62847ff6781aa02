"""`memtui heads`: which heads of a real model recall."""

from collections.abc import Sequence

from memtui import api
from memtui.cli import gates
from memtui.cli.output import Screen, write_data, write_figure
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.errors import printable
from memtui.render import head_map, heads, keys, words
from memtui.render.pen import BOLD, DIM, Line
from memtui.results import Head

_FEWEST_SHOWN, _MOST_SHOWN = 5, 12
_TABLE_NOTE = (
    "Each query is a repeated token, and its target the token that followed last time. A head"
    " recalls if its median of interference / signal is under 1; weight is its mean on the target."
)


def _input(screen: Screen, rows: Sequence[Head]) -> list[Line]:
    run = rows[0].run
    said = f"{printable(run.source)} on {run.tokens:,} tokens"
    said += f" ({run.pairs:,} random ones, twice)" if run.pairs else ""
    said += f": {run.queries:,} {'query' if run.queries == 1 else 'queries'}"
    if run.copy_accuracy is not None:
        said += f", of which the model copies {words.percent(run.copy_accuracy)}"
    return screen.wrap("; ".join([said, *map(printable, run.notes)]) + ".", DIM)


def _by_name(rows: Sequence[Head]) -> dict[str, Head]:
    several = len({row.tokens for row in rows}) > 1
    return {f"head {heads.name(row)}" + f" at {row.tokens:,} tokens" * several: row for row in rows}


def _show_one(screen: Screen, rows: Sequence[Head]) -> None:
    pen, width = screen.pen, screen.width - 1
    recalling = sum(row.recalls for row in rows)
    best = heads.best_first(rows)[: min(max(recalling, _FEWEST_SHOWN), _MOST_SHOWN)]
    more = f" {recalling - len(best):,} more recall; --csv has them all." * (recalling > len(best))
    title = pen.line(("Median interference / signal, by layer and head", BOLD))
    screen.show(
        screen.wrap(heads.summary(rows), BOLD) + _input(screen, rows),
        heads.table(pen, best),
        screen.wrap(_TABLE_NOTE + more, DIM),
        keys.change_table(pen, _by_name(best), ""),
        [title, *head_map.head_map(pen, rows, width), *head_map.legend(pen, width)]
        * (len(rows) > 1),
        screen.wrap(heads.OTHER_WORK),
    )


def _show_lengths(screen: Screen, runs: Sequence[Sequence[Head]]) -> None:
    pen, longest = screen.pen, runs[-1]
    opening = f"{heads.where_it_gives_out(runs)} At {longest[0].tokens:,}: {heads.summary(longest)}"
    note = (
        f"{printable(longest[0].run.source)}, on one draw of random tokens at each length."
        " Copied is how often its likeliest next token is right, and heads is how many recall."
        " The best heads"
        " have their median ratios, and the theory is softmax's on as many random keys of"
        f" dimension {longest[0].key_dim}."
    )
    screen.show(
        screen.wrap(opening, BOLD),
        [
            pen.line(("Median interference / signal against tokens", BOLD)),
            *heads.length_chart(pen, runs, screen.width - 1, 14),
        ],
        heads.length_table(pen, runs),
        screen.wrap(" ".join([note, *(f"{printable(n)}." for n in longest[0].run.notes)]), DIM),
        screen.wrap(heads.OTHER_WORK),
    )


def run(request: Request) -> int:
    screen, options, max_growth = Screen(request), request.options, gates.take_max_growth(request)
    rows = with_progress(screen.pen, lambda progress: api.heads(**options, progress=progress))
    runs = heads.by_run(rows)
    if request.form != "text":
        write_data(request, options, rows, runs=[run[0].run.as_dict() for run in runs])
    elif len(runs) == 1:
        _show_one(screen, rows)
    else:
        _show_lengths(screen, runs)
    if request.form == "text" and "save" in options:
        screen.show([[], screen.pen.line(f"Wrote {printable(options['save'])}.")])
    write_figure(request, rows)
    return gates.status(request, gates.grown(max_growth, _by_name(rows)))
