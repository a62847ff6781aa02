import math

import numpy as np
import pytest
from scipy import integrate, special

import naive
from memtui.experiments import theory
from memtui.experiments.settings import Settings
from memtui.stores import cosines

EXACT_AT_64 = {
    "outer": 65,
    "lstsq": 128,
    "relu": 129,
    "relu2": 2817,
    "swiglu": 2957.5,
    "relu3": 38298.6,
    "taylor2": 41.5,
    "taylor3": 452.0,
    "taylor4": 3144.5,
}


@pytest.mark.parametrize(("store", "expected"), EXACT_AT_64.items())
def test_reference_capacities(store, expected):
    assert theory.capacity(Settings.of(store)) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize(
    ("store", "similarity", "expected", "digit"),
    [
        ("softmax", 1, 1_272_264, 1),
        ("outer", 0.9, 52.8, 0.1),
        ("relu2", 0.9, 1848.6, 0.1),
        ("softmax", 0.9, 256_867, 1),
    ],
)
def test_reference_capacities_with_noise(store, similarity, expected, digit):
    assert theory.capacity(Settings.of(store, similarity=similarity)) == pytest.approx(
        expected, abs=digit / 2
    )


@pytest.mark.parametrize("d", [2, 3, 64, 16_384, 10**9])
@pytest.mark.parametrize("power", range(2, 9))
def test_relu_powers_match_their_closed_form(d, power):
    moment = math.prod((2 * i + 1) / (d + 2 * i) for i in range(power)) / 2
    settings = Settings.of(f"relu{power}")
    assert theory.capacity(settings, key_dim=d) == pytest.approx(1 + 1 / moment, rel=1e-10)


@pytest.mark.parametrize(
    ("d", "beta"), [(2, 0.1), (2, 500), (3, 10_000), (64, 24.85), (64, 500), (300, 40)]
)
def test_softmax_matches_its_bessel_form(d, beta):
    t, order = 2 * beta, d / 2 - 1
    log_each = special.gammaln(d / 2) + order * math.log(2 / t) + math.log(special.ive(order, t))
    ratio = theory.ratio(Settings.of("softmax", memories=2, key_dim=d, beta=beta))
    assert 2 * math.log(ratio) == pytest.approx(log_each, abs=1e-9)


@pytest.mark.parametrize("store", ["relu", "relu3", "swiglu", "taylor2", "taylor7"])
@pytest.mark.parametrize("bias", [-0.3, 0.4])
def test_the_quadrature_matches_scipys(store, bias):
    def integral(function):
        return integrate.quad(
            lambda s: function(s) * (1 - s * s) ** 6.5, -1, 1, points=[bias], epsrel=1e-12
        )[0]

    moment = integral(lambda s: naive.sigma(store, s, 4, bias) ** 2) / integral(lambda s: 1)
    expected = math.sqrt(9 * moment) / naive.sigma(store, 0.8, 4, bias)
    assert theory.ratio(
        Settings.of(store, memories=10, key_dim=16, bias=bias, similarity=0.8)
    ) == pytest.approx(expected, rel=1e-8)


def test_rules_of_thumb_are_low_where_they_are_known_to_be():
    relu3, sharp = Settings.of("relu3"), Settings.of("softmax", beta=24.85)
    assert theory.rule_of_thumb(relu3) / theory.capacity(relu3) == pytest.approx(0.91, abs=0.005)
    assert theory.capacity(sharp) / theory.rule_of_thumb(sharp) == pytest.approx(31, abs=0.5)


@pytest.mark.parametrize(
    "options",
    [
        {"store": "delta"},
        {"key_family": "correlated"},
        {"store": "lstsq", "similarity": 0.9},
        {"key_family": "orthogonal", "similarity": 0.9},
    ],
)
def test_there_is_no_figure_where_no_theory_applies(options):
    settings = Settings.of(**options)
    assert (theory.ratio(settings), theory.capacity(settings), theory.rule_of_thumb(settings)) == (
        None,
    ) * 3


def test_the_cosine_density_integrates_to_one():
    assert cosines.density(np.linspace(-0.999, 0.999, 1999), 64).sum() / 1000 == pytest.approx(1)
