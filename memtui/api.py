"""The library's functions. Their options are the command line's, with underscores.

An option left as None takes the command's default. Each function imports its experiment when it is
called, so that the theory never waits for Numba.
"""

from collections.abc import Iterable, Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any, TypeAlias

from memtui.errors import InputError
from memtui.experiments import grids
from memtui.experiments.accepted import ACCEPTED, DEFAULT_MAX_RATIO
from memtui.experiments.baseline import Baseline
from memtui.experiments.settings import OPTIONS, Settings
from memtui.options.parsing import OrNone, Whole, many, numbered
from memtui.options.signatures import given, named_options
from memtui.problems.recipe import MAX_MEMORIES
from memtui.progress import Progress, silent
from memtui.results import Analysis, CachePlan, Capacity, Head, Measurement, Size, Table, WorstKey
from memtui.stores import ANALYSABLE, means_all
from memtui.stores.custom import Store

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

Number = float | str | None  # as a number, or as it would be typed: "2k", "2^20"
Numbers = Number | Iterable[Number]  # or "a,b,c", or "lo:hi" for doublings
Names = str | Iterable[str] | None
Stores = str | Store | Iterable[str | Store] | None
Source: TypeAlias = "str | PathLike[str] | ArrayLike | None"


@named_options
def measure(
    store: str | Store = "outer",
    *,
    memories: Number = None,
    key_dim: Number = None,
    value_dim: Number = None,
    beta: Number = None,
    beta_rule: str | None = None,
    ref_length: Number = None,
    bias: Number = None,
    lr: Number = None,
    decay: Number = None,
    window: Number = None,
    sinks: Number = None,
    top_k: Number = None,
    age: Number = None,
    similarity: Number = None,
    key_family: str | None = None,
    mean_cosine: Number = None,
    key_format: str | None = None,
    value_format: str | None = None,
    rotate: bool = False,
    keys: Source = None,
    tensor: str | None = None,
    layer: Number = None,
    stack: str | None = None,
    expert: Number = None,
    head: Number = None,
    transpose: bool = False,
    column: str | None = None,
    key_axis: Number = None,
    truncate: Number = None,
    center: bool = False,
    whiten: bool = False,
    top1: bool = False,
    trials: Number = None,
    queries: Number = None,
    seed: Number = None,
    threads: Number = None,
    progress: Progress = silent,
) -> Measurement:
    """The interference of one store at one setting.

    Args:
        store: A store's name, or a `Store` of your own.
        memories: M, how many memories it holds: 32, or all of `keys`.
        key_dim: d_k, the dimension of a key: 64.
        value_dim: d_v, the dimension of a value: 64.
        beta: The sharpness of softmax and its series, which multiplies a cosine: √d_k.
        beta_rule: How β grows with M: "fixed", "su", "logn" or "yarn".
        ref_length: The M at which a rule gives the base β: 1,024.
        bias: The ReLU's threshold: 0.
        lr: The delta rule's learning rate: 1.
        decay: The factor on the store before each write: 1.
        window: How many of the newest memories "window" keeps: 32.
        sinks: How many of the first ones it keeps too: 4.
        top_k: How many of the best scores "topk" keeps: 1.
        age: Ask a store that forgets only for the memory of this age, 0 being the newest.
        similarity: The cosine between a query and its key: 1.
        key_family: How keys are drawn: "random", "orthogonal" or "correlated".
        mean_cosine: That between correlated keys: 0.3.
        key_format: The number format that the stored keys are rounded to, such as "q4_0": "f32".
        value_format: That of the stored values: "f32".
        rotate: Rotate by a Hadamard matrix before rounding, and back after.
        keys: Your own, in place of drawn ones; anything that `analyze` reads.
        tensor: The tensor in `keys` that holds them.
        layer: The MLP layer of a model that holds them.
        stack: Which of a model's stacks that layer is in, such as "decoder" or "vision".
        expert: Which of that layer's experts.
        head: One matrix of a tensor with leading axes.
        transpose: The keys are the tensor's columns.
        column: A table's columns that hold them: "embedding", "x,y,z", "e0:e383" or "e*".
        key_axis: The axis that counts the keys: 0 for a cache of (tokens, heads, d).
        truncate: Keep only the keys' first so many dimensions.
        center: Subtract the mean key.
        whiten: Whiten the keys.
        top1: Also count how often the right value is the nearest.
        trials: Independent draws, which give the standard error: 8.
        queries: In each trial: 64.
        seed: The same seed gives the same figures: 0.
        threads: The most to use; they never change a figure.
        progress: Called with the share of the work done. Raise from it to stop.
    """
    point = grids.one(given(locals(), ACCEPTED["recall"]))
    from memtui.experiments import ratio

    return ratio.measure(point, progress)


