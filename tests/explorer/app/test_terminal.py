"""The explorer on a real pseudo-terminal. How long each thing takes is the benchmark's business."""

import base64
import re
import shlex
import shutil
import signal
import sys

import numpy as np
import pytest

from terminal import MEMTUI, RIGHT, Terminal

pytestmark = pytest.mark.slow

READY = "8 trials"


def test_keys_work_and_quitting_prints_the_way_back():
    with Terminal() as terminal:
        terminal.wait_for("0.694 ± 0.010")
        terminal.send(f"sss{RIGHT}\r2k\r")
        terminal.wait_for("relu2", "2,000", READY)
        terminal.send("q")
        assert terminal.wait_for_exit() == 0
        assert terminal.is_restored
        assert terminal.output.endswith(b"memtui --store relu2 --memories 2000\r\n")


def test_a_file_is_opened_from_inside_with_its_path_completed(tmp_path):
    np.save(tmp_path / "embeddings.npy", np.eye(7))
    with Terminal(size=(80, 24), cwd=tmp_path) as terminal:
        terminal.wait_for(READY)
        terminal.send("g./emb\t")
        terminal.wait_for("open: ./embeddings.npy")
        terminal.send("\r")
        terminal.wait_for("7 keys of embeddings.npy")
        terminal.send("q")
        assert terminal.wait_for_exit() == 0
        assert b"--keys ./embeddings.npy" in terminal.output


@pytest.mark.parametrize(
    ("ending", "status"),
    [(signal.SIGTERM, 143), (signal.SIGHUP, 129), (signal.SIGINT, 130), ("\x03", 0)],
)
def test_every_ending_restores_the_terminal_in_the_middle_of_a_long_run(ending, status):
    with Terminal("-M", "2^32") as terminal:
        terminal.wait_for("measuring", "4,294,967,296")
        assert not terminal.is_restored
        terminal.send(ending) if isinstance(ending, str) else terminal.process.send_signal(ending)
        assert terminal.wait_for_exit() == status
        assert terminal.is_restored


@pytest.mark.parametrize(
    "broken", ["memtui.explorer.bindings.stepped", "memtui.commands.recall.answer.profile"]
)
def test_an_internal_error_restores_the_terminal_and_takes_one_line(broken):
    script = (
        f"import memtui.cli.main, {broken.rpartition('.')[0]}; {broken} = lambda *_: 1 / 0;"
        " memtui.cli.main.main()"
    )
    with Terminal(command=[sys.executable, "-c", script], MEMTUI_DEBUG=None) as terminal:
        terminal.wait_until(lambda: b"Settings" in terminal.output)
        terminal.send("M" if "bindings" in broken else "")
        assert terminal.wait_for_exit() == 70
        assert terminal.is_restored
        assert b"internal error (ZeroDivisionError" in terminal.output
        assert b"Traceback" not in terminal.output


def test_the_theory_shows_and_quitting_works_while_kernels_compile(tmp_path):
    with Terminal(MEMTUI_CACHE_DIR=tmp_path) as terminal:
        terminal.wait_for("compiling kernels", "capacity 65")
        terminal.send("q")
        assert terminal.wait_for_exit() == 0
        assert terminal.is_restored
        assert not list(tmp_path.glob("*recall*"))


@pytest.mark.parametrize("ignore_hangup", [False, True])
def test_it_ends_when_the_terminal_goes(ignore_hangup):
    with Terminal("-M", "2^32", ignore_hangup=ignore_hangup) as terminal:
        terminal.wait_for("measuring")
        terminal.hang_up()
        assert terminal.process.wait(30) == 129


@pytest.mark.skipif(not shutil.which("bash"), reason="needs a shell with job control")
def test_suspend_and_resume():
    with Terminal(
        command=["bash", "--norc", "--noprofile", "-i"], PS1="ready> ", HISTFILE=""
    ) as terminal:
        terminal.wait_for("ready>")
        terminal.send(shlex.join(MEMTUI) + "\r")
        terminal.wait_for(READY)
        terminal.send("\x1a")
        terminal.wait_until(lambda: b"Stopped" in terminal.output)
        assert terminal.output.rfind(b"?1049l") > terminal.output.rfind(b"?1049h")
        terminal.send("clear; fg\r")
        terminal.wait_until(lambda: terminal.output.count(b"?1049h") == 2)
        terminal.wait_for("Settings", READY, "0.694")
        terminal.send("s")
        terminal.wait_for("lstsq", "recalls exactly")
        terminal.send("q")
        terminal.wait_until(lambda: b"memtui --store lstsq" in terminal.output)


def test_idle_it_writes_nothing():
    with Terminal() as terminal:
        terminal.wait_until(
            lambda: (
                READY in terminal.text
                and "target" in terminal.text
                and not re.search("%|compiling", terminal.screen.display[-1])
            )
        )
        terminal.settle()
        assert terminal.read(1.5) == b""


def test_a_dumb_terminal_gets_one_plain_frame():
    with Terminal(TERM="dumb") as terminal:
        assert terminal.wait_for_exit() == 0
        assert b"0.694" in terminal.output
        assert b"\x1b" not in terminal.output


