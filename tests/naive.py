"""The maths in plain float64, written from the definitions. It imports nothing of memtui's."""

import math

import numpy as np

SIGMA_STORES = [
    "outer",
    "relu",
    "swiglu",
    "softmax",
    *(f"relu{power}" for power in range(2, 9)),
    *(f"taylor{terms}" for terms in range(2, 9)),
]
STORES = [*SIGMA_STORES, "lstsq", "delta", "window", "topk"]


def unit_rows(seed, count, width):
    rows = np.random.default_rng(seed).standard_normal((count, width))
    return (rows / np.linalg.norm(rows, axis=1, keepdims=True)).astype(np.float32)


def sigma(store, s, beta, bias=0.0):
    """Softmax is relative to a score of 1, and not normalised."""
    if store == "outer":
        return s
    if store == "swiglu":
        return s**2 / (1 + np.exp(-s))
    if store == "softmax":
        return np.exp(beta * (s - 1))
    if store.startswith("relu"):
        return np.maximum(s - bias, 0) ** int(store[4:] or 1)
    return sum((beta * s) ** p / math.factorial(p) for p in range(int(store[6:])))


def delta_matrix(keys, values, lr=1.0, decay=1.0):
    """The forward recurrence."""
    matrix = np.zeros((values.shape[1], keys.shape[1]))
    for key, value in zip(keys.astype(float), values.astype(float), strict=True):
        matrix *= decay
        matrix += lr * np.outer(value - matrix @ key, key)
    return matrix


def weights(
    store,
    keys,
    queries,
    beta=None,
    bias=0.0,
    lr=1.0,
    decay=1.0,
    normalise=True,
    window=32,
    sinks=4,
    top_k=1,
):
    """(queries, memories)."""
    keys, queries = keys.astype(float), queries.astype(float)
    beta = math.sqrt(keys.shape[1]) if beta is None else beta
    if store == "lstsq":
        return queries @ np.linalg.pinv(keys, rcond=1e-6)
    if store == "delta":
        return queries @ delta_matrix(keys, np.eye(len(keys)), lr, decay).T
    scores = queries @ keys.T
    ages = np.arange(len(keys))[::-1]
    if store == "outer":
        return scores * decay**ages
    if store == "window":
        scores[:, (ages >= window) & (np.arange(len(keys)) >= sinks)] = -np.inf
    if store == "topk":
        np.put_along_axis(scores, np.argsort(-scores, kind="stable")[:, top_k:], -np.inf, axis=1)
    if store in ("window", "topk") or (store == "softmax" and normalise):
        shifted = np.exp(beta * (scores - scores.max(axis=1, keepdims=True)))
        return shifted / shifted.sum(axis=1, keepdims=True)
    return sigma(store, scores, beta, bias)


def seen(memories, last, window=0, sinks=0):
    """(queries, memories): whether each query sees each key."""
    return np.array(
        [
            [j <= end and (window == 0 or j > end - window or j < sinks) for j in range(memories)]
            for end in map(int, last)
        ],
        bool,
    ).reshape(len(last), memories)


def capped_scores(keys, queries, softcap=0.0):
    scores = queries.astype(float) @ keys.astype(float).T
    return softcap * np.tanh(scores / softcap) if softcap else scores


def masked_weights(store, scores, counted, beta, bias=0.0):
    """0 where a key is not counted. Softmax is relative to the highest score that is."""
    out = np.zeros_like(scores)
    for row, own, chosen in zip(out, scores, counted, strict=True):
        if store != "softmax":
            row[chosen] = sigma(store, own[chosen], beta, bias)
        elif chosen.any():
            row[chosen] = np.exp(beta * (own[chosen] - own[chosen].max()))
    return out


def signal_and_noise(store, keys, values, queries, targets, **options):
    """Each query's two lengths. With no values, the noise is that expected of random ones."""
    every = weights(store, keys, queries, normalise=False, **options)
    own = every[np.arange(len(targets)), targets].copy()
    every[np.arange(len(targets)), targets] = 0
    if values is None:
        return np.abs(own), np.linalg.norm(every, axis=1)
    values = values.astype(float)
    return np.abs(own) * np.linalg.norm(values[targets], axis=1), np.linalg.norm(
        every @ values, axis=1
    )


def pooled(signal, noise):
    return math.sqrt(np.sum(np.square(noise)) / np.sum(np.square(signal)))


def philox(counter, key):
    """Philox4x32-10, on Python integers."""
    (a, b, c, d), (k0, k1) = counter, key
    for _ in range(10):
        high_0, low_0 = divmod(0xD2511F53 * a, 2**32)
        high_1, low_1 = divmod(0xCD9E8D57 * c, 2**32)
        a, b, c, d = high_1 ^ b ^ k0, low_1, high_0 ^ d ^ k1, low_0
        k0, k1 = (k0 + 0x9E3779B9) % 2**32, (k1 + 0xBB67AE85) % 2**32
    return a, b, c, d


def drawn_vector(seed, trial, role, index, width):
    """The documented recipe: one Box-Muller pair from the two halves of each Philox word."""
    coordinates = []
    for group in range(math.ceil(width / 8)):
        for word in philox((index, group, trial, role), (seed % 2**32, seed >> 32)):
            radius = math.sqrt(-2 * math.log(((word >> 16) + 0.5) / 2**16))
            angle = math.pi * (((word % 2**16 >> 1) + 0.5) / 2**15 - 0.5)
            coordinates += [radius * math.sin(angle), radius * math.cos(angle) * (-1) ** word]
    vector = np.array(coordinates[:width])
    return vector / np.linalg.norm(vector)


def relative_error(got, expected):
    return np.linalg.norm(got - expected) / max(np.linalg.norm(expected), 1e-300)
