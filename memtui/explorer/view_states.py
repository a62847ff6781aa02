"""The settings that belong to one view. `memtui --help` imports this, so it imports no NumPy."""

import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from memtui.commands.ask.question import ASKING, AskOptions, parse_text
from memtui.commands.cache.engines import ENGINES
from memtui.commands.cache.question import CachePlan, CacheQuestion
from memtui.commands.options import parse_limit
from memtui.core.address import Address, parse_address
from memtui.errors import InputError, quoted
from memtui.options import stepping
from memtui.options.declaring import (
    Option,
    as_field,
    as_typed,
    option,
    options_of,
    switch_option,
    value_option,
)
from memtui.options.parsing import Whole, byte_count

if TYPE_CHECKING:
    from memtui.explorer.jobs import Job
    from memtui.sources.pictures import OwnPicture

Own = TypeVar("Own", bound="ViewState")

NEEDS_MODEL = "--model"  # an option's `needs`, if it has no effect without a model
MOST_WORST = 100
BUDGETS = tuple(digit * 10**power for power in range(3, 12) for digit in (1, 3))[:-1]
_RATIOS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 1.0)
_MAP = switch_option(
    "show a map: in the Ladder view, of M against d_k; in Ask, of layers against tokens"
)
_CONTEXTS = (0, *(2**power for power in range(10, 21)))


@dataclass(frozen=True)
class ViewState:
    """One view's own settings.

    Each field that is declared with `option` becomes a flag, and is kept in scenes and in the
    command that `q` prints. One with a `step` is also a row of the view's settings.
    """

    local: ClassVar[tuple[str, ...]] = ()  # flags that are refused while another view is open
    navigation: ClassVar[tuple[str, ...]] = ()  # fields that only move a pick, which undo skips

    @classmethod
    def options(cls) -> dict[str, Option[Any]]:
        kind: type = cls
        return options_of(kind)

    def with_value(self: Own, name: str, value: Any) -> Own:
        """Return this state with one option changed. The value may be text, as it was typed."""
        declared = self.options()[name]
        return replace(self, **{name: declared.parse(declared.label or name, value)})

    def own_defaults(self) -> dict[str, Any]:
        """Return the defaults of the shared settings, such as M, that the view has a copy of.

        Each needs a field of that name, which is None for the default, and a case in `with_value`.
        While the view is open, the setting's keys and its flag act on that field.
        """
        return {}

    def value(self, name: str) -> Any:
        """Return the view's own copy of a shared setting."""
        return getattr(self, name) or self.own_defaults()[name]

    def opened(self: Own) -> Own:
        """Return this state with any files that its flags name read. It may raise InputError."""
        return self

    def flags(self) -> dict[str, Any]:
        """Return the options that differ from their defaults, as numbers, text or True."""
        usual = type(self)()
        values = {name: getattr(self, name) for name in self.options()}
        return {
            name: value if isinstance(value, int | float) else as_typed(value)
            for name, value in values.items()
            if value != getattr(usual, name)
        }


@dataclass(frozen=True)
class RecallState(ViewState):
    sigma: bool = as_field(switch_option("show σ over the scores, in the Recall view"))


@dataclass(frozen=True)
class LadderState(ViewState):
    flip: bool = as_field(switch_option("show the ladder as capacity against d_k"))
    map: bool = as_field(_MAP)


def _parse_character(name: str, value: Any) -> str:
    if re.fullmatch("[A-Z0-9]", character := str(value).strip().upper()):
        return character
    raise InputError(f"{name} must be one letter from A to Z, or one digit; got {quoted(value)}.")


def _read_picture(_: str, path: str) -> "OwnPicture":
    from memtui.sources.pictures import read_picture

    return read_picture(path)


@dataclass(frozen=True)
class CharacterState(ViewState):
    character: str = option(
        "A",
        "character",
        _parse_character,
        "the letter or digit that the Character view stores",
        stepping.around("ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"),
        metavar="C",
    )
    picture: "OwnPicture | None" = as_field(
        value_option("FILE", "or your own picture: a text drawing, PNG or JPEG", _read_picture)
    )
    hides_picture: bool = False  # a character was chosen after the picture

    @property
    def shown_picture(self) -> "OwnPicture | None":
        return None if self.hides_picture else self.picture

    def with_value(self, name: str, value: Any) -> "CharacterState":
        hides_picture = self.picture is not None and name == "character"
        return replace(super().with_value(name, value), hides_picture=hides_picture)

    def flags(self) -> dict[str, Any]:
        if self.shown_picture:
            return {"picture": self.shown_picture.path}
        return CharacterState(character=self.character).flags() if self.picture else super().flags()


