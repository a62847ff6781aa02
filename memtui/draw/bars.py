"""Bars, one recall's weights and a histogram, in a terminal."""

import itertools
import math
from collections.abc import Sequence

import numpy as np
from rich.cells import cell_len

from memtui.core import words
from memtui.core.chart import BEFORE_SWATCH, Bars, Histogram, RecallBars, SignedBars
from memtui.core.words import ACCENT, BOLD, DIM, SERIES, TARGET
from memtui.draw.grid import Grid
from memtui.draw.pen import Line, Pen

_RISING, _HANGING = " ▁▂▃▄▅▆▇█", "  ▀▀▀▀███"  # by eighths of a cell; few glyphs hang
_ASCII_RISING, _ASCII_HANGING = " ...#####", "  ''#####"
_STRIP, _ASCII_STRIP = "▁▂▃▄▅▆▇█", "_.-=+*%#"
_NOTHING = "·"  # in the place of a bar of no length
_LONGEST_TICK = 14
_ROOM_FOR_MARKS = 7  # rows


def _stack(grid: Grid, span: range, first: int, height: float, style: str) -> None:
    """From the edge of row `first`, upwards or downwards, to an eighth of a row."""
    sign, glyphs = (1, _RISING) if height > 0 else (-1, _HANGING)
    if grid.pen.ascii:
        glyphs = _ASCII_RISING if height > 0 else _ASCII_HANGING
    whole, eighths = divmod(round(abs(height) * 8), 8)
    for step, glyph in enumerate("█" * whole + glyphs[eighths].strip()):
        grid.write(span.start, first + sign * step, glyph * len(span), style)


def _bar(grid: Grid, span: range, zero: int, low: float, high: float, style: str) -> None:
    """From `low` to `high`, in rows. Zero is the middle of its row, where its tick is."""
    neither, up, down, both = "-+++" if grid.pen.ascii else "─▀▄█"
    rises, hangs = high >= 0.25, low <= -0.25
    foot = both if rises and hangs else up if rises else down if hangs else neither
    if low == high == 0:
        foot, style = _NOTHING, style if style == TARGET else DIM
    grid.write(span.start, zero, foot * len(span), style)
    _stack(grid, span, zero + 1, max(high - 0.5, 0), style)
    _stack(grid, span, zero - 1, min(low + 0.5, 0), style)
    if grid.pen.ascii:  # it has no half cells, so a dot shows which way a short bar points
        for row, glyph, points in ((zero + 1, ".", rises), (zero - 1, "'", hangs)):
            if points and grid.is_blank(span.start, row, len(span)):
                grid.write(span.start, row, glyph * len(span), style)


def _rows_above(high: float) -> int:
    """How many `_bar` draws in, above zero's own."""
    return math.ceil(round(8 * high - 4) / 8)


def _baseline(grid: Grid, zero: int, spans: Sequence[range]) -> None:
    grid.write(0, zero, "─" * spans[-1].stop, DIM)


