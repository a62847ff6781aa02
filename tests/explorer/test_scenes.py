import errno
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from rich.cells import cell_len

from explorer.keyboard import reopened, send
from explorer.keyboard import said as all_said
from memtui.cli.scenes import open_explorer
from memtui.draw.pen import Pen, plain
from memtui.explorer.scenes import HEADER
from memtui.explorer.session import Session
from memtui.progress import silent

FOLDER = Path(__file__).parent / "scenes"
CODE = "import pathlib\npathlib.Path('ran').touch()\ndef cube(s): return s**3\n"


@pytest.fixture(autouse=True)
def _elsewhere(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(FOLDER, "talk")


def opened(**options):
    return Session(open_explorer(options, silent), Pen())


def pressed(session, *keys):
    for key in keys:
        send(session, key)
    return all_said(session, 80, 24)


def save(session, caption):
    return pressed(session, "+", *caption, "enter")


@pytest.mark.parametrize(
    "resave",
    [bytes, lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b" \r\n"), bytes.rstrip],
)
def test_version_1_opens_however_it_was_saved(resave):
    file = Path("talk/version-1.txt")
    file.write_bytes(resave(file.read_bytes()))
    session = opened(scenes=str(file))
    assert "1/3 One matrix is full at d_k + 1." in pressed(session, "[")
    assert session.command() == "memtui --memories 65"
    assert '[bold]clears[/] the noise: 50% of "it", #1. Press c to' in pressed(session, "]")
    assert (session.state.settings.memories, session.state.pins[0].key_dim) == (2000, 32)
    assert "Recalling a heart.txt" in pressed(session, "]")
    assert "last scene" in pressed(session, "]")
    before = file.read_bytes()
    assert "Saved as scene 4" in save(session, "# Again, with ’quotes’")
    assert file.read_bytes().startswith(before)
    assert "4/4 # Again, with ’quotes’" in pressed(session, "]")
    again = opened(scenes=str(file), scene="4")
    assert pressed(again) == pressed(session)


def test_a_new_file_is_started_and_added_to():
    np.save("talk/keys.npy", np.random.default_rng(0).standard_normal((2, 30, 8)))
    session, commands = opened(keys="talk/keys.npy"), []
    for keys, caption in [("n", "memtui -s is a flag"), ("ww", "Second")]:
        pressed(session, *keys)
        session.finish()
        commands.append(session.command())
        save(session, caption)
    again = opened(scenes="memtui-scenes.txt")
    assert again.command() == commands[0]
    assert "2/2 Second" in pressed(again, "]")
    assert again.command() == commands[1]
    assert "--head 1" in commands[1]


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["a\u3000b", "9.41\u202fAM", "a\nb", "-it's", "~a", "\udce9", "a,b"]
)
def test_any_name_survives_a_scene_and_the_printed_command(name):
    np.save(f"{name}.npy", np.random.default_rng(0).standard_normal((30, 8)))
    Path(f"{name}.py").write_text(CODE)
    session = opened(keys=f"./{name}.npy", store=f"./{name}.py:cube")
    save(session, "Odd")
    for again in (reopened(session), opened(scenes="memtui-scenes.txt", store=f"./{name}.py:cube")):
        assert again.state.settings.recipe.keys.name == f"{name}.npy"
        assert again.state.settings.store.name == "cube"


def test_a_full_disk_leaves_the_scenes_and_the_caption(monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    save(session := opened(), "First")
    earlier = Path("memtui-scenes.txt").read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        assert "No space left" in save(session, "Second")
        session.export("<svg/>")
        assert session.state.notice.startswith("cannot write 'memtui-2")
    assert sorted(os.listdir()) == ["memtui-scenes.txt", "talk"]  # noqa: PTH208
    assert Path("memtui-scenes.txt").read_bytes() == earlier
    assert "To open: memtui --scenes memtui-scenes.txt" in pressed(session, "+", "enter")
    assert Path("memtui-scenes.txt").read_text().endswith("Second\n")


@pytest.mark.parametrize("text", ["my notes\n", "memtui scenes, version 2\n"])
def test_another_file_is_left_alone_and_the_caption_is_kept(text):
    (file := Path("memtui-scenes.txt")).write_text(text)
    session = opened()
    assert "Not saved" in save(session, "Hard-won words")
    assert file.read_text() == text
    file.unlink()
    pressed(session, "+", "enter")
    assert file.read_text() == f"{HEADER}\n\nmemtui\n    Hard-won words\n"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("", "line 1: a file of scenes starts with"),
        ("memtui scenes, version 2\nnew things", "version 2, and this memtui reads version 1"),
        (HEADER, "has no scenes"),
        *(
            (f"{HEADER}\nmemtui\n  Fine.\n{line}\n", f"line 4: {said}")
            for line, said in {
                "memtui -s rellu": "unknown store",
                "memtui --memoris 3": "the explorer does not take",
                "memtui --beta 3": "--beta is not used",
                "memtui -s 'relu": "a quote",
                "memtui --help": "a scene cannot have",
                "memtui --figure=a.pdf": "a scene cannot have",
                "memtui sweep": "a scene takes only",
                "memtui --keys none.npy": "'none.npy' does not exist",
                "memtui --model none": "'none' does not exist",
                "A caption at the margin": "a scene is a line",
                "  memtui -M 3": "a scene's command is not indented",
            }.items()
        ),
    ],
)
def test_a_fault_is_named_before_the_first_frame(command, text, said):
    Path("bad.txt").write_text(text)
    assert said in command("--scenes bad.txt").complaint


@pytest.mark.parametrize(
    "use", ["-s my.py:cube", "--store=my.py:cube", "--pin 'key_dim=8, store= my.py:cube'"]
)
def test_code_runs_only_if_it_is_named_on_the_command_line(command, use):
    Path("talk/my.py").write_text(CODE)
    Path("my.py").write_text("def cube(s): return s")
    Path("talk/code.txt").write_text(f"{HEADER}\nmemtui {use}\n")
    for allowed in ("", "-s my.py:cube", "-s talk/my.py:other"):
        assert "add -s 'talk/my.py:cube'" in command(f"--scenes talk/code.txt {allowed}").complaint
    assert not Path("ran").exists()
    session = opened(scenes="talk/code.txt", store="./talk/my.py:cube")
    assert Path("ran").exists()
    save(session, "Mine")
    assert "talk/" not in Path("talk/code.txt").read_text()


@pytest.mark.parametrize(
    "view", ["recall", "ladder", "character", "age", "keys", "context", "heads", "bytes"]
)
def test_any_caption_fits_any_screen(view):
    Path("long.txt").write_text(f"{HEADER}\nmemtui --view {view}\n \x1b[2J{'記憶' * 200}", "utf-8")
    session = opened(scenes="long.txt")
    for width, height in [(60, 18), (80, 24), (140, 45)]:
        lines = session.frame(width, height)
        assert [cell_len("".join(each.text for each in line)) for line in lines] == [width] * height
        assert "\\x1b[2J" in (text := plain(lines))
        assert ("enlarge for more" in text) == (text.count("記") < 200)


def test_the_manuals_example_opens():
    page = (Path(__file__).parents[2] / "docs/explorer.md").read_text("utf-8")
    Path("lecture.txt").write_text(page.split("```text\n")[1].split("```")[0])
    assert "2/2 Squaring" in pressed(opened(scenes="lecture.txt"), "]")
