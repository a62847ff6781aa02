import json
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


CLONE = {"url": "file:///home/a%20user/memtui", "dir_info": {}}
EDITABLE = CLONE | {"dir_info": {"editable": True}}
GIT = {"url": "https://example.org/memtui.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
PIP, UV = "/env/bin/python -m pip install", "uv pip install -p /env/bin/python"


@pytest.fixture
def installed_by(monkeypatch, tmp_path):
    """With the hub extra alone. pipx and uv's tools each leave a file in the environment."""

    def install(installer, origin, receipt=None):
        recorded = {"INSTALLER": installer, "direct_url.json": origin and json.dumps(origin)}
        monkeypatch.setattr(extras, "_recorded", lambda name: recorded[name] or "")
        monkeypatch.setattr(extras, "find_spec", lambda name: name == "huggingface_hub" or None)
        monkeypatch.setattr(sys, "executable", "/env/bin/python")
        monkeypatch.setattr(sys, "prefix", str(tmp_path))
        if receipt:
            (tmp_path / receipt).touch()

    return install


@pytest.mark.parametrize(
    ("how", "line"),
    [
        (("pip\n", CLONE), f"{PIP} '/home/a user/memtui[plot]'"),
        (("pip\n", EDITABLE), f"{PIP} -e '/home/a user/memtui[plot]'"),
        (("pip\n", GIT), f"{PIP} 'memtui[plot] @ git+https://example.org/memtui.git@abc'"),
        (("pip\n", {"url": "https://a.org/m.whl"}), f"{PIP} 'memtui[plot] @ https://a.org/m.whl'"),
        (("pip\n", None), f"{PIP} 'memtui[plot]=={extras.VERSION}'"),
        (("", None), f"{PIP} '.[plot]'"),
        (("uv", CLONE), f"{UV} '/home/a user/memtui[plot]'"),
        (("uv", CLONE, "uv-receipt.toml"), "uv tool install '/home/a user/memtui[hub,plot]'"),
        (
            ("pip\n", CLONE, "pipx_metadata.json"),
            "pipx install --force '/home/a user/memtui[hub,plot]'",
        ),
    ],
)
def test_the_install_line_is_for_the_way_that_memtui_came(installed_by, how, line):
    installed_by(*how)
    assert extras.install_advice("plot") == f"a figure needs matplotlib; run: {line}"
    assert extras.install_advice("hub") == ""


@pytest.mark.parametrize(("installer", "command"), [("pip\n", PIP), ("uv", UV)])
def test_an_upgrade_goes_into_memtuis_own_environment(installed_by, installer, command):
    installed_by(installer, CLONE)
    assert extras.upgrade_line("gguf") == f"{command} -U gguf"
