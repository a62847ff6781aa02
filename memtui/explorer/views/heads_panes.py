"""The Heads view's four panes: the map, one query's weights, its interference, and the curve."""

from collections.abc import Callable
from typing import NamedTuple

from memtui.experiments.heads import random_keys_ratio
from memtui.explorer.jobs import Job
from memtui.explorer.model_jobs import Load, probes
from memtui.explorer.snapshot import UPDATING, Pane, Snapshot
from memtui.explorer.views.heads_focus import Focus
from memtui.render import curves, head_map, one_head, words
from memtui.render.pen import ACCENT, DIM, TARGET, WARNING, Cell, Line

_THEORY_POINTS = 12


class CurvePoint(NamedTuple):
    tokens: float
    queries: int
    ratio_median: float
    theory: float


def _theory(focus: Focus, tokens: float) -> float:
    """Through a window, a longer context adds no memories."""
    window = focus.study.window if focus.study else 0
    return random_keys_ratio(round(min(tokens, window or tokens)), focus.row.key_dim)


def curve_points(now: Snapshot, focus: Focus) -> list[CurvePoint]:
    """A model's probes so far or, from a file, its queries in groups by length."""
    if focus.loaded.source.is_model:
        found = [now.value(job) for job in probes(focus.model, focus.loaded)]
        rows = [each[focus.place] for each in found if each] + [focus.row] * bool(focus.row.pairs)
        return sorted(CurvePoint(r.tokens, r.queries, r.ratio_median, r.theory) for r in rows)
    groups = focus.study.by_length if focus.study else ()
    return [CurvePoint(*group, _theory(focus, group.memories)) for group in groups]


def _or_waiting(
    now: Snapshot, is_ready: object, job: Job, body: Callable[[int, int], list[Line]]
) -> Callable[[int, int], list[Line]]:
    return body if is_ready else lambda width, height: now.waiting(job, width, height)


def map_pane(now: Snapshot, focus: Focus) -> Pane:
    def body(width: int, height: int) -> list[Line]:
        key = head_map.legend(now.pen, width) if height > 6 else []
        lines = head_map.head_map(now.pen, focus.loaded.rows, width, height - len(key), focus.place)
        lines += [Line()] * (len(lines) + len(key) < height) + key
        if (room := height - len(lines) - 2) >= 3:
            best = focus.loaded.ranked[:room]
            lines += [[], *one_head.best_heads(now.pen, best, focus.row, width)]
        return lines

    outcome, recalling = now.outcome(Load(focus.model)), "a median under 1 recalls"
    caption = (recalling, DIM) if outcome.done else (f"measuring… {outcome.share:.0%}", WARNING)
    return Pane("Layers down, heads across", body, [caption])


def query_panes(now: Snapshot, focus: Focus) -> list[Pane]:
    pen, job = now.pen, focus.asking or focus.studying
    query, is_current = now.picture_of(focus.asking, "query")
    study = focus.study

    def weights(width: int, height: int) -> list[Line]:
        return one_head.weights(pen, focus.capture, query, width, height)

    def origins(width: int, _: int) -> list[Line]:
        assert study
        return one_head.origins(pen, query, study, width)

    title, caption, sample = "Weights", [UPDATING] if query else [], []
    if is_current and focus.index is not None:
        title = f"Weights of query {focus.index + 1:,} of {focus.row.queries:,}"
        word, style = words.verdict(query.ratio)
        caption = [(f"ratio {words.number(query.ratio)}", ""), (f" {word}", style)]
        if study:
            rank = study.worst_first.index(focus.index)
            standing = "the worst" if rank == 0 else f"{rank:,} worse"
            caption.append(
                (f"  {'typical' if rank and focus.index == study.typical else standing}", DIM)
            )
    if study:
        share = "all" if study.sampled == focus.row.queries else "a sample of"
        sample = [(f"median of {share} {study.sampled:,}", DIM)]
    return [
        Pane(title, _or_waiting(now, query, job, weights), caption),
        Pane(
            "Interference comes from",
            _or_waiting(now, is_current and study, job if study else focus.studying, origins),
            sample,
        ),
    ]


def curve_pane(now: Snapshot, focus: Focus) -> Pane:
    row, is_model = focus.row, focus.loaded.source.is_model
    jobs = probes(focus.model, focus.loaded)
    measured = [(point.tokens, point.ratio_median) for point in curve_points(now, focus)]
    here = [(row.tokens, row.ratio_median)] * is_model

    def body(width: int, height: int) -> list[Line]:
        lengths = [x for x, _ in (*measured, *here)] + [2 * job.pairs + 1 for job in jobs]
        low, high = max(min(lengths) / 1.1, 1), max(lengths) * 1.1
        along = [low * (high / low) ** (n / _THEORY_POINTS) for n in range(_THEORY_POINTS + 1)]
        theory = [(x, _theory(focus, x)) for x in along]
        refusals = (now.outcome(job).refusal for job in jobs)
        note = now.pen.wrap(next(filter(None, refusals), ""), width, WARNING)[: max(height - 5, 0)]
        return one_head.curve(now.pen, measured, here, theory, width, height - len(note)) + note

    key: list[Cell] = [("●", ACCENT), (" probes " if is_model else " its queries ", DIM)]
    key += [("◉", TARGET), (" this ", DIM)] * is_model
    key.append((f"{curves.THEORY_SWATCH} random-key theory", DIM))
    title = "Median ratio against tokens" if is_model else "Median ratio against tokens seen"
    if left := sum(not now.outcome(job).done for job in jobs):
        title += f", {left} more coming"
    return Pane(title, _or_waiting(now, focus.study, focus.studying, body), key)
