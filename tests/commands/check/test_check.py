import importlib
import pkgutil

import pytest

import memtui_kernels
from memtui import extras
from memtui.commands.check import answer as selfcheck
from memtui.commands.check.question import CheckQuestion
from memtui_kernels.runtime.kernel import Kernel


@pytest.mark.slow
def test_the_checks_run_every_kernel(monkeypatch):
    modules = pkgutil.walk_packages(memtui_kernels.__path__, "memtui_kernels.")
    unused = {
        found: f"{module.name}.{name}"
        for module in modules
        for name, found in vars(importlib.import_module(module.name)).items()
        if isinstance(found, Kernel)
    }
    assert len(unused) >= 11
    run = Kernel.run
    monkeypatch.setattr(Kernel, "run", lambda self, *a: (unused.pop(self, None), run(self, *a)))
    for name, check in selfcheck.CHECKS.items():
        if name.endswith(("NumPy", "known answer")):
            assert check(None)[0], name
    assert not list(unused.values())


@pytest.mark.parametrize(
    ("kernel", "check"),
    [
        ("row_update._ADD_ROW", "lstsq update"),
        ("best_keys._SEARCH", "topk kernels"),
        ("draw._ORTHONORMALISE", "orthogonal keys"),
        ("query_group.PASS", "masks, soft cap"),
        ("rounding._ROUND", "number formats"),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_kernel_that_does_nothing_fails_its_check(monkeypatch, kernel, check):
    def idle(_, job, *__):
        if kernel.startswith(("row_update", "rounding")):  # their results start out uninitialised
            (job[1].report if kernel.startswith("row_update") else job[1]).fill(0)

    monkeypatch.setattr(f"memtui_kernels.{kernel}.run", idle)
    monkeypatch.setattr(selfcheck, "CHECKS", {check: selfcheck.CHECKS[f"{check} = NumPy"]})
    assert [row.passed for row in CheckQuestion().ask().rows] == [False]


def test_check_says_which_extras_are_there(command, monkeypatch):
    monkeypatch.setattr(selfcheck, "CHECKS", dict([next(iter(selfcheck.CHECKS.items()))]))
    monkeypatch.setattr(extras, "find_spec", lambda name: name not in ("torch", "gguf"))
    assert "formats no, hub yes, plot yes, models no" in command("check").out
    found = command("check --json").document["machine"]["extras"]
    assert found == {"formats": False, "hub": True, "plot": True, "models": False}
