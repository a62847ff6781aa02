"""Files appear whole or not at all, any name survives, and stdout holds only the answer."""

import json
import os
import resource
import shutil
import signal
import subprocess
import time

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from memtui.options import shell
from memtui.sources.files.safetensors_files import safetensors_header
from memtui_kernels.whole_files import written_whole
from terminal import MEMTUI, environment

CAPTURE = os.path.abspath(f"{__file__}/../../released/567221e/capture.safetensors")  # noqa: PTH100


def run(*words, **how):
    return subprocess.run(
        [*MEMTUI, *map(str, words)],
        capture_output=True,
        text=True,
        env=environment(MEMTUI_DEBUG=None, PYTHONWARNINGS=None),
        check=False,
        **how,
    )


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_a_block_that_fails_leaves_the_earlier_file(tmp_path):
    def interrupted():
        with written_whole(path) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    (path := tmp_path / "kept").write_bytes(b"earlier")
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert contents(tmp_path) == {"kept": b"earlier"}


def test_a_link_and_a_mode_survive(tmp_path):
    (private := tmp_path / "private").touch(0o600)
    (link := tmp_path / "link").symlink_to(private)
    with written_whole(link) as file:
        file.write(b"new")
    assert (link.is_symlink(), private.read_bytes()) == (True, b"new")
    assert private.stat().st_mode & 0o777 == 0o600


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "name"),
    [(["size", "-M", "1k", "--figure"], "figure.pdf"), (["heads", CAPTURE, "--save"], "capture")],
)
def test_a_full_disk_leaves_the_earlier_file(tmp_path, words, name):
    def fill_the_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))

    assert run(*words, tmp_path / name).returncode == 0
    earlier = contents(tmp_path)
    failed = run(*words, tmp_path / name, preexec_fn=fill_the_disk)
    [line] = failed.stderr.splitlines()
    assert (failed.returncode, "cannot write" in line) == (2, True)
    assert contents(tmp_path) == earlier


STALLING = """
import time
from memtui.cli import main as cli
from memtui.sources.captures.file import Writer
Writer.finish = lambda *_: time.sleep(60)
cli.main()
"""


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_draft(tmp_path, number):
    words = [MEMTUI[0], "-c", STALLING, "heads", CAPTURE, "--save", tmp_path / "capture"]
    with subprocess.Popen(words, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as saver:
        while not contents(tmp_path) and saver.poll() is None:
            time.sleep(0.02)
        saver.send_signal(number)
    assert saver.returncode in (128 + number, -number)
    assert contents(tmp_path) == {}


ODD_NAMES = ["a\u3000b", "9.41\u202fAM", "it's $HOME", "a\nb\tc", "\x1b[2J", "\\x41", "\udce9", "é"]


@pytest.mark.parametrize("is_ascii", [False, True])
def test_a_printed_word_comes_back_from_a_shell_and_from_a_scene(is_ascii):
    line = shell.joined(ODD_NAMES, is_ascii)
    assert not any(character < " " for character in line)
    assert line.isascii() or not is_ascii
    assert shell.split(line) == ODD_NAMES
    said = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"])
    assert os.fsdecode(said).split("\0")[:-1] == ODD_NAMES


@pytest.mark.slow
def test_what_a_store_prints_goes_to_stderr(tmp_path):
    (path := tmp_path / "own.py").write_text('print("loading")\ndef cube(s):\n    return s**3\n')
    done = run("recall", "--json", "-s", f"{path}:cube")
    assert json.loads(done.stdout)["rows"][0]["store"] == "cube"
    assert done.stderr == "loading\n"


@pytest.mark.slow
def test_a_letter_that_the_font_lacks_gets_one_line(tmp_path):
    np.save(path := tmp_path / "鍵.npy", np.eye(5) + 1)
    done = run("analyze", path, "-s", "outer", "--figure", tmp_path / "figure.png")
    assert done.returncode == 0
    assert done.stderr == (
        "memtui: the figure's font lacks some letters of your names; a .svg keeps them.\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["heads", "cache"])
def test_a_capture_that_overflows_gets_one_line(tmp_path, name):
    tensors = {
        name: np.sign(each) * np.float32(1e30) if each.ndim == 3 else each
        for name, each in load_file(CAPTURE).items()
    }
    (copy := tmp_path / "copy").symlink_to(CAPTURE)
    save_file(tensors, tmp_path / "huge", safetensors_header(copy)[0]["__metadata__"])
    done = run(name, tmp_path / "huge")
    [line] = done.stderr.splitlines()
    assert (done.returncode, "overflows float32" in line) == (2, True)


@pytest.mark.parametrize("form", ["", "--json", "--csv"])
def test_a_label_with_a_nul_is_shown(tmp_path, command, form):
    records = [{"text": f"a\0{i}", "vector": [1.5, i, 0.5]} for i in range(4)]
    (path := tmp_path / "keys.json").write_text(json.dumps(records))
    done = command(f"analyze --worst 2 {form}", path)
    assert (done.status, "\0" in done.out) == (0, False)


@pytest.mark.parametrize("figure", ["picture.png", "./picture.png", "link.png"])
@pytest.mark.parametrize("asked", ["--view character --picture picture.png", "--scenes scenes.txt"])
def test_a_figure_never_replaces_an_input(command, tmp_path, monkeypatch, asked, figure):
    pytest.importorskip("matplotlib")
    monkeypatch.chdir(tmp_path)
    assert command("sweep -s outer -M 8,16 --figure picture.png").status == 0
    (tmp_path / "link.png").symlink_to("picture.png")
    scene = "memtui scenes, version 1\nmemtui --view character --picture picture.png\n"
    (tmp_path / "scenes.txt").write_text(scene)
    before = (tmp_path / "picture.png").read_bytes()
    assert "is also --picture" in command(asked, "--figure", figure).complaint
    assert (tmp_path / "picture.png").read_bytes() == before


def test_a_capture_is_not_saved_over_itself(command, tmp_path):
    capture = shutil.copy(CAPTURE, tmp_path)
    assert "is the capture being read" in command("heads", capture, "--save", capture).complaint
