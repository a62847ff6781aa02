"""The Heads view's four panes: the map, one query's weights, its interference, and the curve."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from rich.cells import cell_len, set_cell_size

from memtui.commands.heads import Head, report
from memtui.commands.heads.answer import random_keys_ratio
from memtui.commands.heads.one_head import HeadDetail, Query
from memtui.core import words
from memtui.core.chart import Mark, Series, Weights, theory_key
from memtui.core.words import ACCENT, BOLD, DIM, TARGET, WARNING, Cell
from memtui.draw import terminal
from memtui.draw.pen import Line, Pen, fit, length
from memtui.explorer.model_jobs import Load, probes
from memtui.explorer.snapshot import UPDATING, Pane, Snapshot, chart_pane, waiting_pane
from memtui.explorer.views.heads_focus import Focus
from memtui.sources.captures import Capture

_THEORY_POINTS = 12
_WIDEST_TOKEN = 18


def _token(pen: Pen, capture: Capture, position: int, room: int = _WIDEST_TOKEN) -> str:
    """Quoted, so that spaces show, with whatever a terminal might act on or mismeasure escaped."""
    if capture.labels is None:
        return f"#{position}" if capture.tokens is None else f"id {capture.tokens[position]}"
    text = (ascii if pen.ascii else repr)(capture.labels[position])
    text = "".join(
        # A mark joins the quote before it, and a variation selector changes its neighbour's width.
        ascii(glyph)[1:-1]
        if unicodedata.category(glyph)[0] == "M" and (index == 1 or "\ufe00" <= glyph <= "\ufe0f")
        else glyph
        for index, glyph in enumerate(text)
    )
    dots = pen.spell("…")
    return text if cell_len(text) <= room else set_cell_size(text, room - len(dots)) + dots


def _question(pen: Pen, capture: Capture, query: Query, width: int) -> Line:
    """The query after as many of the tokens before it as fit, and then its target."""
    room = min(_WIDEST_TOKEN, (width - 11) // 2)
    line = pen.line(
        (_token(pen, capture, query.position, room), BOLD),
        (" → target ", DIM),
        (_token(pen, capture, query.target, room), TARGET),
    )
    for position in reversed(range(max(query.position - 8, 0), query.position)):
        longer = pen.line((_token(pen, capture, position) + " ", DIM)) + line
        if length(longer) > width:
            break
        line = longer
    return line


def _strongest(pen: Pen, capture: Capture, query: Query, width: int, count: int) -> list[Line]:
    """The target is always among them."""
    ranked = [int(i) for i in np.argsort(-query.weights, kind="stable")[:count]]
    ranked = [position for position in ranked if query.weights[position] > 0]
    if query.target not in ranked:
        ranked = [*ranked[: count - 1], query.target]
    room = max(min(_WIDEST_TOKEN, width - 28), 6)
    rows: list[list[Cell]] = []
    for position in ranked:
        style = TARGET if position == query.target else ""
        rows.append(
            [
                (f"▸ {position:,}" if style else f"{position:,}", style or DIM),
                (_token(pen, capture, position, room), style),
                (words.number(float(query.weights[position])), style),
            ]
        )
    lines = pen.table(["", "<", ""], rows)[1:]
    cells, top = max(width - length(lines[0]) - 1, 0), float(query.weights.max()) or 1
    for line, position in zip(lines, ranked, strict=True):
        whole, eighths = divmod(round(8 * cells * float(query.weights[position]) / top), 8)
        bar = "█" * whole + ("" if pen.ascii else " ▏▎▍▌▋▊▉"[eighths].strip())
        line += pen.line(" ", (bar, TARGET if position == query.target else ACCENT))
    return lines


def _weights(
    pen: Pen, capture: Capture, query: Query, chart: Weights, width: int, height: int
) -> list[Line]:
    lines = [_question(pen, capture, query, width)]
    if height >= 6:
        lines += terminal.chart(pen, chart, width, (height + 1) // 2 if height >= 13 else 2)
    return lines + _strongest(pen, capture, query, width, max(height - len(lines), 1))


def _best_heads(pen: Pen, rows: Sequence[Head], picked: Head, width: int) -> list[Line]:
    cells: list[list[Cell]] = []
    for row in rows:
        style = TARGET if row is picked else "" if row.recalls else DIM
        figures = (
            words.number(row.ratio_median),
            f"{row.weight:.2f}",
            words.percent(row.failed_share),
        )
        name = f"▸ {report.name(row)}" if row is picked else report.name(row)
        cells.append([(text, style) for text in (name, *figures)])
    return pen.table(["  best", "median", "weight", "fails"], cells, width)


def _brief(value: float) -> str:
    if value >= 1000:
        return words.short_count(float(f"{value:.2g}"))
    return words.number(value, 2 if value >= 0.01 else 1)


def _origins(pen: Pen, query: Query, detail: HeadDetail, width: int) -> list[Line]:
    """The largest part of each ratio is marked."""

    def ratios(found: Sequence[float]) -> list[Cell]:
        return [(_brief(r), BOLD if r == max(found) > 0 else "") for r in found]

    here, usual = (ratios([each.ratio for each in of.origins]) for of in (query, detail))
    rows: list[list[Cell]] = [
        [origin.name, _brief(origin.weight), *both]
        for origin, *both in zip(query.origins, here, usual, strict=True)
    ]
    if query.sink is not None:
        rows.append(["sink", _brief(round(query.sink, 6)), "0", "0"])
    header: list[Cell] = ["", ("weight", DIM), ("ratio", DIM), ("median", DIM)]
    cell = 7
    names = min(max(width - 3 * cell, 11), 14)
    shown = slice(1, None) if names + 3 * cell <= width else slice(2, None)
    return [
        fit(pen.line(row[0]), names)
        + [part for each in row[shown] for part in pen.apart("", each, cell)]
        for row in [header, *rows]
    ]


class CurvePoint(NamedTuple):
    tokens: float
    queries: int
    ratio_median: float
    theory: float


def _theory(focus: Focus, tokens: float) -> float:
    """Through a window, a longer context adds no memories."""
    window = focus.detail.window if focus.detail else 0
    return random_keys_ratio(round(min(tokens, window or tokens)), focus.row.key_dim)


def curve_points(now: Snapshot, focus: Focus) -> list[CurvePoint]:
    """A model's probes so far or, from a file, its queries in groups by length."""
    if focus.loaded.source.is_model:
        found = [now.value(job) for job in probes(focus.model, focus.loaded)]
        rows = [each[focus.place] for each in found if each] + (
            [focus.row] if focus.row.pairs else []
        )
        return sorted(CurvePoint(r.tokens, r.queries, r.ratio_median, r.theory) for r in rows)
    groups = focus.detail.by_length if focus.detail else ()
    return [CurvePoint(*group, _theory(focus, group.memories)) for group in groups]


