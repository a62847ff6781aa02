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
        ({"bytes": "1MB", "memories": 5}, "without -M"),
        ({"bytes": "lots"}, "such as 64kB"),
        ({"store": "relu", "solve": "beta"}, "no β"),
        ({"key_dim": 8}, "solved for"),
        ({"max_ratio": 0}, "above 0"),
    ],
)
def test_bad_questions_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        memtui.size(**options)


@pytest.mark.parametrize("budget", ["1MB", "1000 kb", "1e6", "1M", 10**6, "976.5625KiB"])
def test_a_megabyte_of_outer(budget):
    loose, tight = (memtui.size("outer", bytes=budget, max_ratio=r)[0] for r in (1, 0.1))
    assert (loose.key_dim, loose.memories, tight.memories) == (3906, 3907, 40)


@pytest.mark.parametrize("store", ["relu", "relu2", "taylor3", "softmax"])
def test_a_budget_finds_the_best_key_dim_that_a_scan_does(store):
    settings = Settings.of(store, value_dim=8)

    def held(d):
        clean = int(1 + 0.25 * (theory.capacity(settings, key_dim=d) - 1) + 1e-9)
        fitting = clean if settings.footprint(clean, d).bytes <= 30_000 else 30_000 // (4 * (d + 8))
        return min(clean, fitting)

    [row] = memtui.size(store, bytes="30kB", max_ratio=0.5, value_dim=8)
    assert row.memories == max(map(held, range(2, 400))) == held(row.key_dim)
    assert row.state_bytes <= 30_000


def test_a_store_with_no_theory_is_measured_and_says_so(command):
    [row] = memtui.size("delta", memories=57, max_ratio=1)
    assert (row.method, row.theory, row.reached) == ("measured", None, True)
    assert abs(row.key_dim - 64) <= 3  # its capacity there is 57, and a median has 2% of noise
    assert "measured" in command("size -s delta -M 20 --max-ratio 0.5").out
    [window] = memtui.size("window", bytes="64kB")
    assert 36 <= window.memories <= 36 / 0.95  # it keeps 36, and at most 5% may fail
    assert window.state_bytes == 36 * 4 * (window.key_dim + 64) <= 64_000


def test_a_search_that_met_no_miss_still_has_an_error():
    asked = {"store": "topk", "memories": 200, "similarity": 0.3, "trials": 16}
    [row] = memtui.size(**asked, max_ratio=0.01)
    found = memtui.measure(**asked, key_dim=row.key_dim)
    assert found.failed_share == 0
    assert row.key_dim_se > 0.04 * row.key_dim  # so few queries cannot rule out 1 in 10,000


def test_a_store_too_large_to_measure_gets_no_figure(command):
    [row] = memtui.size("delta", memories="1G")
    assert (row.reached, row.ratio, row.at_limit) == (False, None, True)
    assert "too large to measure" in command("size -s delta -M 1G").out


def test_nothing_fits_a_tiny_budget(command):
    assert {row.memories for row in memtui.size(bytes=100)} == {0}
    assert command("size --bytes 100").status == 1


@pytest.mark.slow
def test_a_measured_size_is_steady_and_its_error_is_honest():
    """A write leaves ratio² = 1/d_k of each later one, so three have 1/d_k on average."""
    rows = [memtui.size("delta", memories=3, seed=seed)[0] for seed in range(2)]
    for row in rows:
        assert 0 < row.key_dim_se <= 0.04 * row.key_dim
        assert abs(row.key_dim - 100) <= 4 * row.key_dim_se + 1


def test_a_measured_budget_agrees_with_the_theory_of_a_format_that_barely_rounds():
    asked = {"store": "relu2", "bytes": "1GB", "key_dim": 24, "max_ratio": 0.5}
    [exact], [row] = memtui.size(**asked), memtui.size(**asked, key_format="f16")
    assert (exact.memories_se, row.method) == (None, "measured")
    assert 0 < row.memories_se <= 0.04 * row.memories
    assert abs(row.memories - exact.memories) <= 4 * row.memories_se + 1


def test_an_unsteady_answer_says_so(command):
    for form in ("", "--csv"):
        run = command(f"size -s delta -M 3 --trials 8 {form}")
        assert "delta's answer has a standard error of" in " ".join((run.out + run.err).split())


def test_a_list_of_budgets_gives_each_ones_row_and_draws_those_stores(command):
    rows = memtui.size("relu3,taylor2", bytes="1MB,10kB")
    assert rows == [memtui.size(s, bytes=b)[0] for s in ("relu3", "taylor2") for b in (1e4, 1e6)]
    assert [row.bytes for row in rows] == [10_000, 1_000_000] * 2
    chart = command("size -s relu3,taylor2 --bytes 10kB,1MB").out.split("against bytes")[1]
    assert ("relu3" in chart, "taylor2" in chart, "outer" in chart) == (True, True, False)
    assert [row.bytes for row in memtui.size("outer", bytes="65,536")] == [65_536]


def test_what_the_bytes_leave_out_is_said(command):
    said = " ".join(command("size -s lstsq,outer --bytes 1MB").out.split())
    assert "matrix + 61 MB" in said and "lstsq's bytes leave out the d_k × d_k matrix" in said
    assert "adding memories" in command("size -s lstsq --bytes 1MB --csv").err
    assert "leave out" not in command("size -s outer --bytes 1MB").out
