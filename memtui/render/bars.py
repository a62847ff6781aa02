"""Bar charts: one recall's weights, and a histogram of cosines."""

import math
from collections.abc import Sequence

import numpy as np

from memtui.render import words
from memtui.render.pen import ACCENT, BOLD, DIM, TARGET, Line, Pen
from memtui.render.plot import DOTS, Mark, Plot
from memtui.results import KeyGeometry, Profile
from memtui.stores import cosines

_RISING, _HANGING = "▁▂▃▄▅▆▇", "▔▔▀▀▀██"  # one to seven eighths of a cell; few glyphs hang
TOKEN_MARGIN = 6


def _draw_bars(plot: Plot, bars: Sequence[tuple[int, float]], base: int, style: str) -> None:
    """(column, signed height in rows) from the line under row `base`, to an eighth of a row."""
    for sign, first, glyphs in ((1, base, _RISING), (-1, base - 1, _HANGING)):
        room = 8 * (plot.height - base if sign > 0 else base)
        bodies, caps = [], []
        for column, height in bars:
            if height * sign > 0 and room:
                whole, eighths = divmod(min(max(round(abs(height) * 8), 1), room), 8)
                if whole:
                    bodies.append((column, first + sign * (whole - 1)))
                if eighths:
                    caps.append((column, first + sign * whole, glyphs[eighths - 1]))
        if bodies:
            columns, rows = zip(*bodies, strict=True)
            plot.draw(Mark(columns, rows, "█", style, filled_to=base))
        if caps:
            columns, rows, markers = zip(*caps, strict=True)
            plot.draw(Mark(columns, rows, markers, style))


