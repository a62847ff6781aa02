"""What the commands share: the screen, data for scripts, and checks on the options."""

import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.segment import SegmentLines

from memtui.api import parse_max_ratio
from memtui.cli.parser import Request
from memtui.errors import InputError
from memtui.render import export, words
from memtui.render.pen import Line, Pen, plain
from memtui.results import Result
from memtui.settings import ACCEPTED, DEFAULTS, OPTIONS, Settings, flag, parse_lists
from memtui.stores import LADDER, STORE_SETTINGS, STORES

_NEEDS = {"mean_cosine": "--key-family correlated", "ref_length": "a --beta-rule other than fixed"}


class Screen:
    def __init__(self, request: Request) -> None:
        self.pen = Pen(request.ascii)
        self.width = min(max(shutil.get_terminal_size().columns, 60), 110)

    def wrap(self, text: str, style: str = "") -> list[Line]:
        return self.pen.wrap(text, self.width - 1, style)

    def show(self, *blocks: Sequence[Line]) -> None:
        """Blocks of lines, with a blank line between them."""
        lines = [line for block in blocks if block for line in [[], *block]][1:]
        console = Console()
        if not console.is_terminal or console.is_dumb_terminal:
            sys.stdout.write(plain(lines) + "\n")
            return
        with console.capture() as styled:
            console.print(SegmentLines(lines, new_lines=True), crop=False)
        sys.stdout.write(styled.get())


def write_text(request: Request, text: str) -> None:
    sys.stdout.write(text.encode("ascii", "backslashreplace").decode() if request.ascii else text)


def write_data(
    request: Request, settings: Mapping[str, Any], results: Iterable[Result], **more: Any
) -> None:
    rows = [result.as_dict() for result in results]
    write_text(
        request,
        export.to_json(settings, rows, **more) if request.form == "json" else export.to_csv(rows),
    )


def refuse_unused(
    options: Iterable[str], uses: Callable[[str], bool], stores: Iterable[str]
) -> None:
    """An option that changes nothing is a mistake, and saying nothing would hide it."""
    chosen = list(dict.fromkeys(stores))
    for name in options:
        if name not in OPTIONS or name == "key_dim" or uses(name):
            continue
        users = [store for store in LADDER if name in STORES[store].settings]
        if name in STORE_SETTINGS and not any(name in STORES[store].settings for store in chosen):
            raise InputError(
                f"{flag(name)} is not used by {' or '.join(chosen)}; drop it, or choose from"
                f" {', '.join(users)}."
            )
        raise InputError(
            f"{flag(name)} has no effect "
            + (
                f"without {_NEEDS[name]}; add that, or drop it."
                if name in _NEEDS
                else "here; drop it."
            )
        )


def settings_of(
    request: Request, points: Sequence[Settings], leaving_out: Sequence[str] = ()
) -> dict[str, Any]:
    """Refuse unused options, and return all that are in use: enough to repeat the run."""

    def uses(name: str) -> bool:
        return any(point.uses(name) for point in points)

    stores = list(dict.fromkeys(point.store for point in points))
    refuse_unused(request.options, uses, stores)
    accepted = [
        name for name in OPTIONS if name in ACCEPTED[request.command] and name not in leaving_out
    ]
    in_use = {name: DEFAULTS[name] for name in accepted if uses(name)}
    given = (
        parse_lists(request.options) | {"store": stores}
        if request.command != "recall"
        else request.options | {name: getattr(points[0], name) for name in in_use}
    )
    merged = {name: value for name, value in (in_use | given).items() if value is not None}
    return {
        name: value[0] if isinstance(value, list) and len(value) == 1 else value
        for name, value in merged.items()
    }


def take_max_ratio(request: Request) -> float | None:
    given = request.options.pop("max_ratio", None)
    return None if given is None else parse_max_ratio("--max-ratio", given)


def gate(request: Request, limit: float | None, ratios: Mapping[str, float]) -> int:
    """The exit status under --max-ratio, for ratios by the name of what they belong to."""
    worst = max(ratios, key=ratios.__getitem__)
    if limit is None or ratios[worst] <= limit:
        return 0
    sys.stdout.flush()
    message = (
        f"memtui: the ratio of {worst}, {words.number(ratios[worst], 4)}, is above --max-ratio"
        f" {limit:g}."
    )
    print(Pen(request.ascii).spell(message), file=sys.stderr)
    return 1
