"""A user's keys as queries against each other.

With no values given, the interference is its expectation over random values, Σ wᵢ², so nothing is
drawn and the figures are deterministic.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from memtui.engines import whitening
from memtui.engines.base import Readout, pieces, row_dots
from memtui.engines.rows import Array, Stored
from memtui.engines.sigma import kernel_sigma, signal_of
from memtui.experiments import setup
from memtui.experiments.pooling import Answers
from memtui.progress import Progress, part, parts
from memtui.settings import Settings
from memtui_kernels.cpu.tile import BLOCK
from memtui_kernels.product import product
from memtui_kernels.runtime.threads import workers_for
from memtui_kernels.survey import BINS, GROUP, Survey

BUDGET = 6e11  # operations in a pass that counts as taking seconds
_WORK_A_CALL = 1e10


@dataclass(frozen=True)
class Pass:
    """For each store, an answer to every query: under random values, and under the given ones."""

    expected: dict[str, Answers]
    given: dict[str, Answers]
    nearest: Array
    nearest_cosines: Array
    histogram: Array


def pair_cost(key_dim: int, value_dim: int, stores: int) -> int:
    return 2 * key_dim + 100 + stores * (2 * value_dim + 20)


def _answers(signal: Array, noise: Array) -> Answers:
    return Answers(np.abs(signal), noise, np.ones(len(signal)))


def _joined(batches: list[Answers]) -> Answers:
    return _answers(*(np.concatenate([batch[field] for batch in batches]) for field in (0, 1)))


def similarity_pass(
    stores: Sequence[Settings],
    keys: Array,
    values: Array | None,
    rows: Array,
    threads: int | None,
    progress: Progress,
) -> Pass:
    """Every σ store at once, with `rows` as the queries."""
    each_pair = pair_cost(keys.shape[1], 0 if values is None else values.shape[1], len(stores))
    batch = GROUP * max(8, workers_for(threads, 1024))
    step = max(1, int(_WORK_A_CALL / (batch * each_pair)) // BLOCK) * BLOCK
    batches = [rows[start : start + batch] for start in range(0, len(rows), batch)]
    expected: dict[str, list[Answers]] = {settings.store: [] for settings in stores}
    given: dict[str, list[Answers]] = {}
    neighbours, histogram = [], np.zeros(BINS, np.int64)
    for queries, share in zip(batches, parts(progress, list(map(len, batches))), strict=True):
        survey = Survey(
            [kernel_sigma(settings) for settings in stores], keys, values, queries, threads
        )
        for start in range(0, len(keys), step):
            survey.add(start, min(start + step, len(keys)))
            share(min(1, (start + step) / len(keys)))
        neighbours.append(survey.nearest)
        histogram += survey.histogram
        own_scores = row_dots(keys[queries], keys[queries])
        for kind, settings in enumerate(stores):
            signal, log_scale = signal_of(settings, own_scores, survey.nearest[1])
            lengths = np.sqrt(survey.squared_weights(kind))[:, None]
            expected[settings.store].append(
                _answers(signal, Readout(signal, lengths, log_scale).noise())
            )
            if values is not None:
                noise = Readout(signal, survey.interference(kind), log_scale).noise()
                own = np.sqrt(row_dots(values[queries], values[queries]))
                given.setdefault(settings.store, []).append(_answers(signal * own, noise))
    nearest, cosines = map(np.concatenate, zip(*neighbours, strict=True))
    return Pass(
        {store: _joined(answers) for store, answers in expected.items()},
        {store: _joined(answers) for store, answers in given.items()},
        nearest,
        np.clip(cosines, -1, 1),
        histogram,
    )


def least_squares(
    keys: Array,
    values: Array | None,
    rows: Array,
    whitener: Array,
    threads: int | None,
    progress: Progress,
) -> tuple[Answers, Answers | None]:
    """The weights are a projection P, so Σ_{i≠j} Pᵢⱼ² = Pⱼⱼ − Pⱼⱼ², with no pass over pairs."""
    if values is not None:
        outer = np.zeros((keys.shape[1], values.shape[1]))
        for start, stop in pieces(len(keys), keys.shape[1]):
            outer += product(keys[start:stop].T, values[start:stop], threads)
            progress(stop / len(keys) / 2)
        outer = product(whitener.T, outer, threads)
    expected, given = [], []
    for start, stop in pieces(len(rows), keys.shape[1]):
        white = product(keys[rows[start:stop]], whitener, threads)
        kept = row_dots(white, white)
        expected.append(_answers(kept, np.sqrt(np.maximum(kept - kept**2, 0))))
        if values is not None:
            signal = kept[:, None] * values[rows[start:stop]]
            noise = product(white, outer, threads) - signal
            given.append(_answers(np.linalg.norm(signal, axis=1), np.linalg.norm(noise, axis=1)))
        progress(0.5 + stop / len(rows) / 2)
    return _joined(expected), _joined(given) if given else None


def is_exhaustive(settings: Settings) -> bool:
    """Whether one trial can hold every key and ask for every one."""
    cost = settings.memories**2 * pair_cost(settings.key_dim, 0, 1)
    return (
        not settings.draws_values and settings.memories == settings.most_memories and cost <= BUDGET
    )


def ask(settings: Settings, trial: int, progress: Progress) -> Answers:
    """One trial: a random M of the keys, and the first few of those as queries."""
    assert settings.keys is not None
    keys, count, threads = settings.keys.unit, settings.memories, settings.threads
    rows = order = setup.order_of_keys(settings, trial)[:count]
    if count < len(keys):
        keys, rows = keys[order], np.arange(count)
    rows = np.arange(count) if is_exhaustive(settings) else rows[: settings.queries]
    if settings.kind.weight:
        return similarity_pass([settings], keys, None, rows, threads, progress).expected[
            settings.store
        ]
    gram = whitening.gram_of(Stored(keys), count, threads, part(progress, 0, 0.7))
    whitener = whitening.whitener(Stored(keys), gram, threads)
    return least_squares(keys, None, rows, whitener, threads, part(progress, 0.7, 1))[0]