def _shares(items: int, parts: int) -> list[slice]:
    """`items` dealt into `parts` runs, so that item i lands in run i · parts // items."""
    return [
        slice(-(-part * items // parts), -(-(part + 1) * items // parts)) for part in range(parts)
    ]


def _spans(count: int, width: int) -> list[range]:
    """The columns of each of `count` bars, with gaps where there is room for them."""
    pitch = width / count
    pitch = pitch if pitch < 2 else min(int(pitch), 8)
    return [
        range(int(i * pitch), max(int((i + 1) * pitch) - (pitch >= 2), int(i * pitch) + 1))
        for i in range(count)
    ]


def labelled_bars(
    pen: Pen, bars: Sequence[tuple[str, float]], width: int, height: int
) -> list[Line]:
    spans = _spans(len(bars), max(width - 7, 2))
    plot = Plot(pen, spans[-1].stop + 7, height, margin=6)
    top = max((size for _, size in bars if size < math.inf), default=0) or 1
    heights = [min(size / top, 1) * plot.height for _, size in bars]
    _draw_bars(
        plot,
        [(column, h) for span, h in zip(spans, heights, strict=True) for column in span],
        0,
        ACCENT,
    )
    x_ticks = {span[len(span) // 2]: name for span, (name, _) in zip(spans, bars, strict=True)}
    return plot.lines(x_ticks, {0: "0", plot.height - 1: words.short_count(top)})


def weight_chart(pen: Pen, profile: Profile, width: int, height: int) -> list[Line]:
    """With more memories than columns, a column spans the extremes of its memories."""
    plot = Plot(pen, width, height, margin=5)
    slots = min(len(profile.highs), plot.width - 1)
    extremes = [
        (min(profile.lows[run]), max(profile.highs[run]))
        for run in _shares(len(profile.highs), slots)
    ]
    own = profile.target * slots // profile.memories
    if slots < profile.memories:  # the target gets a column of its own, and hides nothing
        extremes.insert(own, (0, 0))
    spans = _spans(len(extremes), plot.width)

    top, bottom = max(1.0, *profile.highs), -min(profile.lows)
    rows = plot.height - 1  # the top one is for the target's mark
    below = range(1, rows) if bottom > top / 1000 else [0]
    per_unit, base = max((min((rows - n) / top, n / bottom if n else math.inf), n) for n in below)
    for span, (low, high) in zip(spans, extremes, strict=True):
        if max(-low, high) <= 1e-9:
            plot.write(span.start, base, "." * len(span), DIM)
    others = [
        (column, end * per_unit)
        for span, ends in zip(spans, extremes, strict=True)
        for column in span
        for end in ends
        if abs(end) > 1e-9
    ]
    _draw_bars(plot, others, base, ACCENT)
    _draw_bars(plot, [(column, per_unit) for column in spans[own]], base, TARGET)
    middle, above = spans[own][len(spans[own]) // 2], min(base + math.ceil(per_unit), rows)
    plot.write(middle, above, "▼", TARGET)
    plot.label(middle, [above], " target ", TARGET)

    y_ticks = {base: "0", max(above - 1, base): "1"}
    if top > 1.5:
        y_ticks[base + max(math.ceil(top * per_unit) - 1, 0)] = _tick(top)
    if base:
        y_ticks[base - max(1, min(math.ceil(bottom * per_unit), base))] = _tick(-bottom)
    x_ticks = {spans[0][0]: "1", spans[-1][-1]: f"{profile.memories:,}"}
    return plot.lines(x_ticks, y_ticks)


def token_chart(
    pen: Pen, weights: Sequence[float], own: int, last: int, width: int, height: int
) -> list[Line]:
    """A bar for each of `weights`, which stand for tokens 0 to `last`. `own` is the target's."""
    plot = Plot(pen, width, height, margin=TOKEN_MARGIN)
    spans, top = _spans(len(weights), plot.width), max(weights) or 1
    rows = plot.height - 1  # the top one is for the target's mark
    for index, (span, weight) in enumerate(zip(spans, weights, strict=True)):
        if weight < top / 1000:
            plot.write(span.start, 0, "." * len(span), TARGET if index == own else DIM)
    for style, indices in ((ACCENT, set(range(len(spans))) - {own}), (TARGET, {own})):
        seen = [i for i in sorted(indices) if weights[i] >= top / 1000]
        _draw_bars(plot, [(x, weights[i] / top * rows) for i in seen for x in spans[i]], 0, style)
    middle, above = spans[own][len(spans[own]) // 2], max(math.ceil(weights[own] / top * rows), 1)
    plot.write(middle, above, "▼", TARGET)
    plot.label(middle, [above], " target ", TARGET)
    top_tick = _tick(top) if top >= 0.01 else f"{top:.0e}"[:TOKEN_MARGIN]
    return plot.lines({spans[0][0]: "0", spans[-1][-1]: f"{last:,}"}, {0: "0", rows - 1: top_tick})


def _tick(value: float) -> str:
    text = f"{value:.2f}" if abs(value) < 10 else f"{value:.0f}"
    return text if len(text) <= 5 else f"{value:.0e}".replace("+0", "").replace("+", "")


def weight_caption(profile: Profile) -> str:
    strongest = max(*profile.highs, -min(profile.lows))
    return f"strongest stray weight {words.number(strongest, 2)}"


def cosine_chart(pen: Pen, geometry: KeyGeometry, width: int, height: int) -> list[Line]:
    """On a log scale, because the few pairs in the tail are the ones that interfere."""
    plot = Plot(pen, width, height, margin=5)
    counts = np.array(geometry.cosine_histogram)
    edges = np.linspace(-1, 1, len(counts) + 1)
    occupied, reach = np.flatnonzero(counts), min(1.0, 6 / math.sqrt(geometry.key_dim))
    low, high = min(edges[occupied[0]], -reach), max(edges[occupied[-1] + 1], reach)
    columns = np.linspace(low, high, plot.width + 1)
    binned = np.diff(np.interp(columns, edges, np.concatenate([[0], np.cumsum(counts)])))
    middles = (columns[1:] + columns[:-1]) / 2
    expected = cosines.density(middles, geometry.key_dim) * counts.sum() * (high - low) / plot.width
    floor, ceiling = -0.5, math.log10(max(binned.max(), expected.max(), 3))
    per_decade = plot.height / (ceiling - floor)
    bars = [
        (i, max((math.log10(n) - floor) * per_decade, 0.1))
        for i, n in enumerate(binned)
        if n > 1e-3
    ]
    _draw_bars(plot, bars, 0, ACCENT)
    if shown := [
        (i, min((math.log10(n) - floor) * per_decade, plot.height) - 0.5)
        for i, n in enumerate(expected)
        if n > 1
    ]:
        xs, ys = zip(*shown, strict=True)
        plot.draw(
            Mark(xs, tuple(np.clip(ys, 0, plot.height - 1).tolist()), DOTS, BOLD, joined=True)
        )
    stride = math.ceil(1.5 / per_decade)
    y_ticks = {
        min(int((p - floor) * per_decade), plot.height - 1): words.short_count(10**p)
        for p in range(0, int(ceiling) + 1, stride)
    }
    gap = next(
        (gap for gap in (0.05, 0.1, 0.2, 0.25, 0.5) if gap / (high - low) * plot.width >= 7), 1
    )
    marks = [gap * n for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    x_ticks = {
        min(int((x - low) / (high - low) * plot.width), plot.width - 1): f"{x:.2g}" for x in marks
    }
    return plot.lines(x_ticks, y_ticks)