@named_options
def sweep(
    store: Stores = None,
    *,
    memories: Numbers = None,
    key_dim: Numbers = None,
    value_dim: Numbers = None,
    beta: Numbers = None,
    beta_rule: Names = None,
    ref_length: Number = None,
    bias: Number = None,
    lr: Numbers = None,
    decay: Numbers = None,
    window: Numbers = None,
    sinks: Numbers = None,
    top_k: Numbers = None,
    age: Numbers = None,
    similarity: Numbers = None,
    key_family: str | None = None,
    mean_cosine: Number = None,
    key_format: Names = None,
    value_format: Names = None,
    rotate: bool = False,
    keys: Source = None,
    tensor: str | None = None,
    layer: Number = None,
    stack: str | None = None,
    expert: Number = None,
    head: Number = None,
    transpose: bool = False,
    column: str | None = None,
    key_axis: Number = None,
    truncate: Number = None,
    center: bool = False,
    whiten: bool = False,
    top1: bool = False,
    trials: Number = None,
    queries: Number = None,
    seed: Number = None,
    threads: Number = None,
    progress: Progress = silent,
) -> list[Measurement]:
    """`measure` for every combination of the options that are given as lists.

    The arguments are those of `measure`. By default `store` is the ladder of stores, and
    `memories` doubles until just past each one's capacity.
    """
    points = grids.sweep(given(locals(), ACCEPTED["sweep"]))
    from memtui.experiments.ratio import measure_all

    return Table(measure_all(points, progress).values())


@named_options
def capacity(
    store: Stores = None,
    *,
    max_memories: Number = None,
    key_dim: Numbers = None,
    value_dim: Numbers = None,
    beta: Numbers = None,
    beta_rule: Names = None,
    ref_length: Number = None,
    bias: Number = None,
    lr: Numbers = None,
    decay: Numbers = None,
    window: Numbers = None,
    sinks: Numbers = None,
    top_k: Numbers = None,
    similarity: Numbers = None,
    key_family: str | None = None,
    mean_cosine: Number = None,
    key_format: Names = None,
    value_format: Names = None,
    rotate: bool = False,
    keys: Source = None,
    tensor: str | None = None,
    layer: Number = None,
    stack: str | None = None,
    expert: Number = None,
    head: Number = None,
    transpose: bool = False,
    column: str | None = None,
    key_axis: Number = None,
    truncate: Number = None,
    center: bool = False,
    whiten: bool = False,
    trials: Number = None,
    queries: Number = None,
    seed: Number = None,
    threads: Number = None,
    progress: Progress = silent,
) -> list[Capacity]:
    """Each store's measured capacity, beside the theory and the rule of thumb.

    Args:
        max_memories: The largest store to simulate; by default, what a few seconds allow. A
            capacity beyond it is extrapolated.

    The other arguments are those of `sweep`.
    """
    points = grids.each_store(given(locals(), ACCEPTED["capacity"]))
    from memtui.experiments.capacity import find_all

    return Table(find_all(points, max_memories, progress).values())


