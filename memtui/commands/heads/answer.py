"""Which attention heads of a real model recall, and how cleanly."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np

from memtui.commands import gates
from memtui.commands.heads import Head, HeadsQuestion, Run, report
from memtui.commands.heads.baseline import EarlierHeads
from memtui.core import summary, words
from memtui.core.answer import Answer
from memtui.core.question import Draft
from memtui.errors import InputError, quoted
from memtui.progress import Progress, parts, silent
from memtui.sources.captures import Capture, Layer
from memtui.sources.captures.prompts import Prompt
from memtui.sources.models import open_source
from memtui.stores.attention import SOFTMAX, AttentionHead
from memtui.stores.base import TheoryCase

Value = TypeVar("Value")

_BYTES_IN_HAND = 80e6  # for the float32 copies of the heads that are being measured
_WORTH_A_THREAD = 2e7  # operations; a smaller head is mostly Python, which threads only slow


def random_keys_ratio(memories: int, key_dim: int) -> float:
    return SOFTMAX.theory(TheoryCase(memories, max(key_dim, 2))) or 0.0


def _each_head(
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
        def report_one(share: float) -> None:
            done[head] = share
            progress(sum(done.values()) / len(done))

        return work(head, 1, report_one)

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


def _check_among(noun: str, wanted: Iterable[int], known: Sequence[int], capture: Capture) -> None:
    if missing := [number for number in wanted if number not in known]:
        raise InputError(
            f"{quoted(capture.name)} has no {noun} {missing[0]}; choose from {words.listed(known)}."
        )


def measure_layer(
    capture: Capture,
    layer: Layer,
    heads: Sequence[int] | None = None,
    threads: int | None = None,
    progress: Progress = silent,
) -> list[Head]:
    every, run = range(len(layer.queries)), _run_of(capture)
    memories = int(capture.positions[capture.targets >= 0].max()) + 1
    memories, key_dim = min(memories, layer.window or memories), layer.keys.shape[2]
    theory = random_keys_ratio(memories, key_dim)

    def measure(head: int, threads: int | None, progress: Progress) -> Head:
        problem = capture.problem(layer, head)
        recall = AttentionHead.of(layer, head).recall(problem, threads, progress)
        layer.check_finite(recall.signal + recall.interference)
        found = summary.of(recall)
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

    return _each_head(layer, heads or every, measure, threads, progress)


def drafts(question: HeadsQuestion, progress: Progress) -> Iterator[Draft]:
    baseline, rows = EarlierHeads(question), list[Head]()
    prompts = [
        Prompt(pairs, question.text, question.ids, question.tokens, question.seed)
        for pairs in sorted(question.pairs or [None])
    ]
    if question.save is not None and len(prompts) > 1:
        raise InputError("a capture holds one input; give --save with one number of --pairs.")

    def measure(capture: Capture, layer: Layer, progress: Progress) -> list[Head]:
        wanted = baseline.but_its_own("layer", question.layer)
        _check_among("attention layer", wanted, capture.layers, capture)
        every = range(len(layer.queries))
        _check_among("head", baseline.but_its_own("head", question.head), every, capture)
        heads = [head for head in question.head or every if head in every]
        if not heads or (question.layer and layer.number not in question.layer):
            return []
        return measure_layer(capture, layer, heads, question.threads, progress)

    def answer(found: Sequence[Head]) -> Answer[Head]:
        found, gone, remarks = baseline.beside(found, source.is_model)
        failures = gates.grown(question.max_growth, "median ratio", report.growths(found))
        return Answer(
            found,
            [*(gone if gates.given(question) else ()), *failures],
            partial(report.chart, found) if found else None,
            partial(report.report, found, question.save, [*gone, *remarks]),
            notes=[*remarks, *(() if gates.given(question) else gone)],
            extras={"runs": [own[0].run.as_dict() for own in report.by_run(found)]},
        )

    opening, running = parts(progress, [1, 9])
    source = open_source(question.source, question.device, question.threads, opening)
    for prompt in prompts:
        source.check(prompt)
    shares = parts(running, [prompt.pairs or 1 for prompt in prompts])
    for prompt, share in zip(prompts, shares, strict=True):
        earlier = rows
        for capture, layers in source.walk(prompt, measure, share, question.save):
            run = _run_of(capture)  # a model's copying is known only at the end
            latest = [row for layer in layers for row in layer]
            if latest and latest[0].run != run:
                latest = [replace(row, run=run) for row in latest]
            rows = earlier + latest
            yield partial(answer, rows)
