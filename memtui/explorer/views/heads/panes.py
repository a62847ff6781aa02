"""Panes that several views of a head have: one query's weights, and curves against tokens."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from memtui.commands.heads import head_report
from memtui.commands.heads.one_head import Query
from memtui.commands.heads.swaps import Swap, described
from memtui.core import words
from memtui.core.chart import RANDOM_THEORY, Mark, RecallBars, Series, theory_key
from memtui.core.words import ACCENT, BOLD, DIM, TARGET, WARNING, Cell
from memtui.draw import terminal
from memtui.draw.pen import Line, Pen, length
from memtui.errors import printable
from memtui.explorer.snapshot import (
    UPDATING,
    Pane,
    Snapshot,
    chart_pane,
    inviting_pane,
    loading_pane,
    waiting_pane,
)
from memtui.explorer.views.heads.focus import Focus
from memtui.explorer.views.heads.jobs import Load, RankQueries
from memtui.sources.captures.capture import Capture
from memtui_kernels.status import compiling

_THEORY_POINTS = 12
_WIDEST_TOKEN = 18
_INVITATION = (
    "Each head stores the earlier tokens, and some heads recall what came next last time. This view"
    " maps which do, and how cleanly. It takes a model, or a capture that 'memtui heads SOURCE"
    " --save FILE' wrote."
)


def _token(pen: Pen, capture: Capture, position: int, room: int = _WIDEST_TOKEN) -> str:
    if capture.labels is None:
        return f"#{position}" if capture.tokens is None else f"id {capture.tokens[position]}"
    return pen.cut(words.token(capture.labels[position], pen.ascii), room)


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
    sizes = np.abs(query.weights)
    ranked = [int(i) for i in np.argsort(-sizes, kind="stable")[:count] if sizes[i] > 0]
    if query.target not in ranked:
        ranked = [*ranked[: count - 1], query.target]
    room = max(min(_WIDEST_TOKEN, width - 18), 6)
    rows: list[list[Cell]] = []
    for position in ranked:
        mark, style = ("▸ ", TARGET) if position == query.target else ("", "")
        token = _token(pen, capture, position, room)
        weight = words.number(float(query.weights[position]))
        rows.append([(f"{mark}{position:,}", style or DIM), (token, style), (weight, style)])
    lines = pen.table(["", "<", ""], rows)[1:]
    cells, top = max(width - length(lines[0]) - 1, 0), float(sizes.max()) or 1
    for line, position in zip(lines, ranked, strict=True):
        bar = "━" * round(float(sizes[position]) / top * cells)
        line += pen.line(" ", (bar, TARGET if position == query.target else ACCENT))
    return lines


def _weights(
    pen: Pen, capture: Capture, query: Query, chart: RecallBars, width: int, height: int
) -> list[Line]:
    lines = [_question(pen, capture, query, width)]
    if height >= 6:
        lines += terminal.chart(pen, chart, width, max((height + 1) // 2, 6) if height >= 9 else 2)
    return lines + _strongest(pen, capture, query, width, max(height - len(lines), 1))


def weights(focus: Focus) -> Pane:
    now, title = focus.now, "Weights"
    job = focus.asking or focus.up_close(RankQueries)
    query, is_current = now.picture_of(focus.asking, ("query", focus.input.tokens))
    if not (query and focus.input.capture) or now.refusal(job):
        return waiting_pane(now, title, job)
    caption = [UPDATING]
    if is_current and focus.index is not None:
        title = f"Weights of query {focus.index + 1:,} of {focus.queries:,}"
        word, style = words.verdict(query.ratio)
        caption = [(f"ratio {words.number(query.ratio)}", ""), (f" {word}", style)]
        if ratios := focus.ratios:
            rank = ratios.worst_first.index(focus.index)
            standing = "typical" if focus.index == ratios.typical else f"{rank:,} worse"
            caption.append((f"  {standing if rank else 'the worst'}", DIM))
    chart = head_report.query_chart(title, query)
    body = partial(_weights, now.pen, focus.input.capture, query, chart)
    return Pane(title, body, caption, chart=chart if is_current else None)


def theory(focus: Focus) -> Series | None:
    """The picked store's, if it has one."""
    low, high = max(focus.inputs[0].tokens / 1.1, 1), focus.inputs[-1].tokens * 1.1
    along = [low * (high / low) ** (n / _THEORY_POINTS) for n in range(_THEORY_POINTS + 1)]
    line = [(x, y) for x in along if (y := focus.random_keys(focus.swap, x)) is not None]
    return Series(RANDOM_THEORY, theory=line) if line else None


