"""The picture of σ over the scores, and a typed formula."""

import numpy as np
import pytest

import memtui
from explorer.keyboard import opened, reopened, said, settled


def drawn(**options):
    session = settled(sigma=True, trials=2, **options)
    return session, {
        name: np.array(column) for name, column in session.view.details()["sigma"].items()
    }


@pytest.mark.parametrize(
    ("options", "sigma"),
    [
        ({"store": "outer"}, lambda s: s),
        ({"store": "relu"}, lambda s: np.maximum(s, 0)),
        ({"store": "relu2", "bias": 0.2}, lambda s: np.maximum(s - 0.2, 0) ** 2),
        ({"store": "softmax", "beta": 3}, lambda s: np.exp(3 * s)),
        ({"store": "softmax", "beta": 3, "similarity": 0.8}, lambda s: np.exp(3 * s)),
    ],
)
def test_the_line_is_the_stores_sigma_relative_to_the_targets_weight(options, sigma):
    _, picture = drawn(**options)
    expected = sigma(picture["score"]) / sigma(options.get("similarity", 1))
    np.testing.assert_allclose(picture["weight"], expected, atol=1e-6)


def test_the_crowd_is_the_other_keys_scores_whose_variance_is_one_over_the_dimension():
    _, picture = drawn(memories=200, key_dim=16)
    counts = picture["count"]
    assert (
        counts.sum() == 64 * 2047
    )  # whatever M is, since independent keys' scores do not depend on it
    # The scores' squares have a relative deviation under √2, and at least half the pairs differ.
    error = np.sqrt(2 / (counts.sum() / 2))
    assert np.average(picture["score"] ** 2, weights=counts) == pytest.approx(1 / 16, rel=4 * error)


def test_the_sentence_gives_the_interference_that_is_left():
    session, _ = drawn(store="relu")
    assert "of the others (grey), which leaves 0.7" in said(
        session
    )  # √½, since half the scores are negative
    assert "every other memory (grey) interferes" in said(drawn(store="outer")[0])


@pytest.mark.parametrize("store", ["lstsq", "delta", "topk"])
def test_a_store_with_no_sigma_says_why(store):
    session = settled(sigma=True, store=store, trials=2)
    assert f"{store} has no σ to draw" in said(session)
    assert session.state.settings.store.why_no_sigma[:30] in said(session, 200, 30)


def test_s_skips_the_stores_with_no_sigma():
    assert opened("v s").command() == "memtui --store relu --view recall --sigma"


def test_v_shows_sigma_from_any_view_and_the_command_keeps_it():
    session = opened("2 v")
    assert session.command() == reopened(session).command() == "memtui --view recall --sigma"
    assert opened("v v").command() == "memtui"


@pytest.mark.slow
def test_a_typed_formula_is_measured_and_reopens_from_the_printed_command():
    session = settled("= a b s ( s ) * * 3 enter")
    cube = memtui.measure(memtui.Store("cube", lambda s: abs(s) ** 3))
    assert f"{cube.ratio:.3f}" in said(session)
    assert reopened(session).state.settings == session.state.settings


def test_text_that_is_no_formula_is_refused_and_changes_nothing():
    session = opened("= o p e n ( s ) enter")
    assert "open" in session.state.notice
    assert session.command() == "memtui"
