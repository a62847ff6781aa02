import csv
import io
import shlex
import subprocess
import sys

import numpy as np
import pytest

import memtui
from memtui.cli.parser import SUMMARIES
from memtui.options.declaring import flag
from memtui_kernels import recall
from terminal import ESCAPE, MEMTUI, environment

MEASUREMENT = "store memories key_dim ratio ratio_se ratio_median theory"
PROMISED = {
    "recall -s softmax --top1": f"{MEASUREMENT} top1",
    "sweep -s outer,delta -M 8:32 -d 8,16 --lr 0.5": MEASUREMENT,
    "capacity -s relu,lstsq -d 8,16": (
        "store key_dim capacity capacity_se method theory rule_of_thumb"
    ),
    "size -M 1k --similarity 0.9": "store memories key_dim beta theory state_bytes",
    "size -M 1k --solve beta -d 200": "store memories key_dim beta theory state_bytes",
}


@pytest.mark.slow
@pytest.mark.parametrize(("words", "fields"), PROMISED.items())
def test_json_has_the_promised_fields_and_its_settings_repeat_the_run(command, words, fields):
    first = command(f"{words} --json")
    document, name = first.document, words.split()[0]
    assert (first.status, first.err, document["schema"], document["version"]) == (
        0,
        "",
        1,
        memtui.__version__,
    )
    assert all(set(fields.split()) <= set(row) for row in document["rows"])
    again = []
    for option, value in document["settings"].items():
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        again += [] if value is False else [flag(option)] if value is True else [flag(option), text]
    assert command(f"{name} --json", *again).document == document
    results = (
        [memtui.measure(**document["settings"])]
        if name == "recall"
        else getattr(memtui, name)(**document["settings"])
    )
    assert [result.as_dict() for result in results] == document["rows"]


@pytest.mark.parametrize("words", PROMISED)
def test_csv_holds_the_same_rows(command, words):
    def as_text(value):
        return (
            "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
        )

    expected = [
        {name: as_text(value) for name, value in row.items()}
        for row in command(f"{words} --json").document["rows"]
    ]
    assert list(csv.DictReader(io.StringIO(command(f"{words} --csv").out))) == expected


@pytest.mark.slow
@pytest.mark.parametrize(
    "words",
    [
        *PROMISED,
        *(f"{name} --help" for name in ("explore", *SUMMARIES)),
        "recall -M 1 -d 2 -s softmax --beta 500",
        "recall -s softmax --beta 10000 --similarity 0.1",
        "recall -s softmax --beta 10000",
        "recall -s delta -M 3000 --age 2999 -d 2 --queries 2",
        "recall -s relu8 --bias 0.9 --trials 1",
        "sweep -s delta,outer -M 100 --age 0:64 --queries 4",
        "sweep -s softmax --beta-rule fixed,su --ref-length 16 -M 1,500",
        "sweep -s lstsq -M 1",
        "sweep -d 4 -s outer,relu,delta --key-family correlated",
        "capacity -s softmax --beta-rule su --max-memories 100",
        "capacity -s relu8 --max-memories 1k",
        "capacity -s outer --similarity 0.01",
        "size -s softmax --beta 1 -M 1M,2M",
        "size -s outer -M 2^32",
        "size -M 1 --solve beta",
        "check",
    ],
)
def test_text_fits_the_screen_and_has_an_ascii_form(command, words):
    fancy, plain = command(words), command(f"{words} --ascii")
    failure = "memtui: no store reaches a ratio of 0.1.\n" if "--beta 1 " in words else ""
    assert (fancy.err, plain.err) == (failure, failure)
    assert (
        max(
            len(line)
            for line in fancy.out.splitlines()
            if "Test it" not in line and "cache" not in line
        )
        <= 80
    )
    assert "nan" not in fancy.out.lower().split()
    assert plain.out.isascii()
    assert not ESCAPE.search(plain.out)  # nothing of ours needs escaping


