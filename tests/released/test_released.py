"""What a release answered, every later one answers: the same fields, in order, and maybe more."""

import json
from pathlib import Path

import pytest

from released import calls
from tiny_models import need_models

RECORDED = {
    file.stem: json.loads(file.read_text()) for file in Path(__file__).parent.glob("*.json")
}
FORMATS = "key_format", "value_format"
# The fields that CHANGELOG.md lists as changed, by call. Every other field must still hold.
CHANGED = {
    "cache capture.safetensors --engine vllm --max-error 1e-9": {"flags", "error", "worst_layer"},
    "cache llama --sizes --engine vllm --context 48": {"flags", "cache_bytes", *FORMATS},
    "cache llama --sizes --context 2k": {"cache_bytes", "notes"},
    "analyze keys.npy --query-file queries.npy --worst 2 --truncate 6": {"notes"},
}
# What CHANGELOG.md's upgrade steps add to a call.
UPGRADES = {"analyze keys.npy --query-file queries.npy --worst 2 --truncate 6": " --targets order"}
# A gate gave a verdict here, by a baseline that was measured under other settings.
REFUSED = ["analyze keys.npy -s relu2 --truncate 4 --baseline analyze.json --max-growth 1.01"]


def without(fields, value):
    if isinstance(value, dict):
        return {name: without(fields, each) for name, each in value.items() if name not in fields}
    return [without(fields, each) for each in value] if isinstance(value, list) else value


def assert_holds(now, then, tolerance, place="", may_grow=False):
    if isinstance(then, dict):
        assert set(then) <= set(now), place
        if "store" in then and "settings" not in place and "curve" not in then:
            assert list(now)[: len(then)] == list(then), place  # CSV's columns keep their places
        for name in then:
            assert_holds(now[name], then[name], tolerance, f"{place}.{name}", may_grow)
    elif isinstance(then, list):
        assert len(now) == len(then) or (may_grow and len(now) > len(then)), place
        for index, (new, old) in enumerate(zip(now, then, strict=False)):
            assert_holds(new, old, tolerance, f"{place}[{index}]")
    elif isinstance(then, float):  # float32 sums differ between CPUs, and errors are differences
        relative = 10 * tolerance if "_se" in place else tolerance
        assert now == pytest.approx(then, rel=relative, abs=1e-6, nan_ok=True), place
    else:
        assert now == then, place


@pytest.mark.parametrize("call", sorted(set().union(*RECORDED.values())))
def test_a_released_call_gives_what_it_gave(call, tmp_path, monkeypatch):
    if "llama" in call.replace("'", " ").split():
        need_models()
    monkeypatch.chdir(tmp_path)
    calls.write_files()
    run = calls.run_command if call in calls.COMMANDS else calls.run_library
    may_grow = "-s all" in call or "--view age" in call  # new stores come last
    # A model's last bits differ between CPUs, and one number rounded the other way moves an error.
    tolerance = 2e-2 if call.startswith("cache llama") else 1e-4
    changed = CHANGED.get(call, ())
    now = without(changed, run(call + UPGRADES.get(call, "")))
    for release, answers in RECORDED.items():
        if call in answers:
            then = {"status": 2} if call in REFUSED else without(changed, answers[call])
            assert_holds(now, then, tolerance, release, may_grow)
