"""What the ratio and the capacity should be, exactly, at finite d_k. None where no theory applies.

For a weight σ and random keys and values, ratio² = (M − 1) E[σ(s)²] / σ(ρ)², where the cosine s
between random unit vectors has a density proportional to (1 − s²)^((d_k − 3)/2).
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from memtui.settings import Settings
from memtui.stores import Weight

_NODES, _NODE_WEIGHTS = leggauss(96)
_NEGLIGIBLE = 45  # nats below an integrand's peak
_FARTHEST_CAPACITY = 2**40


def _exp(x: float) -> float:
    return math.exp(x) if x < 709 else math.inf


def _log_integral(log_integrand: Callable[[Any], Any], low: float, high: float) -> float:
    """Close in on where the integrand is not negligible, then apply Gauss-Legendre there."""
    while True:
        edges = np.linspace(low, high, 129)
        logs = log_integrand((edges[1:] + edges[:-1]) / 2)
        first, last = np.flatnonzero(logs >= logs.max() - _NEGLIGIBLE)[[0, -1]]
        low, high = edges[max(first - 1, 0)], edges[min(last + 2, 128)]
        if last - first > 64:
            break
    half = (high - low) / 2
    logs = log_integrand(low + half * (1 + _NODES))
    return logs.max() + math.log(half * (_NODE_WEIGHTS @ np.exp(logs - logs.max())))


def _log_weight(weight: Weight, scores: Any, beta: float, bias: float) -> Any:
    value = weight.function(scores, beta, bias)
    with np.errstate(divide="ignore"):
        return value if weight.in_logs else np.log(np.abs(value))


def _log_density(angle: Any, d: int) -> Any:
    """Of the angle whose sine is s, up to a constant. Unlike that of s, it is finite at d = 2."""
    return (d - 2) / 2 * -np.log1p(np.tan(angle) ** 2)


@functools.lru_cache(maxsize=4096)
def _log_moment(weight: Weight | None, power: int, d: int, beta: float, bias: float) -> float:
    """ln E[|σ(s)|^power]. With no weight, the density's normaliser."""
    if weight is None:
        return _log_integral(lambda angle: _log_density(angle, d), -math.pi / 2, math.pi / 2)

    def integrand(angle: Any) -> Any:
        return power * _log_weight(weight, np.sin(angle), beta, bias) + _log_density(angle, d)

    low = math.asin(bias) if weight.kernel == "relu" else -math.pi / 2  # start at the kink
    return _log_integral(integrand, low, math.pi / 2) - _log_moment(None, 0, d, 0, 0)


def _moment(settings: Settings, power: int) -> float:
    beta = settings.beta_in_force if settings.uses("beta") else 0.0
    return _log_moment(settings.kind.weight, power, settings.key_dim, beta, settings.bias)


def _log_square(settings: Settings, score: float) -> float:
    assert settings.kind.weight
    beta, bias = settings.beta_in_force, settings.bias
    return 2 * float(_log_weight(settings.kind.weight, np.float64(score), beta, bias))


def _has_random_keys(settings: Settings) -> bool:
    uncorrelated = settings.key_family == "correlated" and settings.mean_cosine == 0
    return settings.keys is None and (settings.key_family == "random" or uncorrelated)


def _orthogonal_ratio(settings: Settings) -> float:
    """Keys of one basis meet at s = 0; keys of different bases meet as random keys do."""
    m, d = settings.memories, settings.key_dim
    whole, rest = divmod(m, d)
    same_basis = (whole * d * (d - 1) + rest * (rest - 1)) / m
    pairs = [(same_basis, _log_square(settings, 0)), (m - 1 - same_basis, _moment(settings, 2))]
    signal = _log_square(settings, 1)
    return math.hypot(*(math.sqrt(n) * _exp((log - signal) / 2) for n, log in pairs if n > 0))


def ratio(settings: Settings) -> float | None:
    m, clean = settings.memories, settings.similarity == 1
    is_random, orthogonal = _has_random_keys(settings), settings.key_family == "orthogonal"
    if settings.kind.weight and is_random:
        log_each = _moment(settings, 2) - _log_square(settings, settings.similarity)
        return _exp((math.log(m - 1) + log_each) / 2) if m > 1 else 0.0
    if settings.kind.weight and orthogonal and clean:
        return _orthogonal_ratio(settings)
    if (
        settings.store == "lstsq"
        and clean
        and (is_random or (orthogonal and m <= settings.key_dim))
    ):
        return math.sqrt(max(m / settings.key_dim - 1, 0))  # past d_k, the large-d form
    return None


def first_where(holds: Callable[[int], bool], low: int, high: int) -> int | None:
    """The least n from `low` to `high` that `holds`: double until one does, then bisect."""
    below, above = low - 1, low
    while not holds(above):
        if above >= high:
            return None
        below, above = above, min(2 * above, high)
    while above - below > 1:
        middle = (below + above) // 2
        below, above = (below, middle) if holds(middle) else (middle, above)
    return above


def capacity(settings: Settings) -> float | None:
    """The M at which the ratio first reaches 1; infinite if it never does."""
    if ratio(settings.supposing(memories=_FARTHEST_CAPACITY)) is None:
        return None
    if settings.grows_steadily:
        exact = 1 + _exp(_log_square(settings, settings.similarity) - _moment(settings, 2))
    else:
        exact = _crossing(settings.supposing(memories=1).essential())
    return float(f"{exact:.12g}")  # 65, not the quadrature's 65.00000000000003


@functools.lru_cache(maxsize=1024)
def _crossing(settings: Settings) -> float:
    def square(m: int) -> float:
        return min(ratio(settings.supposing(memories=m)) or 0.0, 1e100) ** 2

    full = first_where(lambda m: square(m) >= 1, 2, _FARTHEST_CAPACITY)
    if full is None:
        return math.inf
    return full - (square(full) - 1) / (square(full) - square(full - 1))


def rule_of_thumb(settings: Settings) -> float | None:
    """The capacity if s were Gaussian. It knows nothing of biases, noise or other keys."""
    plain = settings.similarity == 1 and not settings.in_use("bias") and not settings.beta_varies
    if not (plain and _has_random_keys(settings)):
        return None
    return settings.kind.rule_of_thumb(settings.key_dim, settings.base_beta)


def pairs_for_one_event(settings: Settings) -> float | None:
    """E[σ⁴]/E[σ²]²: how many (query, key) pairs it takes to meet a typical source of noise."""
    if not settings.kind.weight or ratio(settings) is None:
        return None
    return _exp(_moment(settings, 4) - 2 * _moment(settings, 2))


def cosine_density(cosines: Any, d: int) -> Any:
    """The density of the cosine between two random unit vectors."""
    return np.exp((d - 3) / 2 * np.log1p(-(cosines**2)) - _log_moment(None, 0, d, 0, 0))
