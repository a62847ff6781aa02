"""Public functions name every option in their signature, and pass on those that were given."""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ParamSpec, TypeVar

from memtui.options.declaring import check_names

Arguments = ParamSpec("Arguments")
Answer = TypeVar("Answer")


def named_options(function: Callable[Arguments, Answer]) -> Callable[Arguments, Answer]:
    """An unknown keyword is bad input like any other: a ValueError that suggests a name."""
    known = [name for name in inspect.signature(function).parameters if name != "self"]

    @functools.wraps(function)
    def checked(*arguments: Arguments.args, **options: Arguments.kwargs) -> Answer:
        check_names(options, known)
        return function(*arguments, **options)

    return checked


def given(arguments: Mapping[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Those of a function's `locals()` that have these names and are not None."""
    return {name: arguments[name] for name in names if arguments.get(name) is not None}
