"""The page that opens a model, a capture or a file of keys."""

import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from memtui import extras
from memtui.core.words import ACCENT, BOLD, DIM
from memtui.draw.pen import Line, length
from memtui.errors import InputError, printable, quoted
from memtui.explorer.inquiry import Inquiry
from memtui.explorer.jobs import Job, Simulation
from memtui.explorer.key_sets import KEY_OPTIONS, LoadKeys, open_key_sets
from memtui.explorer.options import ExploreOptions
from memtui.explorer.snapshot import Pane, Snapshot, loading_pane
from memtui.explorer.state import Cursor, Model, State, source_of
from memtui.explorer.suggestions import ListModels, Suggestion, matching
from memtui.options import shell
from memtui.options.declaring import flag
from memtui.progress import Progress
from memtui.sources.captures.prompts import Prompt
from memtui.sources.text import reading, user_path

_TITLE = "Open a model, a capture or a file of keys"
_OF_A_MODEL = ("pairs", "text", "ids", "tokens", "device")
_FLAG = re.compile(r"\s+--(?=[a-z])")
_HOW = "Type a path or hf:owner/name, and after it any flags, such as --tensor NAME."


def _exists(text: str) -> bool:
    return os.path.exists(os.path.expanduser(text))  # noqa: PTH110, PTH111 - these never raise


def _unquoted(text: str) -> str:
    """A terminal quotes the path of a file that is dropped on it."""
    try:
        words = [] if _exists(text) else shell.split(text)
    except ValueError:
        words = []
    return words[0] if len(words) == 1 else text.strip()


def _parsed(text: str) -> tuple[str, dict[str, Any]]:
    source, *flags = [text] if _exists(text) else _FLAG.split(text.strip())
    pairs = (re.split(r"[=\s]", each, maxsplit=1) for each in flags)
    options = {
        name.replace("-", "_"): _unquoted(*value) if value else True for name, *value in pairs
    }
    return _unquoted(source), options


def _is_model(source: str) -> bool:
    path = os.path.join(source, "config.json")  # noqa: PTH118
    return source.startswith("hf:") or source.endswith((".gguf", "config.json")) or _exists(path)


def _model_of(options: dict[str, Any], state: State) -> Model:
    asked, sampling = ExploreOptions(**options), state.settings.sampling
    prompt = Prompt(asked.pairs, asked.text, asked.ids, asked.tokens, sampling.seed)
    return Model(str(asked.model), prompt, asked.device, sampling.threads)


@dataclass(frozen=True, eq=False)  # another try reads the file again
class Open(Job):
    """It gives a Model, or KeySets and the index of the one that has been loaded."""

    text: str
    before: State
    to_save_memory = "open something smaller"

    def run(self, progress: Progress) -> Iterator[Any]:
        from memtui.sources.captures.file import is_capture

        source, options = _parsed(self.text)
        with reading(source):
            is_a_capture = _exists(source) and is_capture(user_path(source))
        picks_keys = bool(options.keys() & KEY_OPTIONS)
        is_for_keys = picks_keys or (
            self.before.view == "keys" and not options and not is_a_capture
        )
        is_a_model = (is_a_capture or _is_model(source)) and not is_for_keys
        allowed = _OF_A_MODEL if is_a_model else KEY_OPTIONS[1:]
        if others := [flag(name) for name in options if name not in allowed]:
            raise InputError(f"{quoted(others[0])} is not for opening {quoted(source)}; drop it.")
        options["model" if is_a_model else "keys"] = source
        if not is_a_model:
            yield open_key_sets(ExploreOptions(**options).given, progress)
            return
        model = _model_of(options, self.before)
        # The bytes of its cache are known even for a model that cannot be run.
        (model.find if self.before.view == "bytes" else model.open)(progress)
        yield model


def _with_model(state: State, model: Model) -> State:
    can_stay = state.on_head or state.view in ("ask", "bytes")
    return state.but(
        model=model,
        view=state.view if can_stay else "heads",
        cursor=Cursor(),
        inquiry=Inquiry(state.inquiry.prompt),
        length=None,
        textbook=False,
        verifying=(),
        pins=tuple(pin for pin in state.pins if source_of(pin) != "head"),
    )


