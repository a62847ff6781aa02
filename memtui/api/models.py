"""A real model."""

from collections.abc import Sequence
from os import PathLike
from typing import Any

from memtui.api.arguments import Names, Number, Numbers
from memtui.experiments.baseline import Baseline
from memtui.experiments.settings import Settings
from memtui.options.parsing import Whole, many, numbered
from memtui.options.signatures import given, named_options
from memtui.progress import Progress, silent
from memtui.results import CachePlan, Head, Table


@named_options
def heads(
    source: str | PathLike[str],
    *,
    pairs: Numbers = None,
    text: str | PathLike[str] | None = None,
    ids: str | PathLike[str] | Sequence[int] | None = None,
    tokens: Number = None,
    layer: Numbers = None,
    head: Numbers = None,
    save: str | PathLike[str] | None = None,
    baseline: str | PathLike[str] | None = None,
    device: str | None = None,
    seed: Number = None,
    threads: Number = None,
    progress: Progress = silent,
) -> list[Head]:
    """How well each attention head of a real model recalls: a row for each head and input.

    Args:
        source: "hf:owner/name", a model's folder, or a capture file, which needs no PyTorch.
        pairs: The probe: this many random tokens, twice. A list runs one for each length.
        text: A file of text, in place of the probe.
        ids: Token ids, or a file of them, in place of the probe.
        tokens: Use only this many of the text's first tokens.
        layer: Measure only these layers.
        head: Measure only these heads of each.
        save: Write the capture to this file.
        baseline: A file that `heads --json` wrote, for each row's `ratio_before`.
        device: Where PyTorch runs the model, such as "cpu" or "cuda:1".

    The other arguments are those of `measure`.
    """
    from memtui.experiments.heads import measure_model
    from memtui.sources.captures.prompts import Prompt

    sampling = Settings.of(**given(locals(), ("seed", "threads"))).sampling
    lengths = [None] if pairs is None else sorted(many("pairs", pairs, Whole(2, 2**24)))
    first: Any = tokens  # which Prompt parses
    prompts = [Prompt(length, text, ids, first, sampling.seed) for length in lengths]
    chosen = numbered("layer", layer), numbered("head", head)
    before = None if baseline is None else Baseline(baseline, "heads")
    rows = measure_model(source, prompts, *chosen, save, device, sampling.threads, progress)
    return Table(before.beside(rows) if before else rows)


@named_options
def cache(
    source: str | PathLike[str],
    *,
    engine: str | None = None,
    key_format: Names = None,
    value_format: Names = None,
    rotate: bool | None = None,
    keep: Numbers = None,
    window: Number = None,
    sinks: Number = None,
    verify: bool | None = None,
    max_kl: Number = None,
    max_error: Number = None,
    pairs: Number = None,
    text: str | PathLike[str] | None = None,
    ids: str | PathLike[str] | Sequence[int] | None = None,
    tokens: Number = None,
    save: str | PathLike[str] | None = None,
    device: str | None = None,
    seed: Number = None,
    threads: Number = None,
    progress: Progress = silent,
) -> list[CachePlan]:
    """What a smaller KV cache costs a real model: a row for each plan, largest first.

    Args:
        source: "hf:owner/name", a model's folder, or a capture file, which gives no KL.
        engine: "llama.cpp" or "vllm", for its formats, channel order, defaults and flags.
        key_format: Formats such as "q8_0", crossed with the values'. By default, a dozen pairs.
        value_format: If only one of the two is given, the other is "f16".
        rotate: Apply a Hadamard rotation before rounding. By default, as the engine does.
        keep: Shares of the KV heads that keep every token.
        window: The other heads keep this many of the newest tokens; 32 by default.
        sinks: And this many of the first; 4 by default.
        verify: Run the model on every row's cache, or on none. By default, on as many as the
            recommendation needs.
        max_kl: Recommend the smallest cache with a measured KL within this; 0.01 by default.
        max_error: Or with an error within this; 0.05 by default if the model is not run.
        pairs: Run the probe of this many pairs. The default input is a passage of prose, or the
            probe with `keep`.

    The other arguments are those of `heads`.
    """
    from memtui.experiments.cache.answer import answer
    from memtui.experiments.cache.question import question_of

    sampling = Settings.of(**given(locals(), ("seed", "threads"))).sampling
    plans = ("engine", "key_format", "value_format", "rotate", "keep", "window", "sinks")
    question = question_of(**given(locals(), (*plans, "verify", "max_kl", "max_error")))
    inputs = {"pairs": pairs, "text": text, "ids": ids, "tokens": tokens, "seed": sampling.seed}
    return Table(answer(source, question, inputs, save, device, sampling.threads, progress))
