"""The commands and their flags. Nothing heavy is imported here, so that --help is instant."""

import argparse
import shlex
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import IO, Any, NoReturn

from memtui import __version__
from memtui.cli.commands import COMMANDS, EXTRA_FLAGS, Command
from memtui.errors import InputError, printable, quoted, suggestion
from memtui.experiments.settings import DEFAULTS, OPTIONS
from memtui.options.declaring import flag
from memtui.render.ascii import for_terminal

_METAVARS = {"store": "NAME", "memories": "M", "beta_rule": "RULE", "key_family": "FAMILY"}
_METAVARS |= dict.fromkeys(["key_format", "value_format"], "FORMAT")
# Names from papers and other tools, which look nothing like ours.
_GUESSES = dict.fromkeys(["--dk", "--d_k", "--d-k", "--dim", "--head-dim"], "key_dim")
_GUESSES |= dict.fromkeys(["--dv", "--d_v", "--d-v"], "value_dim")
_GUESSES |= {"-m": "memories", "--scale": "beta", "--rho": "similarity", "--eta": "lr"}
_LISTS_NOTE = "Options marked * take lists: a,b,c, or lo:hi for doublings. "
_NUMBERS_NOTE = "Numbers may be written 2048, 2k, 1.5M, 1e6 or 2^20."


@dataclass(frozen=True)
class Request:
    command: str
    options: dict[str, Any]  # only those that were given, as typed
    form: str  # "text", "json" or "csv"
    ascii: bool
    figure: str | None = None
    typed: str = field(default="", compare=False)  # the whole command line


class _Formatter(argparse.RawDescriptionHelpFormatter):
    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=27)

    def _format_action_invocation(self, action: argparse.Action) -> str:
        """ "-s, --store NAME", as Python does from 3.13 on. Our one private name of argparse."""
        if action.option_strings and action.nargs != 0:
            return f"{', '.join(action.option_strings)} {action.metavar}"
        return super()._format_action_invocation(action)


class _Parser(argparse.ArgumentParser):
    def __init__(self, is_ascii: bool, **details: Any) -> None:
        super().__init__(
            formatter_class=_Formatter,
            allow_abbrev=False,
            argument_default=argparse.SUPPRESS,
            add_help=False,
            **details,
        )
        self.is_ascii = is_ascii

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{printable(message)}; see '{self.prog} --help'.")

    def print_help(self, file: IO[str] | Any = None) -> None:
        text = self.format_help()
        sys.stdout.write(for_terminal(text, self.is_ascii))
        sys.stdout.flush()


def _add_setting(group: Any, name: str, command: Command) -> argparse.Action:
    option, default = OPTIONS[name], command.defaults.get(name, DEFAULTS[name])
    flags = [option.short_flag, flag(name)] if option.short_flag else [flag(name)]
    if default is False:
        return group.add_argument(*flags, action="store_true", help=option.help)
    shown = f"{default:g}" if isinstance(default, float) else default
    text = (
        "* " * (name in command.lists)
        + option.help
        + ("" if default is None else f" (default: {shown})")
    )
    return group.add_argument(*flags, metavar=_METAVARS.get(name, "N"), help=text)


def _prog(name: str) -> str:
    return "memtui" if name == "explore" else f"memtui {name}"


def _help_texts(name: str, command: Command) -> dict[str, str]:
    description = command.description
    if name == "explore":
        listing = (
            f"  {other:<12}{each.summary}" for other, each in COMMANDS.items() if other != name
        )
        description += "\n\ncommands (each has its own --help):\n" + "\n".join(listing)
    notes = (_LISTS_NOTE.strip() + "\n") * bool(command.lists) + _NUMBERS_NOTE * (
        "memories" in command.flags
    )
    examples = "\n".join(f"  {line}" for line in command.examples)
    return {
        "prog": _prog(name),
        "usage": f"{_prog(name)} {command.usage}",
        "help": command.summary,
        "description": description,
        "epilog": f"{notes}\n\nexamples:\n{examples}".lstrip(),
    }


