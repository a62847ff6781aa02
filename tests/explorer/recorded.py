"""Frames that are kept as text. After a change that is meant, rewrite them and read the diff:

MEMTUI_UPDATE_SNAPSHOTS=1 MEMTUI_TEST_HUB=1 pytest -m "" tests/explorer/test_{snap*,tour}.py
"""

import os
from pathlib import Path

FOLDER = Path(__file__).parent / "snapshots"


def assert_as_recorded(frame, name, compared=str.splitlines):
    file = FOLDER / f"{name}.txt"
    if os.environ.get("MEMTUI_UPDATE_SNAPSHOTS") == "1":
        file.write_text(frame + "\n", "utf-8")
    recorded = file.read_text("utf-8")
    assert compared(frame) == compared(recorded), f"{name}; MEMTUI_UPDATE_SNAPSHOTS=1 rewrites"
