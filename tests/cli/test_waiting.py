"""The progress bar."""

import io
import signal
import sys

import pytest

from memtui.cli.bar import Bar
from memtui.draw.pen import Pen
from terminal import Terminal

# Work that stays at a quarter until it gets SIGUSR1.
WAITING = [
    sys.executable,
    "-c",
    "import signal; from memtui.cli.waiting import *; go = threading.Event();"
    " signal.signal(signal.SIGUSR1, lambda *_: go.set());"
    " print(with_progress(Pen(), lambda report: report(0.25) or go.wait(120) and 'done'))",
]


def test_a_log_gets_a_plain_line_every_half_minute_and_compiling_is_not_timed(monkeypatch):
    now, log = 0, io.StringIO()
    monkeypatch.setattr("rich.console.monotonic", lambda: now)
    monkeypatch.setenv("FORCE_COLOR", "1")
    bar = Bar(Pen(ascii=True), log)
    for now in range(165):  # a minute and 40 seconds of compiling, then 1/128 a second
        bar.draw(max(now - 99, 0) / 128, is_compiling=now < 100)
    bar.stop()
    lines = log.getvalue().splitlines()
    assert [line.partition(" ")[2] for line in lines] == [
        "24%, about 97 s left",
        "48%, about 66 s left",
    ]
    assert log.getvalue().isascii()
    assert "\x1b" not in log.getvalue()


def logged(monkeypatch, shares):
    """The lines that a share for each second leaves in a log."""
    now, log = 0, io.StringIO()
    monkeypatch.setattr("rich.console.monotonic", lambda: now)
    bar = Bar(Pen(ascii=True), log)
    for now in range(len(shares)):
        bar.draw(shares[now], is_compiling=False)
    return [line.partition(" ")[2] for line in log.getvalue().splitlines()]


def test_a_step_that_is_held_up_never_looks_finished_or_frozen(monkeypatch):
    assert logged(monkeypatch, [0] * 63) == ["0%, 31 s so far", "0%, 62 s so far"]
    assert logged(monkeypatch, [0.5] * 63) == ["50%, about 31 s left", "50%, about 62 s left"]
    assert logged(monkeypatch, [1] * 32) == ["99%, 31 s so far"]


def test_work_that_has_reported_nothing_yet_gets_a_bar():
    with Terminal(command=[*WAITING[:2], WAITING[2].replace("report(0.25) or ", "")]) as terminal:
        terminal.wait_for("─" * 24 + " 0%")


def test_a_log_that_was_closed_is_a_broken_pipe_and_not_exit_1(monkeypatch):
    class Closed(io.StringIO):
        def write(self, _):
            raise BrokenPipeError

    monkeypatch.setattr("memtui.cli.bar._LOG_EVERY", -1)
    with pytest.raises(BrokenPipeError):
        Bar(Pen(), Closed()).draw(0.5, is_compiling=False)


def test_on_a_terminal_the_bar_is_erased_at_the_end():
    with Terminal(command=WAITING) as terminal:
        terminal.wait_for("━" * 6 + "─" * 18 + " 25%")
        terminal.process.send_signal(signal.SIGUSR1)
        assert terminal.wait_for_exit() == 0
        assert terminal.text.split() == ["done"]


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT])
def test_a_killed_run_leaves_the_cursor_showing(ending):
    with Terminal(command=WAITING) as terminal:
        terminal.wait_until(lambda: terminal.output.count(b"25%") > 1)
        terminal.process.send_signal(ending)
        terminal.wait_for_exit()
        assert terminal.output.rfind(b"?25h") > terminal.output.rfind(b"?25l")
