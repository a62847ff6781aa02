"""The panes for a table of facts: its lines, one cue's scores, the nearest keys, and the loss."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len

from memtui.commands.facts.table_report import NOTHING
from memtui.core import words
from memtui.core.chart import Axis, Bars, Curves, Series, tight_axis
from memtui.core.rows import Array
from memtui.core.words import ACCENT, BAD, BOLD, DIM, GOOD, Cell
from memtui.draw.bars import strip_of
from memtui.draw.pen import Line, Pen, fit, length, scrolled_to
from memtui.errors import printable
from memtui.experiments.fact_cases import Outcome
from memtui.explorer.layout import Pane, RowTarget
from memtui.explorer.state import State
from memtui.explorer.views.facts.jobs import Asked, TableRecall
from memtui.stores.families import colour_of

_MOST_KEY_CELLS, _MOST_BARS = 8, 12
_COLUMN = 66  # cells. A pane that is twice as wide has two columns of facts


def why_wrong(recalled: TableRecall, outcome: Outcome) -> str:
    if outcome.recalled and outcome.rival_answer == outcome.recalled:
        return f"confused with {outcome.rival}"
    if recalled.case.trained:
        return "not learnt" if recalled.case.may_stop_early else "the margin is too thin"
    return f"crowded out, most by {outcome.rival}" if outcome.rival else "forgotten"


def _line(pen: Pen, recalled: TableRecall, fact: int, is_picked: bool, width: int) -> Line:
    """Return a fact's line: its key's first numbers as a strip of bars, and what was recalled."""
    outcome, key = recalled.outcomes[fact], recalled.draw.key_matrix[fact]
    # The numbers are about ±1/√d_k. The bars stop short of the line above.
    heights = np.clip((key[:_MOST_KEY_CELLS] * len(key) ** 0.5 + 2) / 5, 0, 0.8)
    strip = strip_of(pen, heights), ACCENT if is_picked else words.faint(ACCENT)
    start = pen.line(("▸ " if is_picked else "  ", ACCENT), strip, "  ")
    verdict = ", right" if outcome.correct else f", wrong: {why_wrong(recalled, outcome)}"
    room = max((width - length(start) - min(cell_len(verdict), 32)) // 2 - 2, 10)
    cue, gave = (pen.cut(printable(t), room) for t in (outcome.cue, outcome.recalled or NOTHING))
    answer = (gave, GOOD if outcome.correct else BAD)
    fact_cells = pen.line((cue, BOLD if is_picked else ""), (" → ", DIM), answer)
    if length(start + fact_cells) + cell_len(verdict) > width:  # the words matter more than the key
        start, verdict = start[:1], verdict.replace(" crowded out, most by", " crowded by")
    left = max(width - length(start + fact_cells), 4)
    end: Cell = (pen.cut(printable(verdict), left), DIM if outcome.correct else "red")
    return fit(start + fact_cells + pen.line(end), width)


def rows_needed(count: int, width: int) -> int:
    return -(-count // max(width // _COLUMN, 1))


def fact_list(
    pen: Pen, recalled: TableRecall, picked: int | None, pick: Callable[[int], State]
) -> Pane:
    count = len(recalled.outcomes)

    def body(width: int, height: int) -> list[Line]:
        columns, rows = max(width // _COLUMN, 1), min(rows_needed(count, width), height)
        shown = range(count)[scrolled_to(picked or 0, count, columns * rows)]
        lines = [_line(pen, recalled, n, n == picked, width // columns) for n in shown]
        lines = list(
            map(pen.clickable, lines, (RowTarget(pick, n, picked or 0, count) for n in shown))
        )
        return [[part for line in lines[row::rows] for part in line] for row in range(rows)]

    title = f"Key (bars), cue → recalled value: {count - recalled.wrong:,} of {count:,} right"
    return Pane(title, body)


class _Bar(NamedTuple):
    label: str
    size: float  # from −1 to 1
    style: str


def _bars_pane(pen: Pen, title: str, labels: tuple[str, str], bars: Sequence[_Bar]) -> Pane:
    """Return a pane of horizontal bars, longest first. A cut list still has every styled bar."""

    def body(width: int, height: int) -> list[Line]:
        kept = sorted(bars, key=lambda bar: bar.style == DIM)[: max(height, 0)]
        names = {bar: pen.cut(printable(bar.label), width * 2 // 5) for bar in kept}
        widest, lines = max(map(cell_len, names.values()), default=0), []
        for bar in (bar for bar in bars if bar in names):
            name = fit(pen.line((names[bar], "" if bar.style == DIM else bar.style)), widest)
            size = round(max(bar.size, 0) * (width - widest - 7))
            lines.append(name + pen.line(f" {bar.size:5.2f} ", ("━" * size, bar.style)))
        return lines

    chart = Bars(title, *labels, [bar.label for bar in bars], [bar.size for bar in bars])
    return Pane(title, body, chart=chart)


def _largest(sizes: Array, also: int | None = None) -> list[int]:
    best = np.argsort(-sizes, kind="stable")[:_MOST_BARS].tolist()
    return best if also is None or also in best else [*best[:-1], also]


def scores(pen: Pen, recalled: TableRecall, cue: str, asked: Asked, fact: int | None) -> Pane:
    """Return the best answers' scores for a cue. `fact` is its index, if it is a stored cue."""
    draw, sizes = recalled.draw, recalled.draw.answer_vectors @ asked.output
    own = None if fact is None else int(draw.labels[fact])
    best, *_ = shown = _largest(sizes, own)
    styles = {best: ACCENT} if own is None else {best: BAD, own: GOOD}
    bars = [_Bar(draw.answers[n], float(sizes[n]), styles.get(n, DIM)) for n in shown]
    pane = _bars_pane(
        pen, f"Scores for {printable(cue)}", ("answer", "cosine with the output"), bars
    )
    said = "not a stored cue" if own is None else f"should be {printable(draw.answers[own])}"
    return pane.captioned((said, DIM)) if own != best else pane


def nearest_keys(pen: Pen, recalled: TableRecall, cue: str, asked: Asked, fact: int | None) -> Pane:
    sizes = recalled.draw.key_matrix @ asked.key
    bars = [
        _Bar(recalled.draw.cues[n], float(sizes[n]), ACCENT if n == fact else DIM)
        for n in _largest(sizes)
    ]
    return _bars_pane(pen, f"Keys like that of {printable(cue)}", ("cue", "cosine"), bars)


def loss_chart(losses: Sequence[float], store: str) -> Curves:
    last = len(losses) - 1
    steps = sorted({*range(0, last, last // 100 + 1), last})
    end = max(last, 10)
    x = Axis("step", 0, end, [(n, f"{n:,}") for n in (0, end, end // 2)], is_log=False)
    points = [(step, max(losses[step], 1e-6)) for step in steps]
    y = tight_axis("loss, in nats", [loss for _, loss in points] + [losses[0] / 3])
    series = Series(
        "loss", points, style=colour_of(store), is_joined=True, marker="" if last else "●"
    )
    return Curves(f"Loss at step {last:,}: {words.number(losses[-1], 2)}", x, y, [series])
