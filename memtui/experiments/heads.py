"""Which attention heads of a real model recall, and how cleanly."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from memtui.core import summary
from memtui.errors import InputError, quoted
from memtui.progress import Progress, parts, silent
from memtui.results import Head, Run
from memtui.sources.captures.capture import Capture, Layer
from memtui.stores.attention import SOFTMAX, AttentionHead
from memtui.stores.base import TheoryCase

if TYPE_CHECKING:
    from memtui.sources.captures.prompts import Prompt
    from memtui.sources.captures.source import CaptureSource

Value = TypeVar("Value")

_BYTES_IN_HAND = 80e6  # for the float32 copies of the heads that are being measured
_WORTH_A_THREAD = 2e7  # operations; a smaller head is mostly Python, which threads only slow


def store_of(layer: Layer, head: int) -> AttentionHead:
    sink = -math.inf if layer.sink_scores is None else float(layer.sink_scores[head])
    name = f"{layer.number}.{head}"
    return AttentionHead(name, scale=layer.scale, softcap=layer.softcap, sink=sink)


def random_keys_ratio(memories: int, key_dim: int) -> float:
    return SOFTMAX.theory(TheoryCase(memories, max(key_dim, 2))) or 0.0


def each_head(
    layer: Layer,
    heads: Sequence[int],
    work: Callable[[int, int | None, Progress], Value],
    threads: int | None,
    progress: Progress,
) -> list[Value]:
    """`work(head, threads, progress)` for each head.

    A head to a thread is fastest, since one's bookkeeping then overlaps another's kernel. Where
    that many copies would not fit, the threads share each head instead.
    """
    from memtui_kernels.runtime.threads import workers_for

    workers, done = workers_for(threads, len(heads)), dict.fromkeys(heads, 0.0)
    floats = layer.queries[0].size + layer.keys[0].size + layer.values[0].size
    is_small = layer.queries.shape[1] * layer.keys[0].size < _WORTH_A_THREAD / 4
    if workers == 1 or is_small or workers * 4 * floats > _BYTES_IN_HAND:
        shares = parts(progress, [1] * len(heads))
        return [work(head, threads, share) for head, share in zip(heads, shares, strict=True)]

    def one(head: int) -> Value:
        def report(share: float) -> None:
            done[head] = share
            progress(sum(done.values()) / len(done))

        return work(head, 1, report)

    with ThreadPoolExecutor(workers, "memtui-head") as pool:
        return list(pool.map(one, heads))


def _run_of(capture: Capture) -> Run:
    return Run(
        source=capture.name,
        tokens=capture.length,
        pairs=capture.pairs,
        queries=int(np.count_nonzero(capture.targets >= 0)),
        copy_accuracy=capture.copy_accuracy,
        notes=capture.notes,
    )


def _check_among(noun: str, wanted: Sequence[int], known: Sequence[int], capture: Capture) -> None:
    for number in (number for number in wanted if number not in known):
        is_run = len(known) > 2 and known[-1] - known[0] == len(known) - 1
        listed = f"{known[0]} to {known[-1]}" if is_run else ", ".join(map(str, known))
        raise InputError(f"{quoted(capture.name)} has no {noun} {number}; choose from {listed}.")


def measure_layer(
    capture: Capture,
    layer: Layer,
    heads: Sequence[int] | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Head]:
    every, run = range(len(layer.queries)), _run_of(capture)
    _check_among("head", heads or (), every, capture)
    memories = int(capture.positions[capture.targets >= 0].max()) + 1
    memories, key_dim = min(memories, layer.window or memories), layer.keys.shape[2]
    theory = random_keys_ratio(memories, key_dim)

    def measure(head: int, threads: int | None, progress: Progress) -> Head:
        problem = capture.problem(layer, head)
        found = summary.of(store_of(layer, head).recall(problem, threads, progress))
        return Head(
            layer=layer.number,
            head=head,
            kv_head=layer.kv_head(head),
            memories=memories,
            queries=found.queries,
            weight=found.weight,
            ratio=found.ratio,
            ratio_median=found.median,
            failed_share=found.failed_share,
            tokens=run.tokens,
            pairs=run.pairs,
            key_dim=key_dim,
            theory=theory,
            run=run,
        )

    return each_head(layer, heads or every, measure, threads, progress)


def _measure_run(
    source: CaptureSource,
    prompt: Prompt,
    layers: Sequence[int] | None,
    heads: Sequence[int] | None,
    save: Any,
    threads: int | None,
    progress: Progress,
) -> list[Head]:
    """Each layer is measured as the model produces it, and then dropped."""
    rows: list[Head] = []
    reached = 0.0

    def report(share: float) -> None:
        nonlocal reached
        progress(reached := max(reached, share))

    def visit(capture: Capture, layer: Layer) -> None:
        _check_among("attention layer", layers or (), capture.layers, capture)
        if layers is None or layer.number in layers:
            place = list(capture.layers).index(layer.number)
            share = parts(report, [1] * len(capture.layers))[place]
            rows.extend(measure_layer(capture, layer, heads, threads, share))

    run = _run_of(source.capture(prompt, visit, save, report))
    return [replace(row, run=run) for row in rows]


def measure_model(
    source: Any,
    prompts: Sequence[Prompt],
    layers: Sequence[int] | None,
    heads: Sequence[int] | None,
    save: Any,
    device: str | None,
    threads: int | None,
    progress: Progress,
) -> list[Head]:
    from memtui.sources.models import open_source

    if save is not None and len(prompts) > 1:
        raise InputError("a capture holds one input; give --save with one number of --pairs.")
    opening, running = parts(progress, [1, 9])
    opened = open_source(source, device, threads, opening)
    for prompt in prompts:
        opened.check(prompt)
    shares = parts(running, [prompt.pairs or 1 for prompt in prompts])
    return [
        row
        for prompt, share in zip(prompts, shares, strict=True)
        for row in _measure_run(opened, prompt, layers, heads, save, threads, share)
    ]