@named_options
def size(
    store: Stores = None,
    *,
    max_ratio: float | str = DEFAULT_MAX_RATIO,
    solve: str = "key_dim",
    memories: Numbers = None,
    bytes: Number = None,
    key_dim: Numbers = None,
    value_dim: Numbers = None,
    beta: Numbers = None,
    beta_rule: Names = None,
    ref_length: Number = None,
    bias: Number = None,
    lr: Numbers = None,
    decay: Numbers = None,
    window: Numbers = None,
    sinks: Numbers = None,
    top_k: Numbers = None,
    similarity: Numbers = None,
    key_format: Names = None,
    value_format: Names = None,
    rotate: bool = False,
    trials: Number = None,
    queries: Number = None,
    seed: Number = None,
    threads: Number = None,
    progress: Progress = silent,
) -> list[Size]:
    """The smallest `key_dim` or `beta` that holds `memories` random keys.

    It is by the theory or, for a store that has none, by measuring; a row's `method` says which.

    Args:
        max_ratio: The most interference to allow.
        solve: "key_dim" or "beta".
        bytes: In place of `memories`: find the most that fit this budget, such as "1MB".

    The other arguments are those of `sweep`.
    """
    options = given(locals(), ACCEPTED["size"])
    from memtui.experiments import sizing

    return Table(sizing.size(options, solve, max_ratio, bytes, progress).values())


@named_options
def analyze(
    source: Source,
    store: Stores = None,
    *,
    tensor: str | None = None,
    layer: Numbers = None,
    stack: str | None = None,
    expert: Numbers = None,
    head: int | str | None = None,
    transpose: bool = False,
    column: str | None = None,
    key_axis: Number = None,
    values: Source = None,
    values_tensor: str | None = None,
    query_file: Source = None,
    query_tensor: str | None = None,
    targets: "str | PathLike[str] | ArrayLike | None" = None,
    truncate: Number = None,
    center: bool = False,
    whiten: bool = False,
    worst: Number = None,
    exact: bool = False,
    baseline: str | PathLike[str] | None = None,
    beta: Number = None,
    beta_rule: str | None = None,
    ref_length: Number = None,
    bias: Number = None,
    top_k: Number = None,
    key_format: str | None = None,
    value_format: str | None = None,
    rotate: bool = False,
    seed: Number = None,
    threads: Number = None,
    progress: Progress = silent,
) -> list[Analysis] | list[WorstKey]:
    """How much these keys can hold: a row for each store, and for each layer or head.

    Args:
        source: An array, a file, a model's folder or "hf:owner/name".
        store: By default, every store on the ladder that does not forget.
        values: Also give the ratio under these values, from a source of the same kinds.
        values_tensor: The tensor of values, in `values` or else in `source`.
        query_file: Real queries, from a source of the same kinds. Query i is after key i.
        query_tensor: The tensor of queries, in `query_file` or else in `source`.
        targets: The row of the key that each query is after, or a file with one a line.
        center: Also give the figures with the mean key subtracted.
        whiten: Also give them with the keys whitened.
        worst: Give this many of each store's worst keys, or "all", in place of its figures.
            They are then centred or whitened outright, if that is asked.
        baseline: A file that `analyze --json` wrote, for each row's `ratio_before`.
        exact: Use every key as a query, however long it takes.

    The other arguments are those of `measure`.
    """
    settings = Settings.of(**given(locals(), tuple(OPTIONS.keys() - {"store"})))
    count = (
        None
        if worst is None
        else OrNone(Whole(1, MAX_MEMORIES), "all")("worst", worst) or MAX_MEMORIES
    )
    if count and baseline is not None:
        raise InputError("a baseline compares stores' figures, not keys; drop it, or --worst.")
    before = None if baseline is None else Baseline(baseline, "analyze")
    from memtui.experiments.key_sets import analyse_each
    from memtui.problems import formats
    from memtui.problems.changes import Changes

    chosen = ANALYSABLE if means_all(store) else store
    stores = None if store is None else grids.parse_lists({"store": chosen})["store"]
    selections = formats.select(
        source,
        tensor,
        layer,
        head,
        transpose,
        values,
        values_tensor,
        stack=stack,
        expert=expert,
        column=column,
        key_axis=key_axis,
    )
    queries = []
    if query_file is not None or query_tensor is not None:
        holder = source if query_file is None else query_file
        queries = formats.select_queries(holder, query_tensor, column, key_axis, head)
    changes = Changes(truncate, center, whiten)
    rows, keys = analyse_each(
        settings, selections, queries, targets, stores, changes, exact, count, progress
    )
    return Table(keys) if count else Table(before.beside(rows) if before else rows)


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
    from memtui.problems.prompts import Prompt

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
