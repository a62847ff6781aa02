"""An option is declared once, as a dataclass field, for the commands, explorer and library."""

import functools
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

from memtui.errors import InputError, quoted, suggestion
from memtui.options.parsing import Parser
from memtui.options.stepping import Step


@dataclass(frozen=True)
class Option:
    default: Any
    label: str  # on screen and in messages
    parse: Parser
    help: str
    step: Step | None = None  # None keeps it out of the explorer's panel
    short_flag: str = ""
    is_list: bool = False  # in the commands that take lists
    needs: str = ""  # what else must be given for it to have an effect
    check: Callable[[Any, Any], None] | None = None  # refuses a value that a recipe rules out


def option(default: Any, *declaration: Any, **more: Any) -> Any:
    """A dataclass field for the `Option` with these arguments."""
    declared = Option(default, *declaration, **more)
    return field(default=default, kw_only=True, metadata={"option": declared})


@functools.cache
def options_of(group: type[Any]) -> dict[str, Option]:
    return {each.name: each.metadata["option"] for each in fields(group) if each.metadata}


@dataclass(frozen=True)
class Group:
    """Options that belong together. They may be given as typed text, and are parsed here."""

    def __post_init__(self) -> None:
        for name, declared in self.options.items():
            if (value := getattr(self, name)) is not declared.default:
                object.__setattr__(self, name, declared.parse(declared.label, value))

    @property
    def options(self) -> dict[str, Option]:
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