def test_figures_that_overflow_are_null(command):
    [row] = command("recall -s softmax --beta 10000 --similarity 0.1 --json").document["rows"]
    assert (row["ratio"], row["theory"]) == (None, None)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("recall -M 0", "M must be a whole number from 1"),
        ("recall -M -5", "got '-5'"),
        ("recall -M 2^33", "4,294,967,296"),
        ("recall -M many", "such as 2048"),
        ("recall -M 1,2", "got '1,2'"),
        ("-d 1", "d_k must be a whole number from 2 to 16,384"),
        ("sweep -s outer,sofmax", "Did you mean 'softmax'?"),
        ("recal", "Did you mean 'recall'?"),
        ("-M 5 recall", "the command comes first"),
        ("recall --memory 5", "Did you mean '--memories'?"),
        ("capacity -M 5", "does not take '-M'"),
        ("recall --dk 8", "mean '--key-dim'"),
        ("recall --simlarity 0.5", "mean '--similarity'"),
        ("size -s relu2 --seed 3", "--seed has no effect here"),
        ("recall -s ~nobody-here/x.py:f", "does not exist"),
        ("size --top1", "It is for recall, sweep"),
        ("recall -s outer,relu", "sweep takes a list"),
        ("recall --json --csv", "not allowed with"),
        ("recall -M", "expected one argument"),
        ("recall --similarity 1.5", "above 0 and at most 1"),
        ("recall -s delta --lr 2", "below 2"),
        ("recall -s delta --age 32", "age must be below M = 32"),
        ("recall --beta 4", "--beta is not used by outer"),
        ("--lr 0.5", "--lr is not used by outer"),
        ("sweep -s relu,lstsq --decay 0.5", "not used by relu or lstsq"),
        ("size -s relu --beta 3", "not used by relu"),
        ("recall --mean-cosine 0.2", "without --key-family correlated"),
        ("recall -s softmax --ref-length 9", "--beta-rule"),
        ("recall --layer 0", "add --keys"),
        ("recall -s lstsq -M 10k -d 10k", "at most 8,192"),
        ("recall --max-ratio x", "--max-ratio must be a number"),
        ("--view x", "unknown view"),
        ("--character AB", "one letter"),
        ("--pin relu", "cannot read the pin"),
    ],
)
def test_bad_input_gets_one_line_and_exit_2(command, words, message):
    assert message in command(words).complaint


def test_max_ratio_is_a_gate(command, tmp_path):
    np.save(keys := tmp_path / "keys.npy", np.random.default_rng(0).standard_normal((32, 64)))
    for words in ("recall", f"analyze {keys} -s outer"):
        assert command(f"{words} --max-ratio 0.8").status == 0
        failed = command(f"{words} --max-ratio 0.6 --json")
        assert (failed.status, len(failed.document["rows"])) == (1, 1)
        assert "above --max-ratio 0.6" in failed.err


def test_size_prints_a_command_that_confirms_it(command):
    answer = command("size -M 2000 --max-ratio 0.2 --solve beta --similarity 0.9")
    assert "random keys" in answer.out
    _, *test = shlex.split(answer.out.partition("Test it: ")[2])
    [row] = command("", *test, "--json").document["rows"]
    assert 0.1999 < row["theory"] <= 0.2
    assert command("size -M 1M --solve beta -d 4").status == 1


@pytest.mark.parametrize(
    ("words", "heavy"),
    [("size -M 100k", "numba"), ("--help", "numpy"), ("recall --json", "textual")],
)
def test_commands_import_only_what_they_need(words, heavy):
    script = (
        f"import sys, memtui.cli.main; memtui.cli.main.run({words.split()}); sys.exit({heavy!r} in"
        " sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], stdout=subprocess.DEVNULL).returncode == 0


def test_check_passes_and_describes_the_machine(command):
    run = command("check --json")
    assert run.status == 0
    assert all(row["passed"] and row["detail"] for row in run.document["rows"])
    assert {"versions", "threads", "vector_bits", "cache_folder"} <= set(run.document["machine"])


def test_check_fails_on_a_kernel_that_drops_a_memory(command, monkeypatch):
    run_kernel = recall._RECALL.run

    def drop_the_last(tasks, job, *rest):
        *start, spans = job
        run_kernel(tasks, (*start, spans._replace(memories=spans.memories - 1)), *rest)

    monkeypatch.setitem(vars(recall._RECALL), "run", drop_the_last)  # which leaves no copy behind
    broken = command("check")
    assert broken.status == 1
    assert "FAILED  softmax kernels" in broken.out


def test_a_closed_pipe_is_silent():
    process = subprocess.Popen(
        [*MEMTUI, "sweep", "-s", "outer"], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    )
    process.stdout.close()
    with process:
        assert process.stderr.read() == b""


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables",
    [
        {"LC_ALL": "C"},
        {"LC_ALL": None, "LC_CTYPE": None, "LANG": "C"},
        {"PYTHONIOENCODING": "latin-1"},
    ],
    ids=str,
)
def test_with_no_terminal_it_prints_one_finished_frame_in_the_locales_characters(variables):
    run = subprocess.run(
        MEMTUI, stdin=subprocess.DEVNULL, capture_output=True, env=environment(**variables)
    )
    assert (run.returncode, run.stderr) == (0, b"")
    assert run.stdout.isascii()
    assert b"0.694 +/- 0.010" in run.stdout
    assert b"\x1b" not in run.stdout
