"""From options to the explorer's state, and back to the options that reopen it."""

from collections.abc import Callable, Mapping
from typing import Any

from memtui.commands.heads.swaps import MODEL, SETTINGS, Swap
from memtui.errors import InputError, quoted
from memtui.experiments import grids
from memtui.experiments.settings import DEFAULTS, OPTIONS
from memtui.explorer.inquiry import Inquiry
from memtui.explorer.key_sets import AXES, KEY_OPTIONS, KeySets, open_key_sets
from memtui.explorer.keymap import with_a_row_picked
from memtui.explorer.options import MAX_PINS, ExploreOptions
from memtui.explorer.scenes import pin_items
from memtui.explorer.state import (
    OWN_ROWS,
    PICTURE,
    Cursor,
    HeadPin,
    Model,
    Pin,
    State,
    as_curve,
    curve_text,
    source_of,
)
from memtui.explorer.views import ModelView, view_of
from memtui.options.declaring import check_names, flag
from memtui.options.parsing import Whole, switch
from memtui.progress import Progress, silent
from memtui.sources.captures.prompts import Prompt
from memtui.sources.keyset import KeySet
from memtui.sources.pictures import read_picture

_OF_A_CACHE = ("engine", "context")
_OF_A_MODEL = ("pairs", "text", "ids", "tokens", "device", "query", *_OF_A_CACHE, *Inquiry._fields)
_PLACE = ("layer", "head")
_OF_A_HEAD = (*_PLACE, "center")
_NUMBER = Whole(0, 2**16 - 1)  # the most that `heads` can be asked
_OF_BYTES = ("bytes", "max_ratio", "textbook")
_IMPLIED_VIEWS = {
    **dict.fromkeys((*_OF_BYTES, *_OF_A_CACHE), "bytes"),
    **dict.fromkeys(Inquiry._fields, "ask"),
    "model": "heads",
    "character": "character",
    "picture": "character",
    "flip": "ladder",
    "worst": "keys",
}


def _head_pin(options: dict[str, Any], text: str, cursor: Cursor) -> HeadPin:
    place = [options.pop(name, getattr(cursor, name)) for name in _PLACE]
    if None in place:
        raise InputError(f"the pin {quoted(text)} is of a head; add which, as layer=3,head=10.")
    center = switch("center", options.pop("center", False))
    check_names(options, ["store", *SETTINGS])
    swap = Swap.of(MODEL.settings.but(**options), center)
    if unused := [name for name in options if name != "store" and not swap.uses(name)]:
        raise InputError(f"{unused[0]} has no effect on the pin {quoted(text)}; drop it.")
    return HeadPin(swap, *map(_NUMBER, _PLACE, place))


def _parse_pin(text: str, state: State) -> Pin:
    """It is of the state's source, unless it names another."""
    pairs = pin_items(text)
    if not all(equals for _, equals, _ in pairs):
        raise InputError(f"cannot read the pin {quoted(text)}; write it as store=relu2,key_dim=32.")
    options: dict[str, Any] = {name.strip().replace("-", "_"): value for name, _, value in pairs}
    state = state.with_value("source", options.pop("source", state.source))
    if state.on_head:
        return _head_pin(options, text, state.cursor)
    check_names(options, [name for name in OPTIONS if name not in ("memories", "top1")])
    recipe = state.settings.recipe
    pin = grids.one({**options, "keys": recipe.keys, "memories": recipe.most_memories})
    if unused := [name for name in options if not pin.uses(name)]:
        raise InputError(f"{unused[0]} has no effect on the pin {quoted(text)}; drop it.")
    return as_curve(pin)


def _source(asked: ExploreOptions) -> str:
    """A store or a length for the Heads view can only be meant for the heads."""
    for source, name in (("keys", "keys"), ("head", "model")):
        if asked.source == source and name not in asked.given:
            raise InputError(f"--source {source} needs {flag(name)} SOURCE; add that, or drop it.")
    implied = (view for name, view in _IMPLIED_VIEWS.items() if name in asked.given)
    is_centred = asked.center and asked.keys is None
    is_swapped = is_centred or asked.given.keys() & {"store", "memories", *SETTINGS}
    if asked.model and (asked.view or next(implied)) == "heads" and is_swapped:
        return asked.source or "head"
    return asked.source or ("random" if asked.keys is None else "keys")


def _open_model(asked: ExploreOptions, source: str) -> tuple[Model | None, Cursor]:
    """Nothing is read yet: that may take minutes, so it is a job."""
    if asked.model is None:
        if unused := [flag(name) for name in (*_OF_A_MODEL, "textbook") if name in asked.given]:
            raise InputError(f"{unused[0]} has no effect without --model; add that, or drop it.")
        return None, Cursor()
    prompt = Prompt(asked.pairs, asked.text, asked.ids, asked.tokens, asked.seed)
    place = {
        name: _NUMBER(name, asked.given[name])
        for name in _PLACE
        if name in asked.given and (asked.keys is None or source == "head")  # or they choose keys
    }
    model = Model(str(asked.model), prompt, asked.device, asked.threads)
    return model, Cursor(place.get("layer"), place.get("head"), asked.query)