def taken_up(now: Snapshot) -> State:
    """The state once its Open is done. After a refusal the text stays, to be put right."""
    job, state = now.state.opening, now.state.but(opening=None)
    assert isinstance(job, Open)
    if refusal := now.refusal(job):
        return state.but(notice=refusal)
    state = state.but(page=None, typing=None, scroll=0, zoom=0)
    if isinstance(found := now.value(job), Model):
        return _with_model(state, found)
    key_sets, index = found
    source, _ = _parsed(job.text)
    if state.model is None and _is_model(source) and extras.installed()["models"]:
        # It is not run until a view of a model is opened.
        state = state.but(model=_model_of({"model": source}, state))
    pins = tuple(pin for pin in state.pins if source_of(pin) != "keys")
    state = state.with_source("random").but(key_sets=key_sets, wanted_set=index, pins=pins)
    keys = key_sets.load(index)
    return state.with_keys(keys, len(keys)).but(view="keys", worst=0)


def is_outdated(before: State, after: State, job: Job) -> bool:
    """Whether it may hold on to the keys or the model that have been replaced."""
    if isinstance(job, Open | ListModels):
        return True
    if isinstance(job, Simulation | LoadKeys):
        is_of_keys = isinstance(job, LoadKeys) or job.settings.recipe.keys is not None
        return is_of_keys and after.key_sets is not before.key_sets
    return after.model is not before.model


def jobs(state: State) -> list[Job]:
    return [state.opening or ListModels()]


def _choices(now: Snapshot) -> list[Suggestion]:
    """What was typed comes first if it could be meant, so that enter never takes a longer name."""
    text = now.state.typing or ""
    found = matching(text, now.value(ListModels()) or [])
    is_whole = _exists(text) or re.fullmatch("hf:.+/.+", text) or not found
    if text.strip() and is_whole and not any(each.text in (text, f"{text}/") for each in found):
        return [Suggestion(text, "as typed"), *found]
    return sorted(found, key=lambda each: each.text not in (text, f"{text}/"))


def move(now: Snapshot, steps: int) -> State:
    return now.state.but(scroll=max(0, min(now.state.scroll + steps, len(_choices(now)) - 1)))


def _shared_start(texts: list[str]) -> str:
    columns = itertools.takewhile(lambda each: len(set(each)) == 1, zip(*texts, strict=False))
    return "".join(each[0] for each in columns)


def press(now: Snapshot, key: str) -> State:
    """Tab completes, as a shell does. Enter opens the picked one, or goes into a folder."""
    state, text = now.state, now.state.typing or ""
    if key not in ("tab", "enter") or state.opening or not (choices := _choices(now)):
        return state
    picked = choices[min(state.scroll, len(choices) - 1)].text
    if key == "tab":
        longer = [each.text for each in choices if each.text != text]
        shared = picked if state.scroll else _shared_start(longer)
        if len(shared) > len(text) or (state.scroll and shared != text):
            return state.but(typing=shared, scroll=0)
        return state.but(typing=longer[0], scroll=0) if longer else state
    if picked.endswith("/") and picked != text and not _is_model(picked):
        return state.but(typing=picked, scroll=0)
    return state.but(typing=picked, scroll=0, opening=Open(picked, state))


def pane(now: Snapshot) -> Pane:
    pen, state = now.pen, now.state
    if state.opening:
        waiting = loading_pane(now, _TITLE, state.opening, f"Opening {printable(state.typing)}")
        return replace(waiting, caption=[("esc", BOLD), (" cancel", DIM)])
    what = "In this view, a model gives its MLPs' keys." if state.view == "keys" else ""

    def body(width: int, height: int) -> list[Line]:
        lines, choices = [*pen.wrap(f"{_HOW} {what}", width, DIM), Line()], _choices(now)
        room = max(height - len(lines), 1)
        first = max(0, state.scroll + 1 - room)
        for index, (text, about) in enumerate(choices[first : first + room], first):
            mark, style = ("▸ ", f"bold {ACCENT}") if index == state.scroll else ("  ", "")
            if not about and text.endswith(("/", ".gguf")) and _is_model(text):
                about = "a model"
            name = pen.cut(printable(text), width - 3 - length(pen.line(about)))
            lines.append(pen.apart((mark + name, style), (about, DIM), width))
        return lines

    keys = {"tab": "complete", "up/down": "pick", "enter": "open", "esc": "close"}
    return Pane(_TITLE, body, key=[[(key, BOLD), (f" {does}", DIM)] for key, does in keys.items()])
