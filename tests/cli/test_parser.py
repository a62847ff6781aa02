import argparse

import pytest

from memtui.cli.parser import Request, add_flags, parse, question_class
from memtui.commands.registry import COMMANDS


@pytest.mark.parametrize("name", [*COMMANDS, "explore"])
def test_every_declared_option_has_its_flag_and_no_other_is_there(name):
    parser = argparse.ArgumentParser(add_help=False)
    flags = {action.dest for action in add_flags(parser, question_class(name))}
    assert flags - {"form", "figure", "ascii", "help", "version"} == set(
        question_class(name).options
    )
    assert "form" in flags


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
    assert hasattr(argparse.HelpFormatter, "_format_action_invocation"), "fix parser._Formatter"
    assert "  -s, --store NAME  " in command("help recall").out
