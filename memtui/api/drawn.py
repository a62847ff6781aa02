"""Experiments on drawn memories, or on some of a user's keys."""

from memtui.api.arguments import Names, Number, Numbers, Source, Stores
from memtui.experiments import grids
from memtui.experiments.accepted import ACCEPTED, DEFAULT_MAX_RATIO
from memtui.experiments.costs import runnable
from memtui.options.signatures import given, named_options
from memtui.progress import Progress, silent
from memtui.results import Capacity, Measurement, Size, Table
from memtui.stores.custom import Store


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
    point = runnable(grids.one(given(locals(), ACCEPTED["recall"])))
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
    limit = grids.most_memories(max_memories)
    from memtui.experiments.capacity import find_all

    return Table(find_all(points, limit, progress).values())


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
