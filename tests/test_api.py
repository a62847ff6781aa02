import inspect
import typing

import pytest

import memtui
from memtui.experiments.accepted import ACCEPTED
from memtui.stores import PARAMETERS


@pytest.mark.parametrize("name", [*ACCEPTED, "Memory"])
def test_public_functions_name_every_option(name):
    function = getattr(memtui, "measure" if name == "recall" else name)
    arguments = inspect.signature(function).parameters
    assert set(ACCEPTED.get(name, PARAMETERS)) <= set(arguments)
    hints = typing.get_type_hints(function.__init__ if name == "Memory" else function)
    assert set(arguments) <= set(hints)
    assert all(each.kind != each.VAR_KEYWORD for each in arguments.values())
