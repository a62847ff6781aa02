"""The explorer in a real terminal, whatever becomes of it. The only importer of Textual."""

import os
import select
import signal
import sys
import threading

from memtui.explorer.app.main import ExplorerApp
from memtui.explorer.session import Session


def _exit_when_terminal_goes() -> None:
    """With SIGHUP ignored, Textual would spin on the dead terminal for ever."""
    watcher = select.poll()
    watcher.register(sys.stdin, select.POLLHUP)
    # macOS cannot poll a terminal, and says so with POLLNVAL.
    if any(event & (select.POLLHUP | select.POLLERR) for _, event in watcher.poll()):
        os._exit(128 + signal.SIGHUP)


def run(session: Session) -> int:
    """The exit status. An internal error is raised once the terminal has been restored."""
    threading.Thread(target=_exit_when_terminal_goes, name="memtui-hangup", daemon=True).start()
    sys.setswitchinterval(0.001)  # compiling is Python code, and must not hold up the keys
    app = ExplorerApp(session)
    errors = sys.__stderr__
    sys.__stderr__ = sys.__stdout__  # type: ignore[misc]  # Textual draws there, even if redirected
    try:
        app.run(mouse=False)  # which leaves the mouse to select figures for quoting
    finally:
        sys.__stderr__ = errors  # type: ignore[misc]
    if app.crash:
        raise app.crash
    return app.return_code or 0
