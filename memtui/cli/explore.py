"""`memtui`: the explorer or, where there is no terminal to explore in, one finished frame."""

import os
import shutil
import signal
import sys
from collections.abc import Callable

from memtui.cli.output import Screen, write_figure, write_text
from memtui.cli.parser import Request
from memtui.cli.scenes import opening
from memtui.cli.waiting import with_progress
from memtui.errors import InputError
from memtui.explorer import figure
from memtui.explorer.frame import SMALLEST
from memtui.explorer.session import Session
from memtui.explorer.state import State
from memtui.explorer.views import view_of
from memtui.progress import Progress


def _has_terminal() -> bool:
    streams = (sys.stdin, sys.stdout)
    return all(stream and stream.isatty() for stream in streams) and os.environ.get("TERM") not in (
        "dumb",
        "unknown",
    )


def _finish(session: Session, progress: Progress) -> None:
    session.on_change = lambda: progress(session.share_done)
    session.finish()
    if refusal := view_of(session.state).refusal(session.now):
        raise InputError(refusal)


def explore(request: Request, open_state: Callable[[Progress], State]) -> int:
    screen = Screen(request)
    session = Session(state := with_progress(screen.pen, open_state), screen.pen)
    if request.form == "text" and request.figure is None and _has_terminal():
        if not hasattr(signal, "SIGHUP"):
            raise InputError(
                "the explorer needs a Unix terminal; run it in WSL, or use a command such as sweep."
            )
        from memtui.explorer.app import terminal  # Textual takes a third of a second to import

        try:
            return terminal.run(session)
        finally:
            write_text(request, session.command() + "\n")
            session.finish_figures()
    if (request.form != "text" or request.figure) and not session.jobs:
        raise InputError(f"the {state.view} view has no data without a model; add --model SOURCE.")
    with_progress(screen.pen, lambda progress: _finish(session, progress))
    drawn = figure.results_of(session.now) if request.figure else ()
    if request.form == "text":
        width, height = map(max, shutil.get_terminal_size(), SMALLEST)
        screen.show(session.frame(width, height)[:-1])  # the footer's keys are of no use here
    else:
        write_text(request, session.data()[f".{request.form}"])
    write_figure(request, drawn)
    return 0


def run(request: Request) -> int:
    return explore(request, opening(request.options))
