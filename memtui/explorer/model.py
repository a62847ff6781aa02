"""The model that the Heads and Bytes views are about, and where in it the user is."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

from memtui.errors import InputError
from memtui.experiments.settings import Settings
from memtui.options.declaring import flag
from memtui.options.parsing import Whole
from memtui.progress import Progress
from memtui.sources.captures.prompts import Prompt

if TYPE_CHECKING:
    from memtui.sources.captures.source import CaptureSource

_INPUTS = ("pairs", "text", "ids", "tokens")
MODEL_OPTIONS = ("model", *_INPUTS, "device", "query")
PLACE_OPTIONS = ("layer", "head")  # beside --keys, they choose the keys instead


@dataclass(frozen=True)
class Model:
    source: str
    prompt: Prompt = field(default_factory=Prompt)
    device: str | None = None
    threads: int | None = None
    _opened: list["CaptureSource"] = field(default_factory=list, compare=False, repr=False)

    def open(self, progress: Progress) -> "CaptureSource":
        """Once, so that every view shares the weights."""
        from memtui.sources import models  # and with it every file format

        if not self._opened:
            self._opened.append(
                models.open_source(self.source, self.device, self.threads, progress)
            )
        return self._opened[0]

    def options(self) -> dict[str, Any]:
        inputs = {name: getattr(self.prompt, name) for name in _INPUTS}
        every = {"model": self.source, **inputs, "device": self.device}
        return {name: value for name, value in every.items() if value is not None}


@dataclass(frozen=True)
class Cursor:
    """What is None is chosen for the user: the best head, and its typical query."""

    layer: int | None = None
    head: int | None = None
    query: int | Literal["worst"] | None = None  # counting from 1

    def options(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if value is not None}


def open_model(options: Mapping[str, Any], settings: Settings) -> tuple[Model | None, Cursor]:
    """Nothing is read yet: that may take minutes, so it is a job."""
    if "model" not in options:
        for name in (name for name in MODEL_OPTIONS if name in options):
            raise InputError(f"{flag(name)} has no effect without --model; add that, or drop it.")
        return None, Cursor()
    inputs = {name: options.get(name) for name in _INPUTS}
    prompt = Prompt(**inputs, seed=settings.sampling.seed)
    lowest = {"query": 1} | ({} if "keys" in options else dict.fromkeys(PLACE_OPTIONS, 0))
    place: dict[str, Any] = {
        name: "worst"
        if (name, options[name]) == ("query", "worst")
        else Whole(low, 10**9)(name, options[name])
        for name, low in lowest.items()
        if name in options
    }
    model = Model(str(options["model"]), prompt, options.get("device"), settings.sampling.threads)
    return model, Cursor(**place)
