"""Bar charts: one recall's weights, and a histogram of cosines."""

import math
from collections.abc import Sequence

import numpy as np

from memtui.render import words
from memtui.render.pen import ACCENT, BOLD, DIM, TARGET, Line, Pen
from memtui.render.plot import Plot
from memtui.results import KeyGeometry, Profile
from memtui.stores import cosines

_RISING, _HANGING = " ▁▂▃▄▅▆▇█", "  ▀▀▀▀███"  # by eighths of a cell; few glyphs hang
TOKEN_MARGIN = 6


def _stack(plot: Plot, span: range, first: int, height: float, style: str) -> None:
    """From the edge of row `first`, upwards or downwards, to an eighth of a row."""
    sign, glyphs = (1, _RISING) if height > 0 else (-1, _HANGING)
    whole, eighths = divmod(round(abs(height) * 8), 8)
    for step, glyph in enumerate("█" * whole + glyphs[eighths].strip()):
        plot.write(span.start, first + sign * step, glyph * len(span), style)


def _bar(plot: Plot, span: range, zero: int, low: float, high: float, style: str) -> None:
    """From `low` to `high`, in rows. Zero is the middle of its row, where its tick is."""
    foot = ('-",#' if plot.pen.ascii else "─▀▄█")[(high >= 0.25) + 2 * (low <= -0.25)]
    if low == high == 0:
        foot, style = "·", style if style == TARGET else DIM
    plot.write(span.start, zero, foot * len(span), style)
    _stack(plot, span, zero + 1, max(high - 0.5, 0), style)
    _stack(plot, span, zero - 1, min(low + 0.5, 0), style)


def _baseline(plot: Plot, zero: int, spans: Sequence[range]) -> None:
    plot.write(0, zero, "─" * spans[-1].stop, DIM)


