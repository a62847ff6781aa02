"""`memtui tour`: the explorer, on the scenes that come with it."""

from pathlib import Path

from memtui import extras
from memtui.cli.explore import explore
from memtui.cli.parser import Request
from memtui.cli.scenes import open_scenes
from memtui.errors import InputError

_FOLDER = Path(__file__).parents[1] / "explorer" / "tour"


def files() -> list[Path]:
    try:
        extras.require("models")
    except InputError:
        return [_FOLDER / "tour.txt", _FOLDER / "ending-without-a-model.txt"]
    return [_FOLDER / "tour.txt", _FOLDER / "ending.txt"]


def run(request: Request) -> int:
    return explore(request, lambda progress: open_scenes(files(), request.options, progress))
