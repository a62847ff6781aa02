"""What the commands share: the screen, data for scripts, and checks on the options."""

import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from rich.console import Console
from rich.segment import SegmentLines

from memtui.cli.parser import Request
from memtui.errors import InputError, quoted
from memtui.experiments.accepted import ACCEPTED
from memtui.experiments.grids import parse_lists
from memtui.experiments.settings import DEFAULTS, OPTIONS, Settings
from memtui.options.declaring import flag
from memtui.render import export, words
from memtui.render.pen import Line, Pen, plain
from memtui.results import Result
from memtui.stores import LADDER, STORES
from memtui.stores.base import BaseStore


class Screen:
    def __init__(self, request: Request) -> None:
        self.pen = Pen.for_terminal(request.ascii)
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


def write_figure(request: Request, results: Iterable[Any]) -> None:
    """After the answer has been printed, so that a failure here loses nothing."""
    if request.figure is None:
        return
    from memtui.render import paper

    sys.stdout.flush()
    path = paper.check_path(request.figure)
    try:
        path.write_bytes(paper.to_bytes(results, path.suffix, request.typed))
    except OSError as error:
        raise InputError(f"cannot write {quoted(path)} ({error.strerror}); give another.") from None


def refuse_unused(
    options: Iterable[str], uses: Callable[[str], bool], stores: Iterable[BaseStore]
) -> None:
    """An option that changes nothing is a mistake, and saying nothing would hide it."""

    def takes(store: BaseStore, name: str) -> bool:
        return store.forgets if name == "age" else name in store.options

    chosen = {store.name: store for store in stores}
    for name in options:
        if name not in OPTIONS or name == "key_dim" or uses(name):
            continue
        takers = [store.name for store in STORES.values() if takes(store, name)]
        if takers and not any(takes(store, name) for store in chosen.values()):
            usual = [store for store in takers if store in LADDER] or takers
            raise InputError(
                f"{flag(name)} is not used by {' or '.join(chosen)}; drop it, or choose from"
                f" {', '.join(usual)}."
            )
        needs = OPTIONS[name].needs
        fix = f"without {needs}; add that, or drop it" if needs else "here; drop it"
        raise InputError(f"{flag(name)} has no effect {fix}.")


def settings_of(
    request: Request, points: Sequence[Settings], leaving_out: Sequence[str] = ()
) -> dict[str, Any]:
    """Refuse unused options, and return all that are in use: enough to repeat the run."""

    def uses(name: str) -> bool:
        return any(point.uses(name) for point in points)

    stores = list(dict.fromkeys(point["store"] for point in points))
    refuse_unused(request.options, uses, (point.store for point in points))
    accepted = [
        name for name in OPTIONS if name in ACCEPTED[request.command] and name not in leaving_out
    ]
    in_use = {name: DEFAULTS[name] for name in accepted if uses(name)}
    given = (
        parse_lists(request.options) | {"store": stores}
        if request.command != "recall"
        else request.options | {name: points[0][name] for name in in_use}
    )
    merged = {name: value for name, value in (in_use | given).items() if value is not None}
    return {
        name: value[0] if isinstance(value, list) and len(value) == 1 else value
        for name, value in merged.items()
    }


def say(request: Request, sentences: Iterable[str]) -> None:
    """On stderr, after whatever has been printed."""
    sys.stdout.flush()
    for sentence in sentences:
        print(Pen.for_terminal(request.ascii).spell(f"memtui: {sentence}."), file=sys.stderr)


def what_was_read(request: Request, points: Sequence[Settings]) -> dict[str, Any]:
    """For JSON's envelope, if the keys are a user's. CSV has no room for it, so it is said."""
    if (keys := points[0].recipe.keys) is None:
        return {}
    if request.form == "csv":
        say(
            request,
            [words.reading(keys.name, len(keys), keys.key_dim, keys.dropped_rows, keys.notes)],
        )
    read = {"tensor": keys.name, "memories": len(keys), "key_dim": keys.key_dim}
    return {"keys": [read | {"dropped_rows": keys.dropped_rows, "notes": keys.notes}]}
