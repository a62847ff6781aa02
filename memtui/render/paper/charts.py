"""A figure for each kind of result."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogLocator, MaxNLocator

from memtui.errors import InputError
from memtui.render import heads, keys
from memtui.render.paper.style import (
    FAINT,
    INK,
    RATIO,
    STRONG,
    Series,
    curves,
    finish,
    grouped,
    level,
    on_log_axis,
    text,
)
from memtui.results import (
    Analysis,
    CachePlan,
    Capacity,
    Head,
    KeyGeometry,
    Measurement,
    Profile,
    Size,
    WorstKey,
)
from memtui.stores import cosines

_ROUNDING = 1e-5  # a smaller ratio is rounding error, unless the weights are exponential


def _column(rows: Sequence[Any], name: str) -> list[Any]:
    return [getattr(row, name) for row in rows]


def _derived_beta(rows: Sequence[Any]) -> tuple[str, ...]:
    """A β that only follows from d_k or from a rule does not tell curves apart."""
    chosen = [row for row in rows if row.beta and row.beta != math.sqrt(row.key_dim)]
    by_size = {
        (row.store, row.key_dim, row.beta_rule, getattr(row, "memories", 0)) for row in chosen
    }
    only_ruled = all(row.beta_rule != "fixed" for row in chosen) and len(by_size) == len(chosen)
    return ("beta",) if only_ruled else ()


def _measurements(ax: Axes, rows: Sequence[Measurement]) -> None:
    by_age = len({row.age for row in rows} - {None}) > 1 and len({r.memories for r in rows}) == 1
    along = "age" if by_age else "memories"
    lines = [
        Series(
            name,
            _column(group, along),
            [row.ratio if row.ratio > _ROUNDING or row.beta else None for row in group],
            _column(group, "ratio_se"),
            _column(group, "theory"),
        )
        for name, group in grouped(
            [row for row in rows if getattr(row, along) is not None], along, _derived_beta(rows)
        ).items()
    ]
    handles = curves(ax, lines)
    for row in (row for row in rows if by_age and row.age is None):
        handles.append(ax.axhline(row.ratio, color="k", linestyle="-.", label=text(row.store)))
    level(ax)
    if by_age:
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)
        ax.set_xlim(left=-0.3)
        ax.xaxis.set_major_formatter("{x:,g}")
    else:
        ax.set_xscale("log")
    finish(ax, "age, in later writes" if by_age else "memories, $M$", RATIO, handles)


def _by_store(ax: Axes, groups: dict[str, list[Any]], figure: str, label: str) -> None:
    """One figure a store, as a dot plot."""
    rows, places = [group[0] for group in groups.values()], range(len(groups))
    errors = [getattr(row, f"{figure}_se", None) or 0 for row in rows]
    dots = ax.errorbar(
        on_log_axis(_column(rows, figure)), places, None, errors, "o", color=INK, mfc="w"
    )
    dots.set_label("measured")
    handles: list[Any] = []
    if isinstance(rows[0], Capacity):
        theory = on_log_axis(_column(rows, "theory"))
        handles = [dots, *ax.plot(theory, places, "k|", markersize=12, label="theory", zorder=0)]
    names = [
        text(name) + ("" if row.method in ("measured", "theory") else f" ({row.method})")
        for name, row in zip(groups, rows, strict=True)
    ]
    ax.set_yticks(places, names)
    ax.set(xscale="log", ylim=(len(rows) - 0.5, -0.5))
    ax.grid(axis="y", color="0.92")
    finish(ax, label, "", handles)


def _capacities(ax: Axes, rows: Sequence[Capacity]) -> None:
    groups, label = grouped(rows, "key_dim", _derived_beta(rows)), "capacity, in memories"
    if len({row.key_dim for row in rows}) == 1:
        return _by_store(ax, groups, "capacity", label)
    fields = ("key_dim", "capacity", "capacity_se", "theory")
    lines = [Series(name, *(_column(group, f) for f in fields)) for name, group in groups.items()]
    handles = curves(ax, lines)
    ax.set_xscale("log", base=2)
    finish(ax, "key dimension, $d_k$", label, handles)
    ax.xaxis.set_major_locator(LogLocator(2))
    return ax.xaxis.set_major_formatter("{x:,g}")


def _sizes(ax: Axes, rows: Sequence[Size]) -> None:
    if not (reached := [row for row in rows if row.reached]):
        raise InputError("no row reached its target, so there is nothing to draw.")
    groups = grouped(reached, "state_bytes", ("memories", "key_dim", "beta"))
    if len(groups) == len(reached):
        is_budget = len({row.memories for row in rows}) > 1
        return _by_store(
            ax, groups, *(("memories",) * 2 if is_budget else ("state_bytes", "bytes"))
        )
    lines = [
        Series(
            f"{name} ({group[-1].method})",
            _column(group, "state_bytes"),
            _column(group, "memories"),
        )
        for name, group in groups.items()
    ]
    ax.set_xscale("log")
    return finish(ax, "bytes", "memories held", curves(ax, lines))


def _cosines(ax: Axes, rows: Sequence[KeyGeometry]) -> None:
    counts, width = np.array(rows[0].cosine_histogram), rows[0].key_dim
    edges = np.linspace(-1, 1, len(counts) + 1)
    middles, occupied = (edges[1:] + edges[:-1]) / 2, np.flatnonzero(counts)
    sampled = ", sampled" * (rows[0].queries < rows[0].memories)
    bars = ax.stairs(
        counts, edges, fill=True, color=INK, alpha=0.6, label=text(rows[0].tensor) + sampled
    )
    expected = cosines.density(middles, width) * counts.sum() * 2 / len(counts)
    theory = ax.plot(middles, expected, "k", linewidth=1, label="theory for random keys")
    reach = min(1, 6 / math.sqrt(width))
    ax.set_xlim(min(edges[occupied[0]], -reach), max(edges[occupied[-1] + 1], reach))
    ax.set(yscale="log", ylim=(0.5, 30 * max(counts.max(), expected.max())))
    finish(ax, "cosine between two keys", "pairs", [bars, *theory])


def _analyses(ax: Axes, rows: Sequence[Analysis]) -> None:
    if len({row.tensor for row in rows}) == 1:
        return _cosines(ax, [rows[0].geometry])
    shown = [row for row in rows if row.store == keys.main_row(rows).store]
    noun, lines = "head" if shown[0].layer is None else "layer", []
    for stack in dict.fromkeys(row.stack for row in shown):
        own = [row for row in shown if row.stack == stack]
        errors = [2 * (r.capacity or 0) * (r.ratio_se or 0) / (r.ratio or 1) for r in own]
        places = [getattr(row, noun) or 0 for row in own]
        name = ", ".join(filter(None, [own[0].store, stack]))
        lines.append(
            Series(name, places, _column(own, "capacity"), errors, _column(own, "capacity_random"))
        )
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return finish(ax, noun, "capacity, extrapolated", curves(ax, lines, "theory for random keys"))


def _worst(ax: Axes, rows: Sequence[WorstKey]) -> None:
    groups: dict[str, list[float]] = {}
    for row in rows:
        groups.setdefault(f"{row.store}, {row.tensor}", []).append(row.ratio)
    handles = curves(ax, [Series(name, range(1, len(y) + 1), y) for name, y in groups.items()])
    level(ax)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    finish(ax, "keys, worst first", RATIO, handles)


def _heads(ax: Axes, rows: Sequence[Head]) -> None:
    if len(runs := heads.by_run(rows)) > 1:
        lines = [
            Series(
                f"head {heads.name(own[0])}", _column(own, "tokens"), _column(own, "ratio_median")
            )
            for own in heads.followed(runs)
        ]
        random = [(run[0].tokens, run[0].theory) for run in runs]
        theory = ax.plot(*zip(*random, strict=True), color=FAINT, label="theory for random keys")
        level(ax)
        ax.set_xscale("log")
        return finish(ax, "tokens", f"median {RATIO}", curves(ax, lines) + theory)
    medians = np.full((1 + max(_column(rows, "layer")), 1 + max(_column(rows, "head"))), np.nan)
    for row in rows:
        medians[row.layer, row.head] = min(max(row.ratio_median, 1e-3), 100)
    image = ax.imshow(medians, cmap="magma", norm=LogNorm(1e-3, 100), aspect="auto")
    ax.figure.colorbar(image, ax=ax, extend="both", label=f"median {RATIO}")
    recalling = [(row.head, row.layer) for row in rows if row.recalls]
    ax.scatter(
        [x for x, _ in recalling], [y for _, y in recalling], 12, "w", edgecolors="k", lw=0.5
    )
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_locator(MaxNLocator(integer=True))
    ax.set_title(f"{text(rows[0].run.source)}: a dot marks a head that recalls", fontsize=9)
    return finish(ax, "head", "layer")


def _plans(ax: Axes, rows: Sequence[CachePlan]) -> None:
    def name(row: CachePlan) -> str:
        return f"{row.key_format}/{row.value_format}" + f", keep {row.keep:.2g}" * (row.keep < 1)

    handles = curves(ax, [Series(name(row), [row.bytes_per_token], [row.error]) for row in rows])
    ring: Any = {"color": "k", "mfc": "none", "markersize": 13, "label": "recommended"}
    for row in (row for row in rows if row.recommended):
        handles += ax.plot(row.bytes_per_token, row.error, "o", **ring)
    finish(ax, "bytes a token", "relative error of attention's output", handles)


def _weights(ax: Axes, rows: Sequence[Profile]) -> None:
    profile = rows[0]
    bins = len(profile.highs)
    width, heights = profile.memories / bins, np.subtract(profile.highs, profile.lows)
    middles = 0.5 + width * (np.arange(bins) + 0.5)
    others = ax.bar(middles, heights, width * (0.8 if bins < 100 else 1), profile.lows, color=FAINT)
    others.set_label("other memories" + ", extremes of each bin" * (width > 1))
    target = ax.plot(
        [profile.target + 1] * 2, [0, 1], "-v", color=STRONG, markevery=[1], label="target"
    )
    ax.axhline(0, color="k", linewidth=0.6)
    finish(ax, "memory", "weight, relative to the target's", [*target, others])


_CHARTS: dict[type, Callable[[Axes, Any], None]] = {
    Measurement: _measurements,
    Capacity: _capacities,
    Size: _sizes,
    Analysis: _analyses,
    KeyGeometry: _cosines,
    WorstKey: _worst,
    Head: _heads,
    CachePlan: _plans,
    Profile: _weights,
}


def for_rows(rows: Sequence[Any]) -> Callable[[Axes, Any], None]:
    kinds = {type(row) for row in rows}
    if len(kinds) != 1 or (kind := kinds.pop()) not in _CHARTS:
        raise InputError("plot takes the results of one of memtui's functions, all of one kind.")
    return _CHARTS[kind]
