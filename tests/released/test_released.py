"""What a release answered, every later one answers: the same fields, in order, and maybe more."""

import json
from pathlib import Path

import pytest

from released import calls

RECORDED = json.loads(Path(__file__).with_name("7820ce0.json").read_text())


def assert_holds(now, then, place="", may_grow=False):
    if isinstance(then, dict):
        assert set(then) <= set(now), place
        if "store" in then and "settings" not in place and "curve" not in then:
            assert list(now)[: len(then)] == list(then), place  # CSV's columns keep their places
        for name in then:
            assert_holds(now[name], then[name], f"{place}.{name}", may_grow)
    elif isinstance(then, list):
        assert len(now) == len(then) or (may_grow and len(now) > len(then)), place
        for index, (new, old) in enumerate(zip(now, then, strict=False)):
            assert_holds(new, old, f"{place}[{index}]")
    elif isinstance(then, float):  # float32 sums differ between CPUs, and errors are differences
        assert now == pytest.approx(then, rel=1e-3 if "_se" in place else 1e-4, abs=1e-6), place
    else:
        assert now == then, place


@pytest.mark.parametrize("call", RECORDED)
def test_a_released_call_gives_what_it_gave(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    calls.write_files()
    run = calls.run_command if call in calls.COMMANDS else calls.run_library
    may_grow = "-s all" in call or "--view age" in call  # new stores come last
    assert_holds(run(call), RECORDED[call], may_grow=may_grow)
