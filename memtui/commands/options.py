"""The options that several commands share, as Questions to inherit from.

A caller may give `source` and `store` by position, which `kw_only=False` tells type checkers.
"""

import functools
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from memtui.core import words
from memtui.core.question import Question
from memtui.experiments import grids
from memtui.experiments.settings import OPTIONS, Settings, refuse_unused
from memtui.options.declaring import Option, switch_option, value_option
from memtui.options.parsing import Real
from memtui.stores.custom import Store
from memtui.stores.registry import LADDER

if TYPE_CHECKING:
    from numpy.typing import ArrayLike

    from memtui.sources.captures.capture import Capture
    from memtui.sources.captures.source import CaptureSource
else:
    ArrayLike = Capture = CaptureSource = object  # so that --help need not import NumPy

# What a caller may give. None takes the default.
Number = float | str | None  # as a number, or as it would be typed: "2k", "2^20"
Numbers = Number | Iterable[Number]  # a list may also be "a,b,c", or "lo:hi" for doublings
Name = str | None
Names = Name | Iterable[str]
Stores = str | Store | Iterable[str | Store] | None
File = str | PathLike[str] | None
KeySource: TypeAlias = File | ArrayLike
ModelOrCapture: TypeAlias = File | Capture | CaptureSource  # the explorer passes an open one

KEY_SOURCES = ".npy, .npz, .safetensors, a table, a model's folder, or hf:owner/name"
parse_limit = Real(0, 1e6)
MAX_RATIO = value_option("R", "exit 1 if a ratio is above this", parse_limit, label="--max-ratio")

with_commas = ",".join  # combines a repeated flag whose own parser splits at commas
of_keys = partial(value_option, group="your own keys")
keys_switch = partial(switch_option, group="your own keys")
of_input = partial(value_option, group="the model's input")


class Seeded(Question):
    seed: Option[Number] = OPTIONS["seed"]
    threads: Option[Number] = OPTIONS["threads"]


class OnStores(Seeded):
    """Adds the settings of the stores that never forget. A subclass must also declare `store`."""

    beta: Option[Numbers] = OPTIONS["beta"]
    beta_rule: Option[Names] = OPTIONS["beta_rule"]
    ref_length: Option[Numbers] = OPTIONS["ref_length"]
    bias: Option[Numbers] = OPTIONS["bias"]
    top_k: Option[Numbers] = OPTIONS["top_k"]
    key_format: Option[Names] = OPTIONS["key_format"]
    value_format: Option[Names] = OPTIONS["value_format"]
    rotate: Option[bool] = OPTIONS["rotate"]

    @functools.cached_property
    def points(self) -> list[Settings]:
        """The Settings of each experiment. Reads any key file, and refuses what cannot be run."""
        return self._points()

    def _points(self) -> list[Settings]:
        return grids.grid({"store": LADDER} | grids.with_keys(self.given))

    def uses(self, name: str) -> bool:
        return any(point.uses(name) for point in self.points)

    def refuse_unused(self) -> None:
        refuse_unused(self.given, self.uses, (point.store for point in self.points))

    def _chosen_by_command(self) -> Collection[str]:
        """Name the settings that the command picks itself, whose defaults stay out of the JSON."""
        return ()

    def _with_defaults(self, typed: dict[str, Any]) -> dict[str, Any]:
        """Return the settings for the JSON: those given, and the defaults of the others in use.

        Parsed values replace the text in `typed`. A setting that the command picks itself gets no
        default, a list of one becomes its item, and a setting that is None is left out.
        """
        found = {
            name: next(point[name] for point in self.points if point.uses(name))
            for name in OPTIONS
            if name in self.options and name not in self._chosen_by_command() and self.uses(name)
        }
        found |= typed | {n: self.given[n] for n in self.given if n in OPTIONS}
        found["store"] = tuple(dict.fromkeys(point["store"] for point in self.points))
        return {
            name: value[0] if isinstance(value, tuple) and len(value) == 1 else value
            for name, value in found.items()
            if value is not None
        }


class OnDrawnMemories(OnStores):
    """Adds the settings of the stores that forget, and those for drawing random memories."""

    key_dim: Option[Numbers] = OPTIONS["key_dim"]
    value_dim: Option[Numbers] = OPTIONS["value_dim"]
    lr: Option[Numbers] = OPTIONS["lr"]
    decay: Option[Numbers] = OPTIONS["decay"]
    window: Option[Numbers] = OPTIONS["window"]
    sinks: Option[Numbers] = OPTIONS["sinks"]
    similarity: Option[Numbers] = OPTIONS["similarity"]
    trials: Option[Numbers] = OPTIONS["trials"]
    queries: Option[Numbers] = OPTIONS["queries"]
    seed: Option[Numbers] = OPTIONS["seed"]

    def settings(self) -> dict[str, Any]:
        return self._with_defaults(super().settings())


