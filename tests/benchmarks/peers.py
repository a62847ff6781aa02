"""The same work in NumPy and PyTorch, written as well as their users could: float32, in blocks
that stay in cache, in place, and with the scale folded into the queries."""

import numpy as np

import naive

BLOCKS = (1024, 4096, 32_768)  # each is tried, and the fastest counts


def _blocked(store, queries, beta, blocks, value_dim, leave_out=False):
    """Softmax keeps a running maximum, as any caller's vectors need."""
    scaled = queries * np.float32(beta if store == "softmax" else 1)
    total = np.zeros((len(queries), value_dim), np.float32)
    peak = np.full((len(queries), 1), -np.inf, np.float32)
    mass = np.zeros_like(peak)
    for index, (keys, values) in enumerate(blocks):
        scores = scaled @ keys.T
        if leave_out and index == 0:
            np.fill_diagonal(scores, -np.inf)
        if store == "softmax":
            highest = np.maximum(peak, scores.max(axis=1, keepdims=True))
            shrink, peak = np.exp(peak - highest), highest
            scores -= peak
            np.exp(scores, out=scores)
            mass = mass * shrink + scores.sum(axis=1, keepdims=True)
            total *= shrink
        else:
            np.maximum(scores, 0, out=scores)
            scores *= scores
        total += scores @ values
    return total, mass, peak


def numpy_recall(store, keys, values, queries, beta, block):
    blocks = ((keys[i : i + block], values[i : i + block]) for i in range(0, len(keys), block))
    total, mass, _ = _blocked(store, queries, beta, blocks, values.shape[1])
    return total / mass if store == "softmax" else total


def torch_recall(store, keys, values, queries, beta, block):
    import torch

    keys, values, queries = map(torch.from_numpy, (keys, values, queries))
    with torch.inference_mode():
        if store == "softmax":
            heads = (tensor[None, None] for tensor in (queries, keys, values))
            return torch.nn.functional.scaled_dot_product_attention(*heads, scale=beta)[
                0, 0
            ].numpy()
        total = torch.zeros(len(queries), values.shape[1])
        for start in range(0, len(keys), block):
            weights = (queries @ keys[start : start + block].T).relu_().square_()
            total.addmm_(weights, values[start : start + block])
        return total.numpy()


def numpy_experiment(store, memories, dim, queries, beta, block=4096):
    """One trial of `memtui.measure`: draw, score, weigh and sum."""
    rng = np.random.Generator(np.random.SFC64(0))  # NumPy's fastest

    def unit_rows():
        rows = rng.standard_normal((block, dim), np.float32)
        rows *= (1 / np.sqrt(np.einsum("ij,ij->i", rows, rows)))[:, None]
        return rows

    first = unit_rows()
    blocks = ((unit_rows() if start else first, unit_rows()) for start in range(0, memories, block))
    total, _, peak = _blocked(store, first[:queries], beta, blocks, dim, leave_out=True)
    noise = total * np.exp(peak - beta) if store == "softmax" else total
    return float(np.sqrt(np.mean(np.sum(noise**2, axis=1))))


def numpy_analysis(keys, values, block=256):
    """`memtui.analyze` for the default stores: {store: (ratio, ratio under the values)}."""
    unit = (keys / np.linalg.norm(keys, axis=1, keepdims=True)).astype(np.float32)
    beta, noise, histogram, nearest = np.float32(np.sqrt(unit.shape[1])), {}, np.zeros(512, int), []

    def weights_of(s):
        yield "outer", s
        yield "relu", (relu := np.maximum(s, 0))
        yield "relu2", (square := relu * relu)
        yield "relu3", square * relu
        yield "swiglu", s * s / (1 + np.exp(-s))
        yield "taylor2", (series := (scaled := beta * s) + 1)
        yield "taylor3", (series := series + (term := scaled * scaled / 2))
        yield "taylor4", series + term * scaled / 3
        yield "softmax", np.exp(scaled - beta)

    for start in range(0, len(unit), block):
        scores = unit[start : start + block] @ unit.T
        own = np.arange(len(scores)), start + np.arange(len(scores))
        scores[own] = -1
        nearest.append(scores.argmax(axis=1))
        histogram += np.bincount(((scores + 1) * 255.99).astype(np.int32).ravel(), minlength=512)
        for store, weights in weights_of(scores):
            saved, weights[own] = weights[own], 0
            recalled = weights[:, :0] if values is None else weights @ values
            noise.setdefault(store, []).append(
                [np.einsum("ij,ij->i", x, x) for x in (weights, recalled)]
            )
            weights[own] = saved
    power = np.ones(len(unit)) if values is None else np.einsum("ij,ij->i", values, values)
    results = {}
    for store, parts in noise.items():
        expected, given = np.hstack(parts).astype(float) / naive.sigma(store, 1.0, float(beta)) ** 2
        results[store] = np.sqrt(expected.mean()), np.sqrt(given.sum() / power.sum())
    wide = unit.astype(float)
    solved = wide @ np.linalg.inv(wide.T @ wide)
    kept = np.einsum("ij,ij->i", solved, wide)
    rest = 0 if values is None else solved @ (wide.T @ values) - kept[:, None] * values
    results["lstsq"] = (
        np.sqrt(kept.sum() / np.sum(kept**2) - 1),
        np.sqrt(np.sum(rest**2) / np.sum(kept**2 * power)),
    )
    return results


