import sys

import pytest

from memtui import extras
from memtui.errors import InputError


@pytest.mark.parametrize(
    ("python", "words"),
    [((3, 10, 9), "needs Python 3.11 or later"), ((3, 11, 0), "needs torch and transformers")],
)
def test_a_missing_models_extra_names_what_is_lacking(monkeypatch, python, words):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    monkeypatch.setattr(sys, "version_info", python)
    with pytest.raises(InputError, match=words):
        extras.require("models")
