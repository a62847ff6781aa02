"""Any store on a captured head, a query at a time in float64. It imports nothing of memtui's."""

import math

import numpy as np
from safetensors.numpy import save_file

import naive
import naive_formats

RULES = {
    "fixed": lambda m, reference: 1,
    "su": lambda m, reference: math.log(m) / math.log(reference),
    "logn": lambda m, reference: max(1, math.log(m) / math.log(reference)),
    "yarn": lambda m, reference: max(1, 0.1 * math.log(m / reference) + 1) ** 2,
}
LAYERS = {
    "plain": {},
    "scores far apart": {"sharpness": 30.0},
    "window": {"window": 100, "scale": np.float32(0.7)},
    "soft cap": {"softcap": np.float32(2), "sharpness": 4.0},
    "sinks": {"sinks": np.array([0, 3, -2, 9], "f4")},
}


def random_tensors(seed, length=150, sharpness=1.0, widths=(10, 7), **extras):
    """Layer 2 of a capture, with four heads that share two of keys, and queries in no order."""
    rng, (key_dim, value_dim) = np.random.default_rng(seed), widths
    positions = rng.permutation(length)[: length - 9]
    shapes = {
        "queries": (4, len(positions), key_dim),
        "keys": (2, length, key_dim),
        "values": (2, length, value_dim),
    }
    layer = {name: rng.standard_normal(shape).astype("f4") for name, shape in shapes.items()}
    layer["queries"] *= sharpness
    layer |= {name: np.asarray(value) for name, value in extras.items()}
    targets = np.where(positions % 5, rng.integers(positions + 1), -1)
    return {"positions": positions, "targets": targets} | {
        f"layers.2.{n}": x for n, x in layer.items()
    }


def saved(tmp_path, tensors):
    save_file(tensors, path := tmp_path / "run.safetensors", {"memtui_capture": "1"})
    return path


def _unit(rows):
    return rows / np.linalg.norm(rows, axis=-1, keepdims=True)


def _softmax(scores, kept, sink):
    scores = np.where(kept, scores, -np.inf)
    return np.exp(scores - np.logaddexp(np.logaddexp.reduce(scores), sink))


def _of_one_query(store, keys, query, first, layer, sink, given):
    """The weights of the keys that it sees, which start at token `first`."""
    if store == "lstsq":
        return naive.weights(store, keys, query[None])[0]
    if store == "delta":
        rates = {name: given.get(name, 1.0) for name in ("lr", "decay")}
        return naive.weights(store, _unit(keys), _unit(query)[None], **rates)[0]
    scale = given.get("beta", layer.get("scale", len(query) ** -0.5))
    scale = scale * RULES[given.get("beta_rule", "fixed")](len(keys), given.get("ref_length"))
    scores, ages = scale * keys @ query, np.arange(len(keys))[::-1]
    if "softcap" in layer:
        scores = layer["softcap"] * np.tanh(scores / layer["softcap"])
    if store == "softmax":
        return _softmax(scores, True, sink)
    if store == "window":
        is_first = first + np.arange(len(keys)) < given.get("sinks", 4)
        return _softmax(scores, (ages < given.get("window", 32)) | is_first, sink)
    if store == "topk":
        ranks = np.argsort(np.argsort(-keys @ query))
        return _softmax(scores, ranks < given.get("top_k", 1), sink)
    if callable(store):
        return np.array([store(score) for score in scores])
    with np.errstate(over="ignore"):
        found = naive.sigma(store, scores, 1.0, given.get("bias", 0.0))
    return found * given.get("decay", 1.0) ** ages


def weights(tensors, head, store="softmax", **given):
    """(queries, keys)."""
    layer = {name.rpartition(".")[2]: x.astype(float) for name, x in tensors.items()}
    keys = layer["keys"][head // 2]
    keys = keys - keys.mean(axis=0) if given.get("center") else keys
    keys = naive_formats.rounded(keys.astype("f4"), given.get("key_format", "f32")).astype(float)
    sink = layer["sinks"][head] if "sinks" in layer else -np.inf
    found = np.zeros((len(tensors["positions"]), len(keys)))
    for row, query, last in zip(found, layer["queries"][head], tensors["positions"], strict=True):
        first = int(max(0, last + 1 - layer.get("window", np.inf)))
        seen = slice(first, last + 1)
        row[seen] = _of_one_query(store, keys[seen], query, first, layer, sink, given)
    return found


def figures(tensors, head, store="softmax", **given):
    """Each query's ratio, the mean weight on the target, the pooled ratio and the error."""
    asked = tensors["targets"] >= 0
    found, targets = weights(tensors, head, store, **given)[asked], tensors["targets"][asked]
    values = tensors["layers.2.values"][head // 2]
    stored = naive_formats.rounded(values, given.get("value_format", "f32")).astype(float)
    true, values = weights(tensors, head)[asked] @ values, values.astype(float)
    error = naive.relative_error(found @ stored, true)
    own = found[np.arange(len(targets)), targets].copy()
    found[np.arange(len(targets)), targets] = 0
    others = found @ stored + own[:, None] * (stored - values)[targets]
    signal = np.abs(own) * np.linalg.norm(values[targets], axis=1)
    largest = np.abs(others).max(axis=1, initial=1e-300)
    noise = largest * np.linalg.norm(others / largest[:, None], axis=1)
    with np.errstate(all="ignore"):
        ratios = np.where(signal > 0, noise / signal, np.inf)
    return ratios, own.mean(), math.hypot(*noise) / math.hypot(*signal), error


def right_values(tensors, head, store="softmax", **given):
    """Each query's lead: its output's cosine with the right value, less the best other cosine."""
    asked = tensors["targets"] >= 0
    values = tensors["layers.2.values"][head // 2]
    stored = naive_formats.rounded(values, given.get("value_format", "f32")).astype(float)
    tokens = tensors.get("tokens", np.arange(len(values)))
    window, leads = int(tensors.get("layers.2.window", 0)) or len(values), []
    rows = weights(tensors, head, store, **given)[asked]
    for row, last, target in zip(
        rows, tensors["positions"][asked], tensors["targets"][asked], strict=True
    ):
        if not row.any():
            leads.append(-1.0)
            continue
        seen = np.arange(max(last + 1 - window, 0), last + 1)
        cosines = _unit(values[seen].astype(float)) @ _unit(row / np.abs(row).max() @ stored)
        is_right = tokens[seen] == tokens[target]
        leads.append(cosines[is_right].max(initial=-2) - cosines[~is_right].max(initial=-2))
    return np.array(leads)
