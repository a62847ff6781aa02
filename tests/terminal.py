"""memtui on a real pseudo-terminal, with an emulator to read its screen."""

import contextlib
import fcntl
import os
import re
import select
import signal
import struct
import subprocess
import sys
import termios
import time

import pyte

MEMTUI = [sys.executable, "-m", "memtui"]
RIGHT, LEFT = "\x1b[C", "\x1b[D"
# Of a character that cannot be shown. A backslash alone is part of a line in an ASCII chart.
ESCAPE = re.compile(r"\\([xuU][0-9a-f]{2}|[nrt])")
_KITTY_KEYBOARD = (b"\x1b[>25u", b"\x1b[>1u", b"\x1b[<u")  # pyte would print these


def environment(**changes):
    """A change to None removes the variable."""
    usual = {
        "TERM": "xterm-256color",
        "LC_ALL": "C.UTF-8",
        "COLUMNS": None,
        "LINES": None,
        "NO_COLOR": None,
    }
    return {
        name: str(value)
        for name, value in (os.environ | usual | changes).items()
        if value is not None
    }


class Terminal:
    def __init__(
        self, *arguments, size=(100, 30), command=MEMTUI, ignore_hangup=False, cwd=None, **variables
    ):
        self.master, self.slave = os.openpty()
        self.screen = pyte.Screen(*size)
        self._emulator, self._shown = pyte.ByteStream(self.screen), 0
        self.output = b""
        self.resize(*size)
        self.modes_at_start = termios.tcgetattr(self.slave)

        def take_terminal():
            fcntl.ioctl(0, termios.TIOCSCTTY, 0)
            signal.signal(signal.SIGINT, signal.SIG_DFL)  # a CI runner may have it ignored
            signal.signal(signal.SIGHUP, signal.SIG_IGN if ignore_hangup else signal.SIG_DFL)

        self.started = time.perf_counter()
        self.process = subprocess.Popen(
            [*command, *arguments],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            cwd=cwd,
            env=environment(**variables),
            start_new_session=True,
            preexec_fn=take_terminal,
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        os.close(self.slave)
        self.hang_up()

    def hang_up(self):
        if self.master is not None:
            os.close(self.master)
            self.master = None

    def resize(self, columns, rows):
        self.screen.resize(rows, columns)
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def send(self, keys):
        os.write(self.master, keys.encode())

    def read(self, timeout):
        """What arrives within `timeout`; it returns at the first of it."""
        if not select.select([self.master], [], [], timeout)[0]:
            return b""
        data = os.read(self.master, 1 << 16)
        self.output += data
        return data

    def settle(self, quiet=0.5):
        while self.read(quiet):
            pass

    @property
    def text(self):
        fresh, self._shown = self.output[self._shown :], len(self.output)
        for code in _KITTY_KEYBOARD:
            fresh = fresh.replace(code, b"")
        self._emulator.feed(fresh)
        return "\n".join(self.screen.display)

    def wait_until(self, condition, patience=120):
        deadline = time.monotonic() + patience
        while not condition():
            assert time.monotonic() < deadline, self.text
            self.read(0.05)

    def wait_for(self, *texts):
        self.wait_until(lambda: all(text in self.text for text in texts))

    def wait_for_exit(self):
        self.wait_until(lambda: self.process.poll() is not None, patience=30)
        self.settle(0)
        return self.process.returncode

    @property
    def is_restored(self):
        def last(code):
            return self.output.rfind(b"\x1b[?" + code)

        screen_is_back = last(b"1049l") > last(b"1049h") and last(b"25h") > last(b"25l")
        return screen_is_back and termios.tcgetattr(self.slave) == self.modes_at_start
