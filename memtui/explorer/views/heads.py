"""A real model's attention heads: a map of them all, and one up close."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from rich.cells import cell_len, set_cell_size

import memtui_kernels
from memtui.commands.heads import Head, report
from memtui.commands.heads.one_head import NEAR, HeadDetail, Query
from memtui.core import words
from memtui.core.chart import Mark, RecallBars, Series, theory_key
from memtui.core.words import ACCENT, BOLD, DIM, TARGET, WARNING, Cell
from memtui.draw import terminal
from memtui.draw.json_csv import as_dicts
from memtui.draw.pen import Line, Pen, fit, length, side_by_side
from memtui.errors import printable
from memtui.explorer.jobs import Job
from memtui.explorer.snapshot import (
    UPDATING,
    Pane,
    Snapshot,
    chart_pane,
    inset,
    loading_pane,
    waiting_pane,
)
from memtui.explorer.state import State
from memtui.explorer.views import ModelView, heads_focus
from memtui.explorer.views.heads_focus import Focus, Load, focus_of
from memtui.sources.captures import Capture

_THEORY_POINTS = 12
_WIDEST_TOKEN = 18
_INVITATION = (
    "Attention is a memory: each head stores the earlier tokens, and some heads recall what came"
    " next last time. To see which of a real model's do, and how cleanly, start memtui with one:"
)
_EXAMPLES = (
    "memtui --model hf:distilbert/distilgpt2",
    "memtui --model FOLDER --text FILE",
    "memtui --model CAPTURE",
)
_NEEDS = (
    "Running a model needs the models extra. A capture, which 'memtui heads SOURCE --save FILE'"
    " writes, needs nothing."
)
_EXPLANATION = {
    "The question": (
        "A query is a token that has come once before, and its target is the token that followed"
        " it then. The probe is a run of random tokens, twice. A head recalls if its median of"
        f" interference / signal is under 1. {report.OTHER_WORK}"
    ),
    "Weights": (
        "The model's own, from the first token to the query. With more tokens than columns, a bar"
        " is the largest of its tokens, and the target has a column to itself. The strongest are"
        " named below, with their positions."
    ),
    "Interference": (
        f"Every token but the target counts for one row. Near is within {NEAR} tokens, and"
        " the query is near itself. A row's ratio is the length of its part of the output over"
        " the signal; the parts are vectors, so they need not add up. The first token often takes"
        " much weight and does little harm, because its value is short. The last column is the"
        " median of that ratio over the head's queries."
    ),
    "Against tokens": (
        "A model is run on one probe of each length. A capture cannot be run again, so its queries"
        " are grouped by how many tokens they see. The line is not a measurement: it is the theory"
        " for softmax on random unit keys of this head's size, at β = √d_k."
    ),
}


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
        mark, style = ("▸ ", TARGET) if position == query.target else ("", "")
        token = _token(pen, capture, position, room)
        weight = words.number(float(query.weights[position]))
        rows.append([(f"{mark}{position:,}", style or DIM), (token, style), (weight, style)])
    lines = pen.table(["", "<", ""], rows)[1:]
    cells, top = max(width - length(lines[0]) - 1, 0), float(query.weights.max()) or 1
    for line, position in zip(lines, ranked, strict=True):
        whole, eighths = divmod(round(8 * cells * float(query.weights[position]) / top), 8)
        bar = "█" * whole + ("" if pen.ascii else " ▏▎▍▌▋▊▉"[eighths].strip())
        line += pen.line(" ", (bar, TARGET if position == query.target else ACCENT))
    return lines


def _weights(
    pen: Pen, capture: Capture, query: Query, chart: RecallBars, width: int, height: int
) -> list[Line]:
    lines = [_question(pen, capture, query, width)]
    if height >= 6:
        lines += terminal.chart(pen, chart, width, (height + 1) // 2 if height >= 13 else 2)
    return lines + _strongest(pen, capture, query, width, max(height - len(lines), 1))


def _best_heads(pen: Pen, rows: Sequence[Head], picked: Head, width: int) -> list[Line]:
    cells: list[list[Cell]] = []
    for row in rows:
        style = TARGET if row is picked else "" if row.recalls else DIM
        name = f"▸ {report.name(row)}" if row is picked else report.name(row)
        median, fails = words.number(row.ratio_median), words.percent(row.failed_share)
        cells.append([(text, style) for text in (name, median, f"{row.weight:.2f}", fails)])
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


def _map_pane(now: Snapshot, focus: Focus) -> Pane:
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


def _query_panes(now: Snapshot, focus: Focus) -> list[Pane]:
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
            standing = "typical" if focus.index == detail.typical else f"{rank:,} worse"
            caption.append((f"  {standing if rank else 'the worst'}", DIM))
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


def _curve_pane(now: Snapshot, focus: Focus) -> Pane:
    row, is_model = focus.row, focus.loaded.source.is_model
    jobs = focus.probes
    title = "Median ratio against tokens" if is_model else "Median ratio against tokens seen"
    if left := sum(not now.outcome(job).done for job in jobs):
        title += f", {left} more coming"
    if focus.detail is None:
        return waiting_pane(now, title, focus.detailing)

    measured = [(point.tokens, point.ratio_median) for point in focus.curve(now)]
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
    theory = [(x, focus.theory(x)) for x in along]
    pane = chart_pane(now, report.against_tokens(title, [series], theory, marks=marks, key=key))
    refusal = now.refusal(*jobs)

    def body(width: int, height: int) -> list[Line]:
        note = now.pen.wrap(refusal, width, WARNING)[: max(height - 5, 0)]
        return [*pane.body(width, height - len(note)), *note]

    return replace(pane, body=body)


def _without_heads(now: Snapshot) -> Pane:
    pen, model, title = now.pen, now.state.model, "The heads of a real model"

    def invitation(width: int, _: int) -> list[Line]:
        examples = [pen.line((f"  {example}", ACCENT)) for example in _EXAMPLES]
        return [[], *pen.wrap(_INVITATION, width), [], *examples, [], *pen.wrap(_NEEDS, width, DIM)]

    if model is None:
        return Pane(title, invitation)
    if (loaded := now.value(Load(model))) is None:
        stage = "Opening"
    elif memtui_kernels.compiling.is_set():
        stage = "Compiling kernels for this CPU, once, to measure"
    else:
        stage = "Measuring the heads of" if loaded.capture else "Loading and running"
    return loading_pane(now, title, Load(model), f"{stage} {printable(model.source)}")


def _opening(now: Snapshot, focus: Focus, width: int, height: int) -> list[Line]:
    pen, row = now.pen, focus.row
    so_far = "" if now.are_done(Load(focus.model)) else "So far: "
    lines = pen.wrap(so_far + report.summary(focus.loaded.rows), width, BOLD)
    if height >= 22:
        evidence = pen.wrap(report.evidence(row.run, is_brief=True), width, DIM)
        lines += evidence[: 1 if height < 30 else 3]
    if focus.complaint:
        return lines + pen.wrap(focus.complaint, width, WARNING)[:2]
    return lines + pen.flow(report.at_a_glance(row), width)[:1]


class HeadsView(ModelView):
    summary = "a real model's attention heads, with --model SOURCE"
    explanation = "Heads: attention as a memory", _EXPLANATION
    bindings = heads_focus.BINDINGS

    def uses(self, state: State, name: str) -> bool:
        return state.model is not None and name in ("seed", "threads")

    def rows(self, state: State) -> list[str]:
        return []

    def jobs(self, state: State) -> list[Job]:
        return [Load(state.model)] if state.model else []

    def later_jobs(self, now: Snapshot) -> list[Job]:
        if (focus := focus_of(now)) is None:
            return []
        first = filter(None, [focus.check, focus.asking, focus.detailing])
        # Until the map is whole, probes would go before it, since they have no result at all.
        may_probe = now.are_done(Load(focus.model)) and not (focus.check or focus.complaint)
        return [*first, *(focus.probes if may_probe else [])]

    def refusal(self, now: Snapshot) -> str:
        focus = focus_of(now)
        return focus.complaint if focus else super().refusal(now)

    def data(self, now: Snapshot) -> list[dict[str, Any]]:
        loaded = next(map(now.value, self.jobs(now.state)), None)
        return as_dicts(loaded.rows if loaded else ())

    def details(self, now: Snapshot) -> dict[str, Any]:
        if (focus := focus_of(now)) is None:
            return {}
        picked: dict[str, Any] = {"layer": focus.row.layer, "head": focus.row.head}
        picked["curve"] = focus.curve(now)
        if focus.asking and (query := now.value(focus.asking)):
            picked |= {"query": focus.asking.index + 1, **vars(query)}
            picked["weights"] = query.weights.tolist()
        return {"runs": [focus.row.run.as_dict()], "picked": picked}

    def panes(self, now: Snapshot) -> list[Pane]:
        if (focus := focus_of(now)) is None:
            return [_without_heads(now)]
        return [_map_pane(now, focus), *_query_panes(now, focus), _curve_pane(now, focus)]

    def draw(self, now: Snapshot, width: int, height: int) -> list[Line]:
        pen, focus = now.pen, focus_of(now)
        if focus is None:
            return _without_heads(now).draw(pen, width, height)
        opening = inset(_opening(now, focus, width - 2, height))
        chart, weights, origins, curve = self.panes(now)
        room = height - len(opening)
        left = 30 if width < 72 else 36 if width < 110 else 46
        left = max(left, min(focus.loaded.rows[-1].head + 9, width // 2))
        table = 8 if focus.detail and focus.detail.has_sink else 7
        lower = max(7, room * 9 // 19 if room < 24 else room * 2 // 5)
        return opening + side_by_side(
            chart.draw(pen, left, room - table) + origins.draw(pen, left, table),
            weights.draw(pen, width - left, room - lower) + curve.draw(pen, width - left, lower),
        )
