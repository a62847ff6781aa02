import pytest

import memtui
from memtui.experiments import theory
from memtui.experiments.settings import Settings


def test_the_reference_answers():
    [sharp] = memtui.size("softmax", memories=2**20, key_dim=128, max_ratio=0.01, solve="beta")
    assert sharp.beta == pytest.approx(12.79, abs=0.005)
    assert (sharp.scale_unit, sharp.scale_rms) == (sharp.beta, sharp.beta / 128)
    outer, wide = memtui.size("outer,relu2", memories=100_000)
    assert (wide.key_dim, wide.state_bytes) == (3872, 100_000 * (3872 + 64) * 4)
    assert (outer.key_dim, outer.state_bytes) == (9_999_900, 9_999_900 * 64 * 4)


@pytest.mark.parametrize("similarity", [1, 0.8])
def test_each_answer_is_the_smallest(similarity):
    rows = memtui.size(memories=5000, max_ratio=0.3, similarity=similarity)
    assert ("lstsq" in [row.store for row in rows]) == (similarity == 1)
    for row in rows:
        assert row.reached
        asked = Settings.of(row.store, memories=5000, similarity=similarity)
        assert theory.ratio(asked, key_dim=row.key_dim - 1) > 0.3 >= row.theory


def test_an_unreachable_target_gives_the_best_there_is():
    asked = {"memories": 10**6, "key_dim": 16, "similarity": 0.7}
    [row] = memtui.size("softmax", **asked, solve="beta")
    assert not row.reached
    assert all(
        theory.ratio(Settings.of("softmax", **asked, beta=row.beta * factor)) > row.theory
        for factor in (0.99, 1.01)
    )
    [capped] = memtui.size("softmax", memories=10**6, beta=2)
    assert not capped.reached
    assert capped.theory == pytest.approx(1000 / 7.389056, rel=0.002)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"store": "delta"}, "no theory"),
        ({"store": "relu", "solve": "beta"}, "no β"),
        ({"key_dim": 8}, "solved for"),
        ({"max_ratio": 0}, "above 0"),
    ],
)
def test_bad_questions_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        memtui.size(**options)