def map_pane(now: Snapshot, focus: Focus) -> Pane:
    chart = report.head_map(focus.loaded.rows, focus.place)

    def body(width: int, height: int) -> list[Line]:
        lines = terminal.chart(now.pen, chart, width, height)
        if (room := height - len(lines) - 2) >= 3:
            best = focus.loaded.ranked[:room]
            lines += [[], *_best_heads(now.pen, best, focus.row, width)]
        return lines

    outcome, recalling = now.outcome(Load(focus.model)), "a median under 1 recalls"
    caption = (recalling, DIM) if outcome.done else (f"measuring… {outcome.share:.0%}", WARNING)
    return Pane("Layers down, heads across", body, [caption], chart=chart)


def query_panes(now: Snapshot, focus: Focus) -> list[Pane]:
    pen, job = now.pen, focus.asking or focus.detailing
    query, is_current = now.picture_of(focus.asking, "query")
    detail = focus.detail

    title, caption, sample = "Weights", [UPDATING] if query else [], []
    if is_current and focus.index is not None:
        title = f"Weights of query {focus.index + 1:,} of {focus.row.queries:,}"
        word, style = words.verdict(query.ratio)
        caption = [(f"ratio {words.number(query.ratio)}", ""), (f" {word}", style)]
        if detail:
            rank = detail.worst_first.index(focus.index)
            standing = "the worst" if rank == 0 else f"{rank:,} worse"
            caption.append(
                (f"  {'typical' if rank and focus.index == detail.typical else standing}", DIM)
            )
    if detail:
        share = "all" if detail.sampled == focus.row.queries else "a sample of"
        sample = [(f"median of {share} {detail.sampled:,}", DIM)]
    weights = waiting_pane(now, title, job)
    if query:
        chart = report.query_chart(title, query)
        body = partial(_weights, pen, focus.capture, query, chart)
        weights = Pane(title, body, caption, chart=chart if is_current else None)
    origins = waiting_pane(now, "Interference comes from", job if detail else focus.detailing)
    if is_current and detail:
        origins = replace(origins, body=lambda width, _: _origins(pen, query, detail, width))
    return [weights, replace(origins, caption=sample)]


def curve_pane(now: Snapshot, focus: Focus) -> Pane:
    row, is_model = focus.row, focus.loaded.source.is_model
    jobs = probes(focus.model, focus.loaded)
    title = "Median ratio against tokens" if is_model else "Median ratio against tokens seen"
    if left := sum(not now.outcome(job).done for job in jobs):
        title += f", {left} more coming"
    if focus.detail is None:
        return waiting_pane(now, title, focus.detailing)

    measured = [(point.tokens, point.ratio_median) for point in curve_points(now, focus)]
    name = "probes" if is_model else "its queries"
    key: list[list[Cell]] = [[("●", ACCENT), (f" {name}", DIM)], theory_key("random-key theory")]
    lengths, marks = [x for x, _ in measured] + [2 * job.pairs + 1 for job in jobs], []
    if is_model:
        lengths.append(row.tokens)
        marks.append(Mark((row.tokens, row.ratio_median), "◉", TARGET, name="this input"))
        key.insert(1, [("◉", TARGET), (" this", DIM)])
    low, high = max(min(lengths) / 1.1, 1), max(lengths) * 1.1
    along = [low * (high / low) ** (n / _THEORY_POINTS) for n in range(_THEORY_POINTS + 1)]
    series = Series(f"head {report.name(row)}, {name}", measured, marker="●", style=ACCENT)
    theory = [(x, _theory(focus, x)) for x in along]
    pane = chart_pane(now, report.against_tokens(title, [series], theory, marks=marks, key=key))
    refusal = next(filter(None, (now.outcome(job).refusal for job in jobs)), "")

    def body(width: int, height: int) -> list[Line]:
        note = now.pen.wrap(refusal, width, WARNING)[: max(height - 5, 0)]
        return [*pane.body(width, height - len(note)), *note]

    return replace(pane, body=body)