def _point_at(grid: Grid, span: range, row: int, text: str) -> None:
    """From the lowest row, of this one and those above it, that has room."""
    middle = span[len(span) // 2]
    choices = (middle, f"▼ {text}"), (middle - 1 - len(text), f"{text} ▼")
    for above, (start, mark) in itertools.product(range(row, grid.height), choices):
        if grid.is_blank(start, above, len(mark)):
            grid.write(start, above, mark, TARGET)
            return
    _point_across(grid, span, row, text)


def _point_across(grid: Grid, span: range, row: int, text: str) -> None:
    """Where there is no row above the bar. It may cover others, as the target must be found."""
    size = len(grid.pen.spell(f" ← {text}"))
    if span.stop + size <= grid.width:
        grid.write(span.stop, row, f" ← {text}", TARGET)
    else:
        grid.write(span.start - size, row, f"{text} → ", TARGET)


def _explain_dots(grid: Grid, zero: int) -> None:
    """In the highest corner that is free."""
    text = f" ({_NOTHING} no weight)"
    if any(grid.holds_only(grid.pen.spell(_NOTHING), x, zero, 1) for x in range(grid.width)):
        corners = itertools.product(range(grid.height - 1, zero, -1), (grid.width - len(text), 0))
        if free := [(x, row) for row, x in corners if grid.is_blank(x, row, len(text))]:
            grid.write(*free[0], text, DIM)


def _shares(items: int, parts: int) -> list[slice]:
    """`items` dealt into `parts` runs, so that item i lands in run i · parts // items."""
    return [
        slice(-(-part * items // parts), -(-(part + 1) * items // parts)) for part in range(parts)
    ]


def _spans(count: int, width: int, widest: int = 8, least: int = 1) -> list[range]:
    """The columns of `count` bars of one width, with gaps where there is room for them."""
    pitch = min(max(width // count, least), max(widest, width // 8))
    return [range(i * pitch, i * pitch + max(pitch - 1, least)) for i in range(count)]


def labelled(pen: Pen, chart: Bars, width: int, height: int) -> list[Line]:
    """From 0, each after its baseline's. Labels that share a column show their largest."""
    sets = [[value or 0 for value in chart.before]] if chart.before else []
    sets.append(list(chart.values))
    each = math.ceil(len(chart.labels) / max((width - 8) // len(sets), 1))
    starts = range(0, len(chart.labels), each)
    *before, sizes = ([max(own[start : start + each]) for start in starts] for own in sets)
    spans = _spans(len(sizes), max(width - 8, 2), 9 if before else 8, len(sets))
    grid = Grid(pen, min(spans[-1].stop + 10, width), height, margin=7, ruled=False)
    top = max((size for own in sets for size in own if size < math.inf), default=0) or 1
    rows = grid.height - 1
    _baseline(grid, 0, spans)
    for index, (span, size) in enumerate(zip(spans, sizes, strict=True)):
        if before:
            tall = math.ceil(min(before[0][index] / top, 1) * rows + 0.5)
            left, span = span[: len(span) // 2], span[len(span) // 2 :]
            for row in range(tall if before[0][index] else 0):
                grid.write(left.start, row, BEFORE_SWATCH * len(left), "")
        style = TARGET if chart.marks_tallest and size == max(sizes) > 0 else ACCENT
        _bar(grid, span, 0, 0, min(size / top, 1) * rows, style)
    x_ticks = {span[len(span) // 2]: chart.labels[i] for span, i in zip(spans, starts, strict=True)}
    top_tick = words.short_count(top) if top >= 1 else words.number(top, 2)
    return grid.lines(x_ticks, {0: "0", rows: top_tick})


def _strips(series: Sequence[Sequence[float]], rows: int) -> tuple[float, list[tuple[int, int]]]:
    """Rows per unit, and each series' rows below and above its zero's: the most that fit."""
    reaches = [(-min(0, *values), max(0, *values)) for values in series]
    per_unit = rows / (max(map(sum, reaches)) or 1)
    while True:
        # As `_bar` draws them: zero's own row takes half a row, and one eighth cannot hang.
        sizes = [
            ((round(8 * low * per_unit - 4) + 6) // 8, _rows_above(high * per_unit))
            for low, high in reaches
        ]
        if sum(below + 1 + above for below, above in sizes) <= max(rows, len(series)):
            return per_unit, sizes
        per_unit *= 0.97


def signed(pen: Pen, chart: SignedBars, width: int, height: int) -> list[Line]:
    """A strip for each series, marked with its extremes. Places in one column are added up."""
    margin = max(6, *(len(name) + 2 for name in chart.series))
    grid = Grid(pen, width, height, margin, ruled=False)
    places = max(map(len, chart.series.values()))
    each = math.ceil(places / grid.width)
    starts = range(0, places, each)
    sums = {name: [sum(own[n : n + each]) for n in starts] for name, own in chart.series.items()}
    spans = _spans(len(starts), grid.width)
    per_unit, sizes = _strips(list(sums.values()), grid.height)
    y_ticks, top = dict[int, str](), grid.height - 1
    for (name, values), (below, above), colour in zip(sums.items(), sizes, SERIES, strict=False):
        zero = top - above
        _baseline(grid, zero, spans)
        picked = chart.picked[1] // each if chart.picked and chart.picked[0] == name else None
        for place, (span, value) in enumerate(zip(spans, values, strict=True)):
            ends = min(value, 0) * per_unit, max(value, 0) * per_unit
            _bar(grid, span, zero, *ends, BOLD if place == picked else colour)
        y_ticks[zero + above] = words.signed(max(values))
        y_ticks[zero - below] = words.signed(min(values))
        y_ticks[zero] = f"{name} 0"
        top = zero - below - 1
    marked = [chart.picked[1] // each] if chart.picked else []
    marked += [0, len(starts) - 1, *range(0, len(starts), 1 if len(spans[0]) > 1 else 5)]
    x_ticks = {spans[n][len(spans[n]) // 2]: str(starts[n]) for n in marked}
    return grid.lines(x_ticks, y_ticks)


def _scale(rows: int, top: float, bottom: float) -> tuple[float, int]:
    """Rows per unit, and zero's row. Where 1 is a row or more, it is a whole number of them."""

    def per_unit(zero: int) -> float:
        most = min((rows - zero - 0.5) / top, (zero + 0.5) / bottom if bottom else math.inf)
        return math.floor(most) if most >= 1 else most

    zero = max(range(rows), key=per_unit)
    return per_unit(zero), zero


def _tick(value: float) -> str:
    text = f"{value:.2f}" if abs(value) < 10 else f"{value:.0f}"
    if len(text) <= 5 and not 0 < value < 0.01:
        return text
    return f"{value:.0e}".replace("+0", "").replace("+", "")[:5]


def _columns(chart: RecallBars, room: int) -> tuple[list[tuple[float, float]], int]:
    """The extremes of each column's memories, and which column is the target's alone."""
    slots, count = min(len(chart.highs), room - 1), len(chart.numbers)
    runs = _shares(len(chart.highs), slots)
    extremes = [(min(chart.lows[run]), max(chart.highs[run])) for run in runs]
    own = chart.target * slots // count
    if slots < count:  # the target hides nothing
        extremes.insert(own, (0, 0))
    extremes[own] = min(chart.own, 0), max(chart.own, 0)
    return extremes, own


def _strip(pen: Pen, chart: RecallBars, width: int) -> list[Line]:
    """Every bar's length, one row high."""
    first, last = f"{chart.numbers[0]} ", f" {chart.numbers[-1]:,}"
    extremes, own = _columns(chart, width - len(first + last))
    levels, sizes = _ASCII_STRIP if pen.ascii else _STRIP, [max(-lo, hi) for lo, hi in extremes]
    top = max(sizes) or 1
    row = "".join(levels[min(int(8 * size / top), 7)] for size in sizes)
    bars = (row[:own], ACCENT), (row[own], TARGET), (row[own + 1 :], ACCENT)
    place, name = len(first) + own, chart.target_name
    mark = " " * place + f"▼ {name}" if place <= len(name) else f"{name} ▼".rjust(place + 1)
    return [
        pen.line((mark, TARGET)),
        pen.line((first, DIM), *bars, (last, DIM)),
    ]


def _word_ticks(pen: Pen, chart: RecallBars, spans: Sequence[range]) -> dict[int, str]:
    """The target's first, and then by weight, since those that would touch are left out."""
    places = sorted(range(len(spans)), key=lambda n: (n != chart.target, -chart.highs[n]))
    texts = {n: words.token(chart.labels[n], pen.ascii)[1:-1].strip() for n in places}
    return {
        spans[n][len(spans[n]) // 2]: pen.spell(text)
        for n, text in texts.items()
        if 0 < cell_len(text) == len(text) <= _LONGEST_TICK  # the grid counts characters
    }


def weights(pen: Pen, chart: RecallBars, width: int, height: int) -> list[Line]:
    if height <= 2:
        return _strip(pen, chart, width)
    is_low = height < _ROOM_FOR_MARKS and not chart.labels  # so every row goes to the bars
    grid = Grid(pen, width, height + is_low, margin=5, ruled=False)
    rows = grid.height if is_low else grid.height - 1  # the top one is for the target's mark
    extremes, own = _columns(chart, grid.width)
    spans = _spans(len(extremes), grid.width)
    bottom = -min(low for low, _ in extremes)
    top = max(*(high for _, high in extremes), 1e-9 * bottom) or 1.0
    per_unit, zero = _scale(rows, top, bottom)
    _baseline(grid, zero, spans)
    for index, (span, ends) in enumerate(zip(spans, extremes, strict=True)):
        low, high = (end * per_unit if abs(end) > 1e-9 * top else 0 for end in ends)
        _bar(grid, span, zero, low, high, TARGET if index == own else ACCENT)
    above = zero + _rows_above(extremes[own][1] * per_unit) + 1
    name = chart.target_name + ("" if chart.own else ": 0")
    if above < grid.height:
        _point_at(grid, spans[own], above, name)
    else:
        _point_across(grid, spans[own], grid.height - 1, name)
    _explain_dots(grid, zero)
    # A tick gives the value at its own row, which need not be that of a bar.
    highest = min(round(top * per_unit), rows - 1 - zero)
    y_ticks = {zero + n: _tick(n / per_unit) for n in (highest, -zero)}
    if 1 <= per_unit <= highest:
        y_ticks[zero + int(per_unit)] = "1"
    x_ticks = {spans[0][0]: f"{chart.numbers[0]}", spans[-1][-1]: f"{chart.numbers[-1]:,}"}
    if len(spans) == len(chart.labels):
        x_ticks = _word_ticks(pen, chart, spans)
    return grid.lines(x_ticks, y_ticks | {zero: "0"})[:height]


def histogram(pen: Pen, chart: Histogram, width: int, height: int) -> list[Line]:
    grid = Grid(pen, width, height, margin=5)
    counts = np.array(chart.counts)
    edges = np.linspace(-1, 1, len(counts) + 1)
    low, high = chart.low, chart.high
    columns = np.linspace(low, high, grid.width + 1)
    binned = np.diff(np.interp(columns, edges, np.concatenate([[0], np.cumsum(counts)])))
    middles = (columns[1:] + columns[:-1]) / 2
    expected = chart.density(middles) * counts.sum() * (high - low) / grid.width
    ceiling = math.log10(max(binned.max(), expected.max(), 3))
    # One pair is the middle of the lowest row, and every tick is the middle of its own.
    most = (grid.height - 0.5) / ceiling
    stride = math.ceil(1 / most)
    pitch = int(most * stride)
    per_decade = pitch / stride
    for column, count in enumerate(binned):
        if count > 1e-3:
            tall = max(math.log10(count) * per_decade + 0.5, 0.125)
            _stack(grid, range(column, column + 1), 0, tall, ACCENT)
    if shown := [
        (i, min(math.log10(n) * per_decade, grid.height - 0.625))
        for i, n in enumerate(expected)
        if n > 1
    ]:
        grid.line(shown, BOLD)
    y_ticks = {
        row: words.short_count(10 ** (row // pitch * stride))
        for row in range(0, grid.height, pitch * (2 if pitch == 1 and grid.height > 5 else 1))
    }
    gap = next(
        (gap for gap in (0.05, 0.1, 0.2, 0.25, 0.5) if gap / (high - low) * grid.width >= 7), 1
    )
    marks = [gap * n for n in range(math.ceil(low / gap), math.floor(high / gap) + 1)]
    x_ticks = {
        min(int((x - low) / (high - low) * grid.width), grid.width - 1): f"{x:.2g}" for x in marks
    }
    return grid.lines(x_ticks, y_ticks)
