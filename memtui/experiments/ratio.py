"""Measure interference against signal, at one setting or along a curve."""

import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from memtui.engines import engine_for
from memtui.engines.base import Bank, Readout, row_dots
from memtui.engines.rows import Array, Stored
from memtui.engines.sigma import sums_at
from memtui.experiments import own_keys, setup
from memtui.experiments.pooling import Answers, Trial, pool, summarise
from memtui.progress import Progress, parts, silent
from memtui.results import Measurement
from memtui.settings import Settings
from memtui_kernels.sigma import Sigma

Curve = Sequence[Settings]  # experiments that can share their passes over the memories


def _curves(points: Sequence[Settings]) -> list[Curve]:
    """Group the points that differ only in M, or in age, wherever one pass can serve them all."""
    groups: dict[object, list[Settings]] = {}
    for point in dict.fromkeys(points):
        if point.in_use("age") is not None:
            key = point.supposing(age=0)
        elif setup.any_target_will_do(point) and not point.beta_varies and point.draws_values:
            key = point.supposing(memories=0)
        else:
            key = point
        groups.setdefault(key, []).append(point)
    return [sorted(group, key=lambda point: point.memories) for group in groups.values()]


def cost(settings: Settings) -> float:
    """Roughly the operations in one trial; a second at top speed is about 10¹¹ of them."""
    overhead = 5e7 * (1 if settings.in_use("age") is None else settings.queries)
    each = engine_for(settings).cost(settings)
    if settings.key_family == "orthogonal":
        each += 30 * settings.key_dim * (min(settings.memories, settings.key_dim) + 64)
    return overhead + settings.memories * each * (1.5 if settings.top1 else 1)


def _picks_right_value(
    settings: Settings, bank: Bank, targets: Array, readout: Readout, progress: Progress
) -> Array:
    """Score the recalls against all values, as keys: the running peak is then the best rival."""
    own_values = bank.values.take(targets)
    recalls = readout.recall(own_values)
    recalls /= np.maximum(np.abs(recalls).max(axis=1, keepdims=True), 1e-300)
    rivals = Bank(bank.values, Stored(np.empty((0, 0), np.float32)))
    [sums] = sums_at(
        Sigma("exp"), settings, rivals, recalls, targets, [settings.memories], progress
    )
    return row_dots(recalls, own_values) > sums.peak


def _ask(
    curve: Curve, draw: int, targets: Array, stands_for: Array, progress: Progress
) -> Iterator[Answers]:
    """Draw one store and query it at each of the curve's sizes."""
    settings, counts = curve[-1], [point.memories for point in curve]
    bank = setup.bank(settings, draw)
    probe = setup.probe(settings, draw, bank.keys, targets)
    reading, *picking = parts(progress, [2 * counts[-1], *(n * settings.top1 for n in counts)])
    readouts = list(engine_for(settings).read(settings, bank, probe, counts, reading))
    for point, readout, share in zip(curve, readouts, picking, strict=True):
        held = targets < point.memories
        correct = (
            _picks_right_value(point, bank, targets, readout, share)[held] if point.top1 else None
        )
        yield Answers(
            np.abs(readout.signal)[held], readout.noise()[held], stands_for[held], correct
        )


def _ask_by_age(curve: Curve, trial: int, progress: Progress) -> Iterator[Answers]:
    """A store has one memory of each age, so every query of a trial gets a store of its own."""
    settings = curve[0]
    targets = settings.memories - 1 - np.array([point.age for point in curve])
    stores = [
        next(
            _ask([settings], trial * settings.queries + query, targets, np.ones(len(curve)), share)
        )
        for query, share in enumerate(parts(progress, [1] * settings.queries))
    ]
    columns = [
        None if field[0] is None else np.array(field).T for field in zip(*stores, strict=True)
    ]
    for age in range(len(curve)):
        yield Answers(*(None if column is None else column[age] for column in columns))  # type: ignore[arg-type]


def _trial(curve: Curve, trial: int, progress: Progress) -> Iterator[Answers]:
    settings = curve[-1]
    if settings.in_use("age") is not None:
        return _ask_by_age(curve, trial, progress)
    if not settings.draws_values:
        return iter([own_keys.ask(settings, trial, progress)])
    if not setup.any_target_will_do(settings):
        return _ask(curve, trial, *setup.spread_targets(settings, trial), progress)
    targets = np.arange(min(settings.queries, settings.memories))
    return _ask(curve, trial, targets, np.ones(len(targets)), progress)


def _steps(points: Sequence[Settings], progress: Progress) -> Iterator[dict[Settings, list[Trial]]]:
    """Run trial by trial, cheap curves first, and yield the trials so far after each pass."""
    curves = sorted(_curves(points), key=lambda curve: cost(curve[-1]))
    lengths = [1 if own_keys.is_exhaustive(curve[-1]) else curve[-1].trials for curve in curves]
    passes = [
        (curve, trial)
        for trial in range(max(lengths, default=0))
        for curve, length in zip(curves, lengths, strict=True)
        if trial < length
    ]
    done: dict[Settings, list[Trial]] = {}
    shares = parts(progress, [cost(curve[-1]) for curve, _ in passes])
    for (curve, trial), share in zip(passes, shares, strict=True):
        for point, answers in zip(curve, _trial(curve, trial, share), strict=True):
            done.setdefault(point, []).append(summarise(answers))
        share(1.0)
        yield done


def _pooled(points: Sequence[Settings], done: dict[Settings, list[Trial]]) -> list[Measurement]:
    return [pool(p, done[p], own_keys.is_exhaustive(p)) for p in points if p in done]


def measure_all(points: Sequence[Settings], progress: Progress = silent) -> list[Measurement]:
    *_, done = _steps(points, progress)
    return _pooled(points, done)


def refine(
    points: Sequence[Settings], progress: Progress
) -> Iterator[Callable[[], list[Measurement]]]:
    """After each pass, a function that pools the figures so far, for those who want them."""
    for done in _steps(points, progress):
        yield functools.partial(_pooled, points, done)
