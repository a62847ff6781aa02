"""Work that is one long step to its caller still reports as it goes."""

import numpy as np
import pytest

import memtui
from memtui.core import least_squares
from memtui.core.rows import Stored
from memtui.core.subspace import Blocks
from memtui.progress import may_overrun, open_ended
from memtui_kernels.draw import orthonormal_bases
from memtui_kernels.product import product, self_product

KEYS = np.random.default_rng(0).standard_normal((600, 400), np.float32)
ONE_TRIAL = {"trials": 1, "threads": 1}


@pytest.fixture(autouse=True)
def _short_calls(monkeypatch):
    """So that these small products are cut up as large ones are."""
    monkeypatch.setattr("memtui_kernels.product._WORK_PER_CALL", 1)


@pytest.mark.parametrize(
    "options",
    [
        {"store": "lstsq", "memories": 1000, "key_dim": 500},
        {"store": "lstsq", "memories": 500, "key_dim": 600},
        {"store": "lstsq", "keys": KEYS},
        {"store": "outer", "memories": 1000, "key_dim": 1000, "key_family": "orthogonal"},
    ],
    ids=["tall", "wide", "own keys", "orthogonal"],
)
def test_one_trial_rises_in_small_steps(options):
    shares = [0.0]
    memtui.measure(**options, **ONE_TRIAL, progress=shares.append)
    steps = np.diff(shares[:-1])  # the last share is for a chart, which the library never draws
    assert steps.min() >= 0
    assert steps.max() < 0.15
    assert shares[-1] == 1


@pytest.mark.parametrize("truncate", [None, [400, 300]], ids=["beside the keys", "outright"])
def test_whitening_reports_as_it_goes(truncate):
    shares = [0.0]
    memtui.analyze(KEYS, "relu2", whiten=True, truncate=truncate, threads=1, progress=shares.append)
    assert np.diff(shares).min() >= -1e-12
    assert len(set(shares)) > 20


@pytest.mark.parametrize("options", [{"store": "lstsq"}, {"key_family": "orthogonal"}])
def test_a_trial_can_be_cancelled_midway(options):
    def cancel(share):
        if 0 < share < 0.2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        memtui.measure(**options, memories=1000, key_dim=500, **ONE_TRIAL, progress=cancel)


@pytest.mark.parametrize("count", [600, 300], ids=["tall", "wide"])
def test_dependent_keys_keep_reporting_after_cholesky_fails(count):
    keys, shares = Blocks(Stored(np.tile(KEYS[:100], (count // 100, 1))), count), []
    least_squares.solve(keys, least_squares.gram_of(keys, 1), 1, progress=shares.append)
    assert np.diff([*shares, 1]).min() > -1e-12
    assert len({share for share in shares if share > 0.9}) > 3


def test_work_that_overruns_its_estimate_keeps_moving_and_never_looks_done():
    shares = []
    for step in range(1, 11):
        may_overrun(shares.append)(step / 2)
    assert shares[:2] == [0.45, 0.9]
    assert np.diff([*shares, 1]).min() > 0


def test_work_of_unknown_length_keeps_moving_and_never_looks_done():
    shares = []
    tick = open_ended(shares.append)
    for _ in range(1000):
        tick(1.0)
    assert np.diff([0, *shares, 1]).min() > 0


@pytest.mark.slow
def test_work_that_is_cut_up_is_still_right():
    wide = KEYS.astype(float)
    np.testing.assert_allclose(product(KEYS, KEYS.T), wide @ wide.T, atol=1e-10)
    np.testing.assert_allclose(self_product(KEYS), wide.T @ wide, atol=1e-10)
    factors = [np.linalg.qr(run.T) for run in (wide[:400], wide[400:])]
    bases = np.vstack([(q * np.sign(np.diag(r))).T for q, r in factors])
    np.testing.assert_allclose(orthonormal_bases(KEYS), bases, atol=1e-6)
