"""An option is declared once, for the commands, the explorer and the library."""

import functools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from memtui.errors import InputError, quoted, suggestion
from memtui.options.parsing import Choice, Parser, as_given, many, switch
from memtui.options.stepping import Step, around

Given = TypeVar("Given")


@dataclass(frozen=True)
class Option(Generic[Given]):
    """In a Question, `Option[X]` takes an X from the caller and reads as the parsed value."""

    default: Any
    label: str  # on screen and in messages; with none, its name
    parse: Parser
    help: str
    step: Step | None = None  # None keeps it out of the explorer's panel
    short_flag: str = ""
    is_list: bool = False  # in the commands that take lists
    needs: str = ""  # what else must be given for it to have an effect
    check: Callable[[Any, Any], None] | None = None  # refuses a value that a recipe rules out
    metavar: str = "N"
    group: str = "settings"  # its heading in the help
    usually: str = ""  # the default in words, where its value does not say it
    all_means: tuple[Any, ...] = ()  # the list that the word "all" stands for
    split: Callable[[str, Any, Parser], list[Any]] = many  # reads it as a list
    is_required: bool = False  # then it has no flag, and comes first
    follows: bool = False  # it has no flag either, and may follow those that are required
    # Combines the values of a flag that is given several times. Without it, the last one counts.
    combine: Callable[[list[str]], Any] | None = None

    def but(self, **changes: Any) -> "Option[Any]":
        return replace(self, **changes)

    @property
    def description(self) -> str:
        """The help, with the default."""
        default = self.usually
        if not default and self.default is not None and self.default is not False:
            default = as_typed(self.default)
        return f"{self.help} (default: {default})" if default else self.help

    if TYPE_CHECKING:  # a Question sets its own attributes, and these give them their types

        def __get__(self, question: object, kind: type) -> Any: ...

        def __set__(self, question: object, value: Given) -> None: ...


def value_option(metavar: str, text: str, parse: Parser = as_given, **more: Any) -> Option[Any]:
    """One of a command's own options, which the explorer does not step through."""
    return Option(None, "", parse, text, metavar=metavar, group="question").but(**more)


def switch_option(text: str, **more: Any) -> Option[Any]:
    """With a default of None it also has a --no- flag."""
    return Option(False, "", switch, text, group="question").but(**more)


def option(default: Any, *declaration: Any, **more: Any) -> Any:
    """A dataclass field for the `Option` with these arguments. Choices step in a ring."""
    declared: Option[Any] = Option(default, *declaration, **more)
    if isinstance(declared.parse, Choice):
        declared = declared.but(step=around(declared.parse.names))
    elif declared.parse is switch:
        declared = declared.but(step=around((False, True)))
    return field(default=default, kw_only=True, metadata={"option": declared})


@functools.cache
def options_of(group: type[Any]) -> dict[str, Option[Any]]:
    return {each.name: each.metadata["option"] for each in fields(group) if each.metadata}


@dataclass(frozen=True)
class Group:
    """Options that belong together. They may be given as typed text, and are parsed here."""

    def __post_init__(self) -> None:
        for name, declared in self.options.items():
            if (value := getattr(self, name)) is not declared.default:
                object.__setattr__(self, name, declared.parse(declared.label, value))

    @property
    def options(self) -> dict[str, Option[Any]]:
        group: type = type(self)
        return options_of(group)

    def taking(self, given: dict[str, Any]) -> Any:
        """This group with those of the given values that are its own."""
        own = {name: given[name] for name in given if name in vars(self)}
        unchanged = all(value is getattr(self, name) for name, value in own.items())
        return self if unchanged else replace(self, **own)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def check_names(given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise InputError(
                f"unknown option {quoted(name)}.{suggestion(name, known)} Choose from"
                f" {', '.join(known)}."
            )


def as_typed(value: Any) -> str:
    """A value as it would be typed, with no digit lost."""
    return repr(value).removesuffix(".0") if isinstance(value, float) else str(value)
