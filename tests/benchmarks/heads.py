"""A layer of 32 heads of dimension 64, in which every position is a query."""

import itertools
import re
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

import naive
from benchmarks import report
from benchmarks.experiments import command
from memtui.commands.heads.measuring import measure_layer
from memtui.commands.heads.swaps import Swap
from memtui.experiments.settings import Settings
from memtui.sources.captures.capture import Capture, Layer
from memtui.stores.registry import LADDER
from terminal import Terminal


def _swaps(stores):
    return [Swap.of(Settings.of(store)) for store in stores]


def _tensors(tokens, heads=32, key_dim=64):
    return np.random.default_rng(0).standard_normal((3, heads, tokens, key_dim), np.float32)


def _capture(tensors):
    positions, layer = np.arange(tensors.shape[2]), Layer(0, *tensors, scale=0.125)
    return Capture("random", len(positions), positions, positions // 2, [0], lambda _: layer), layer


def _against_pytorch(tokens=4096):
    capture, layer = _capture(tensors := _tensors(tokens))
    batch = torch.from_numpy(tensors)[:, None]
    ours, theirs = report.best_times(
        lambda: measure_layer(capture, layer),
        lambda: torch.nn.functional.scaled_dot_product_attention(*batch, is_causal=True),
    )
    report.target(
        "all figures at 4,096 tokens, against PyTorch's causal outputs",
        f"{report.ms(ours)}, {theirs / ours:.2f}×",
        "1.2×",
        theirs / ours >= 1.2,
    )


def _ladder_in_pytorch(tensors, block):
    """Each block's scores are shared, and so are the powers that the series have in common."""
    queries, keys, values = torch.from_numpy(tensors)
    attend, tokens = torch.nn.functional.scaled_dot_product_attention, keys.shape[1]
    parts = torch.empty(7, *values.shape)
    for head in range(len(keys)):
        for stop in range(block, tokens + 1, block):
            rows, seen = slice(stop - block, stop), values[head, :stop]
            scores = (queries[head, rows] * 0.125) @ keys[head, :stop].T
            scores[:, rows].tril_()
            squares, positive = scores * scores, scores.relu()
            parts[0, head, rows] = scores @ seen
            parts[1, head, rows] = squares @ seen
            parts[2, head, rows] = positive @ seen
            parts[3, head, rows] = positive.mul_(scores) @ seen
            parts[4, head, rows] = positive.mul_(scores) @ seen
            parts[5, head, rows] = torch.mul(squares, scores, out=positive) @ seen
            parts[6, head, rows] = scores.sigmoid_().mul_(squares) @ seen
    outer, second, relu, relu2, relu3, third, swiglu = parts
    taylor2 = values.cumsum(1) + outer
    taylor3 = taylor2 + second / 2
    softmax = attend(queries[None], keys[None], values[None], is_causal=True)[0]
    return [outer, relu, relu2, swiglu, relu3, taylor2, taylor3, taylor3 + third / 6, softmax]


def _ladder(tokens=4096):
    stores = [store for store in LADDER if store not in ("lstsq", "delta")]
    small = _tensors(256, 1)
    scores, counted = small[0, 0] @ small[1, 0].T / 8, np.tri(256, dtype=bool)
    for store, found in zip(stores, _ladder_in_pytorch(small, 128), strict=True):
        weights = naive.masked_weights(store, scores.astype(float), counted, 1.0)
        weights /= weights.sum(axis=1, keepdims=True) if store == "softmax" else 1
        assert naive.relative_error(found[0].numpy(), weights @ small[2, 0]) < 1e-5
    capture, layer = _capture(tensors := _tensors(tokens))
    ours, *theirs = report.best_times(
        lambda: measure_layer(capture, layer, swaps=_swaps(stores)),
        *(partial(_ladder_in_pytorch, tensors, block) for block in (64, 128, 256)),
        rounds=3,
    )
    report.target(
        "all figures of nine σ at 4,096 tokens, against PyTorch's outputs of them",
        f"{report.ms(ours)}, {min(theirs) / ours:.2f}×",
        "1.5×",
        min(theirs) / ours >= 1.5,
    )


def _growth():
    """One head's time as a size grows, beside the most that tokens × (tokens + d_k) × d_k can."""
    steps = {
        "16 times the tokens": ((1024, 64), (16_384, 64), 256),
        "4 times d_k": ((1024, 64), (1024, 256), 16),
        "4 times both": ((128, 128), (512, 512), 64),
    }
    for store, (step, (*sizes, most)) in itertools.product(("lstsq", "delta"), steps.items()):
        heads = [_capture(_tensors(tokens, 1, key_dim)) for tokens, key_dim in sizes]
        work = (partial(measure_layer, *head, swaps=_swaps([store])) for head in heads)
        small, large = report.best_times(*work, rounds=3)
        report.target(
            f"{store} on {step}, from {sizes[0][0]:,} × {sizes[0][1]}",
            f"{report.ms(small)} to {report.ms(large)}, {large / small:.1f}×",
            f"{most}×",
            large / small <= most,
        )


def _saved(folder, tensors, targets):
    named = {
        f"layers.{n}.{name}": tensor
        for n in (0, 1)
        for name, tensor in zip(("queries", "keys", "values"), tensors, strict=True)
    }
    named |= {"positions": np.arange(len(targets)), "targets": targets}
    save_file(named, path := Path(folder, "run.safetensors"), {"memtui_capture": "1"})
    return str(path)


def _wait_for_figures(terminal, key, pause):
    def store():
        return re.search(r"store +(\w+)", terminal.text)[1]

    terminal.settle(pause)
    before, start = store(), time.perf_counter()
    terminal.send(key)
    terminal.wait_until(lambda: store() != before and not re.search("median +…", terminal.text))
    return time.perf_counter() - start


def _next_store(tokens=1024):
    """Once round the stores, in an emulated terminal. The first round may compile."""
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        path = _saved(folder, _tensors(tokens, 12), np.arange(tokens) // 2)
        for key in "ssS":
            with Terminal("--model", path, "--source", "head") as terminal:
                terminal.wait_for("typical")
                times = [_wait_for_figures(terminal, key, 0.7) for _ in range(len(LADDER) + 1)]
            found[key] = times
    for key, times in found.items():
        report.target(
            f"`{key}` to the new store's figures, on a head at 1,024 tokens: median, worst",
            f"{report.ms(statistics.median(times))}, {report.ms(max(times))}",
            "100 ms",
            max(times) <= 0.1,
        )


def _memory(tokens=32_768):
    tensors, positions = _tensors(tokens), np.arange(tokens)
    with tempfile.TemporaryDirectory() as folder:
        path = _saved(
            folder, tensors, np.where(positions % 16, -1, positions // 2)
        )  # few, for speed
        for stores in ("softmax", "ladder,window,topk"):
            _, peak = command(f"heads {path} -s {stores} --json")
            layer = tensors.nbytes / 1e6
            report.target(
                f"peak memory at 32,768 tokens with {stores}, beyond one layer's {layer:.0f} MB",
                f"{peak - layer:.0f} MB",
                "250 MB",
                peak - layer <= 250,
            )


def run():
    report.targets()
    _against_pytorch()
    _ladder()
    _growth()
    _next_store()
    _memory()