@dataclass(frozen=True)
class KeysState(ViewState):
    local = navigation = ("worst",)

    worst: int = as_field(
        value_option(
            "N", "the Keys view lists the worst rows, with the Nth picked", Whole(1, MOST_WORST)
        ),
        default=0,
    )


def _parse_budget(name: str, value: Any) -> int:
    if BUDGETS[0] <= (budget := byte_count(name, value)) <= BUDGETS[-1]:
        return budget
    raise InputError(
        f"the chart's {name} run from 1kB to 100GB; got {quoted(value)}. 'memtui size --bytes'"
        " takes any."
    )


def _step_context(tokens: int | None, direction: int, big: bool) -> int | None:
    return stepping.along(_CONTEXTS, 2)(tokens or 0, direction, big) or None


def _from_cache(name: str, text: str, step: stepping.Step) -> Any:
    declared = CacheQuestion.options[name]
    return as_field(declared.but(label=name, help=text, step=step, needs=NEEDS_MODEL))


@dataclass(frozen=True)
class BytesState(ViewState):
    local = ("bytes", "max_ratio", "textbook")

    bytes: int = option(
        10**6,
        "bytes",
        _parse_budget,
        "the Bytes view's budget, such as 40MB",
        stepping.along(BUDGETS, 2),
        metavar="SIZE",
        usually="1MB",
    )
    max_ratio: float = option(
        0.1,
        "max ratio",
        parse_limit,
        "the most interference that the Bytes view allows",
        stepping.along(_RATIOS),
        metavar="R",
    )
    engine: str | None = _from_cache(
        "engine",
        "whose cache the Bytes view shows: llama.cpp or vllm",
        stepping.around((None, *ENGINES)),
    )
    context: int | None = _from_cache(
        "context", "the tokens that the Bytes view sizes a model's cache for", _step_context
    )
    textbook: bool = as_field(
        switch_option("show the stores in the Bytes view, not the model's cache", needs=NEEDS_MODEL)
    )
    kl_jobs: tuple["Job[CachePlan]", ...] = ()  # the requested KL measurements, newest first

    def with_value(self, name: str, value: Any) -> "BytesState":
        if name in ("engine", "context") and (value is None or str(value).strip().lower() == "any"):
            return replace(self, engine=None) if name == "engine" else replace(self, context=None)
        return super().with_value(name, value)


def _from_ask(declared: Option[Any], **more: Any) -> Any:
    return as_field(declared.but(group=ASKING, needs=NEEDS_MODEL), **more)


@dataclass(frozen=True)
class AskState(ViewState):
    """What the Ask view puts to the model. A field that is None is chosen for the user."""

    navigation = ("pick",)

    prompt: str | None = _from_ask(
        value_option("TEXT", "what to ask the model", parse_text, usually="--text, or an example")
    )
    answer: str | None = _from_ask(AskOptions.options["answer"])
    rival: str | None = _from_ask(AskOptions.options["rival"])
    chat: bool = _from_ask(AskOptions.options["chat"])
    without: tuple[Address, ...] = _from_ask(
        AskOptions.options["without"], default=()
    )  # oldest first
    pick: Address | None = _from_ask(
        value_option("NAME", "the picked memory: 9.6 or 11.n2926", parse_address)
    )
    map: bool = as_field(_MAP)

    def for_other_tokens(self, **changes: Any) -> "AskState":
        """Return a copy for a changed prompt, without the choices that named its tokens."""
        without = tuple(each for each in self.without if not isinstance(each.position, int))
        return replace(self, answer=None, rival=None, pick=None, without=without, **changes)

    def with_value(self, name: str, value: Any) -> "AskState":
        """Return a copy with one option changed. A new prompt clears the answer, rival and pick.

        If the answer and the rival become equal, the one that was not just set is cleared.
        """
        changed = super().with_value(name, value)
        if changed.prompt != self.prompt:
            return changed.for_other_tokens()
        if changed.answer == changed.rival:
            return (
                replace(changed, rival=None) if name == "answer" else replace(changed, answer=None)
            )
        return changed
