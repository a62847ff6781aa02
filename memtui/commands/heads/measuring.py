"""Measure the heads of one layer, each under every swap."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from memtui.commands.heads.question import Head, Run
from memtui.commands.heads.right_value import ValueSearch
from memtui.commands.heads.swaps import MODEL, Swap, random_keys_ratio
from memtui.core import summary
from memtui.core.problem import FEW_QUERIES, Problem
from memtui.core.recall import Recall
from memtui.core.rows import Array
from memtui.progress import Progress, parts, silent
from memtui.sources.captures.capture import Capture, Layer
from memtui.stores.scored import surveyed

Value = TypeVar("Value")

_MAX_COPY_BYTES = 80e6  # for the float32 copies of the heads that are being measured
_WORTH_A_THREAD = 2e7  # operations; a smaller head's time is mostly Python, so threads slow it


def _each_head(
    layer: Layer,
    heads: Sequence[int],
    work: Callable[[int, int | None, Progress], Value],
    threads: int | None,
    progress: Progress,
) -> list[Value]:
    """Return `work(head, threads, progress)` for each head, in order.

    Heads run in parallel, one thread each, so that one's Python overlaps another's kernel. If they
    are small, or their copies would take too much memory, they run in turn with all the threads.
    """
    from memtui_kernels.runtime.threads import workers_for

    workers, done = workers_for(threads, len(heads)), dict.fromkeys(heads, 0.0)
    floats = layer.queries[0].size + layer.keys[0].size + layer.values[0].size
    is_small = layer.queries.shape[1] * layer.keys[0].size < _WORTH_A_THREAD / 4
    if workers == 1 or is_small or workers * 4 * floats > _MAX_COPY_BYTES:
        shares = parts(progress, [1] * len(heads))
        return [work(head, threads, share) for head, share in zip(heads, shares, strict=True)]

    def one(head: int) -> Value:
        def report_one(share: float) -> None:
            done[head] = share
            progress(sum(done.values()) / len(done))

        return work(head, 1, report_one)

    with ThreadPoolExecutor(workers, "memtui-head") as pool:
        return list(pool.map(one, heads))


def run_of(capture: Capture) -> Run:
    return Run(
        source=capture.name,
        tokens=capture.length,
        pairs=capture.pairs,
        queries=capture.queries,
        copy_accuracy=capture.copy_accuracy,
        notes=capture.notes,
    )


def _recalls(
    problem: Problem, swaps: Sequence[Swap], threads: int | None, progress: Progress
) -> Iterator[tuple[Swap, Recall]]:
    """Yield (swap, recall) for each swap; `swaps[0]` comes first, but the rest may be reordered.

    Swaps that give the same scores are grouped, so that they share one pass over the keys.
    """
    sharing: dict[object, list[Swap]] = {}
    for swap in swaps:
        sharing.setdefault(swap.score_settings, []).append(swap)
    shares = parts(progress, [len(group) for group in sharing.values()])
    for group, share in zip(sharing.values(), shares, strict=True):
        stores = [swap.store for swap in group]
        costs = [not store.has_independent_weights for store in stores]
        together, *alone = parts(share, [costs.count(False), *costs])
        changed = group[0].changed(problem, threads)
        changed = surveyed(changed, stores, threads, together, in_full=False)
        for swap, own_share in zip(group, alone, strict=True):
            yield swap, swap.store.recall(changed, threads, own_share)


def _length(vectors: Array) -> float:
    return float(np.sqrt(np.einsum("qd,qd->", vectors, vectors)))


def measure_layer(
    capture: Capture,
    layer: Layer,
    heads: Sequence[int] | None = None,
    swaps: Sequence[Swap] = (MODEL,),
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Head]:
    every, run = range(len(layer.queries)), run_of(capture)
    asked = capture.targets >= 0
    memories = int(capture.positions[asked].max()) + 1
    farthest = int((capture.positions[asked] - capture.targets[asked].astype(int)).max())
    memories, key_dim = min(memories, layer.window or memories), layer.keys.shape[2]
    with_errors = any(swap.store.normalises and swap != MODEL for swap in swaps)

    def measure(head: int, threads: int | None, progress: Progress) -> list[Head]:
        problem = capture.problem(layer, head)
        search, sampled = ValueSearch(problem, capture.tokens), dict[Swap, Recall]()
        problem = problem.but(wants_outputs=with_errors or capture.queries <= FEW_QUERIES)
        assert problem.values
        own_values = problem.values.take(problem.targets) if with_errors else None
        found: dict[Swap, summary.Summary] = {}
        errors, length = {MODEL: 0.0}, 0.0
        for swap, recall in _recalls(problem, [*dict.fromkeys([MODEL, *swaps])], threads, progress):
            if swap.store.normalises:
                layer.check_finite(recall.signal + recall.interference)
            found[swap] = summary.of(recall)
            if recall.others is not None:
                sampled[swap] = recall.only(search.sample)
            if with_errors and swap == MODEL:
                true = recall.outputs(own_values)
                length = _length(true)
            elif with_errors and swap.store.normalises:
                moved = _length(recall.outputs(own_values) - true)
                errors[swap] = moved / length if length else moved and np.inf
        # On a long input most stores keep only the outputs' lengths, so ask the sample again.
        if lacking := [swap for swap in found if swap not in sampled]:
            sampled.update(_recalls(search.problem, lacking, threads, silent))
        right = {swap: search.share_right(recall, threads) for swap, recall in sampled.items()}
        return [
            Head(
                layer=layer.number,
                head=head,
                kv_head=layer.kv_head(head),
                memories=memories,
                queries=found[swap].queries,
                weight=found[swap].weight,
                ratio=found[swap].ratio,
                ratio_median=found[swap].median,
                failed_share=found[swap].failed_share,
                tokens=run.tokens,
                pairs=run.pairs,
                key_dim=key_dim,
                theory=random_keys_ratio(swap.store, memories, key_dim),
                error=errors.get(swap),
                state_bytes=swap.state_bytes(memories, key_dim, layer.values.shape[2]),
                ratio_median_model=found[MODEL].median,
                top1=right[swap].value,
                top1_se=right[swap].error,
                top1_model=right[MODEL].value,
                output_length=length,
                scale=layer.scale,
                model_window=layer.window,
                has_sink=layer.sink_scores is not None,
                heads_in_layer=len(every),
                farthest_target=farthest,
                run=run,
                **swap.columns,
            )
            for swap in swaps
        ]

    by_head = _each_head(layer, heads or every, measure, threads, progress)
    return [row for rows in by_head for row in rows]
