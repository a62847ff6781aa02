import argparse

import pytest

from memtui.cli.commands import COMMANDS
from memtui.cli.parser import Request, build_parser, parse


@pytest.mark.parametrize("name", [name for name, each in COMMANDS.items() if each.has_data])
def test_one_tree_holds_every_command(name):
    source = ["keys.npy"] if "SOURCE" in COMMANDS[name].usage else []
    parsed = build_parser().parse_args([name, *source, "--json"])
    assert (parsed.command, parsed.form) == (name, "json")


@pytest.mark.parametrize(
    ("words", "name", "options", "form"),
    [
        ("", "explore", {}, "text"),
        ("-M 5 --csv", "explore", {"memories": "5"}, "csv"),
        ("--json --ascii recall -M5", "recall", {"memories": "5"}, "json"),
        ("analyze -- -odd.npy", "analyze", {"source": "-odd.npy"}, "text"),
        ("analyze recall", "analyze", {"source": "recall"}, "text"),
    ],
)
def test_a_request_holds_only_what_was_typed(words, name, options, form):
    assert parse(words.split(), False) == Request(name, options, form, False)


def test_argparse_still_has_the_private_name_that_we_override(command):
    assert hasattr(argparse.HelpFormatter, "_format_action_invocation"), "mend parser._Formatter"
    assert "  -s, --store NAME  " in command("help recall").out
