import inspect

import pytest

import memtui
from memtui.experiments.accepted import ACCEPTED
from memtui.stores import PARAMETERS


@pytest.mark.parametrize("name", [*ACCEPTED, "Memory"])
def test_public_functions_name_every_option(name):
    function = getattr(memtui, "measure" if name == "recall" else name)
    arguments = inspect.signature(function).parameters
    assert set(ACCEPTED.get(name, PARAMETERS)) <= set(arguments)
    assert all(each.kind != each.VAR_KEYWORD for each in arguments.values())
