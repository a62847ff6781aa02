"""The manual's examples, run."""

import doctest
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import memtui
from gguf_models import converted
from memtui.cli.parser import SUMMARIES, question_class
from memtui.core import words
from memtui.experiments import theory
from memtui.experiments.settings import OPTIONS, Settings
from memtui.options.declaring import flag
from memtui.stores.registry import LADDER
from terminal import environment
from tiny_models import need_models, with_bytes

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
TEXTS = {name: path.read_text("utf-8") for name, path in PAGES.items()}
RECIPES = re.findall(r"```python\n(.*?)```", TEXTS["architecture.md"], re.S)
SESSIONS = [
    block for text in TEXTS.values() for block in re.findall(r"```console\n\$ (.*?)```", text, re.S)
]


def run_example(command, line):
    if "hf:" in line and not os.environ.get("MEMTUI_TEST_HUB"):
        pytest.skip("downloads distilgpt2; set MEMTUI_TEST_HUB=1")
    run = command("", *shlex.split(line)[1:])
    assert (run.status, run.err) == (0, "")
    return run.out


@pytest.mark.slow
@pytest.mark.parametrize("session", SESSIONS, ids=lambda session: session.splitlines()[0])
def test_commands_print_the_lines_shown(command, session):
    line, *shown = session.splitlines()
    printed = " ".join(run_example(command, line).split())
    for expected in shown:
        assert " ".join(expected.removesuffix("...").split()) in printed


EXAMPLES = [line for each in ("explore", *SUMMARIES) for line in question_class(each).examples]
# A pattern for what each is there to show. M, d_k and the theory are exact.
SHOWN = {
    "memtui": r"M +32 .*capacity +65",
    "memtui -s relu2 -M 2048": r"M +2,048 .*ratio +0\.847.*capacity +2,817",
    "memtui --character R": "Recalling R from among 31",
    "memtui --keys keys.npy": r"M +100 .*exact over all pairs",
    "memtui --model hf:distilbert/distilgpt2": "5 of 72 heads recall",
    "memtui --model hf:distilbert/distilgpt2 --source head -s relu2": r"3.10 .*ratio +0\.297",
    "memtui heads hf:distilbert/distilgpt2 -s ladder,window,topk --top-k 8": "With topk 8, the 5",
    "memtui tour": r" 1/\d+ ",
    "memtui tour --scene 5": r" 5/\d+ ",
    "memtui recall -s relu2 -M 2048": r"ratio +0\.8\d+ ± 0\.00\d+ +0\.853",
    "memtui recall -s attention -M 100k --similarity 0.9 --json": r'"softmax".*100000.*: 0\.9,',
    "memtui recall -s delta -M 600 --age 8 --max-ratio 0.6": r"age 8.*ratio +0\.5\d",
    "memtui sweep -s outer,relu,relu2 -M 16:4096": r"outer +4,096 .* 8\.00\n.*relu2 +4,096",
    "memtui sweep -s relu2 -d 16,32,64 --csv": r"^store,memories,key_dim.*,4,16,.*,4,32,.*,4,64,",
    "memtui sweep -s softmax --beta-rule fixed,su,logn,yarn -M 1024:2^15": r"su +32,768 +12 ",
    "memtui sweep -s delta,outer -M 600 --age 0:256": r"by age.*delta +600 +256 ",
    "memtui sweep -s 'abs(s)**2.5' -M 16:1024 -d 8:64": r"M against d_k.*grows as d_k\^2\.5",
    "memtui capacity": r"outer +6\d\S* .* 65 .*softmax .* 1,272,264 .*delta",
    "memtui capacity -s outer,relu2 -d 16:128": r"against d_k.*outer, d_k 128 .* 129 ",
    "memtui capacity -s mlp --similarity 0.9 --json": r'"relu2".*"method": "measured"',
    "memtui size -M 100k": r"holds 100,000 memories.*relu2 +3,872 ",
    "memtui size --bytes 64kB": r"fit in 64 kB.*lstsq +252 +250 ",
    "memtui size -M 2^20 --max-ratio 0.01 --solve beta -d 128": r"softmax +128 +12\.79 ",
    "memtui analyze keys.npy --center --whiten": r"these 100 keys.*centered .* whitened",
    "memtui analyze hf:distilbert/distilgpt2 --layer 0": r"these 3,072 keys interfere at 0\.43",
    "memtui analyze keys.npy --worst 10": r"0 of 100 keys get more.*worst\s10,",
    "memtui analyze keys.npy -s softmax --max-ratio 0.1": r"As softmax memories, these 100",
    "memtui sweep -s relu,relu2 -M 1024 --bias 0,0.1,0.2,0.3": r"against bias.*relu2, bias 0.3 ",
    "memtui heads hf:distilbert/distilgpt2 -s window --window 128": "Each of layers 1, 2, 4, 5 ",
    "memtui analyze keys.npy --key-format f16,sign --top-k 10 --rescore 0,40": (
        r"stored in 4 ways.* 10 +64 +sign +40 .* 128 +64 +f16 "
    ),
    "memtui analyze keys.npy --baseline earlier.npy --max-change 0.1": r"changed by 0\.00",
    "memtui size --bytes 10kB,1MB,100MB -s outer,relu2,softmax": r"outer +1 MB +40 .*against bytes",
    "memtui heads hf:distilbert/distilgpt2": "5 of 72 heads recall; the best, 3.10",
    "memtui heads hf:distilbert/distilgpt2 --pairs 25,100,400": r"25 +51 .*100 +201 .*400 +801 ",
    "memtui heads hf:distilbert/distilgpt2 --layer 3 --save run.safetensors": "of 12 .*Wrote run",
    "memtui cache model.gguf --text chats.jsonl --context 8k --users 4 --bytes 500MB": (
        r"2\sconversations.*llama-server -m \S*model.gguf .* -c 512 -np 4"
    ),
    "memtui cache hf:distilbert/distilgpt2 --sizes --context 1024": "1,024 tokens take 18.9 MB",
    "memtui cache hf:distilbert/distilgpt2 --engine llama.cpp": "-ctk q8_0 -ctv q8_0",
    "memtui cache hf:distilbert/distilgpt2 --key-format q8_0,q4_0 --verify": r"q8_0/f16.*%.*q4_0",
    "memtui cache hf:distilbert/distilgpt2 --keep 0.25,0.5": "72 KV heads whole, the model",
    'memtui --model hf:distilbert/distilgpt2 --prompt "Tokyo is in"': r"\[9 Ask\].*Tokyo is in → ",
    'memtui ask hf:distilbert/distilgpt2 "She lives in Spain and speaks fluent"': (
        "Head 5.2 pushed most for ' Spanish'"
    ),
    'memtui ask hf:distilbert/distilgpt2 "Tokyo is in" --answer Japan --rival China': (
        r"' Japan' \S+ leads ' China'"
    ),
    'memtui ask hf:distilbert/distilgpt2 "In Spain they speak" --without 5.2': (
        r"Without 5.2 at the last token, distilgpt2 predicts ' in'"
    ),
    'memtui ask hf:distilbert/distilgpt2 "She lives in Spain and speaks" --map': (
        r"each MLP silenced at each token.*silenced\sat\s' Spain'"
    ),
    "memtui --view facts": "Slovakia → Ljubljana, wrong: confused with Slovenia",
    "memtui facts -d 16": r"^trained-\w+ holds at least .*Facts against parameters",
    "memtui facts capitals -d 32": r"outer gets \d+ of the 183 facts.*Wrong in outer",
    "memtui facts -s trained-swiglu -d 16 --width 4:16": r"width 4 +≥ .*against parameters",
    "memtui facts -s trained-swiglu -d 32 -M 1200 --weight-format f32,q8_0,q4_0": (
        r"f32 weights recalls (100|99\S*)%, and.*q4_0\sweights\s[1-6]\d"
    ),
    "memtui check": r"All \d+ checks passed",
    **{f"memtui completion {shell}": "max-ratio" for shell in ("bash", "zsh", "fish")},
}


