import re

import pytest

from explorer.keyboard import screen, settled
from explorer.toy_model import planted, saved
from memtui.options import shell


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved(planted(), "toy")


@pytest.mark.parametrize("asked", ["analyze toy", "recall --keys toy", "analyze toy --worst 2"])
def test_it_says_so_and_gives_the_command_for_the_heads_that_share_those_keys(file, command, asked):
    text = " ".join(command(f"{asked} --tensor layers.1.keys --head 1").out.split())
    assert "asked about themselves" in text
    words = shell.split(re.search(r"run '(memtui .*?)'", text)[1])
    rows = command("", *words[1:], "--json").document["rows"]
    assert {(row["layer"], row["head"], row["kv_head"]) for row in rows} == {(1, 2, 1), (1, 3, 1)}


def test_it_is_said_once_for_all_the_heads(file, command):
    text = " ".join(command("analyze toy --tensor layers.1.keys").out.split())
    assert text.count("'memtui heads toy --layer 1 -s ladder'") == 1


def test_the_explorer_says_so(file):
    text = " ".join(screen(settled(keys=file, tensor="layers.1.keys", head=1, trials=2)).split())
    assert "asked about themselves" in text and "memtui --model toy --source head" in text


@pytest.mark.parametrize("asked", ["analyze toy", "analyze toy --layer 1", "recall --keys toy"])
def test_with_no_tensor_named_it_points_to_heads(file, command, asked):
    assert "is a capture; 'memtui heads toy -s ladder'" in command(asked).complaint


def test_a_query_head_is_never_paired_with_the_wrong_keys(file, command):
    asked = "analyze toy --tensor layers.1.keys --head 1 --query-tensor"
    assert "4 heads and the keys 2" in command(f"{asked} layers.1.queries").complaint
    assert "without its targets" in " ".join(command(f"{asked} layers.2.keys").out.split())
