"""A causal pass beside PyTorch's attention, and a user's σ beside the built-in one."""

import functools
import importlib.util

import numpy as np

import naive
from benchmarks import report
from memtui_kernels.many_queries import QueryPass
from memtui_kernels.recall import RunningSums
from memtui_kernels.sigma import Compiled, Sigma


def causal_attention(queries, keys, values):
    count, width = queries.shape[1:]
    softmax, mask = [Sigma("exp", beta=width**-0.5)], (np.arange(count), 0, 0)
    out = np.empty_like(values)
    for head, arrays in zip(out, zip(keys, values, queries, strict=True), strict=True):
        sums = QueryPass(softmax, *arrays, np.full(count, -1), mask=mask)
        sums.add(0, count)
        np.divide(sums.vectors(0), sums.mass(0)[:, None], out=head)
    return out


def torch_attention(*arrays):
    import torch

    tensors = (torch.from_numpy(array)[None] for array in arrays)
    return torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)[0].numpy()


def recall(sigma, keys):
    RunningSums(sigma, keys[:256], keys.shape[1]).add(keys, keys, 0, len(keys))


def run():
    report.targets()
    if importlib.util.find_spec("torch"):
        heads = np.random.default_rng(0).standard_normal((3, 32, 4096, 64), np.float32)
        contenders = [functools.partial(run, *heads) for run in (causal_attention, torch_attention)]
        assert naive.relative_error(*(run() for run in contenders)) < 1e-5
        ours, theirs = report.best_times(*contenders)
        report.target(
            "causal softmax, 32 heads of 4,096 queries, d = 64, against PyTorch",
            f"{theirs / ours:.2f}× ({report.ms(ours)})",
            "1.2×",
            theirs / ours >= 1.2,
        )
    cube = Compiled(lambda s: abs(s) ** 3)
    for dim in (16, 64):
        keys = naive.unit_rows(0, 2**16, dim)
        sigmas = Sigma("custom", code=cube.code), Sigma("relu", 3)
        custom, relu3 = report.best_times(*(functools.partial(recall, s, keys) for s in sigmas))
        report.target(
            f"a user's cube, d = {dim}, 256 queries, of relu3's time",
            f"{custom / relu3:.2f}×",
            "at most 1.5×",
            custom <= 1.5 * relu3,
        )