def test_ctrl_c_stops_a_headless_run_that_shows_progress():
    with Terminal("recall", "-M", "2^32") as terminal:
        terminal.wait_for("0%")
        terminal.send("\x03")
        assert terminal.wait_for_exit() == 130
        assert b"Traceback" not in terminal.output


@pytest.mark.parametrize(
    ("arguments", "variables", "forbidden"),
    [
        (["--ascii"], {}, rb"[\x80-\xff]|\\u"),
        ([], {"LC_ALL": "C"}, rb"[\x80-\xff]|\\u"),
        ([], {"TERM": "linux"}, "╭|╯|▾|▸|…".encode() + rb"|\xe2[\xa0-\xa3]"),
        ([], {"NO_COLOR": "1"}, rb"\x1b\[(\d+;)*[349][0-8][;m]"),
        # Only the terminal's 16 colours, never black or white, on its own background.
        ([], {"TERM": "xterm"}, rb"\x1b\[(\d+;)*([39][078]|4[0-8])[;m]"),
    ],
    ids=["ascii", "C locale", "console", "no colour", "16 colours on any background"],
)
def test_every_view_keeps_to_what_the_terminal_has(arguments, variables, forbidden):
    pages = {
        "1": "target",
        "2": "65.4",
        "#": "(across) and M (up)",
        "v": "gets a weight (up)",
        "\t": "matrices",
        "lstsq\r": "lstsq has no",
        "3": "clean",
        "4": "at any age",
        "5": "Pairs of keys",
        "6": "yarn",
        "P": "nothing is pinned",
        "g": "Open a model",
        "\x1b[27u": "yarn",
        "e": "The lines",
        "?": "pick a setting",
        ":": "Find a command",
        "beta\r": "sharpness",
        "\x1b[200~1β7\x1b[201~": "7  ",
    }
    with Terminal(*arguments, size=(80, 24), **variables) as terminal:
        terminal.wait_for(READY)
        for key, sign in pages.items():
            terminal.send(key)
            terminal.wait_for(sign)
        assert re.search(forbidden, terminal.output) is None


def test_resizing():
    with Terminal() as terminal:
        terminal.wait_for(READY)
        terminal.resize(40, 10)
        terminal.wait_for("needs 60×18")
        terminal.resize(1, 1)
        terminal.settle()
        for size, sign in (((200, 60), "(signal). The store is full at 1."), ((60, 18), READY)):
            terminal.resize(*size)
            terminal.wait_for(sign)
            # What is left of the last frame has no corner there.
            terminal.wait_until(lambda: terminal.text.split("\n")[-2].endswith("╯"))
        assert terminal.process.poll() is None


def test_random_keys_and_resizes_end_on_the_right_figures(command, tmp_path):
    from explorer.keyboard import random_events

    codes = {
        "up": "\x1b[A",
        "down": "\x1b[B",
        "right": RIGHT,
        "left": "\x1b[D",
        "enter": "\r",
        "space": " ",
        "backspace": "\x7f",
        "escape": "\x1b[27u",
    }
    with Terminal(cwd=tmp_path) as terminal:
        terminal.wait_for(READY)
        for event in random_events(seed=1, count=2000):
            (
                terminal.resize(*event)
                if isinstance(event, tuple)
                else terminal.send(codes.get(event, event))
            )
            terminal.settle(0.002)
        terminal.resize(100, 30)
        terminal.send(codes["escape"] * 2 + "1")
        terminal.wait_until(
            lambda: (
                "[1 Recall]" in terminal.text
                and re.search(r"\d trials?|may read low", terminal.text)
            )
        )
        terminal.settle()
        ratio = re.findall(r"│ ratio +(.+?) │", terminal.text)[0]
        terminal.send("q")
        assert terminal.wait_for_exit() == 0
        _, *reopen = shlex.split(
            terminal.output.rpartition(b"memtui")[1].decode()
            + terminal.output.rpartition(b"memtui")[2].decode()
        )
    frame = command("", *reopen).out
    assert f" {ratio} │" in frame


def test_the_size_is_the_terminals_whatever_the_variables_say():
    with Terminal(size=(90, 30), COLUMNS=200, LINES=50) as terminal:
        for width, height in ((90, 30), (120, 40)):
            terminal.resize(width, height)
            terminal.wait_until(
                lambda w=width, h=height: terminal.text.split("\n")[h - 2][w - 1] == "╯"
            )


@pytest.mark.parametrize("flags", [(), ("--no-mouse",)])
def test_the_mouse_is_taken_unless_it_is_refused_and_a_copy_reaches_the_terminal(flags):
    with Terminal(*flags) as terminal:
        terminal.wait_for(READY)
        terminal.send("ssy")
        copied = b"\x1b]52;c;" + base64.b64encode(b"memtui --store relu")
        terminal.wait_until(lambda: copied in terminal.output)
        assert (b"\x1b[?1000h" in terminal.output) == (not flags)
