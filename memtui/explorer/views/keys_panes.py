"""The Keys view's panes on the worst rows, and on what was read."""

from collections.abc import Sequence

from memtui.errors import InputError, printable, quoted
from memtui.explorer.jobs import MOST_WORST, Worst
from memtui.explorer.snapshot import Pane, Snapshot
from memtui.explorer.state import State
from memtui.render import keys, words
from memtui.render.pen import BOLD, DIM, WARNING, Line
from memtui.results import WorstKey

_MOST_NOTES = 4  # lines, unless the pane is zoomed


def next_worst(now: Snapshot, direction: int) -> State:
    """Before the first row come the cosines again."""
    job = Worst.of(now.state.settings)
    last = len(now.value(job) or ()) or min(MOST_WORST, job.settings.memories)
    return now.state.but(worst=max(0, min(min(now.state.worst, last) + direction, last)))


def next_set(state: State, direction: int) -> State:
    if state.shelf is None or len(state.shelf.sets) < 2:
        raise InputError("there is one set of keys; --keys MODEL has one for each layer.")
    return state.but(wanted_set=(state.wanted_set + direction) % len(state.shelf.sets))


def _sentence(row: WorstKey) -> str:
    def named(number: int, label: str | None) -> str:
        return f"{number}" + (f" {quoted(label, 80)}" if label else "")

    said = f"Row {named(row.row, row.label)} {'fails' if row.ratio >= 1 else 'is recalled'}"
    return said + (
        "." if row.rival is None else f"; its rival is {named(row.rival, row.rival_label)}."
    )


def worst_pane(now: Snapshot) -> Pane:
    pen, job = now.pen, Worst.of(now.state.settings)
    rows: Sequence[WorstKey] = now.value(job) or ()
    picked = min(now.state.worst, len(rows)) - 1

    def body(width: int, height: int) -> list[Line]:
        if not rows:
            return now.waiting(job, width, height)
        said = pen.wrap(_sentence(rows[picked]), width, BOLD)[: max(height - 3, 0)]
        room = max(height - 1 - len(said), 1)
        first = max(0, min(picked - room // 2, len(rows) - room))
        return said + keys.worst_table(pen, rows[first : first + room], width, picked - first)

    place = f": {picked + 1} of {len(rows)}" * bool(rows)
    is_sampled = bool(rows) and rows[0].analysis.sampled
    among = f"of {rows[0].analysis.queries:,} sampled; " if is_sampled else ""
    title = f"The worst rows in {job.settings.store.name}{place}"
    return Pane(title, body, [(f"{among}w next, W back", DIM)])


def reading_pane(now: Snapshot, width: int) -> Pane | None:
    """What the reader assumed or left out, if anything."""
    read = now.state.settings.recipe.keys
    if read is None or not (notes := words.left_out(read.dropped_rows, read.notes)):
        return None
    text = "; ".join(notes) + "."
    rows = len(now.pen.wrap(text, width))
    more = [("z zooms to the rest", DIM)] * (rows > _MOST_NOTES and not now.state.zoom)
    return Pane(
        f"Reading {printable(read.name)}",
        lambda width, _: now.pen.wrap(text, width),
        more,
        min(rows, _MOST_NOTES),
    )


def loading_pane(now: Snapshot) -> Pane:
    job = now.state.loading
    assert job
    outcome, name = now.outcome(job), job.shelf.name(job.index)

    def body(width: int, _: int) -> list[Line]:
        if outcome.refusal:
            return [[], *now.pen.wrap(outcome.refusal, width, WARNING)]
        share = f" {outcome.share:.0%}" * bool(outcome.share)
        return [[], *now.pen.wrap(f"Loading {name}…{share}", width, BOLD)]

    return Pane(f"The keys of {name}", body)
