"""Every store, declared once. Menus, help, tables and the theory all derive from this.

A store recalls f(x) = Σ wᵢ(x) vᵢ. Most weigh a memory by a function σ of the score s = kᵢ·x.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from memtui.errors import InputError, quoted, suggestion


class Weight(NamedTuple):
    """A σ: its name and order in the kernels, and the same function for NumPy arrays."""

    kernel: str
    order: int
    function: Callable[[Any, float, float], Any]  # of (scores, β, bias)
    in_logs: bool = False  # the function gives ln σ, since σ itself would overflow


@dataclass(frozen=True)
class Store:
    name: str
    layer: str
    formula: str
    why: str
    try_next: str
    weight: Weight | None = None  # None where the weights depend on the other keys too
    settings: tuple[str, ...] = ()  # those that not every store uses
    rule_of_thumb: Callable[[int, float], float | None] = lambda d, beta: None
    rule_text: str = ""
    features: Callable[[int], int] | None = None  # rows of a fixed-size state, given d_k
    on_ladder: bool = True  # among the stores that commands show by default


_SHARPNESS = ("beta", "beta_rule", "ref_length")
_POWERS = dict(enumerate(["", "²", "³", "⁴", "⁵", "⁶", "⁷", "⁸"], start=1))


def _relu(power: int, layer: str, why: str, try_next: str) -> Store:
    divisor = math.prod(range(1, 2 * power, 2))
    return Store(
        name=f"relu{power}" if power > 1 else "relu",
        layer=layer,
        formula=f"Vᵀ ReLU(Kx − b){_POWERS[power]}",
        why=why,
        try_next=try_next,
        weight=Weight("relu", power, lambda s, beta, bias: ((s - bias) * (s > bias)) ** power),
        settings=("bias",),
        rule_of_thumb=lambda d, beta: 2 * d**power / divisor,
        rule_text=f"2 d_k{_POWERS[power]}" + (f"/{divisor:,}" if power > 1 else ""),
        on_ladder=power <= 3,
    )


def _higher_relu(power: int) -> Store:
    return _relu(
        power,
        f"MLP, power {power}",
        f"A stray key's score is about 1/√d_k, and the power {power} all but erases it, while the"
        f" target's score of 1 is untouched. Capacity grows as d_k{_POWERS[power]}. The"
        " interference now comes from the few keys that happen to lie nearest.",
        "Lower the similarity to 0.8: the power that crushes stray keys crushes a noisy target"
        " too.",
    )


def _taylor(terms: int) -> Store:
    def series(s: Any, beta: float, _: float) -> Any:
        return sum((beta * s) ** power / math.factorial(power) for power in range(terms))

    return Store(
        name=f"taylor{terms}",
        layer="linear attention",
        formula=f"Vᵀ Σ (βKx)^p/p!, p<{terms}",
        why=(
            f"The first {terms} terms of softmax's exponential. A polynomial is a dot product of "
            "features, so the store is a matrix of fixed size. Its highest power sets how capacity "
            "grows with d_k, but its constant term gives every stray memory a weight near 1, so it "
            "holds less than a pure power does."
        ),
        try_next="Press s to add a term at a time, and see in view 2 how far off softmax still is.",
        weight=Weight("taylor", terms, series),
        settings=_SHARPNESS,
        features=lambda d: math.comb(d + terms - 1, terms - 1),
        on_ladder=terms <= 4,
    )


_ALL = [
    Store(
        name="outer",
        layer="linear",
        formula="Vᵀ Kx",
        why=(
            "One matrix, W = VᵀK, sums every value times its key. The target gets weight 1, and "
            "each other memory the overlap of two random directions, about ±1/√d_k. M of those add "
            "up like a random walk to √(M/d_k), which equals the signal at M = d_k."
        ),
        try_next=(
            "Press c to fill it, then D: capacity follows d_k. Set the key family to "
            "orthogonal and the interference vanishes, until the directions run out."
        ),
        weight=Weight("linear", 1, lambda s, beta, bias: s),
        rule_of_thumb=lambda d, beta: d,
        rule_text="d_k",
        features=lambda d: d,
    ),
    Store(
        name="lstsq",
        layer="best linear",
        formula="Vᵀ K(KᵀK)⁺x",
        why=(
            "The matrix with the least squared error, which is what training a linear layer finds."
            " It can meet d_k equations exactly, so up to M = d_k nothing interferes. After that"
            " each memory keeps a share d_k/M of itself, and the ratio is about √(M/d_k − 1)."
        ),
        try_next=(
            "Step M across d_k. Then set the similarity to 0.9: exactness is brittle, and "
            "noise is amplified most at M = d_k."
        ),
        rule_of_thumb=lambda d, beta: 2 * d,
        rule_text="2 d_k",
        features=lambda d: d,
    ),
    _relu(
        1,
        "MLP",
        "An MLP has a hidden neuron for each memory: its input weights are the key and its output "
        "weights the value. The ReLU silences the half of the stray keys that point away from the "
        "query, which halves the noise and doubles the capacity.",
        "Raise the bias to 0.3: a threshold silences nearly every stray key.",
    ),
    _relu(
        2,
        "GLU MLP",
        "A gated MLP multiplies two scores. Squaring leaves the target's 1 alone but shrinks a "
        "stray 1/√d_k to 1/d_k, so capacity grows with the square of d_k.",
        "Press c, then D twice: twice the width holds four times as much.",
    ),
    Store(
        name="swiglu",
        layer="SwiGLU MLP",
        formula="Vᵀ (Kx)² sigmoid(Kx)",
        why=(
            "The MLP of Llama and its kin, with the gate and the input sharing their keys. Near 0"
            " the weight is s²/2, so it behaves as relu2 does: the gain comes from the product of"
            " two scores, not from the shape of the gate."
        ),
        try_next="Pin this curve with p, then press S for relu2: they nearly coincide.",
        weight=Weight("swiglu", 1, lambda s, beta, bias: s * s / (1 + math.e**-s)),
        rule_of_thumb=lambda d, beta: 2 * d**2 / 3,
        rule_text="2 d_k²/3",
    ),
    *map(_higher_relu, range(3, 9)),
    *map(_taylor, range(2, 9)),
    Store(
        name="softmax",
        layer="self-attention",
        formula="Vᵀ softmax(βKx)",
        why=(
            "An exponential outgrows every power. The target gets e^β and a stray key about 1, so "
            "capacity is near e^2β, which with the usual β = √d_k is exponential in the width. The "
            "price is that every key and value is kept, and read for every query."
        ),
        try_next=(
            "Press c and look at M. Then raise β, or open view 6 to see how long-context "
            "models raise it for you."
        ),
        weight=Weight("exp", 1, lambda s, beta, bias: beta * s, in_logs=True),
        settings=_SHARPNESS,
        # Past β = d_k/2 the Gaussian picture behind this rule has cosines above 1.
        rule_of_thumb=lambda d, beta: (
            math.exp(exponent)
            if beta <= d / 2 and (exponent := 2 * beta * (1 - beta / d)) < 700
            else None
        ),
        rule_text="e^(2β(1 − β/d_k))",
    ),
    Store(
        name="delta",
        layer="gradient steps",
        formula="Wx, W += η(v − Wk)kᵀ",
        why=(
            "A gradient step on a linear layer is a write. It first erases what the matrix returns"
            " for this key, so the newest memory is perfect and each later write wears it down. The"
            " store forgets, with a horizon of about a third of d_k, which a decay below 1"
            " shortens. Its ratio and capacity pool all ages, the forgotten ones too, unless you"
            " set one."
        ),
        try_next="View 4 has the ratio by age. Lower lr to trade fresh memories for old ones.",
        settings=("lr", "decay", "age"),
        features=lambda d: d,
    ),
]

STORES = {store.name: store for store in _ALL}
LADDER = tuple(store.name for store in _ALL if store.on_ladder)
# Those for which `analyze` knows the interference to expect of random values.
ANALYSABLE = tuple(store.name for store in _ALL if store.weight or store.name == "lstsq")
ANALYSED = tuple(name for name in LADDER if name in ANALYSABLE)
ALIASES = {"linear": "outer", "mlp": "relu2", "attention": "softmax"}
STORE_SETTINGS = {name for store in _ALL for name in store.settings}


def parse_store(_: str, value: Any) -> str:
    word = str(value).strip().lower()
    if (name := ALIASES.get(word, word)) in STORES:
        return name
    if "," in word:
        raise InputError(f"give one store here, not {quoted(value)}; sweep takes a list.")
    raise InputError(
        f"unknown store {quoted(value)}.{suggestion(word, [*STORES, *ALIASES])} "
        f"Choose from {', '.join(LADDER)}."
    )


def means_all(value: Any) -> bool:
    return isinstance(value, str) and value.strip().lower() == "all"


def next_store(name: str, direction: int, _: bool = False) -> str:
    """The next rung of the ladder, also from a store that is not on it."""
    names = list(STORES)[::direction]
    after = names.index(name) + 1
    return next(other for other in names[after:] + names[:after] if other in LADDER)