def add_flags(parser: argparse.ArgumentParser, command: Command) -> list[argparse.Action]:
    actions = []
    groups: dict[str, Any] = {}
    extras = EXTRA_FLAGS | command.own
    for option in command.flags:
        title = extras[option].group if option in extras else "settings"
        title = command.groups.get(option, title)
        group = groups[title] = groups.get(title) or parser.add_argument_group(title)
        if option in extras:
            extra = extras[option]
            text = command.help.get(option, extra.help)
            name = option if option == "source" else flag(option)
            actions.append(group.add_argument(name, help=text, **extra.details))
        else:
            actions.append(_add_setting(group, option, command))
    return actions + _add_output_flags(parser, command)


def _add_output_flags(parser: argparse.ArgumentParser, command: Command) -> list[argparse.Action]:
    output = parser.add_argument_group("output")
    add = output.add_argument
    forms = output.add_mutually_exclusive_group() if command.has_data else output
    actions = [
        forms.add_argument(
            f"--{form}",
            dest="form",
            action="store_const",
            const=form,
            help=f"print only the data, as {form.upper()}",
        )
        for form in ("json", "csv") * command.has_data
    ]
    if command.has_figure:
        actions.append(add("--figure", metavar="FILE", help="also draw it, as .svg, .pdf or .png"))
    return [
        *actions,
        add("--ascii", action="store_true", help="7-bit output (default: by locale)"),
        add("-h", "--help", action="help", help="show this help"),
        add(
            "--version", action="version", version=f"memtui {__version__}", help="show the version"
        ),
    ]


def build_parser(is_ascii: bool = False) -> argparse.ArgumentParser:
    """The whole tree. The explorer is the subcommand "explore", which `parse` fills in."""
    root = _Parser(is_ascii, prog="memtui")
    commands = root.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        texts: dict[str, Any] = _help_texts(name, command)
        parser = commands.add_parser(name, is_ascii=is_ascii, **texts)
        add_flags(parser, command)
    return root


def _split_command(arguments: Sequence[str]) -> tuple[str, list[str]]:
    """The command comes first, or after flags that take no value. argparse has no default one."""
    for index, word in enumerate(arguments):
        if word in COMMANDS:
            return word, [*arguments[:index], *arguments[index + 1 :]]
        if word == "help":
            return _split_command([*arguments[index + 1 :], "--help"])
        if not word.startswith("-"):
            names = [name for name in COMMANDS if name != "explore"]
            raise InputError(
                f"unknown command {quoted(word)}.{suggestion(word, names)} Choose from"
                f" {', '.join(names)}."
            )
        if word not in ("--ascii", "--json", "--csv"):
            break
    return "explore", list(arguments)


def _hint(word: str, command: Command) -> str:
    takers = [
        name
        for name, each in COMMANDS.items()
        if name != "explore" and word in map(flag, each.flags)
    ]
    if takers:
        return f" It is for {', '.join(takers)}."
    if _GUESSES.get(word) in command.flags:
        return f" Did you mean {quoted(flag(_GUESSES[word]))}?"
    return suggestion(word, map(flag, command.flags), 0.75)


def parse(arguments: Sequence[str], is_ascii: bool) -> Request:
    name, rest = _split_command(arguments)
    parsed, unknown = build_parser(is_ascii).parse_known_args([name, *rest])
    for word in unknown:
        if word in COMMANDS:
            raise InputError(f"the command comes first: memtui {word} [options].")
        who = "the explorer" if name == "explore" else name
        hint = _hint(word.partition("=")[0], COMMANDS[name])
        raise InputError(f"{who} does not take {quoted(word)}.{hint} See '{_prog(name)} --help'.")
    options = vars(parsed)
    options.pop("ascii", None)
    name, form = options.pop("command"), options.pop("form", "text")
    typed = printable(shlex.join(["memtui", *arguments]))
    return Request(name, options, form, is_ascii, options.pop("figure", None), typed)
