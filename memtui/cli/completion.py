"""`memtui completion`: a script that completes memtui's commands and flags in a shell."""

import argparse

import shtab

from memtui.cli.commands import COMMANDS
from memtui.cli.parser import Request, add_flags
from memtui.core.number_formats import FORMATS
from memtui.experiments.settings import OPTIONS
from memtui.options.parsing import Choice
from memtui.render.ascii import to_ascii
from memtui.stores import STORES

_WORDS = {
    name: option.parse.names for name, option in OPTIONS.items() if isinstance(option.parse, Choice)
} | {"store": tuple(STORES), "key_format": tuple(FORMATS), "value_format": tuple(FORMATS)}


def _fill(parser: argparse.ArgumentParser, name: str) -> None:
    for action in add_flags(parser, COMMANDS[name]):
        action.help = to_ascii(action.help or "").removeprefix("* ")  # whatever the shell's locale
        if action.dest in _WORDS:
            action.choices = _WORDS[action.dest]
        elif action.metavar in ("FILE", "SOURCE"):
            vars(action)["complete"] = shtab.FILE


def run(request: Request) -> int:
    """From a parser of its own, since the explorer's flags come with no command before them."""
    root = argparse.ArgumentParser("memtui", add_help=False)
    _fill(root, "explore")
    commands = root.add_subparsers()
    for name, command in COMMANDS.items():
        if name != "explore":
            _fill(commands.add_parser(name, help=to_ascii(command.summary), add_help=False), name)
    print(shtab.complete(root, request.options["source"]))
    return 0
