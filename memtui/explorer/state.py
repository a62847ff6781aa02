"""Everything that the user has chosen in the explorer."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from memtui.commands.cache.engines import ENGINES
from memtui.commands.heads.swaps import MODEL, SETTINGS, Swap
from memtui.errors import InputError
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.explorer.inquiry import TYPED, Inquiry
from memtui.explorer.jobs import Job
from memtui.explorer.key_sets import AXES, KeySets, LoadKeys, Move
from memtui.explorer.options import SOURCES, ExploreOptions
from memtui.options import stepping
from memtui.options.declaring import Option, as_typed
from memtui.options.parsing import OrNone, as_given
from memtui.progress import Progress
from memtui.sources.captures.prompts import Prompt
from memtui.sources.keyset import KeySet
from memtui.sources.pictures import GLYPHS, OwnPicture
from memtui.stores.base import BaseStore
from memtui.stores.registry import STORES

if TYPE_CHECKING:
    from memtui.sources.cache_layout import CacheLayout
    from memtui.sources.captures.source import CaptureSource
    from memtui.sources.models.location import ModelLocation

_INPUTS = ("pairs", "text", "ids", "tokens")


@dataclass(frozen=True)
class Model:
    """The one whose heads, cache and answers the views can be about."""

    source: str
    prompt: Prompt = field(default_factory=Prompt)
    device: str | None = None
    threads: int | None = None
    _opened: list["CaptureSource"] = field(default_factory=list, compare=False, repr=False)
    _places: list["ModelLocation | None"] = field(default_factory=list, compare=False, repr=False)

    def find(self, progress: Progress) -> "ModelLocation | None":
        """None for a capture. It needs no weights, and is known even if the model cannot be run."""
        from memtui.sources.models import opening  # and with it every file format
        from memtui.sources.models.location import ModelLocation

        if not self._places:
            found = opening.find_source(self.source, progress)
            self._places.append(found if isinstance(found, ModelLocation) else None)
        return self._places[0]

    def open(self, progress: Progress) -> "CaptureSource":
        """Once, so that every view shares the weights."""
        from memtui.sources.models import opening

        if not self._opened:
            source = next(filter(None, self._places), self.source)
            self._opened.append(opening.open_source(source, self.device, self.threads, progress))
            self._places[:] = [self._opened[0].place]
        return self._opened[0]

    @property
    def is_run(self) -> bool:
        """Whether it has been opened, and is a model and not a capture."""
        return any(source.is_model for source in self._opened)

    @property
    def is_gguf(self) -> bool:
        """Once it has been found."""
        return any(place and place.gguf_names for place in self._places)

    @property
    def layout(self) -> "CacheLayout | None":
        """What the model caches, once a job has worked that out."""
        place = next(filter(None, self._places), None)
        return vars(place).get("checked_layout") if place else None

    def options(self) -> dict[str, Any]:
        inputs = {name: getattr(self.prompt, name) for name in _INPUTS}
        return {"model": self.source, **inputs, "device": self.device}


@dataclass(frozen=True)
class OnModel(Job):
    model: Model
    is_apart = True
    to_save_memory = "give fewer --pairs or --tokens"


class Cursor(NamedTuple):
    """What is None is chosen for the user: the best head, and its typical query."""

    layer: int | None = None
    head: int | None = None
    query: int | Literal["worst"] | None = None  # counting from 1


class HeadPin(NamedTuple):
    swap: Swap
    layer: int
    head: int


Pin = Settings | HeadPin
PICTURE = "picture"  # the character that stands for a user's own


def _move(_: Any, direction: int, big: bool = False) -> Move:
    return Move(direction * (4 if big else 1))


def _next_context(tokens: int | None, direction: int, big: bool) -> int | None:
    return stepping.along(_CONTEXTS, 2)(tokens or 0, direction, big) or None


def _or_none(name: str, step: stepping.Step) -> Option[Any]:
    option = _DECLARED[name]
    return option.but(label=name, parse=OrNone(option.parse, "any"), step=step)


_CONTEXTS = (0, *(2**power for power in range(10, 21)))
_DECLARED = ExploreOptions.options
OWN_ROWS = {  # fields of the State
    "source": _DECLARED["source"].but(label="source", step=_move),
    "length": OPTIONS["memories"].but(help="the tokens of context; the nearest that there is"),
    "center": _DECLARED["center"].but(label="centre", step=stepping.around((False, True))),
    "character": _DECLARED["character"].but(label="character", step=_move),
    "bytes": _DECLARED["bytes"].but(label="bytes"),
    "max_ratio": _DECLARED["max_ratio"],
    "engine": _or_none("engine", stepping.around((None, *ENGINES))),
    "context": _or_none("context", _next_context),
}
OWN_ROWS |= {  # the place of a user's keys in their source
    axis: Option(None, axis, as_given, f"the {axis} whose keys to load", _move) for axis in AXES
}
_CAPTION: Option[str] = Option("", "caption", as_given, "what to look at in this scene")
ROWS = OPTIONS | OWN_ROWS | TYPED | {"caption": _CAPTION}  # all that can be typed


@dataclass(frozen=True)
class State:
    settings: Settings
    view: str = "recall"
    character: str = "A"
    pins: tuple[Pin, ...] = ()
    flipped: bool = False  # the ladder shows capacity against d_k
    zoom: int = 0  # which pane fills the screen, counting from 1
    picked: str = "memories"
    playing: bool = False
    typing: str | None = None
    page: str | None = None  # "help", "explain", "palette" or "open", over the view
    scroll: int = 0
    notice: str = ""
    request: str = ""  # "quit", "export" or "scene", which reach beyond the state
    own_stores: tuple[BaseStore, ...] = ()  # a user's, which s steps through with the rest
    model: Model | None = None
    cursor: Cursor = field(default_factory=Cursor)
    inquiry: Inquiry = field(default_factory=Inquiry)
    on_head: bool = False  # the memories are the cursor's head's
    length: int | None = None  # of its context; None for the user's own input
    center: bool = False  # its keys
    own_keys: KeySet | None = None  # a user's, which stay while another source is shown
    bytes: int = OWN_ROWS["bytes"].default
    max_ratio: float = OWN_ROWS["max_ratio"].default
    textbook: bool = False  # the Bytes view shows the stores, though there is a model
    engine: str | None = None  # whose cache that view shows
    context: int | None = None
    verifying: tuple[Job, ...] = ()  # the KLs that have been asked for there
    picture: OwnPicture | None = None
    key_sets: KeySets | None = None
    loaded_set: int = 0  # of the key_sets: the one that the settings hold
    wanted_set: int = 0
    worst: int = 0  # the Keys view lists the worst rows, with this one picked, counting from 1
    deck: "Deck | None" = None
    scene: int = 0
    caption: str = ""  # of a new scene, until it has been saved
    opening: Job | None = None  # what was typed on the open page, until it has been read

    def __post_init__(self) -> None:
        if str(store := self.settings.store) not in STORES and store not in self.own_stores:
            object.__setattr__(self, "own_stores", (*self.own_stores, store))
        if self.settings.recipe.keys is not None:
            object.__setattr__(self, "own_keys", self.settings.recipe.keys)

    def but(self, **changes: Any) -> "State":
        return replace(self, **changes)

    @property
    def source(self) -> str:
        return "head" if self.on_head else "random" if self.settings.recipe.keys is None else "keys"

    @property
    def head_name(self) -> str:
        layer, head, _ = self.cursor
        return "the best head" if layer is None or head is None else f"head {layer}.{head}"

    def with_source(self, source: str | Move) -> "State":
        needs = {"keys": self.own_keys is None and "--keys", "head": not self.model and "--model"}
        at_hand = [name for name in SOURCES if not needs.get(name)]
        if isinstance(source, Move):
            if len(at_hand) == 1:
                raise InputError("there is no other source; g opens your keys or a model.")
            source = stepping.around(at_hand)(self.source, 1 if source.by > 0 else -1, False)
        if source not in at_hand:
            raise InputError(f"that source needs {needs[str(source)]}, or g in the explorer.")
        if source == self.source:
            return self
        changes: dict[str, Any] = {"keys": None}
        if source == "keys" and (keys := self.own_keys):
            changes = {"keys": keys, "key_dim": keys.key_dim, "memories": len(keys), "age": None}
            changes["key_family"] = DEFAULTS["key_family"]
        if "head" in (source, self.source):  # there β multiplies q·k, and elsewhere a cosine
            changes["beta"] = None
        return self.but(settings=self.settings.but(**changes), on_head=source == "head")

    def as_trained(self) -> "State":
        """On the head. If it was not, nothing of the head is changed yet."""
        if self.on_head:
            return self
        state = self.with_source("head").but(center=False, length=None)
        usual = {name: MODEL.settings[name] for name in SETTINGS if MODEL.uses(name)}
        return state.but(settings=state.settings.but(store=MODEL.store, **usual))

    def value(self, row: str) -> Any:
        if row in AXES:
            return self.key_sets and getattr(self.key_sets.sets[self.wanted_set], row)
        return getattr(self, row) if row in OWN_ROWS else self.settings[row]

    def with_value(self, row: str, value: Any) -> "State":
        if row in AXES:
            if self.key_sets is None:
                raise InputError(f"a {row} is for your own keys; press g to open them.")
            return self.but(wanted_set=self.key_sets.moved(self.wanted_set, row, value))
        if row == "source":
            return self.with_source(
                value if isinstance(value, Move) else ROWS[row].parse(row, value)
            )
        if row in TYPED:
            return self.but(inquiry=self.inquiry.with_typed(row, value))
        if row == "caption":
            return self.but(caption=value, request="scene")
        if row == "character" and isinstance(value, Move):
            known = [*GLYPHS, PICTURE] if self.picture else list(GLYPHS)
            return self.but(character=known[(known.index(self.character) + value.by) % len(known)])
        if option := OWN_ROWS.get(row):
            return self.but(**{row: option.parse(option.label, value)})
        return self.but(settings=self.settings.but(**{row: value}))

    @property
    def shown_picture(self) -> OwnPicture | None:
        return self.picture if self.character == PICTURE else None

    @property
    def loading(self) -> LoadKeys | None:
        if self.key_sets is None or self.wanted_set == self.loaded_set:
            return None
        return LoadKeys(self.key_sets, self.wanted_set)

    def with_keys(self, keys: KeySet, memories: int | None = None) -> "State":
        """Once the wanted set has loaded. The pins of keys move to it too."""
        settings, notice = self.settings, self.notice
        is_all = settings.memories == settings.recipe.most_memories
        memories = memories or (len(keys) if is_all else min(settings.memories, len(keys)))
        fixed = {"keys": keys, "key_dim": keys.key_dim}
        try:
            pins = tuple(
                pin if isinstance(pin, HeadPin) or pin.recipe.keys is None else pin.but(**fixed)
                for pin in self.pins
            )
            settings = settings.but(**fixed, memories=memories)
        except InputError:
            plain = Settings.of(settings.store, **fixed, memories=memories)
            pins, settings = (), plain.but(threads=settings.sampling.threads)
            notice = "The settings and pins did not fit these keys, and were reset."
        return self.but(settings=settings, pins=pins, loaded_set=self.wanted_set, notice=notice)

    def at_scene(self, number: int) -> "State":
        assert self.deck
        scene = self.deck.scenes[number]
        return scene.state.but(deck=self.deck, scene=number, caption=self.caption)


class Scene(NamedTuple):
    state: State
    caption: str


@dataclass(frozen=True, eq=False)
class Deck:
    scenes: tuple[Scene, ...]
    file: Path | None = None  # to which scenes are added; the tour has none


def as_curve(settings: Settings) -> Settings:
    """What a curve against M depends on. Pins are kept in this form."""
    plain = settings.without_unused()
    return plain.but(memories=(plain.recipe.age or 0) + 1, top1=False)


def source_of(pin: Pin) -> str:
    return "head" if isinstance(pin, HeadPin) else "random" if pin.recipe.keys is None else "keys"


def curve_text(pin: Pin, beside: str = "") -> str:
    """A curve as --pin takes it: "store=relu2,key_dim=32". It is `beside` that source, if given."""
    if isinstance(pin, HeadPin):
        settings, uses = pin.swap.settings, pin.swap.uses
        where = {"source": "head", "layer": pin.layer, "head": pin.head}
        where |= {"center": True} if pin.swap.center else {}
    else:
        settings = as_curve(pin)
        uses, where = (
            settings.uses,
            {} if beside in ("", source_of(pin)) else {"source": source_of(pin)},
        )
    used = (name for name in OPTIONS if name != "memories" and uses(name))
    changed = {name: settings[name] for name in used if settings[name] != DEFAULTS[name]}
    items = {"store": settings["store"]} | changed | where
    return ",".join(f"{name}={as_typed(value)}" for name, value in items.items())
