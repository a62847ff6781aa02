"""`memtui completion`: a script that completes memtui's commands and flags in a shell."""

import argparse

import shtab

from memtui.cli.parser import SUMMARIES, Request, add_flags, question_class
from memtui.draw.spelling import to_ascii
from memtui.options.parsing import Choice
from memtui.stores.registry import STORES, parse_store


def _fill(parser: argparse.ArgumentParser, name: str) -> None:
    kind = question_class(name)
    for action in add_flags(parser, kind):
        action.help = to_ascii(action.help or "").removeprefix("* ")  # whatever the shell's locale
        parse = kind.options[action.dest].parse if action.dest in kind.options else None
        if isinstance(parse, Choice):
            action.choices = parse.names
        elif parse is parse_store:
            action.choices = tuple(STORES)
        elif action.metavar in ("FILE", "SOURCE"):
            vars(action)["complete"] = shtab.FILE


def run(request: Request) -> int:
    """Print the completion script for the chosen shell, and return the exit status."""
    # This needs its own parser, because the explorer's flags follow no command.
    root = argparse.ArgumentParser("memtui", add_help=False)
    _fill(root, "explore")
    commands = root.add_subparsers()
    for name, summary in SUMMARIES.items():
        _fill(commands.add_parser(name, help=to_ascii(summary), add_help=False), name)
    print(shtab.complete(root, question_class("completion")(**request.options).given["shell"]))
    return 0
