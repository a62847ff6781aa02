"""Everything that the user has chosen in the explorer."""

from dataclasses import dataclass, replace
from typing import Any

from memtui.errors import InputError, quoted
from memtui.experiments.accepted import parse_max_ratio
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.explorer.model import Cursor, Model
from memtui.explorer.scenes import Deck
from memtui.explorer.shelf import AXES, LoadKeys, Move, Shelf
from memtui.options import stepping
from memtui.options.declaring import Option
from memtui.options.parsing import byte_count
from memtui.render.export import typed
from memtui.sources.keyset import KeySet
from memtui.sources.pictures import GLYPHS, OwnPicture
from memtui.stores import STORES
from memtui.stores.base import BaseStore

MAX_PINS = 4
PICTURE = "picture"  # the character that stands for a user's own


def _move(_: Any, direction: int, big: bool = False) -> Move:
    return Move(direction * (4 if big else 1))


def _parse_character(name: str, value: Any) -> str:
    if (character := str(value).strip().upper()) in GLYPHS:
        return character
    raise InputError(f"{name} must be one letter from A to Z, or one digit; got {quoted(value)}.")


CHARACTER = Option(
    "A",
    "character",
    _parse_character,
    "the letter or digit to store",
    _move,
)
BUDGETS = tuple(digit * 10**power for power in range(3, 12) for digit in (1, 3))[:-1]


def _parse_budget(name: str, value: Any) -> int:
    if BUDGETS[0] <= (budget := byte_count(name, value)) <= BUDGETS[-1]:
        return budget
    raise InputError(
        f"the chart's {name} run from 1kB to 100GB; got {quoted(value)}. 'memtui size --bytes'"
        " takes any."
    )


_RATIOS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
OWN_ROWS = {  # fields of the State
    "character": CHARACTER,
    "bytes": Option(
        10**6, "bytes", _parse_budget, "the budget, such as 40MB", stepping.along(BUDGETS, 2)
    ),
    "max_ratio": Option(
        0.1, "max ratio", parse_max_ratio, "the most interference to allow", stepping.along(_RATIOS)
    ),
}
OWN_ROWS |= {  # the place of a user's keys in their source
    axis: Option(None, axis, lambda _, value: value, f"the {axis} whose keys to load", _move)
    for axis in AXES
}
_CAPTION = Option("", "caption", lambda _, text: text, "what to look at in this scene")
ROWS = OPTIONS | OWN_ROWS | {"caption": _CAPTION}  # all that can be typed


@dataclass(frozen=True)
class State:
    settings: Settings
    view: str = "recall"
    character: str = "A"
    pins: tuple[Settings, ...] = ()
    flipped: bool = False  # the ladder shows capacity against d_k
    zoom: int = 0  # which pane fills the screen, counting from 1
    picked: str = "memories"
    playing: bool = False
    typing: str | None = None
    page: str | None = None  # "help", "explain" or "palette", over the view
    scroll: int = 0
    notice: str = ""
    request: str = ""  # "quit", "export" or "scene", which reach beyond the state
    own_stores: tuple[BaseStore, ...] = ()  # a user's, which s steps through with the rest
    model: Model | None = None
    cursor: Cursor = Cursor()  # noqa: RUF009 - it is frozen
    bytes: int = OWN_ROWS["bytes"].default
    max_ratio: float = OWN_ROWS["max_ratio"].default
    textbook: bool = False  # the Bytes view shows the stores, though there is a model
    picture: OwnPicture | None = None
    shelf: Shelf | None = None
    loaded_set: int = 0  # of the shelf: the one that the settings hold
    wanted_set: int = 0
    worst: int = 0  # the Keys view lists the worst rows, with this one picked, counting from 1
    deck: Deck | None = None
    scene: int = 0
    caption: str = ""  # of a new scene, until it has been saved

    def __post_init__(self) -> None:
        if str(store := self.settings.store) not in STORES and store not in self.own_stores:
            object.__setattr__(self, "own_stores", (*self.own_stores, store))

    def but(self, **changes: Any) -> "State":
        return replace(self, **changes)

    def value(self, row: str) -> Any:
        if row in AXES:
            return self.shelf and getattr(self.shelf.sets[self.wanted_set], row)
        return getattr(self, row) if row in OWN_ROWS else self.settings[row]

    def with_value(self, row: str, value: Any) -> "State":
        if row in AXES:
            if self.shelf is None:
                raise InputError(f"a {row} is for your own keys; start with --keys SOURCE.")
            return self.but(wanted_set=self.shelf.moved(self.wanted_set, row, value))
        if row == "caption":
            return self.but(caption=value, request="scene")
        if row == "character" and isinstance(value, Move):
            known = [*GLYPHS, *[PICTURE] * bool(self.picture)]
            return self.but(character=known[(known.index(self.character) + value.by) % len(known)])
        if option := OWN_ROWS.get(row):
            return self.but(**{row: option.parse(option.label, value)})
        return self.but(settings=self.settings.but(**{row: value}))

    @property
    def loading(self) -> LoadKeys | None:
        if self.shelf is None or self.wanted_set == self.loaded_set:
            return None
        return LoadKeys(self.shelf, self.wanted_set)

    def with_keys(self, keys: KeySet) -> "State":
        """Once the wanted set has loaded. The pins move to it too."""
        settings, notice = self.settings, self.notice
        is_all = settings.memories == settings.recipe.most_memories
        memories = len(keys) if is_all else min(settings.memories, len(keys))
        fixed = {"keys": keys, "key_dim": keys.key_dim}
        try:
            pins = tuple(pin.but(**fixed) for pin in self.pins)
            settings = settings.but(**fixed, memories=memories)
        except InputError:
            plain = Settings.of(settings.store, **fixed, memories=memories)
            pins, settings = (), plain.but(threads=settings.sampling.threads)
            notice = "The settings and pins did not fit these keys, and were reset."
        return self.but(settings=settings, pins=pins, loaded_set=self.wanted_set, notice=notice)

    def at_scene(self, number: int) -> "State":
        assert self.deck
        return self.deck.scenes[number].state.but(
            deck=self.deck, scene=number, caption=self.caption
        )


def as_curve(settings: Settings) -> Settings:
    """What a curve against M depends on. Pins are kept in this form."""
    plain = settings.without_unused()
    return plain.but(memories=(plain.recipe.age or 0) + 1, top1=False)


def curve_text(settings: Settings) -> str:
    """A curve as --pin takes it: "store=relu2,key_dim=32"."""
    curve = as_curve(settings)
    changed = (name for name in OPTIONS if name != "memories" and curve.uses(name))
    return ",".join(
        f"{name}={typed(curve[name])}"
        for name in changed
        if name == "store" or curve[name] != DEFAULTS[name]
    )
