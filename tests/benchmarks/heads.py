"""A layer of 32 heads of dimension 64, in which every position is a query."""

import tempfile
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import save_file

from benchmarks import report
from benchmarks.experiments import command
from memtui.commands.heads.measuring import measure_layer
from memtui.sources.captures import Capture, Layer


def _tensors(tokens):
    return np.random.default_rng(0).standard_normal((3, 32, tokens, 64), np.float32)


def _against_pytorch(tokens=4096):
    tensors, positions = _tensors(tokens), np.arange(tokens)
    layer = Layer(0, *tensors, scale=0.125)
    capture = Capture("random", tokens, positions, positions // 2, [0], lambda _: layer)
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


def _memory(tokens=32_768):
    tensors, positions = _tensors(tokens), np.arange(tokens)
    named = {
        f"layers.{n}.{name}": tensor
        for n in (0, 1)
        for name, tensor in zip(("queries", "keys", "values"), tensors, strict=True)
    }
    targets = np.where(positions % 16, -1, positions // 2)  # few, to keep this short
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "long.safetensors")
        save_file(
            named | {"positions": positions, "targets": targets}, path, {"memtui_capture": "1"}
        )
        _, peak = command(f"heads {path} --json")
    layer = tensors.nbytes / 1e6
    report.target(
        f"peak memory at 32,768 tokens, beyond one layer's {layer:.0f} MB",
        f"{peak - layer:.0f} MB",
        "250 MB",
        peak - layer <= 250,
    )


def run():
    report.targets()
    _against_pytorch()
    _memory()
