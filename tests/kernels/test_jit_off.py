"""NUMBA_DISABLE_JIT=1 is read when Numba is imported, so it takes a process of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import memtui
from terminal import MEMTUI, environment


def interpreted(command, **variables):
    settings = environment(NUMBA_DISABLE_JIT=1, **variables)
    done = subprocess.run(command, capture_output=True, text=True, env=settings, timeout=300)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return done.stdout


@pytest.mark.slow
@pytest.mark.parametrize("lanes", [16, 64])
def test_every_kernel_is_right_and_stays_inside_its_arrays(lanes):
    tests = [Path(__file__).with_name(f"test_{name}.py") for name in ("every_kernel", "best_keys")]
    interpreted(
        [sys.executable, "-m", "pytest", "-pno:cacheprovider", "-n0", "-m", "", *tests],
        MEMTUI_LANES=lanes,
    )


def test_a_command_gives_the_same_figure_and_compiles_nothing(tmp_path):
    words = ["recall", "-s", "softmax", "-M", "100", "-d", "8", "--trials", "1", "--json"]
    [row] = json.loads(interpreted([*MEMTUI, *words], MEMTUI_CACHE_DIR=tmp_path))["rows"]
    compiled = memtui.measure("softmax", memories=100, key_dim=8, trials=1)
    assert row["ratio"] == pytest.approx(compiled.ratio, rel=1e-5)
    assert not list(tmp_path.iterdir())
