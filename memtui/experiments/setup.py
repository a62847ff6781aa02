"""One trial's memories and queries, all drawn from the seed."""

import math

import numpy as np

from memtui.engines.base import Bank, Probe, row_dots
from memtui.engines.rows import Array, Drawn, Orthogonal, Rows, Stored
from memtui.errors import InputError
from memtui.settings import Settings
from memtui_kernels.draw import Stream, draw

_KEYS, _VALUES, _NOISE, _TARGETS, _ORDER = range(5)
MAX_ORTHOGONAL = 2048  # Gram-Schmidt takes time in the square of a basis's rows


def generator(settings: Settings, trial: int, role: int = _TARGETS) -> np.random.Generator:
    return np.random.default_rng([role, trial, settings.seed])


def order_of_keys(settings: Settings, trial: int) -> Array:
    """A user's keys are shuffled, so that the first M are a fair sample of them."""
    assert settings.keys is not None
    return generator(settings, trial, _ORDER).permutation(len(settings.keys))


def _keys(settings: Settings, trial: int) -> Rows:
    if settings.keys is not None:
        return Stored(settings.keys.unit, order_of_keys(settings, trial))
    lean = settings.in_use("mean_cosine") or 0.0
    stream = Stream(settings.key_dim, settings.seed, trial, _KEYS, lean)
    if settings.key_family != "orthogonal":
        return Drawn(stream, settings.threads)
    if min(settings.memories, settings.key_dim) > MAX_ORTHOGONAL:
        raise InputError(
            f"orthogonal keys need M or d_k to be at most {MAX_ORTHOGONAL:,}; lower one of them."
        )
    return Orthogonal(stream, settings.threads)


def bank(settings: Settings, trial: int) -> Bank:
    values = Stream(settings.value_dim, settings.seed, trial, _VALUES)
    return Bank(_keys(settings, trial), Drawn(values, settings.threads))


def probe(settings: Settings, trial: int, keys: Rows, targets: Array) -> Probe:
    """x = ρk + √(1 − ρ²) n, with n a random unit vector at right angles to the target's key."""
    own, rho = keys.take(targets), settings.similarity
    if rho == 1:
        return Probe(own, targets, own)
    stream = Stream(keys.width, settings.seed, trial, _NOISE)
    noise = draw(stream, 0, len(own), settings.threads).astype(np.float64)
    overlap = row_dots(noise, own)
    for row in np.flatnonzero(np.abs(overlap) > 0.99):  # in few dimensions it can lie along the key
        axis = np.abs(own[row]).argmin()
        noise[row] = math.copysign(1, overlap[row]) * (np.arange(keys.width) == axis)
        overlap[row] = noise[row] @ own[row]
    noise -= overlap[:, None] * own
    noise *= np.sqrt((1 - rho**2) / row_dots(noise, noise))[:, None]
    return Probe((rho * own + noise).astype(np.float32), targets, own)


def any_target_will_do(settings: Settings) -> bool:
    """Whether memories are interchangeable, so that the first few can stand for all of them."""
    return settings.key_family != "orthogonal" and not settings.uses("age")


def spread_targets(settings: Settings, trial: int) -> tuple[Array, Array]:
    """One target from each stretch of the memories, and how many memories each stands for.

    Nearly all of delta's signal is in its newest memories, so its stretches grow with age.
    """
    count, queries = settings.memories, settings.queries
    if count <= queries:
        return np.arange(count), np.ones(count)
    if settings.uses("age"):
        growing = np.geomspace(1, count - queries + 1, queries + 1).round() - 1
        edges = growing.astype(np.int64) + np.arange(queries + 1)
    else:
        edges = np.arange(queries + 1) * count // queries
    ages = generator(settings, trial).integers(edges[:-1], edges[1:])
    return count - 1 - ages, np.diff(edges).astype(float)
