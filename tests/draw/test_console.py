"""The Linux console is sent only what its default font has."""

from pathlib import Path

import pytest

import memtui
from memtui.cli.main import run
from memtui.draw.spelling import to_console
from memtui.explorer.registry import VIEWS

FONT = set(bytes(range(256)).decode("cp437") + "☺☻♥♦♣♠•◘○◙♂♀♪♫☼►◄↕‼¶§▬↨↑↓→←∟↔▲▼⌂")
SMALL = "--key-dim 8 --trials 2"
COMMANDS = [
    f"recall -M 8 -s relu3 {SMALL}",
    f"sweep -M 4,8,16 -s outer,softmax {SMALL}",
    "capacity -s outer --key-dim 4,8 --trials 2",
    "recall --help",
    "recall -s softmax --beta β",
    *(
        f"--view {view}" + " -M 8 --key-dim 8" * (view not in ("heads", "ask"))
        for view in VIEWS
        if view not in ("bytes", "context")
    ),
]


@pytest.mark.parametrize("command", COMMANDS)
def test_commands_and_views(command, monkeypatch, capsys):
    monkeypatch.setenv("TERM", "linux")
    monkeypatch.setattr("memtui.cli.main.locale_needs_ascii", lambda: False)
    status = run(command.split())
    printed = "".join(capsys.readouterr())
    assert status == 2 * ("β" in command)
    assert not set(printed) - FONT
    assert "\\u" not in printed


def test_whatever_the_views_draw_has_a_spelling():
    root = Path(memtui.__file__).parent
    files = [
        file
        for part in ("explorer", "stores", "commands", "draw")
        for file in (root / part).rglob("*.py")
    ]
    files += [root / "core" / name for name in ("chart.py", "words.py")]
    glyphs = {glyph for file in files for glyph in file.read_text("utf-8") if ord(glyph) > 127}
    assert {glyph for glyph in glyphs if "\\" in to_console(glyph)} == set()
    assert set(to_console("".join(glyphs))) <= FONT


def test_what_the_font_has_is_kept_and_the_rest_of_a_name_is_escaped():
    assert to_console("╭─ café ± √d_k β 猫") == "┌─ café ± √d_k beta \\u732b"