def numpy_relu2_analysis(keys, values, block, symmetric):
    """`memtui.analyze` for relu2 alone: (ratio, ratio under the values, effective rank, the highest
    cosine, the histogram). With `symmetric`, a block of scores serves its mirror image too."""
    count = len(keys)
    unit = keys * (1 / np.sqrt(np.einsum("ij,ij->i", keys, keys)))[:, None]
    noise, squares, histogram = np.zeros(count), 0.0, np.zeros(512, int)
    nearest, top = np.zeros(count, int), np.full(count, -1, np.float32)
    recalled = None if values is None else np.zeros_like(values)
    for start in range(0, count, block):
        rows, first = slice(start, start + block), start if symmetric else 0
        scores = unit[rows] @ unit[first:].T
        size, own = len(scores), np.arange(len(scores))
        scores[own, own + start - first] = 0
        for low in range(0, size, 32):  # few enough rows to stay in cache
            some, at = scores[low : low + 32], slice(start + low, start + min(low + 32, size))
            nearest[at] = (best := some.argmax(axis=1)) + first
            top[at] = some[np.arange(len(some)), best]
            for part, times in [(some[:, :size], 1), (some[:, size:], 1 + symmetric)]:
                squares += times * float(np.einsum("ij,ij->", part, part))
                bins = part * np.float32(255.99)
                bins += 256
                histogram += times * np.bincount(bins.astype(np.intp).ravel(), minlength=512)
            np.square(np.maximum(some, 0, out=some), out=some)
            noise[at] += np.einsum("ij,ij->i", some, some)
            if symmetric:
                noise[rows.stop :] += np.einsum("ij,ij->j", some[:, size:], some[:, size:])
        if values is not None:
            recalled[rows] += scores @ values[first:]
            if symmetric:
                recalled[rows.stop :] += scores[:, size:].T @ values[rows]
    histogram[256] -= count
    given = 0 if values is None else np.vdot(recalled, recalled) / np.vdot(values, values)
    return (
        np.sqrt(noise.mean()),
        np.sqrt(given),
        count / (1 + squares / count),
        top.max(),
        histogram,
    )


def _numpy_rounded(keys, name):
    """In float32, as the formats' own reference code rounds."""
    if name == "f32":
        return keys
    if name == "sign":
        return np.copysign(np.abs(keys).mean(1, keepdims=True).astype("f2").astype("f4"), keys)
    blocks = keys.reshape(-1, 32)
    if name == "q8_0":
        step = np.abs(blocks).max(1, keepdims=True) / 127
        codes = np.rint(blocks / step)
    else:
        step = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, None], 1) / -8
        codes = np.minimum(np.floor(blocks / step + 0.5), 7)
    codes *= step.astype("f2").astype("f4")
    return codes.reshape(keys.shape)


def numpy_search_grid(keys, queries, widths, formats, k, block):
    """Miss rates. It only counts the keys that beat each target, which is less than a search."""

    def unit(rows):
        return rows / np.sqrt(np.einsum("ij,ij->i", rows, rows))[:, None]

    def as_stored(rows, name):
        return rows if name == "f32" else unit(_numpy_rounded(rows, name))

    shares, scores = [], np.empty((block, len(queries)), np.float32)
    for width in widths:
        asked, cut = unit(queries[:, :width]), unit(keys[:, :width])
        for name in formats:
            own = np.einsum("ij,ij->i", asked, as_stored(cut[: len(asked)], name)) + 1e-6
            better = np.zeros(len(asked), np.int64)
            for start in range(0, len(cut), block):
                stored = as_stored(cut[start : start + block], name)
                found = np.matmul(stored, asked.T, out=scores[: len(stored)])
                better += (found > own).sum(0, dtype=np.uint16)
            shares.append(np.mean(better >= k))
    return shares
