"""`memtui`: the explorer or, where there is no terminal to explore in, one finished frame."""

import os
import shutil
import sys

from memtui.cli.output import Screen, refuse_unused, write_text
from memtui.cli.parser import Request
from memtui.cli.waiting import with_progress
from memtui.errors import InputError
from memtui.experiments.accepted import CHANGES, SOURCE_OPTIONS
from memtui.explorer import saving
from memtui.explorer.frame import SMALLEST
from memtui.explorer.session import Session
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


def run(request: Request) -> int:
    screen, options = Screen(request), request.options
    state = with_progress(screen.pen, lambda _: saving.open_state(options))
    view = view_of(state)
    refuse_unused(
        options, lambda name: view.uses(state, name), (each.store for each in view.shown(state))
    )
    if "key_dim" in options and "key_dim" in view.unused:
        raise InputError("--key-dim has no effect here; drop it.")
    source = ("keys", *SOURCE_OPTIONS, *CHANGES) if "keys" in options else ()
    session = Session(
        state, screen.pen, {name: options[name] for name in source if name in options}
    )
    if request.form == "text" and _has_terminal():
        from memtui.explorer.app import terminal  # Textual takes a third of a second to import

        try:
            return terminal.run(session)
        finally:
            write_text(request, session.command() + "\n")
    if request.form != "text" and not session.jobs:
        raise InputError(f"the {state.view} view has no data without a model; add --model SOURCE.")
    with_progress(screen.pen, lambda progress: _finish(session, progress))
    if request.form == "text":
        width, height = map(max, shutil.get_terminal_size(), SMALLEST)
        screen.show(session.frame(width, height)[:-1])  # the footer's keys are of no use here
    else:
        write_text(request, session.data()[f".{request.form}"])
    return 0