class OnTheLadder(Question, kw_only=False):
    """Lets a question take several stores, by default the ladder, and lists of settings."""

    lists: ClassVar[Collection[str]] = [name for name, option in OPTIONS.items() if option.is_list]

    store: Option[Stores] = OPTIONS["store"].but(
        default=None, usually="the ladder; 'all' adds the rest"
    )


class PickingKeys(Question):
    """Adds the options that select a matrix of keys from a source, and preprocess it."""

    tensor: Option[Name] = of_keys("NAME", "the tensor that holds the keys, one a row")
    layer: Option[Numbers] = of_keys("N", "this MLP layer of a model", combine=with_commas)
    stack: Option[Name] = of_keys("NAME", "only this stack of a model, such as decoder or vision")
    expert: Option[Numbers] = of_keys(
        "N", "only this expert of a mixture, from 0", combine=with_commas
    )
    head: Option[Number] = of_keys("N", "one matrix of a tensor with leading axes, from 0")
    transpose: Option[bool] = keys_switch("the keys are the tensor's columns")
    column: Option[Name] = of_keys(
        "NAME", "a table's columns that hold the keys: a, a,b,c, a:z or 'e*'", combine=with_commas
    )
    label_column: Option[Name] = of_keys("NAME", "a table's column that names the keys")
    packed_bits: Option[bool] = keys_switch("each 8-bit number is eight signs, as packbits writes")
    key_axis: Option[Number] = of_keys(
        "N", "the axis that counts the keys: 0 for (tokens, heads, d)"
    )
    truncate: Option[Number] = of_keys("D", "keep only the keys' first D dimensions")
    center: Option[bool] = keys_switch("subtract the mean key")
    whiten: Option[bool] = keys_switch("whiten the keys")


class OnAnyKeys(OnDrawnMemories, PickingKeys):
    """Adds the choice of keys: a family of random ones, or the user's own."""

    key_family: Option[Names] = OPTIONS["key_family"]
    mean_cosine: Option[Numbers] = OPTIONS["mean_cosine"]
    keys: Option[KeySource] = of_keys("SOURCE", f"{KEY_SOURCES}; M defaults to all of them")

    def notes_on_keys(self) -> dict[str, Any]:
        """Return the `notes` and `extras` for an Answer that describe the user's keys, if any."""
        if (keys := self.points[0].recipe.keys) is None:
            return {}
        read = {"tensor": keys.name, "memories": len(keys), "key_dim": keys.key_dim}
        read |= {"dropped_rows": keys.dropped_rows, "notes": keys.notes}
        text = words.reading(keys.name, len(keys), keys.key_dim, keys.dropped_rows, keys.notes)
        return {"notes": [text], "extras": {"keys": [read]}}


class AtGivenSizes(OnAnyKeys):
    memories: Option[Numbers] = OPTIONS["memories"]
    age: Option[Numbers] = OPTIONS["age"]
    top1: Option[bool] = OPTIONS["top1"]


class ModelInputOptions(Seeded):
    pairs: Option[Numbers] = of_input(
        "N", "the probe: this many random tokens, twice", usually="200"
    )
    text: Option[File] = of_input("FILE", "your own text, in place of the probe")
    ids: Option[File | Sequence[int]] = of_input(
        "FILE", "token ids between white space, used as given"
    )
    tokens: Option[Number] = of_input("N", "run at most N tokens of the text or ids; k is 1,024")
    device: Option[Name] = of_input(
        "NAME", "cpu, cuda or the like", usually="a GPU if there is one"
    )


class OnAModel(ModelInputOptions, kw_only=False):
    source: Option[ModelOrCapture] = value_option(
        "SOURCE",
        "hf:owner/name, a model's folder, a GGUF file or a capture",
        group="the model",
        is_required=True,
    )
    save: Option[File] = of_input("FILE", "write the capture, to read later without PyTorch")


class BesideABaseline(Question):
    baseline: Option[File] = value_option("FILE", "an earlier --json output, to compare with")
    max_growth = value_option(
        "X", "exit 1 if a ratio is over X times the baseline's", parse_limit, label="--max-growth"
    )