@pytest.mark.slow
@pytest.mark.parametrize("line", sorted({*EXAMPLES, *SHOWN}))
def test_the_examples_in_help_show_what_they_are_there_for(command, line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("keys.npy", np.random.default_rng(0).standard_normal((100, 64)))
    for name in ("queries.npy", "earlier.npy"):
        np.save(name, np.load("keys.npy") + 0.1)
    if "model.gguf" in line:
        need_models()
        converted(with_bytes(tmp_path / "folder"), tmp_path / "model.gguf")
        Path("chats.jsonl").write_text(re.search(r"```json\n(.*?)```", TEXTS["cache.md"], re.S)[1])
    assert line in EXAMPLES
    assert re.search(SHOWN[line], run_example(command, line), re.S)


@pytest.mark.parametrize("page", [name for name, text in TEXTS.items() if "```pycon" in text])
def test_python_examples(page):
    source = "\n".join(re.findall(r"```pycon\n(.*?)```", TEXTS[page], re.S))
    examples = doctest.DocTestParser().get_doctest(source, {}, page, page, 0)
    failed, attempted = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS).run(examples)
    assert failed == 0 < attempted


def own_columns(result):
    return [name for name in result.columns() if name in result.__annotations__]


def test_the_reference_names_every_setting_and_field():
    results = (
        memtui.Measurement,
        memtui.Capacity,
        memtui.FactCount,
        memtui.Fact,
        memtui.Size,
        memtui.Analysis,
        memtui.WorstKey,
        memtui.Head,
    )
    listed = re.findall(r"\| (`(?:store|tensor|layer)`, .*) \|", TEXTS["commands.md"])
    assert listed == [", ".join(f"`{name}`" for name in own_columns(each)) for each in results]
    assert all(f"`{name}`" in TEXTS["commands.md"] for name in memtui.Size.columns())
    assert ", ".join(f"`{name}`" for name in memtui.CachePlan.columns()) in TEXTS["commands.md"]
    for result in (memtui.Push, memtui.AskRun):
        assert ", ".join(f"`{name}`" for name in result.columns()) in " ".join(
            TEXTS["commands.md"].split()
        )
    assert [name for name in OPTIONS if f"`{flag(name)}`" not in TEXTS["commands.md"]] == []