def _point_at(plot: Plot, span: range, row: int, text: str = "target") -> None:
    middle = span[len(span) // 2]
    plot.write(middle, row, "▼", TARGET)
    for start in (middle + 2, middle - 1 - len(text)):
        if plot.is_blank(start, row, len(text)):
            plot.write(start, row, text, TARGET)
            return


def _shares(items: int, parts: int) -> list[slice]:
    """`items` dealt into `parts` runs, so that item i lands in run i · parts // items."""
    return [
        slice(-(-part * items // parts), -(-(part + 1) * items // parts)) for part in range(parts)
    ]


def _spans(count: int, width: int, widest: int = 8) -> list[range]:
    """The columns of `count` bars of one width, with gaps where there is room for them."""
    pitch = min(max(width // count, 1), widest)
    return [range(i * pitch, i * pitch + max(pitch - 1, 1)) for i in range(count)]


def labelled_bars(
    pen: Pen,
    bars: Sequence[tuple[str, float]],
    width: int,
    height: int,
    mark_tallest: bool = False,
) -> list[Line]:
    spans = _spans(len(bars), max(width - 8, 2))
    plot = Plot(pen, min(spans[-1].stop + 10, width), height, margin=7, ruled=False)
    top = max((size for _, size in bars if size < math.inf), default=0) or 1
    tallest, rows = max(size for _, size in bars), plot.height - 1
    _baseline(plot, 0, spans)
    for span, (_, size) in zip(spans, bars, strict=True):
        style = TARGET if mark_tallest and size == tallest > 0 else ACCENT
        _bar(plot, span, 0, 0, min(size / top, 1) * rows, style)
    x_ticks = {span[len(span) // 2]: name for span, (name, _) in zip(spans, bars, strict=True)}
    return plot.lines(
        x_ticks, {0: "0", rows: words.short_count(top) if top >= 1 else words.number(top, 2)}
    )


def _scale(rows: int, top: float, bottom: float) -> tuple[float, int]:
    """Rows per unit, and zero's row. Where 1 is a row or more, it is a whole number of them."""

    def per_unit(zero: int) -> float:
        most = min((rows - zero - 0.5) / top, (zero + 0.5) / bottom if bottom else math.inf)
        return math.floor(most) if most >= 1 else most

    zero = max(range(rows), key=per_unit)
    return per_unit(zero), zero


def weight_chart(pen: Pen, profile: Profile, width: int, height: int) -> list[Line]:
    """With more memories than columns, a column spans the extremes of its memories."""
    plot = Plot(pen, width, height, margin=5, ruled=False)
    slots = min(len(profile.highs), plot.width - 1)
    extremes = [
        (min(profile.lows[run]), max(profile.highs[run]))
        for run in _shares(len(profile.highs), slots)
    ]
    own = profile.target * slots // profile.memories
    if slots < profile.memories:  # the target gets a column of its own, and hides nothing
        extremes.insert(own, (0, 0))
    extremes[own] = 0, float(profile.target_has_weight)
    spans = _spans(len(extremes), plot.width)

    top, bottom = max(1.0, *profile.highs), -min(profile.lows)
    per_unit, zero = _scale(plot.height - 1, top, bottom)  # the top row is for the target's mark
    _baseline(plot, zero, spans)
    for index, (span, ends) in enumerate(zip(spans, extremes, strict=True)):
        low, high = (end * per_unit * (abs(end) > 1e-9) for end in ends)
        _bar(plot, span, zero, low, high, TARGET if index == own else ACCENT)
    above = zero + round(extremes[own][1] * per_unit) + 1
    _point_at(plot, spans[own], above, "target" if profile.target_has_weight else "target: 0")

    # A tick gives the value at its own row, which need not be that of a bar.
    highest = min(round(top * per_unit), plot.height - 2 - zero)
    y_ticks = {zero + n: _tick(n / per_unit) for n in (highest, -zero)}
    if per_unit >= 1:
        y_ticks[zero + int(per_unit)] = "1"
    x_ticks = {spans[0][0]: "1", spans[-1][-1]: f"{profile.memories:,}"}
    return plot.lines(x_ticks, y_ticks | {zero: "0"})


def token_chart(
    pen: Pen, weights: Sequence[float], own: int, last: int, width: int, height: int
) -> list[Line]:
    """A bar for each of `weights`, which stand for tokens 0 to `last`. `own` is the target's."""
    plot = Plot(pen, width, height, margin=TOKEN_MARGIN, ruled=False)
    spans, top = _spans(len(weights), plot.width), max(weights) or 1
    rows = max(plot.height - 2, 1)  # the top one is for the target's mark
    _baseline(plot, 0, spans)
    for index, (span, weight) in enumerate(zip(spans, weights, strict=True)):
        _bar(plot, span, 0, 0, weight / top * rows, TARGET if index == own else ACCENT)
    _point_at(plot, spans[own], round(weights[own] / top * rows) + 1)
    top_tick = _tick(top) if top >= 0.01 else f"{top:.0e}"[:TOKEN_MARGIN]
    return plot.lines({spans[0][0]: "0", spans[-1][-1]: f"{last:,}"}, {0: "0", rows: top_tick})


def _tick(value: float) -> str:
    text = f"{value:.2f}" if abs(value) < 10 else f"{value:.0f}"
    return text if len(text) <= 5 else f"{value:.0e}".replace("+0", "").replace("+", "")


def weight_caption(profile: Profile) -> str:
    if not profile.target_has_weight:
        is_empty = not any(profile.highs) and not any(profile.lows)
        return "no memory has any weight" if is_empty else "the target has none; 1 is the strongest"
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
    ceiling = math.log10(max(binned.max(), expected.max(), 3))
    # One pair is the middle of the lowest row, and every tick is the middle of its own.
    most = (plot.height - 0.5) / ceiling
    stride = math.ceil(1 / most)
    pitch = int(most * stride)
    per_decade = pitch / stride
    for column, count in enumerate(binned):
        if count > 1e-3:
            tall = max(math.log10(count) * per_decade + 0.5, 0.125)
            _stack(plot, range(column, column + 1), 0, tall, ACCENT)
    if shown := [
        (i, min(math.log10(n) * per_decade, plot.height - 0.625))
        for i, n in enumerate(expected)
        if n > 1
    ]:
        plot.line(shown, BOLD)
    y_ticks = {
        row: words.short_count(10 ** (row // pitch * stride))
        for row in range(0, plot.height, pitch * (2 if pitch == 1 and plot.height > 5 else 1))
    }
    gap = next(
        (gap for gap in (0.05, 0.1, 0.2, 0.25, 0.5) if gap / (high - low) * plot.width >= 7), 1
    )
    marks = [gap * n for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    x_ticks = {
        min(int((x - low) / (high - low) * plot.width), plot.width - 1): f"{x:.2g}" for x in marks
    }
    return plot.lines(x_ticks, y_ticks)
