"""Keeping what the explorer shows: the options that reopen it, and exported files."""

import contextlib
import itertools
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from memtui.errors import InputError, printable, quoted
from memtui.experiments import grids
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.explorer.jobs import MOST_WORST
from memtui.explorer.keymap import with_a_row_picked
from memtui.explorer.model import MODEL_OPTIONS, PLACE_OPTIONS, open_model
from memtui.explorer.shelf import AXES, KEY_OPTIONS, Shelf, open_shelf
from memtui.explorer.state import MAX_PINS, OWN_ROWS, PICTURE, State, as_curve, curve_text
from memtui.explorer.views import VIEWS, view_of
from memtui.options.declaring import check_names, flag
from memtui.options.parsing import Choice, Whole
from memtui.progress import Progress, silent
from memtui.sources.keyset import KeySet
from memtui.sources.pictures import read_picture

OWN_OPTIONS = (
    "view",
    "character",
    "picture",
    "worst",
    "flip",
    "pin",
    "bytes",
    "max_ratio",
    "textbook",
)
_OF_BYTES = ("bytes", "max_ratio", "textbook")
_IMPLIED_VIEWS = dict.fromkeys(_OF_BYTES, "bytes") | {
    "model": "heads",
    "character": "character",
    "picture": "character",
    "flip": "ladder",
    "worst": "keys",
}


def _parse_pin(text: str, settings: Settings) -> Settings:
    pairs = [item.partition("=") for item in text.split(",")]
    if not all(equals for _, equals, _ in pairs):
        raise InputError(f"cannot read the pin {quoted(text)}; write it as store=relu2,key_dim=32.")
    options: dict[str, Any] = {name.strip().replace("-", "_"): value for name, _, value in pairs}
    check_names(options, [name for name in OPTIONS if name not in ("memories", "top1")])
    pin = grids.one(
        {**options, "keys": settings.recipe.keys, "memories": settings.recipe.most_memories}
    )
    for name in (name for name in options if not pin.uses(name)):
        raise InputError(f"{name} has no effect on the pin {quoted(text)}; drop it.")
    return as_curve(pin)


def _first_view(options: Mapping[str, Any], usual: str) -> str:
    implied = (view for name, view in _IMPLIED_VIEWS.items() if name in options)
    return Choice(tuple(VIEWS))("view", options.get("view", next(implied, usual)))


def open_state(
    options: Mapping[str, Any],
    progress: Progress = silent,
    opener: Callable[[Mapping[str, Any], Progress], tuple[Shelf, int]] = open_shelf,
) -> State:
    picks_head = "model" in options and "keys" not in options
    own = (*OWN_OPTIONS, *MODEL_OPTIONS, *(PLACE_OPTIONS if picks_head else ()))
    rest = {name: value for name, value in options.items() if name not in own}
    shelf, index = None, 0
    if not isinstance(rest.get("keys"), KeySet | None):
        shelf, index = opener(
            {name: rest.pop(name) for name in KEY_OPTIONS if name in rest}, progress
        )
        rest["keys"] = shelf.load(index)
    settings = grids.one(rest)
    if options.keys() >= {"picture", "character"}:
        raise InputError("give --picture or --character, not both.")
    is_whole = shelf and len(shelf.sets) > 1 and not options.keys() & AXES
    if len(pins := options.get("pin", ())) > MAX_PINS:
        raise InputError(f"at most {MAX_PINS} curves can be pinned; drop a --pin.")
    model, cursor = open_model(options, settings)
    if "textbook" in options and not model:
        raise InputError("--textbook has no effect without --model; add that, or drop it.")
    state = State(
        settings,
        view=_first_view(options, "keys" if is_whole else "recall"),
        shelf=shelf,
        loaded_set=index,
        wanted_set=index,
        worst=Whole(1, MOST_WORST)("worst", options["worst"]) if "worst" in options else 0,
        model=model,
        cursor=cursor,
        textbook=bool(options.get("textbook")),
        flipped=bool(options.get("flip")),
        pins=tuple(_parse_pin(text, settings) for text in pins),
    )
    if "picture" in options:
        state = state.but(picture=read_picture(options["picture"]), character=PICTURE)
    if state.worst and state.view != "keys":
        raise InputError("--worst has no effect here; use --view keys, or drop it.")
    for row in (row for row in OWN_ROWS if row in options and row not in AXES):
        state = state.with_value(row, options[row])
    for name in (name for name in _OF_BYTES if name in options):
        if state.view != "bytes" or view_of(state).is_about_model:
            fix = "add --textbook" if state.view == "bytes" else "use --view bytes"
            raise InputError(f"{flag(name)} has no effect here; {fix}, or drop it.")
    return with_a_row_picked(state)


def options_of(state: State, with_defaults: bool = False) -> dict[str, Any]:
    """The inverse of `open_state`."""
    source: dict[str, Any] = {}
    if state.shelf and isinstance(state.shelf.given["keys"], str):  # an array has no name
        source = {**state.shelf.given, **state.shelf.place(state.loaded_set)}
    view, settings = view_of(state), state.settings
    if state.model and view.is_about_model:  # it was run with the seed of the start
        settings = settings.but(seed=state.model.prompt.seed)
        if "keys" in source:  # they would claim --layer and --head
            state, source = state.but(pins=()), {}
    defaults = DEFAULTS | ({"memories": len(settings.recipe.keys)} if settings.recipe.keys else {})
    options = dict(source)
    if state.model:
        options |= state.model.options() | ({} if "keys" in source else state.cursor.options())
    for name in OPTIONS:
        value = settings[name]
        if (
            view.uses(state, name)
            and value is not None
            and (with_defaults or value != defaults[name])
        ):
            options[name] = value
    for name in (name for name in _OF_BYTES if name in view.rows(state)):
        if with_defaults or state.value(name) != OWN_ROWS[name].default:
            options[name] = state.value(name)
    own = {
        "textbook": state.textbook and state.view == "bytes",
        "view": state.view,
        "character": state.character not in ("A", PICTURE) and state.character,
        "picture": state.picture and state.character == PICTURE and state.picture.path,
        "worst": state.view == "keys" and state.worst,
        "flip": state.flipped,
        "pin": [curve_text(pin) for pin in state.pins],
    }
    options |= {name: value for name, value in own.items() if value}
    if state.view == "recall" and not options.keys() & _IMPLIED_VIEWS:
        del options["view"]
    return options


def write_new_files(contents: Mapping[str, str], folder: Path) -> str:
    """Write {suffix: text} under one new stem, and give the stem. No file is ever replaced."""
    stamp = time.strftime("memtui-%Y%m%d-%H%M%S")
    for stem in itertools.chain([stamp], (f"{stamp}-{n}" for n in itertools.count(2))):
        created = []
        try:
            for suffix, text in contents.items():
                path = folder / (stem + suffix)
                with path.open("x", encoding="utf-8") as file:
                    created.append(path)
                    file.write(text)
        except OSError as error:
            for path in created:
                with contextlib.suppress(OSError):
                    path.unlink()
            if not isinstance(error, FileExistsError):
                raise InputError(
                    f"cannot export here: {printable(error.strerror)}. Start memtui in a folder you"
                    " can write to."
                ) from None
        else:
            break
    return stem
