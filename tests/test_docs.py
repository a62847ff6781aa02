"""The manual's examples, run."""

import doctest
import os
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

import memtui
from memtui.cli.parser import SUMMARIES, kind_of
from memtui.core import words
from memtui.experiments import theory
from memtui.experiments.rows import Varied
from memtui.experiments.settings import OPTIONS, Settings
from memtui.options.declaring import flag
from memtui.stores import LADDER

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXTS = {name: path.read_text("utf-8") for name, path in PAGES.items()}
SESSIONS = [
    block for text in TEXTS.values() for block in re.findall(r"```console\n\$ (.*?)```", text, re.S)
]


def run_example(command, line):
    if "hf:" in line and not os.environ.get("MEMTUI_TEST_HUB"):
        pytest.skip("downloads distilgpt2; set MEMTUI_TEST_HUB=1")
    run = command("", *shlex.split(line)[1:])
    assert (run.status, run.err) == (0, "")
    return run.out


@pytest.mark.parametrize("session", SESSIONS, ids=lambda session: session.splitlines()[0])
def test_commands_print_the_lines_shown(command, session):
    line, *shown = session.splitlines()
    printed = " ".join(run_example(command, line).split())
    for expected in shown:
        assert " ".join(expected.removesuffix("...").split()) in printed


@pytest.mark.parametrize(
    "line", [line for each in ("explore", *SUMMARIES) for line in kind_of(each).examples]
)
def test_the_examples_in_help_work(command, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("keys.npy", np.random.default_rng(0).standard_normal((100, 64)))
    assert run_example(command, line)


@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if "```pycon" in text])
def test_python_examples(page):
    source = "\n".join(re.findall(r"```pycon\n(.*?)```", TEXTS[page], re.S))
    examples = doctest.DocTestParser().get_doctest(source, {}, page, page, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert failed == 0 < attempted


def test_the_reference_names_every_setting_and_field():
    results = (
        memtui.Measurement,
        memtui.Capacity,
        memtui.Size,
        memtui.Analysis,
        memtui.WorstKey,
        memtui.Head,
    )
    listed = re.findall(r"\| (`(?:store|tensor|layer)`, .*) \|", TEXTS["commands.md"])
    assert listed == [
        ", ".join(f"`{name}`" for name in result.columns() if name not in Varied.columns())
        for result in results
    ]
    assert ", ".join(f"`{name}`" for name in memtui.CachePlan.columns()) in TEXTS["commands.md"]
    assert [name for name in OPTIONS if f"`{flag(name)}`" not in TEXTS["commands.md"]] == []


@pytest.mark.parametrize("store", [store for store in LADDER if store != "delta"])
def test_the_table_of_stores_has_the_theorys_capacities(store):
    exact = words.count(theory.capacity(Settings.of(store)))
    assert re.search(rf"^\| `{store}` \|.* {exact} \|$", TEXTS["maths.md"], re.M)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([^)#]+)", TEXTS[page])
    assert [target for target in targets if not (PAGES[page].parent / target).exists()] == []


def test_the_architectures_store_works_as_written():
    source = re.search(r"```python\n(.*?)```", TEXTS["architecture.md"], re.S)[1]
    exec(source, names := {"__name__": "builtins"})
    [store] = names["STORES"]
    memory = memtui.Memory(store)
    memory.write(np.eye(2), np.eye(2))
    assert memory.recall([1, 1]).tolist() == [0.5, 1]
    assert memtui.capacity(store, key_dim=8)[0].horizon > 0
    assert [(tip.needs in store.options) for tip in store.about.try_next] == [True]
