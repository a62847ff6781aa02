"""One declaration gives the flags, the library's arguments and the settings, and one answer."""

import inspect
import pickle
import re
import subprocess
import sys
import typing
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import memtui
from memtui.cli.parser import question_class
from memtui.commands.recall.question import RecallQuestion
from memtui.commands.registry import COMMANDS
from memtui.commands.sweep.question import SweepQuestion
from memtui.experiments.settings import OPTIONS
from memtui.stores.registry import PARAMETERS

FUNCTIONS = {name: "measure" if name == "recall" else name for name in COMMANDS if name != "check"}


@pytest.mark.parametrize("name", [*FUNCTIONS, "Memory"])
def test_public_functions_name_and_explain_every_option(name):
    function = getattr(memtui, FUNCTIONS.get(name, name))
    arguments = inspect.signature(function).parameters
    options = PARAMETERS if name == "Memory" else question_class(name).options
    flags_only = set(options) - set(arguments)
    assert flags_only <= {"max_ratio", "max_growth", "max_change", "ignore", "list"}, (
        "annotate it, unless it is a gate"
    )
    hints = typing.get_type_hints(function.__init__ if name == "Memory" else function)
    assert set(arguments) <= set(hints)
    assert all(each.kind != each.VAR_KEYWORD for each in arguments.values())
    assert [each for each in arguments if f"    {each}: " not in function.__doc__] == []
    assert pickle.loads(pickle.dumps(function)) is function


def test_every_setting_is_an_option_of_recall():
    assert set(OPTIONS) <= set(RecallQuestion.options)


def test_a_question_is_a_parsed_and_frozen_value():
    one, same = (
        SweepQuestion(store="mlp", memories="1k,2k"),
        SweepQuestion(memories=[1000, 2e3], store="relu2"),
    )
    assert (one.memories, one.trials) == ((1000, 2000), 8)
    assert len({one, same, SweepQuestion(store="mlp")}) == 2
    with pytest.raises(AttributeError, match="frozen"):
        one.trials = 3


@pytest.mark.parametrize(("limit", "status"), [(1.5, 0), (0.01, 1)])
def test_a_gate_on_a_whole_model_gives_one_verdict_in_every_form(command, tmp_path, limit, status):
    keys = np.random.default_rng(0).standard_normal((2, 60, 12))
    weights = {f"model.layers.{n}.mlp.gate_proj.weight": keys[n] for n in range(2)}
    save_file(weights, tmp_path / "model.safetensors")
    ratios = {row.store: row.ratio for row in memtui.analyze(tmp_path)}
    assert ratios["relu2"] < 1.5 < ratios["outer"]  # so it matters which store is judged
    runs = [
        command(f"analyze --max-ratio {limit} {form}", tmp_path) for form in ("", "--json", "--csv")
    ]
    assert [run.status for run in runs] == [status] * 3
    assert len({tuple(re.findall("the ratio of .*", run.err)) for run in runs}) == 1
    assert command(f"analyze --max-ratio {limit} -s outer --json", tmp_path).status == 1


def test_the_three_faces_give_the_same_rows(command):
    words = "-s softmax -M 100 -d 16 --similarity 0.9"
    [printed] = command(f"recall {words} --json").document["rows"]
    explored = command(f"{words} --json").document["rows"][0]
    returned = memtui.measure("softmax", memories=100, key_dim=16, similarity=0.9).as_dict()
    assert printed == returned == {name: explored[name] for name in printed}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_waits_for_no_heavy_library(name):
    script = (
        "import sys, memtui.cli.main as c; c.run(sys.argv[1:]); sys.exit('numpy' in sys.modules)"
    )
    done = subprocess.run(
        [sys.executable, "-c", script, *name.split(), "--help"], capture_output=True
    )
    assert (done.returncode, done.stdout[:13]) == (0, b"usage: memtui")


@pytest.mark.slow
def test_type_checkers_know_the_librarys_arguments(tmp_path, monkeypatch):
    mypy = pytest.importorskip("mypy.api", reason="needs mypy")
    right = [
        "ratio: float = memtui.measure('relu2', memories='2k', progress=print).ratio",
        "row: memtui.Measurement = memtui.sweep([memtui.Store('a', abs)], beta=[1, 2])[0]",
        "memtui.analyze([[1.0, 2.0]], 'outer', center=True)",
        "heads: list[memtui.Head] = memtui.heads('hf:a/b', layer=[1, 2], ids=[3, 4])",
    ]
    wrong = ["memtui.measure(memorys=3)", "memtui.capacity(memories=3)", "memtui.size(rotate='x')"]
    (program := tmp_path / "program.py").write_text("\n".join(["import memtui", *right, *wrong]))
    monkeypatch.chdir(Path(memtui.__file__).parents[1])
    said, _, _ = mypy.run([str(program), "--follow-imports=silent"])
    assert set(re.findall(r"program.py:(\d+): error", said)) == {"6", "7", "8"}, said


def test_the_library_takes_no_gate_as_it_has_no_exit_status_to_fail_with():
    with pytest.raises(ValueError, match="unknown option 'max_ratio'"):
        memtui.measure(max_ratio=0.001)


def test_no_gate_passes_with_nothing_measured(command, tmp_path):
    np.save(keys := tmp_path / "keys.npy", np.eye(3))
    assert "nothing for --max-ratio" in command("analyze --list --max-ratio 1", keys).complaint