def open_state(
    options: Mapping[str, Any],
    progress: Progress = silent,
    opener: Callable[[Mapping[str, Any], Progress], tuple[KeySets, int]] = open_key_sets,
) -> State:
    asked = ExploreOptions(**options)
    given, key_sets, index = dict(asked.given), None, 0
    if given.keys() >= {"picture", "character"}:
        raise InputError("give --picture or --character, not both.")
    if len(asked.pin or ()) > MAX_PINS:
        raise InputError(f"at most {MAX_PINS} curves can be pinned; drop a --pin.")
    source = _source(asked)
    model, cursor = _open_model(asked, source)
    if source == "head":
        given = {"store": MODEL.store} | {n: given[n] for n in given if n not in _OF_A_HEAD}
    if not isinstance(asked.keys, KeySet | None):
        key_sets, index = opener({n: given.pop(n) for n in KEY_OPTIONS if n in given}, progress)
        given["keys"] = key_sets.load(index)
    elif model:
        given = {name: given[name] for name in given if name not in _PLACE}
    own_keys = None if source == "keys" else given.pop("keys", None)
    settings = grids.one(given)
    is_whole_model = key_sets and len(key_sets.sets) > 1 and not asked.given.keys() & AXES
    implying = given.keys() - ({"model"} if asked.source else set())
    implied = (view for name, view in _IMPLIED_VIEWS.items() if name in implying)
    state = State(
        settings,
        view=asked.view
        or next(implied, "keys" if is_whole_model and source == "keys" else "recall"),
        character=asked.character if asked.picture is None else PICTURE,
        picture=None if asked.picture is None else read_picture(asked.picture),
        key_sets=key_sets,
        loaded_set=index,
        wanted_set=index,
        worst=asked.worst or 0,
        model=model,
        cursor=cursor,
        inquiry=Inquiry(**{name: given[name] for name in Inquiry._fields if name in given}),
        bytes=asked.bytes,
        max_ratio=asked.max_ratio,
        textbook=asked.textbook,
        engine=asked.engine,
        context=asked.context,
        flipped=asked.flip,
        own_keys=own_keys,
        on_head=source == "head",
        center=source == "head" and asked.center,
    )
    state = state.but(pins=tuple(_parse_pin(text, state) for text in asked.pin or ()))
    if state.on_head and view_of(state).uses_a_head:
        state = state.but(length=asked.given.get("memories"))
    if state.worst and state.view != "keys":
        raise InputError("--worst has no effect here; use --view keys, or drop it.")
    of_bytes = [flag(name) for name in _OF_BYTES if name in given]
    if of_bytes and (state.view != "bytes" or isinstance(view_of(state), ModelView)):
        fix = "add --textbook" if state.view == "bytes" else "use --view bytes"
        raise InputError(f"{of_bytes[0]} has no effect here; {fix}, or drop it.")
    return with_a_row_picked(state)


def options_of(state: State, with_defaults: bool = False) -> dict[str, Any]:
    """The inverse of `open_state`."""
    source: dict[str, Any] = {}
    if state.key_sets and isinstance(state.key_sets.given["keys"], str):  # an array has no name
        source = {**state.key_sets.given, **state.key_sets.place(state.loaded_set)}
    view, settings = view_of(state), state.settings
    is_on_model = state.model and isinstance(view, ModelView)
    if state.model and is_on_model:  # it was run with the seed of the start
        settings = settings.but(seed=state.model.prompt.seed)
    # The keys would claim --layer and --head. On a head, they go only if they need them.
    if source and (source.keys() & _OF_A_HEAD if state.on_head else is_on_model):
        pins = tuple(pin for pin in state.pins if source_of(pin) != "keys")
        state, source = state.but(pins=pins), {}
    defaults = {name: option.default for name, option in OWN_ROWS.items()} | DEFAULTS
    defaults |= {"memories": len(settings.recipe.keys)} if settings.recipe.keys else {}
    defaults |= {"store": MODEL.settings["store"]} if state.on_head else {}
    options = dict(source)
    if state.model:
        has_cursor = state.on_head or not source
        of_model = state.model.options() | (state.cursor._asdict() if has_cursor else {})
        options |= {name: value for name, value in of_model.items() if value is not None}
        options |= state.inquiry.options()
    shown = state.source if state.source != "keys" or source else "random"
    if shown != ("keys" if source else "random"):
        options["source"] = shown
    values = {name: settings[name] for name in OPTIONS if view.uses(state, name)}
    values |= {
        name: state.value(name) for name in (*_OF_BYTES, *_OF_A_CACHE) if name in view.rows(state)
    }
    if state.on_head and view.uses_a_head:
        values["memories"], defaults["memories"] = state.length, None
    for name, value in values.items():
        if value is not None and (with_defaults or value != defaults[name]):
            options[name] = value
    own = {
        "center": state.on_head and state.center,
        "textbook": state.textbook and state.view == "bytes",
        "view": state.view,
        "character": state.character not in ("A", PICTURE) and state.character,
        "picture": state.shown_picture and state.shown_picture.path,
        "worst": state.view == "keys" and state.worst,
        "flip": state.flipped,
        "pin": [curve_text(pin, shown if source or state.model else "") for pin in state.pins],
    }
    options |= {name: value for name, value in own.items() if value}
    if state.view == "recall" and not options.keys() & _IMPLIED_VIEWS:
        del options["view"]
    return options