def against_tokens(
    focus: Focus, swaps: Sequence[Swap], title: str, series: Sequence[Series], **more: Any
) -> Pane:
    """It says how many lengths are yet to come, and why any never will."""
    now, jobs = focus.now, [focus.measuring(on, swaps) for on in focus.along]
    title += "" if focus.loaded.source.is_model else " seen"
    if left := sum(not now.outcome(job).done for job in jobs):
        title += f", {left} more coming"
    ticks = [on.tokens for on in focus.inputs]
    pane = chart_pane(now, head_report.against_tokens(title, series, ticks, **more))
    refusal = now.refusal(*jobs)

    def body(width: int, height: int) -> list[Line]:
        note = now.pen.wrap(refusal, width, WARNING)[: max(height - 5, 0)]
        return [*pane.body(width, height - len(note)), *note]

    return replace(pane, body=body)


def curve(focus: Focus, pinned: Sequence[Series] = ()) -> Pane:
    kind = "probes" if focus.loaded.source.is_model else "its queries"
    name = f"head {head_report.name(focus.trained)}, {described(focus.swap.columns)}, {kind}"
    points = [(tokens, row.ratio_median) for tokens, row in focus.curve(focus.swap)]
    name = described(focus.swap.columns) if pinned else name
    series = [*pinned, Series(name, points, marker="●", style=ACCENT, is_picked=bool(pinned))]
    here = [(focus.input.tokens, row.ratio_median) for row in filter(None, [focus.row])]
    marks = [Mark(point, "◉", TARGET, name="this input") for point in here]
    key: list[list[Cell]] = [
        [("●", ACCENT), (" measured", DIM)],
        [("◉", TARGET), (" this M", DIM)],
    ]
    if line := theory(focus):
        series.insert(0, line)
        key.append(theory_key("random-key theory"))
    more = {"marks": marks, "key": key, "has_names": bool(pinned)}
    return against_tokens(focus, [focus.swap], "Median ratio against tokens", series, **more)


def details(focus: Focus) -> dict[str, Any]:
    """For the exported JSON."""
    picked: dict[str, Any] = {"layer": focus.trained.layer, "head": focus.trained.head}
    is_model = focus.loaded.source.is_model
    picked["curve"] = [
        {
            "tokens": tokens,
            "queries": row.queries,
            "ratio_median": row.ratio_median,
            "theory": row.theory if is_model else focus.random_keys(focus.swap, tokens),
        }
        for tokens, row in focus.curve(focus.swap)
    ]
    if focus.asking and (query := focus.now.value(focus.asking)):
        picked |= {"query": focus.asking.index + 1, **vars(query)}
        picked["weights"] = query.weights.tolist()
    return {"runs": [(focus.row or focus.trained).run.as_dict()], "picked": picked}


def without_heads(now: Snapshot) -> Pane:
    model, title = now.state.model, "The heads of a real model"
    if model is None:
        return inviting_pane(now, title, _INVITATION, "memtui --model hf:distilbert/distilgpt2")
    if (loaded := now.value(Load(model))) is None:
        stage = "Opening"
    elif compiling.is_set():
        stage = "Compiling kernels for this CPU, once, to measure"
    else:
        stage = "Measuring the heads of" if loaded.capture else "Loading and running"
    return loading_pane(now, title, Load(model), f"{stage} {printable(model.source)}")