@pytest.mark.parametrize("store", [store for store in LADDER if store != "delta"])
def test_the_table_of_stores_has_the_theorys_capacities(store):
    exact = words.count(theory.capacity(Settings.of(store)))
    assert re.search(rf"^\| `{store}` \|.* {exact} \|$", TEXTS["maths.md"], re.M)


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", TEXTS[page]):
        path = PAGES[page].parent / (target or page)
        assert path.exists(), target
        titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.M) if anchor else [""]
        assert anchor in [
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles
        ]


def test_the_architectures_store_works_as_written():
    [source] = [block for block in RECIPES if "class Fading" in block]
    exec(source, names := {"__name__": "builtins"})
    [store] = names["STORES"]
    memory = memtui.Memory(store)
    memory.write(np.eye(2), np.eye(2))
    assert memory.recall([1, 1]).tolist() == [0.5, 1]
    assert memtui.capacity(store, key_dim=8)[0].horizon > 0
    assert [(tip.needs in store.options) for tip in store.about.try_next] == [True]


@pytest.fixture(scope="module")
def extended(tmp_path_factory):
    """Runs Python beside a copy of memtui that has the architecture's command and view."""
    folder = tmp_path_factory.mktemp("extended")
    shutil.copytree(Path(memtui.__file__).parent, folder / "memtui")
    for block in (block for block in RECIPES if block.startswith("# memtui/")):
        path = folder / block.splitlines()[0].removeprefix("# ")
        path.parent.mkdir(exist_ok=True)
        path.write_text(block, "utf-8")
    for name, start in (("commands", '"formats"'), ("explorer", '"rounding"')):
        [listed] = [block for block in RECIPES if block.startswith(start)]
        path = folder / "memtui" / name / "registry.py"
        path.write_text(path.read_text("utf-8").replace("\n}\n", f"\n{listed}}}\n", 1), "utf-8")

    def run(*words):
        given = {"cwd": folder, "capture_output": True, "encoding": "utf-8", "env": environment()}
        return subprocess.run([sys.executable, *words], **given)

    return run


@pytest.mark.slow
def test_the_architectures_command_works_as_written(extended):
    asked = "-m", "memtui", "formats", "-M", "100", "--bits", "4"
    document = json.loads(extended(*asked, "--json").stdout)
    assert document["settings"] == {"memories": "100", "bits": "4"}
    assert [row["key_format"] for row in document["rows"]] == ["q4_1", "q4_0", "mxfp4", "sign"]
    expected = memtui.measure("softmax", memories=100, key_format="sign").ratio
    assert document["rows"][-1]["ratio"] == expected
    library = "from memtui.commands.formats.question import formats;"
    library += "print(formats(memories=100, bits=1)[0].ratio)"
    assert float(extended("-c", library).stdout) == expected
    gated = extended(*asked, "--max-ratio", "0.02")
    assert (gated.returncode, gated.stderr.count("is above --max-ratio")) == (1, 1)
    assert "Ratio by format" in gated.stdout and words.number(expected) in gated.stdout
    assert "formats     what each number format" in extended("-m", "memtui", "--help").stdout


@pytest.mark.slow
def test_the_architectures_view_works_as_written(extended, tmp_path):
    pytest.importorskip("matplotlib", reason="needs the plot extra")
    asked = "-m", "memtui", "--bits", "4", "-M", "100"  # a view's flag opens that view
    frame = extended(*asked, "--figure", str(tmp_path / "view.svg")).stdout
    assert "[: Rounding]" in frame and "Ratio by format" in frame
    assert "mxfp4" in (tmp_path / "view.svg").read_text("utf-8")
    rows = json.loads(extended(*asked, "--json").stdout)["rows"]
    expected = memtui.sweep("outer", memories=100, key_format="q4_1,q4_0,mxfp4,sign")
    assert rows == [row.as_dict() for row in expected]
    keys = (
        "from memtui.explorer import flags, session as s;"
        " e = s.Session(flags.open_state({'view': 'rounding'}), s.Pen());"
        " list(map(e.press, 'bb')); print(e.command())"
    )
    assert extended("-c", keys).stdout == "memtui --view rounding --bits 6\n"


def test_no_class_name_means_two_things():
    sources = [*(ROOT / "memtui").rglob("*.py"), *(ROOT / "kernels").rglob("*.py")]
    names = Counter(
        name
        for path in sources
        for name in re.findall(r"^class (\w+)", path.read_text("utf-8"), re.M)
    )
    assert len(names) > 100 and [name for name, count in names.items() if count > 1] == []


def test_the_paths_in_the_architecture_exist():
    named = re.findall(r"`([\w/]+(?:\.py|/))`", TEXTS["architecture.md"])
    there = [
        f"{path.as_posix()}{'/' if path.is_dir() else ''}"
        for top in ("memtui", "kernels", "tests")
        for path in (ROOT / top, *(ROOT / top).rglob("*"))
    ]
    assert len(named) > 20
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in there)] == []
